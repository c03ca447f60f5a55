"""The gate without `data.valid`, in one work directory with `keep=1`. The tests run in order."""

import codecs
import json
import shutil

import numpy as np
import pytest

from backwords.components.evaluation.record_recovery import recover_baseline_record
from backwords.components.evaluation.records import load_baseline_record, read_trained_hashes
from backwords.components.ingestion.source_hashes import hash_sources
from backwords.pipeline.commands.demo_corpus import write_demo_corpus
from backwords.pipeline.config.schema import MetadataSettings
from backwords.pipeline.metadata_store import open_store
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.versions import list_versions

TRAINING = {"epochs": 4, "batch_size": 32, "learning_rate": 0.02}


def write_corpus(directory, name, rows, transform=str):
    for language in ("en", "fr"):
        lines = (directory / f"all/train.{language}").read_text().splitlines(keepends=True)
        (directory / f"{name}.{language}").write_text(transform("".join(lines[rows])))


def encode_rot13(text):
    return codecs.encode(text, "rot13")


def get_base_path(directory):
    return str(directory / "work/serving/en-fr")


def read_metrics(directory):
    return json.loads((directory / "work/metrics.json").read_text())


def index_gate_sets(metrics):
    return {result["name"].split("/")[-1]: result for result in metrics["gate_sets"]}


def rebuild_record(directory):
    shutil.rmtree(directory / "work/gate")
    store = open_store(str(directory / "work"), MetadataSettings())
    recover_baseline_record(store, get_base_path(directory))
    return load_baseline_record(get_base_path(directory))


@pytest.fixture(scope="module")
def directory(create_project, run_program):
    directory = create_project(data={"train": "original"}, training=TRAINING, keep=1)
    write_demo_corpus(directory / "all", 4000)
    write_corpus(directory, "original", slice(0, 2600))
    write_corpus(directory, "window", slice(260, 2900))
    write_corpus(directory, "small", slice(2900, 3600))
    write_corpus(directory, "regression", slice(2850, 2950))
    write_corpus(directory, "unrelated", slice(0, 2600), encode_rot13)
    write_corpus(directory, "tiny", slice(3600, 3817), str.upper)
    run_program("backwords", "run", cwd=directory)
    return directory


def test_run_after_a_push_is_cached(directory, run_pipeline):
    assert run_pipeline(directory).executed == []
    assert list_versions(get_base_path(directory)) == [1]


def test_missing_record_is_recovered_from_the_lineage(directory):
    base_path = get_base_path(directory)
    expected = load_baseline_record(base_path)
    expected_hashes = read_trained_hashes(base_path, expected)
    recovered = rebuild_record(directory)
    assert recovered == expected.model_copy(update={"ingestion_key": ""})
    np.testing.assert_array_equal(read_trained_hashes(base_path, recovered), expected_hashes)


def test_model_of_an_unrelated_corpus_is_rejected(directory, run_program):
    result = run_program(
        "backwords",
        "run",
        "backwords.yaml",
        "--train",
        "unrelated",
        cwd=directory,
        expected_status=3,
    )
    metrics = read_metrics(directory)
    valid = metrics["pairs"]["en-fr"]["valid"]
    assert valid["bleu"] > valid["in_service"]["bleu"]
    (rejection_reason,) = metrics["objections"]
    assert "on the served version's validation set is below" in rejection_reason
    assert f"Not pushed: {rejection_reason}" in result.stdout
    assert list_versions(get_base_path(directory)) == [1]


def test_fine_tuning_on_217_pairs_is_rejected(directory, run_program):
    options = ["--train", "tiny", "--set", "continue_training=true"]
    result = run_program(
        "backwords", "run", "backwords.yaml", *options, cwd=directory, expected_status=3
    )
    assert "too few to replace the served version (gate.min_sentences is 100)" in result.stdout
    assert "Set data.valid to a larger set" in result.stdout
    assert "on the served version's validation set is below" in result.stdout
    assert list_versions(get_base_path(directory)) == [1]


def test_rolling_window_is_measured_held_for_approval_and_promoted(
    directory, run_pipeline, run_program
):
    base_path = get_base_path(directory)
    first_record = load_baseline_record(base_path)
    first_hashes = read_trained_hashes(base_path, first_record)
    overrides = {
        "data.train": [str(directory / "window"), str(directory / "small")],
        "continue_training": True,
        "gate.regression_sets": str(directory / "regression"),
        "gate.require_approval": True,
        "gate.tolerance": 50,
    }
    metrics, _ = run_pipeline(directory, **overrides)
    assert (metrics["blessed"], metrics["held_for_approval"]) == (True, True)
    assert list_versions(base_path) == [1]
    gate_sets = index_gate_sets(metrics)
    assert set(gate_sets) == {"window", "small", "regression", "served version's validation set"}
    assert all(result["sentence_count"] >= 100 for result in gate_sets.values())
    assert all(result["excluded_count"] == 0 for result in gate_sets.values())

    assignments = [
        f"--set={key}={json.dumps(value, ensure_ascii=False)}" for key, value in overrides.items()
    ]
    result = run_program("backwords", "run", *assignments, cwd=directory)
    assert "backwords promote work" in result.stdout
    assert f"small: {gate_sets['small']['sentence_count']} sentences, BLEU" in result.stdout
    assert "Pusher            cached" in result.stderr

    (directory / "work/artifacts/en-fr/Exporter").rename(directory / "exporter")
    assert "as version 2" in run_program("backwords", "promote", directory / "work").stdout
    (directory / "exporter").rename(directory / "work/artifacts/en-fr/Exporter")
    assert ModelMetadata.read(f"{base_path}/2").identity == metrics["identity"]

    metrics, executed = run_pipeline(directory, **overrides)
    assert set(executed) <= {"Pusher", "Reporter", "Pruner"}
    assert (metrics["version"], metrics["held_for_approval"]) == (2, False)
    assert list_versions(base_path) == [2]
    assert [path.name for path in (directory / "work/gate/en-fr").iterdir()] == [
        metrics["identity"]
    ]
    record = load_baseline_record(base_path)
    trained_hashes = read_trained_hashes(base_path, record)
    assert np.isin(first_hashes, trained_hashes).all()
    for gate_record in (first_record, record):
        assert not np.isin(
            hash_sources(gate_record.validation_sets["en-fr"].sources), trained_hashes
        ).any()


def test_recovery_from_pruned_artifacts_is_marked_incomplete_or_absent(directory):
    expected = load_baseline_record(get_base_path(directory))
    shutil.rmtree(directory / "work/artifacts/en-fr/Exporter")
    recovered = rebuild_record(directory)
    assert recovered.validation_sets == expected.validation_sets
    assert (expected.is_complete, recovered.is_complete) == (True, False)
    shutil.rmtree(directory / "work/artifacts/en-fr/CorpusGen")
    assert rebuild_record(directory) is None
