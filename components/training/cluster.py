"""Multi-worker training. The chief runs the pipeline, and publishes jobs in the work directory."""

import json
import os
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import tensorflow as tf

from backwords.components.training.job_file import JOB_FILE, is_job_file
from backwords.components.training.launcher import start_training_process
from backwords.trainer.settings import TrainingJob
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import remove_path, write_atomically
from backwords.trainer.utils.ownership import check_replaceable, read_generated

POLL_INTERVAL_SECONDS = 0.5


def is_chief() -> bool:
    """Return whether TF_CONFIG makes this process the chief, or defines no cluster."""
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    task_types = resolver.cluster_spec().jobs
    if not task_types:
        return True
    chief_type = "chief" if "chief" in task_types else "worker"
    return resolver.task_type == chief_type and resolver.task_id == 0


@contextmanager
def publish_job(job: TrainingJob, workdir: str) -> Iterator[None]:
    """Publish `job` to the workers of `workdir` during the block, if TF_CONFIG is set."""
    if "TF_CONFIG" not in os.environ:
        yield
        return
    if not is_chief():
        raise InputError(
            "The task in TF_CONFIG is not the cluster's chief. Run `backwords worker` on this "
            "machine, and the pipeline on the chief."
        )
    path = f"{workdir}/{JOB_FILE}"
    check_replaceable(path, is_job_file)
    # The attempt id makes the workers restart when the same job is published again.
    write_atomically(path, json.dumps({"attempt": uuid.uuid4().hex, "job": job.model_dump()}))
    try:
        yield
    finally:
        if _read_job_file(workdir):
            remove_path(path)


def run_worker(workdir: str) -> None:
    """Run each job in `workdir` for as long as the chief publishes it. This never returns."""
    if is_chief():
        raise InputError(
            "TF_CONFIG defines no cluster, or its task is the chief. For a worker, set TF_CONFIG "
            "to the cluster and one of its other tasks."
        )
    while True:
        content = _read_job_file(workdir)
        if content is None:
            time.sleep(POLL_INTERVAL_SECONDS)
            continue
        job = TrainingJob(**json.loads(content)["job"])
        with start_training_process(job, subprocess.DEVNULL):
            while _read_job_file(workdir) == content:
                time.sleep(POLL_INTERVAL_SECONDS)


def _read_job_file(workdir: str) -> bytes | None:
    # The chief can delete the file at any time.
    with suppress(tf.errors.NotFoundError, FileNotFoundError):
        return read_generated(f"{workdir}/{JOB_FILE}", is_job_file)
    return None
