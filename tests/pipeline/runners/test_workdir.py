import json
import re
import sqlite3
from contextlib import closing

import pytest

from backwords.components.training.cluster import publish_job
from backwords.pipeline.config.loader import load_config
from backwords.pipeline.config.schema import MetadataSettings
from backwords.pipeline.history import read_runs
from backwords.pipeline.metadata_store import check_artifacts
from backwords.pipeline.runners.lock import lock_work_directory
from backwords.serving.repository.report_files import format_metrics, format_page
from backwords.trainer.utils.errors import InputError

CLUSTER = {"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 0}}


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_run_is_rejected(workdir, path):
    files_before = read_tree(workdir)
    with pytest.raises(InputError, match=re.escape(str(path))), lock_work_directory(str(workdir)):
        pass
    assert read_tree(workdir) == files_before


@pytest.mark.parametrize(
    "name",
    [
        "report.html",
        "metrics.json",
        "run.log",
        "job.json",
        ".lock-holder",
        "checkpoints",
        "serving/models.config",
        "serving/batching.config",
    ],
)
def test_user_file_stops_run_before_anything_is_written(tmp_path, monkeypatch, name):
    monkeypatch.setenv("TF_CONFIG", json.dumps(CLUSTER))
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text('{"origin": "user data"}')
    assert_run_is_rejected(tmp_path, path)


def test_edited_or_linked_report_stops_run(tmp_path):
    metrics = {"identity": "a", "version": None, "serving_version": None}
    texts = {
        "report.html": format_page("<html>", metrics),
        "metrics.json": format_metrics(metrics),
    }
    for name, text in texts.items():
        path = tmp_path / name
        path.write_text(text + " ")
        assert_run_is_rejected(tmp_path, path)
        path.write_text(text)
    with lock_work_directory(str(tmp_path)):
        pass
    path.symlink_to(path.rename(tmp_path / "published.json"))
    assert_run_is_rejected(tmp_path, path)


def test_user_log_in_used_work_directory_stops_only_local_runs(tmp_path):
    with lock_work_directory(str(tmp_path)):
        pass
    (tmp_path / "run.log").write_text("user data")
    with lock_work_directory(str(tmp_path), "monday"):
        pass
    assert_run_is_rejected(tmp_path, tmp_path / "run.log")
    assert (tmp_path / "run.log").read_text() == "user data"


def test_lock_files_are_never_modified(tmp_path):
    paths = [tmp_path / ".lock", tmp_path / ".lock-queue"]
    for path in paths:
        path.write_text("user data")
    for run_id in ("monday", None):
        with lock_work_directory(str(tmp_path), run_id):
            pass
    assert [path.read_text() for path in paths] == ["user data"] * 2


def test_database_of_another_application_is_not_modified(tmp_path):
    path = tmp_path / "metadata.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE photos (name TEXT)")
    content = path.read_bytes()
    assert_run_is_rejected(tmp_path, path)
    with pytest.raises(InputError, match="was not written by Backwords"):
        read_runs(str(tmp_path), MetadataSettings())
    assert path.read_bytes() == content


def test_directory_of_future_execution_stops_run(tmp_path):
    output = tmp_path / "artifacts/en-fr/Trainer/model/6"
    output.mkdir(parents=True)
    config = load_config(None, {"workdir": str(tmp_path), "pair": "en-fr"})
    with pytest.raises(InputError, match=re.escape(str(output))):
        check_artifacts(config)


def test_chief_replaces_and_deletes_only_generated_job_file(tmp_path, monkeypatch, make_job):
    monkeypatch.setenv("TF_CONFIG", json.dumps(CLUSTER))
    path = tmp_path / "job.json"
    with publish_job(make_job(), str(tmp_path)):
        abandoned_content = path.read_text()
    path.write_text(abandoned_content)
    with publish_job(make_job(), str(tmp_path)):
        assert path.read_text() != abandoned_content
    assert not path.exists()

    path.write_text('{"job": "user data"}')
    with pytest.raises(InputError, match=r"job\.json"), publish_job(make_job(), str(tmp_path)):
        pass
    assert path.read_text() == '{"job": "user data"}'
