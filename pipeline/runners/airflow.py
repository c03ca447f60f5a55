"""Builds the pipeline's Airflow DAG, and patches defects of the launcher that its tasks use.

Airflow is imported inside functions: it is optional, and its import reconfigures Python's logging.
"""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from typing import Any

import tensorflow as tf

from backwords.components.driver import ArtifactDict
from backwords.pipeline.config.schema import Config
from backwords.pipeline.definition import create_pipeline
from backwords.pipeline.metadata_store import check_artifacts
from backwords.pipeline.runners.lock import lock_work_directory
from backwords.pipeline.runners.workdir import check_workdir
from backwords.trainer.utils.file_io import is_remote_path, remove_path
from backwords.trainer.utils.interruption import handle_stop_signals

DAG_START_DATE = datetime(2014, 9, 10)  # any past date, since the DAG does not catch up


def create_airflow_dag(config: Config) -> Any:
    """Return the `airflow.DAG` of the pipeline of `config`, with one task for each component."""
    from tfx.orchestration.airflow.airflow_dag_runner import AirflowDagRunner, AirflowPipelineConfig

    dag_options = {
        "schedule": config.airflow.schedule,
        "start_date": DAG_START_DATE,
        "catchup": False,
        "max_active_runs": 1,  # runs share the work directory
    }
    pipeline = create_pipeline(config)
    for component in pipeline.components:
        component.driver_class = patch_driver(component.driver_class)
    dag = AirflowDagRunner(AirflowPipelineConfig(dag_options)).run(pipeline)
    for task in dag.tasks:
        task.python_callable = _guard_task(task.python_callable, config)
    return dag


def _guard_task(launch_component: Callable[..., None], config: Config) -> Callable[..., None]:
    """Return `launch_component` wrapped in the signal guard and the work directory's lock."""

    def run_task(**context: Any) -> None:
        from airflow.exceptions import AirflowTaskTerminated

        try:
            # Airflow's own handler raises only once, and a library can discard that exception.
            with handle_stop_signals(), ExitStack() as stack:
                if is_remote_path(config.workdir):  # a bucket has no lock
                    check_workdir(config.workdir)
                else:
                    # No process spans a DAG run, so each task takes the lock under the run's id.
                    run_id = f"{config.model_name} {context['run_id']}"
                    stack.enter_context(lock_work_directory(config.workdir, run_id))
                    check_artifacts(config)
                launch_component(**context)
        except KeyboardInterrupt as interrupt:
            # After this exception, Airflow preserves a task state that a user has set.
            raise AirflowTaskTerminated("The task received SIGINT or SIGTERM.") from interrupt

    return run_task


def patch_driver(driver_class: type) -> type:
    """Return a subclass of `driver_class` that supports retries and skips pruned cache entries.

    Airflow's tasks use TFX's legacy launcher, `tfx.orchestration.launcher`. Both patches replace
    private methods of it. The defects are those of TFX 1.16, and the patches are also applied to
    TFX 1.21; tests/pipeline/runners/test_airflow.py checks them against the installed version.
    """

    class PatchedDriver(driver_class):
        def __init__(self, metadata_handle: Any) -> None:
            super().__init__(metadata_handle)
            get_outputs = metadata_handle._get_outputs_of_events

            def get_existing_outputs(events: list) -> ArtifactDict | None:
                outputs = get_outputs(events)
                all_exist = all(
                    tf.io.gfile.exists(artifact.uri) for (artifact,) in outputs.values()
                )
                return outputs if all_exist else None

            # Defect: the cache lookup returns the oldest matching execution, and tries no other if
            # its outputs have been pruned. The component would then never be cached again.
            metadata_handle._get_outputs_of_events = get_existing_outputs

        def _prepare_output_artifacts(self, **kwargs: Any) -> ArtifactDict:
            outputs = super()._prepare_output_artifacts(**kwargs)
            for key, (artifact,) in outputs.items():
                # Defect: the outputs of two components get the same name if they have the same key.
                artifact.name = f"{key}:{kwargs['execution_id']}"
                # Defect: a retry reuses the execution id of the failed attempt, whose outputs are
                # already recorded. Reuse those records, and empty their directories.
                for recorded in self._metadata_handle.store.get_artifacts_by_uri(artifact.uri):
                    artifact.id = recorded.id
                    artifact.type_id = recorded.type_id
                    remove_path(artifact.uri)
                    tf.io.gfile.makedirs(artifact.uri)
            return outputs

    return PatchedDriver
