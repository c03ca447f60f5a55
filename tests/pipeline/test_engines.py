import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import portpicker
import pytest

ROOT = Path(__file__).parents[2]
PIPELINE_OPTIONS = ("--engine=local", "--pipeline-path=pipeline.py")


@pytest.fixture
def mariadb_url(tmp_path):
    search_path = os.environ["PATH"] + os.pathsep + "/usr/sbin"
    server = shutil.which("mariadbd", path=search_path)
    installer = shutil.which("mariadb-install-db", path=search_path)
    if not (server and installer):
        pytest.skip("MariaDB is not installed")
    port = portpicker.pick_unused_port()
    options = ["--no-defaults", f"--datadir={tmp_path}/db", f"--user={getpass.getuser()}"]
    subprocess.run([installer, *options], check=True, capture_output=True)
    (tmp_path / "init.sql").write_text(
        "GRANT ALL ON runs.* TO tfx@localhost IDENTIFIED BY 'sésame';"
    )
    options += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={tmp_path}/s"]
    with subprocess.Popen([server, *options, f"--init-file={tmp_path}/init.sql"]) as process:
        try:
            for _ in range(300):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield f"mysql://tfx@127.0.0.1:{port}/runs"
        finally:
            process.terminate()


def test_tfx_command_creates_updates_compiles_and_runs_pipeline(
    create_initialized_project, run_program, assert_model_is_served, tmp_path
):
    directory = create_initialized_project()
    env = {"LOCAL_HOME": str(tmp_path / "home")}
    for subcommand in ("create", "update"):
        run_program("tfx", "pipeline", subcommand, *PIPELINE_OPTIONS, cwd=directory, env=env)
    checkout_env = env | {"BACKWORDS_CONFIG": str(directory / "backwords.yaml")}
    run_program("tfx", "pipeline", "compile", *PIPELINE_OPTIONS, cwd=ROOT, env=checkout_env)
    assert not (directory / "work").exists()
    result = run_program(
        "tfx", "run", "create", "--engine=local", "--pipeline-name=en-fr", cwd=directory, env=env
    )
    assert "served as version 1" in result.stdout
    assert_model_is_served(directory)


def test_pipeline_runs_with_metadata_on_mariadb(
    create_project, mariadb_url, run_pipeline, run_program, monkeypatch
):
    monkeypatch.setenv("BACKWORDS_METADATA_PASSWORD", "sésame")
    directory = create_project(metadata={"url": mariadb_url})
    assert run_pipeline(directory).metrics["version"] == 1
    assert run_pipeline(directory).executed == []
    assert not list((directory / "work").glob("*.sqlite"))
    assert "sésame" not in (directory / "work/run.log").read_text()
    history = run_program("backwords", "history", directory / "work", "--metadata", mariadb_url)
    assert "pushed as version 1" in history.stdout
