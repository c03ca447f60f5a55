"""Successive local runs in one work directory. Each test leaves a good model as the served one."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from backwords.pipeline.runners.lock import lock_work_directory
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.versions import list_versions

EXPORTER_AND_DOWNSTREAM = {"Exporter", "Evaluator", "ServingCheck", "Pusher", "Reporter"}


class FirstRun(NamedTuple):
    directory: Path
    process: subprocess.CompletedProcess
    metrics: dict


@pytest.fixture(scope="module")
def first_run(create_project, run_program):
    directory = create_project()
    result = run_program("backwords", "run", directory / "backwords.yaml")
    return FirstRun(directory, result, json.loads((directory / "work/metrics.json").read_text()))


@pytest.fixture
def directory(first_run):
    return first_run.directory


def list_pushed_versions(directory):
    return list_versions(str(directory / "work/serving/en-fr"))


def test_run_prints_only_progress_and_summary(first_run):
    _, result, metrics = first_run
    assert all(line.startswith(("✓", "  step")) for line in result.stderr.splitlines())
    assert result.stderr.count("✓") == 11
    assert f"BLEU {metrics['pairs']['en-fr']['test']['bleu']:.2f}" in result.stdout
    assert "backwords translate" in result.stdout


def test_first_run_pushes_trained_model_and_writes_report(first_run):
    directory, _, metrics = first_run
    assert metrics["pairs"]["en-fr"]["test"]["bleu"] > 15
    assert metrics["version"] == 1
    assert (directory / "work/serving/models.config").exists()
    assert "<svg" in (directory / "work/report.html").read_text()


def test_evaluator_scores_match_sacrebleu_command(first_run, run_program):
    directory, _, metrics = first_run
    source = (directory / "corpus/test.en").read_text()
    translations = run_program(
        "backwords", "translate", directory / "work/serving/en-fr/1", stdin=source
    )
    options = ["-m", "bleu", "chrf", "-w", "4"]
    sacrebleu_output = run_program(
        "sacrebleu", directory / "corpus/test.fr", *options, stdin=translations.stdout
    )
    bleu, chrf = json.loads(sacrebleu_output.stdout)
    scores = metrics["pairs"]["en-fr"]["test"]
    assert scores["bleu"] == pytest.approx(bleu["score"], abs=1e-3)
    assert scores["chrf"] == pytest.approx(chrf["score"], abs=1e-3)
    assert scores["signature"] == bleu["signature"]


def test_saved_model_perplexity_matches_training(first_run):
    metrics = first_run.metrics
    validation_history = metrics["members"][0]["training"]["curve"]
    expected = min(point["perplexity"] for point in validation_history)
    assert metrics["pairs"]["en-fr"]["valid"]["perplexity"] == pytest.approx(expected, 0.01)


def test_second_run_is_cached_after_corpus_is_touched(directory, run_pipeline):
    (directory / "corpus/train.en").touch()
    assert run_pipeline(directory).executed == []
    assert list_pushed_versions(directory) == [1]


def test_concurrent_run_is_rejected(directory, run_program):
    with lock_work_directory(str(directory / "work")):
        result = run_program("backwords", "run", cwd=directory, expected_status=1)
    assert "Another run" in result.stderr


def test_worse_model_is_not_pushed(directory, run_program, run_pipeline):
    versions_before = list_pushed_versions(directory)
    result = run_program(
        "backwords", "run", "--set", "training.epochs=1", cwd=directory, expected_status=3
    )
    assert "Not pushed: en-fr: validation BLEU" in result.stdout
    assert "Another model is served" in result.stdout
    assert "Tokenizer         cached" in result.stderr
    valid = json.loads((directory / "work/metrics.json").read_text())["pairs"]["en-fr"]["valid"]
    assert valid["bleu"] < valid["in_service"]["bleu"]
    assert valid["p_value"] < 0.01
    assert list_pushed_versions(directory) == versions_before

    metrics, executed = run_pipeline(directory)
    assert (executed, metrics["blessed"]) == (["Reporter"], True)


def test_unservable_model_is_not_pushed(directory, run_pipeline, monkeypatch):
    monkeypatch.setattr("backwords.components.serving_check.check_servable", lambda _: ["an op"])
    versions_before = list_pushed_versions(directory)
    metrics, executed = run_pipeline(directory, **{"search.beam": 1, "gate.enabled": False})
    assert set(executed) == EXPORTER_AND_DOWNSTREAM
    assert not metrics["blessed"]
    assert "not servable: an op" in metrics["objections"]
    assert list_pushed_versions(directory) == versions_before


def test_larger_ensemble_trains_only_new_member_and_stays_withdrawn_after_rollback(
    directory, run_pipeline, run_program
):
    ensemble_overrides = {"ensemble": 2, "gate.tolerance": 50}
    metrics, executed = run_pipeline(directory, **ensemble_overrides)
    assert set(executed) == {"Trainer2"} | EXPORTER_AND_DOWNSTREAM
    assert (len(metrics["members"]), list_pushed_versions(directory)) == (2, [1, 2])

    run_program("backwords", "rollback", directory / "work")
    base_path = directory / "work/serving/en-fr"
    assert ModelMetadata.read(f"{base_path}/3") == ModelMetadata.read(f"{base_path}/1")
    metrics, executed = run_pipeline(directory, **ensemble_overrides)
    assert executed == ["Evaluator", "Pusher", "Reporter"]
    assert metrics["judged_against"].endswith("/3")
    assert (metrics["blessed"], list_pushed_versions(directory)) == (False, [1, 2, 3])

    history = run_program("backwords", "history", directory / "work").stdout
    for expected_text in (
        "pushed as version 2",
        "rejected: ",
        "model.units=32",
        "1,500 pairs",
        "valid ",
    ):
        assert expected_text in history
    assert "3 (rollback to 1)" in history


def test_earlier_model_is_pushed_again_unless_withdrawn(directory, run_pipeline):
    for beam, version in ((3, 4), (2, 5), (3, 6)):
        metrics, _ = run_pipeline(directory, **{"search.beam": beam, "gate.tolerance": 50})
        assert (metrics["version"], list_pushed_versions(directory)[-1]) == (version, version)
    metrics, _ = run_pipeline(directory, ensemble=2, **{"gate.tolerance": 50})
    assert metrics["objections"] == ["this model was withdrawn by a rollback"]


def test_compare_prints_one_row_per_value_and_pushes_nothing(first_run, run_program):
    directory, _, metrics = first_run
    versions_before = list_pushed_versions(directory)
    result = run_program("backwords", "compare", "--vary", "search.beam=2,1", cwd=directory)
    rows = [[cell.strip() for cell in line.split("|")] for line in result.stdout.splitlines()[4:6]]
    assert [row[1] for row in rows] == ["2", "1"]
    assert rows[0][3] == f"{metrics['pairs']['en-fr']['test']['bleu']:.2f}"
    assert "  step" not in result.stderr
    assert list_pushed_versions(directory) == versions_before


def test_deleted_serving_config_is_restored(directory, run_pipeline):
    versions_before = list_pushed_versions(directory)
    metadata = ModelMetadata.read(f"{directory}/work/serving/en-fr/{versions_before[-1]}")
    overrides = {"search.beam": metadata.search.beam, "gate.tolerance": 50}
    (directory / "work/serving/models.config").unlink()
    assert run_pipeline(directory, **overrides).executed == ["Pusher", "Reporter"]
    assert (directory / "work/serving/models.config").exists()
    assert list_pushed_versions(directory) == versions_before


def test_deleted_serving_directory_is_restored(directory, run_pipeline):
    shutil.rmtree(directory / "work/serving")
    assert run_pipeline(directory).executed == ["Evaluator", "Pusher", "Reporter"]
    assert list_pushed_versions(directory) == [1]


def test_continued_training_starts_from_served_weights(first_run, run_pipeline):
    overrides = {"continue_training": True, "training.max_steps": 1, "training.learning_rate": 1e-6}
    metrics, _ = run_pipeline(first_run.directory, **overrides)
    expected = first_run.metrics["pairs"]["en-fr"]["valid"]["perplexity"]
    assert metrics["pairs"]["en-fr"]["valid"]["perplexity"] == pytest.approx(expected, 0.01)
