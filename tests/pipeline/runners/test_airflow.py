"""Tests the Airflow DAG, and the driver patches on the launcher that its tasks call."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from ml_metadata import MetadataStore
from tfx.dsl.component.experimental.annotations import OutputArtifact
from tfx.dsl.component.experimental.decorators import component
from tfx.orchestration import data_types, metadata
from tfx.orchestration.launcher.in_process_component_launcher import InProcessComponentLauncher
from tfx.types.standard_artifacts import Model

from backwords.components.pruner import PrunerSettings, find_old_artifacts, is_unmodified_since
from backwords.pipeline.runners.airflow import patch_driver
from backwords.pipeline.runners.lock import lock_work_directory
from backwords.serving.repository.versions import list_versions

requires_airflow = pytest.mark.skipif(
    not shutil.which("airflow"), reason="Airflow is not installed"
)

# These run in a subprocess, since importing Airflow reconfigures Python's logging.
EXECUTE_EACH_TASK = """
from backwords.pipeline.config.loader import load_config
from backwords.pipeline.runners.airflow import create_airflow_dag
from backwords.trainer.utils.errors import InputError

for task in create_airflow_dag(load_config("backwords.yaml")).tasks:
    try:
        task.execute({"run_id": "monday"})
    except InputError as error:
        print(task.task_id, error)
"""
EXECUTE_SIGNALLED_PUSHER = """
import contextlib, signal, sys
from airflow.exceptions import AirflowTaskTerminated
from tfx.orchestration.airflow import airflow_component
from backwords.pipeline.config.loader import load_config
from backwords.pipeline.runners.airflow import create_airflow_dag
from backwords.serving.repository.publishing import publish_version
from backwords.trainer.utils import interruption

def discard_signal_and_push(**context):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    publish_version(sys.argv[1], config.base_path, {})

# With no retry, only the check before the rename can prevent the push.
interruption.RETRY_INTERVAL_SECONDS = 3600
airflow_component._airflow_component_launcher = discard_signal_and_push
signal.signal(signal.SIGTERM, signal.default_int_handler)  # raises once, as Airflow's handler does
config = load_config("backwords.yaml")
try:
    create_airflow_dag(config).get_task("Pusher").execute({"run_id": "monday"})
except AirflowTaskTerminated:
    print("task terminated")
"""


@component
def Write(model: OutputArtifact[Model]) -> None:
    name = os.environ["NAME_TO_WRITE"]
    Path(model.uri, name).touch()
    if name == "partial":
        raise MemoryError


@pytest.fixture
def launch_component(tmp_path, monkeypatch):
    def run(run_id, name):
        monkeypatch.setenv("NAME_TO_WRITE", name)
        writer = Write()
        writer.driver_class = patch_driver(writer.driver_class)
        connection_config = metadata.sqlite_metadata_connection_config(str(tmp_path / "store"))
        launcher = InProcessComponentLauncher.create(
            component=writer,
            pipeline_info=data_types.PipelineInfo("nightly", str(tmp_path), run_id),
            driver_args=data_types.DriverArgs(enable_cache=True),
            metadata_connection=metadata.Metadata(connection_config),
            beam_pipeline_args=[],
            additional_pipeline_args={},
        )
        return launcher.launch().output_dict["model"][0].uri

    return run


def test_failed_task_can_be_retried_in_same_run(launch_component):
    with pytest.raises(MemoryError):
        launch_component("monday", "partial")
    assert os.listdir(launch_component("monday", "complete")) == ["complete"]


def test_pruned_output_is_recomputed_once_and_then_cached(launch_component):
    shutil.rmtree(launch_component("monday", "monday"))
    assert os.listdir(launch_component("tuesday", "tuesday")) == ["tuesday"]
    assert os.listdir(launch_component("wednesday", "wednesday")) == ["tuesday"]


def test_old_output_of_retried_task_is_prunable(launch_component, tmp_path):
    with pytest.raises(MemoryError):
        launch_component("monday", "partial")
    old_output = launch_component("monday", "complete")
    hidden_output = shutil.move(old_output, tmp_path / "hidden")  # to miss the cache
    launch_component("tuesday", "complete")
    shutil.move(hidden_output, old_output)

    directories = dict.fromkeys(("base_path", "pipeline_root", "checkpoint_root"), str(tmp_path))
    settings = PrunerSettings(keep=1, ensemble_size=1, **directories)
    store = MetadataStore(metadata.sqlite_metadata_connection_config(str(tmp_path / "store")))
    finish_times = find_old_artifacts(store, settings)
    assert list(finish_times) == [old_output]
    assert is_unmodified_since(old_output, finish_times[old_output])


@requires_airflow
def test_tasks_are_rejected_while_another_run_holds_lock(create_project, run_program):
    directory = create_project()
    env = {"AIRFLOW_HOME": str(directory / "airflow")}
    with lock_work_directory(str(directory / "work")):
        output = run_program(sys.executable, "-c", EXECUTE_EACH_TASK, cwd=directory, env=env).stdout
    for task_id in ("CorpusGen", "Trainer", "Pusher"):
        assert f"{task_id} Another run is using" in output


@requires_airflow
def test_pusher_task_that_discards_signal_does_not_push(
    create_project, run_program, saved_model_directory
):
    directory = create_project()
    env = {"AIRFLOW_HOME": str(directory / "airflow")}
    command = [sys.executable, "-c", EXECUTE_SIGNALLED_PUSHER, saved_model_directory]
    assert "task terminated" in run_program(*command, cwd=directory, env=env).stdout
    assert list_versions(str(directory / "work/serving/en-fr")) == []


@requires_airflow
def test_dag_pushes_model_and_second_run_is_cached(
    create_initialized_project, run_program, assert_model_is_served, tmp_path
):
    directory = create_initialized_project(
        engine="airflow", ensemble=2, airflow={"schedule": "0 2 * * *"}
    )
    env = {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(directory),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    }
    run_program("airflow", "db", "migrate", env=env)
    run_program("airflow", "dags", "reserialize", env=env)
    for day in ("2026-01-01", "2026-01-02"):
        run_program("airflow", "dags", "test", "en-fr", day, env=env)
    details = run_program("airflow", "dags", "details", "en-fr", "-o", "json", env=env).stdout
    assert "0 2 * * *" in details
    assert_model_is_served(directory)
    history = run_program("backwords", "history", directory / "work").stdout
    assert history.count("pushed as version 1") == 2
    assert history.count("nothing new") == 1
