"""The entry point of a project's `pipeline.py`, which passes the pipeline to its engine."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backwords.pipeline.exits import exit_interrupted, exit_with_error
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.interruption import handle_stop_signals

if TYPE_CHECKING:
    from backwords.pipeline.config.schema import Config


def launch(config_path: Path, as_script: bool) -> Any:
    """Start the engine of the config at `config_path`, or at $BACKWORDS_CONFIG if that is set.

    The result is the DAG for Airflow, and None for the other engines. Those act only if
    `as_script` is true, so that importing `pipeline.py` never trains a model. Every generated
    `pipeline.py` calls this function with positional arguments.
    """
    if not as_script:
        return _start_engine(config_path, as_script=False)
    try:
        # The libraries are imported inside this block, since an import can discard a signal too.
        with handle_stop_signals():
            return _start_engine(config_path, as_script=True)
    except KeyboardInterrupt:
        exit_interrupted()
    except (InputError, OSError) as error:
        exit_with_error(error)


def _start_engine(config_path: Path, as_script: bool) -> Any:
    from backwords.pipeline.config.loader import check_required_settings, load_config

    config = load_config(os.environ.get("BACKWORDS_CONFIG") or config_path)
    check_required_settings(config)
    if config.engine == "airflow":
        from backwords.pipeline.runners.airflow import create_airflow_dag

        return create_airflow_dag(config)
    if not as_script:
        return None
    if config.engine == "kubeflow":
        from backwords.pipeline.runners.kubeflow import compile_for_kubeflow

        print(f"Wrote {compile_for_kubeflow(config, config_path.parent)}")
    else:
        _run_for_tfx_command(config)
    return None


def _run_for_tfx_command(config: "Config") -> None:
    """Run the pipeline of `config` locally, unless the `tfx` command is only inspecting it.

    `tfx pipeline create`, `update` and `compile` execute `pipeline.py` with `LocalDagRunner.run`
    replaced by a stub that records the pipeline. Only the real method calls `run_with_ir`.
    """
    from tfx.orchestration.local.local_dag_runner import LocalDagRunner

    from backwords.pipeline.definition import create_pipeline
    from backwords.pipeline.runners.local import run_locally
    from backwords.pipeline.runners.summary import format_summary

    class DelegatingRunner(LocalDagRunner):
        def run_with_ir(self, *args: Any, **kwargs: Any) -> None:
            print(format_summary(config, run_locally(config)))

    DelegatingRunner().run(create_pipeline(config))
