"""A whole project as an earlier release left it must run, serve and roll back."""

import json
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import portpicker
import pytest
import requests
import yaml
from tfx.types.standard_artifacts import ModelRun

from backwords.components.reporter import Reporter
from backwords.pipeline.config.schema import MetadataSettings
from backwords.pipeline.history import read_last_run
from backwords.serving import Translator
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.publishing import publish_version
from backwords.serving.repository.push_record import is_published_version
from backwords.serving.repository.versions import list_versions
from backwords.trainer.utils.errors import InputError

ARCHIVES = sorted(Path(__file__).parents[1].glob("stored/workdir-*.tar.xz"))
SERVER_TIMEOUT_SECONDS = 180


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored_project(request, tmp_path):
    """The project directory and its record, as if the release had run in `tmp_path`."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    record = json.loads((tmp_path / "record.json").read_text())
    with closing(sqlite3.connect(tmp_path / "work/metadata.sqlite")) as database, database:
        relocation = (record["directory"], str(tmp_path))
        database.execute("UPDATE Artifact SET uri = replace(uri, ?, ?)", relocation)
    return tmp_path, record


def read_report(workdir):
    return (workdir / "report.html").read_text(), json.loads((workdir / "metrics.json").read_text())


@contextmanager
def start_server(workdir):
    """Yield the REST URL of the model that `backwords serve` serves from `workdir`."""
    rest_port = portpicker.pick_unused_port()
    command = [sys.executable, "-m", "backwords.pipeline", "serve", workdir]
    with subprocess.Popen([*command, "--port=0", f"--rest-port={rest_port}"]) as process:
        try:
            yield f"http://127.0.0.1:{rest_port}/v1/models/en-fr"
        finally:
            process.terminate()


def translate_when_loaded(url, version, sources):
    deadline = time.monotonic() + SERVER_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(requests.ConnectionError):
            response = requests.post(
                f"{url}/versions/{version}:predict", json={"instances": sources}, timeout=60
            )
            if response.ok:
                return [row["translation"] for row in response.json()["predictions"]]
        time.sleep(0.2)
    pytest.fail(f"version {version} was not served within {SERVER_TIMEOUT_SECONDS} s")


def test_stored_work_directory_serves_and_rolls_back(stored_project, run_program):
    directory, record = stored_project
    workdir = directory / "work"
    sources = record["sources"]
    first_version = record["versions"]["1"]
    second_version = record["versions"]["2"]
    assert "in service as version 2" in read_report(workdir)[0]

    with start_server(workdir) as url:
        assert translate_when_loaded(url, 2, sources) == second_version["translations"]
        output = run_program("backwords", "rollback", workdir).stdout
        assert output == "Version 1 is served again, as version 3.\n"
        assert translate_when_loaded(url, 3, sources) == first_version["translations"]
    scores = Translator.load(workdir).score(sources, first_version["translations"])
    assert [score.log_prob for score in scores] == pytest.approx(
        first_version["log_probs"], abs=1e-3
    )

    page, metrics = read_report(workdir)
    assert page.count("served as version") == 1
    assert "Another model is served as version 3." in page
    assert metrics["serving_version"] == 3
    assert metrics["serving_identity"] == ModelMetadata.read(f"{workdir}/serving/en-fr/1").identity


def test_report_tracks_publications_of_its_model_only(stored_project):
    workdir = stored_project[0] / "work"
    base_path = f"{workdir}/serving/en-fr"
    report_before = read_report(workdir)
    publish_version(f"{base_path}/1", f"{workdir}/serving/other", {})
    assert read_report(workdir) == report_before

    publish_version(f"{base_path}/1", base_path, {})
    publish_version(f"{base_path}/2", base_path, {})
    page, metrics = read_report(workdir)
    assert page.count("served as version") == 1
    assert "This model is served as version 4." in page
    assert (metrics["version"], metrics["serving_version"]) == (4, 4)

    (workdir / "report.html").write_text("user data")
    publish_version(f"{base_path}/1", base_path, {})
    page, metrics = read_report(workdir)
    assert (page, metrics["serving_version"]) == ("user data", 5)


def test_stored_version_with_added_file_is_not_prunable(stored_project):
    version_directory = stored_project[0] / "work/serving/en-fr/1"
    assert is_published_version(str(version_directory))
    (version_directory / "assets.extra/LICENSE").touch()
    assert not is_published_version(str(version_directory))


def test_stored_pipeline_file_runs_and_prunes_only_generated_files(stored_project, run_program):
    directory, _ = stored_project
    workdir = directory / "work"
    config_path = directory / "backwords.yaml"
    config = yaml.safe_load(config_path.read_text())
    config |= {"keep": 1, "continue_training": True, "gate": {"tolerance": 100}}
    config["training"]["epochs"] = 1
    config_path.write_text(yaml.safe_dump(config))
    old_checkpoints = list(workdir.glob("checkpoints/en-fr/*"))
    annotated_model, old_model = sorted(workdir.glob("artifacts/en-fr/Exporter/model/*"))
    user_files = [
        workdir / "checkpoints/en-fr/checkpoint_best.pt",
        workdir / "checkpoints/en-fr/my-run/model.pt",
        workdir / ".trash/draft.txt",
        annotated_model / "notes.txt",
    ]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("user data")
    served_identity = ModelMetadata.read(f"{workdir}/serving/en-fr/2").identity

    run_program(sys.executable, "pipeline.py", cwd=directory)

    assert list_versions(f"{workdir}/serving/en-fr") == [3]
    assert [path.exists() for path in (*old_checkpoints, old_model)] == [False] * 3
    assert [path.read_text() for path in user_files] == ["user data"] * 4
    page, metrics = read_report(workdir)
    assert page.count("served as version") == 1
    assert "This model is served as version 3." in page
    assert metrics["serving_version"] == 3
    history = run_program("backwords", "history", workdir).stdout
    for version in (1, 2, 3):
        assert f"pushed as version {version}" in history
    assert history.count("continued") == 1
    assert f"continued from version 2 (model {served_identity})" in history


def test_history_and_report_track_candidate_until_promotion(stored_project, run_program):
    directory, _ = stored_project
    workdir = directory / "work"
    settings = ["training.epochs=1", "gate.require_approval=true", "gate.enabled=false"]
    run_program("backwords", "run", *(f"--set={setting}" for setting in settings), cwd=directory)
    history = run_program("backwords", "history", workdir).stdout
    assert history.count("passed the gate, held for approval") == 1
    page, metrics = read_report(workdir)
    assert "Another model is served as version 2." in page
    assert (metrics["version"], metrics["held_for_approval"]) == (None, True)

    run_program("backwords", "promote", workdir)
    page, metrics = read_report(workdir)
    assert "held for approval" not in page
    assert "This model is served as version 3." in page
    assert (metrics["version"], metrics["held_for_approval"]) == (3, False)


def test_reporter_protects_user_file_without_preflight_check(stored_project):
    """Kubeflow runs each executor alone."""
    directory, _ = stored_project
    workdir = directory / "work"
    outputs = read_last_run(str(workdir), MetadataSettings()).outputs
    sources = {
        "examples": "CorpusGen/examples",
        "model": "Exporter/model",
        "evaluation": "Evaluator/evaluation",
        "servable": "ServingCheck/blessing",
        "pushed": "Pusher/pushed_model",
    }
    artifacts = {name: ModelRun() for name in (*sources, "report")}
    for name, output in sources.items():
        artifacts[name].set_mlmd_artifact(outputs[output])
    artifacts["report"].uri = str(directory / "report")
    (workdir / "report.html").write_text("user data")

    with pytest.raises(InputError, match=r"work/report\.html was not written by Backwords"):
        Reporter.test_call(
            **artifacts, workdir=str(workdir), base=f"{workdir}/serving/en-fr", code=""
        )
    assert (workdir / "report.html").read_text() == "user data"
