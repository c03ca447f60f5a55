import re
import signal
import socket
import sys

import pytest
from ml_metadata.proto import Artifact, ArtifactType

from backwords.pipeline.config.loader import load_config
from backwords.pipeline.config.schema import MetadataSettings
from backwords.pipeline.metadata_store import create_connection_config, open_store
from backwords.pipeline.runners.local import prepare_local_run
from backwords.trainer.utils.errors import InputError

PAGE_SIZE = 4096
CORRUPTIONS = {
    "empty": lambda content: b"",
    "one byte": lambda content: content[:1],
    "first page": lambda content: content[:PAGE_SIZE],
    "half": lambda content: content[: len(content) // 2],
    "last byte missing": lambda content: content[:-1],
    "header overwritten": lambda content: bytes(16) + content[16:],
    "last page overwritten": lambda content: content[:-PAGE_SIZE] + b"\xff" * PAGE_SIZE,
    "schema overwritten": lambda content: content.replace(b"CREATE TABLE", b"CREATE \xffABLE"),
}
KILLED_RUN = """
import os, pathlib, signal
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact
from tfx.dsl.component.experimental.decorators import component
from tfx.orchestration.local.local_dag_runner import LocalDagRunner
from tfx.types.standard_artifacts import Model
from backwords.pipeline.definition import create_tfx_pipeline
from backwords.pipeline.config.loader import load_config

@component
def Finished(model: OutputArtifact[Model]):
    pathlib.Path(model.uri, "complete").touch()

@component
def Killed(before: InputArtifact[Model], model: OutputArtifact[Model]):
    pathlib.Path(model.uri, "partial").touch()
    os.kill(os.getpid(), signal.SIGKILL)

finished = Finished()
components = [finished, Killed(before=finished.outputs["model"])]
LocalDagRunner().run(create_tfx_pipeline(load_config("backwords.yaml"), components))
"""


@pytest.fixture
def sqlite_path(tmp_path):
    workdir = tmp_path / "work #1 é%20"
    (workdir / "artifacts").mkdir(parents=True)
    store = open_store(str(workdir), MetadataSettings())
    type_id = store.put_artifact_type(ArtifactType(name="Model"))
    store.put_artifacts([Artifact(type_id=type_id, uri="model")])
    return workdir / "metadata.sqlite"


def test_intact_store_opens(sqlite_path):
    store = open_store(str(sqlite_path.parent), MetadataSettings())
    assert [artifact.uri for artifact in store.get_artifacts()] == ["model"]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_store_names_file_and_remedy_and_is_not_modified(sqlite_path, corruption):
    content = CORRUPTIONS[corruption](sqlite_path.read_bytes())
    sqlite_path.write_bytes(content)
    expected = f"{re.escape(str(sqlite_path))} is truncated or corrupt.*Restore it.*artifacts"
    with pytest.raises(InputError, match=expected):
        open_store(str(sqlite_path.parent), MetadataSettings())
    assert sqlite_path.read_bytes() == content


def test_empty_file_from_killed_first_run_is_a_new_store(tmp_path):
    (tmp_path / "metadata.sqlite").touch()
    assert not open_store(str(tmp_path), MetadataSettings()).get_artifacts()


def test_commands_report_truncated_store(create_project, run_program):
    directory = create_project()
    (directory / "work").mkdir()
    open_store(str(directory / "work"), MetadataSettings())
    path = directory / "work/metadata.sqlite"
    path.write_bytes(CORRUPTIONS["half"](path.read_bytes()))
    for arguments in (["history", "work"], ["run"]):
        result = run_program("backwords", *arguments, cwd=directory, expected_status=1)
        assert result.stderr.startswith(f"error: {path} is truncated or corrupt")


def test_password_comes_from_environment_or_else_from_url(monkeypatch):
    settings = MetadataSettings(url="mysql://t%40x:s%2Fcret@db/runs")
    monkeypatch.delenv("BACKWORDS_METADATA_PASSWORD", raising=False)
    mysql = create_connection_config("work", settings).mysql
    assert (mysql.user, mysql.password) == ("t@x", "s/cret")
    assert (mysql.host, mysql.port, mysql.database) == ("db", 3306, "runs")
    monkeypatch.setenv("BACKWORDS_METADATA_PASSWORD", "other")
    assert create_connection_config("work", settings).mysql.password == "other"


def test_connection_error_names_server_but_not_password(capfd):
    with socket.socket() as reserved:  # bound but not listening, so it refuses connections
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        settings = MetadataSettings(url=f"mysql://tfx:hunter2@{address}/runs")
        with pytest.raises(InputError, match=f"cannot open mysql://tfx@{address}/runs") as raised:
            open_store("work", settings)
    assert "hunter2" not in str(raised.value) + "".join(capfd.readouterr())


def test_next_run_removes_only_outputs_of_killed_execution(create_project, run_program):
    directory = create_project("été [1]")
    (directory / "work").mkdir()
    run_program(sys.executable, "-c", KILLED_RUN, cwd=directory, expected_status=-signal.SIGKILL)
    (partial_file,) = directory.rglob("partial")
    (complete_file,) = directory.rglob("complete")
    # Another component's output with the same execution id, as an earlier store may have left.
    unrelated_output = complete_file.parent.with_name(partial_file.parent.name)
    unrelated_output.mkdir()
    with prepare_local_run(load_config(directory / "backwords.yaml")):
        assert list(partial_file.parents[2].rglob(partial_file.parent.name)) == []
    assert complete_file.exists()
    assert unrelated_output.exists()
