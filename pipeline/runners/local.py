"""Runs the pipeline, or a part of it, on this machine.

TFX and TensorFlow are imported inside functions, so that a locked work directory or an invalid
corpus is reported before their slow import, and so that their start-up output goes to the log.
"""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from backwords.pipeline.config.credentials import redact_passwords
from backwords.pipeline.config.schema import Config
from backwords.pipeline.runners.lock import lock_work_directory
from backwords.pipeline.runners.progress import show_progress
from backwords.pipeline.runners.workdir import LOG_FILE
from backwords.pipeline.startup import disable_cloud_metadata_lookup, redirect_stderr_descriptor
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import is_remote_path
from backwords.trainer.utils.interruption import handle_stop_signals
from backwords.trainer.utils.system import get_cpu_count, import_and_freeze_gc, limit_malloc_arenas

if TYPE_CHECKING:
    from tfx.dsl.components.base.base_component import BaseComponent

    from backwords.components.report.metrics import RunMetrics
    from backwords.pipeline.history import Run

MAX_ERROR_SUMMARY_LENGTH = 400


def run_components(
    config: Config, create_components: Callable[[Config], Sequence["BaseComponent"]]
) -> "Run":
    """Run the components that `create_components(config)` returns, and return the run's record.

    Every local run goes through this function. It calls `create_components` once the work
    directory is locked and TFX is imported. Any failure raises InputError.
    """
    with prepare_local_run(config):
        from tfx.orchestration.local.local_dag_runner import LocalDagRunner

        from backwords.pipeline.definition import create_tfx_pipeline
        from backwords.pipeline.history import read_last_run

        LocalDagRunner().run(create_tfx_pipeline(config, create_components(config)))
        return read_last_run(config.workdir, config.metadata)


def run_locally(config: Config) -> "RunMetrics":
    """Run the complete pipeline of `config`, and return the metrics that it reports."""
    run_components(config, _create_all_components)
    from backwords.components.report.metrics import RunMetrics

    return RunMetrics.load(config.workdir)


def compare_runs(key: str, configs_by_value: Mapping[str, Config]) -> str:
    """Train and evaluate one config for each value of the setting `key`, and return the tables.

    The runs of `configs_by_value` share the work directory's cache, and push nothing.
    """
    runs_by_value = {
        value: run_components(config, _create_comparison_components)
        for value, config in configs_by_value.items()
    }
    with redirect_stderr_descriptor():
        from backwords.components.evaluation.comparison import format_comparison_tables
        from backwords.components.evaluation.gate import Evaluation

        evaluations = {
            value: Evaluation.load(run.outputs["Evaluator/evaluation"].uri)
            for value, run in runs_by_value.items()
        }
    return format_comparison_tables(key, evaluations)


@contextmanager
def prepare_local_run(config: Config) -> Iterator[None]:
    """Lock the work directory of `config`, check its corpora and store, and display progress.

    Standard error goes to the run's log. An exception in the block becomes a short InputError.
    """
    if is_remote_path(config.workdir):
        raise InputError(
            f"workdir={config.workdir} is not a local directory, which a local run requires. "
            "Set a local path, or set `engine: kubeflow`."
        )
    disable_cloud_metadata_lookup()
    # Otherwise this process would reserve all GPU memory, and leave none for the training process.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    limit_malloc_arenas(get_cpu_count())
    log_path = f"{config.workdir}/{LOG_FILE}"
    with (
        handle_stop_signals(),
        lock_work_directory(config.workdir),
        redirect_stderr_descriptor(log_path) as terminal,
        show_progress(terminal),
    ):
        try:
            from backwords.components.ingestion.preflight import check_corpora

            for message in check_corpora(config.corpora):
                print(message, file=terminal, flush=True)
            import_and_freeze_gc("backwords.pipeline.definition")
            from backwords.pipeline.metadata_store import open_store, remove_orphaned_outputs

            open_store(config.workdir, config.metadata)  # TFX would retry a failure ten times
            remove_orphaned_outputs(config)
            yield
        except InputError:
            raise
        except Exception as error:
            sys.stderr.write(redact_passwords(traceback.format_exc()))
            raise InputError(
                f"The run failed: {_summarize_error(error)}\nThe details are in {log_path}."
            ) from error


def _create_all_components(config: Config) -> list["BaseComponent"]:
    from backwords.pipeline.definition import create_all_components

    return create_all_components(config)


def _create_comparison_components(config: Config) -> list["BaseComponent"]:
    from backwords.pipeline.definition import create_training_components

    return create_training_components(config, has_baseline=False).to_list()


def _summarize_error(error: Exception) -> str:
    """Return the last line of the message of `error`, or else the name of its type."""
    lines = redact_passwords(str(getattr(error, "message", error))).strip().splitlines()
    return lines[-1][:MAX_ERROR_SUMMARY_LENGTH] if lines else type(error).__name__
