"""Runs training in a separate process.

TensorFlow fixes its thread pools, devices and cluster at its first op, which the pipeline's earlier
components have already run.
"""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from backwords.trainer.settings import TrainingJob
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.interruption import STOP_SIGNALS
from backwords.trainer.utils.system import has_cpu_feature

PROGRESS_LOGGER = logging.getLogger("backwords.progress")


def start_training_process(job: TrainingJob, stdout: int) -> subprocess.Popen[bytes]:
    """Start and return a process that runs `job` and writes its messages to `stdout`.

    The process exits when its standard input is closed.
    """
    command = [sys.executable, "-m", "backwords.components.training", job.model_dump_json()]
    # TensorFlow disables oneDNN on older CPUs, although it makes a step 10% faster there.
    default_environment = {"TF_ENABLE_ONEDNN_OPTS": "1"} if has_cpu_feature("avx2") else {}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=stdout, env=default_environment | os.environ
    )


def train_in_subprocess(job: TrainingJob, on_step: Callable[[dict[str, Any]], None]) -> None:
    """Run `job` in a subprocess, and call `on_step` with the metrics of each step.

    KeyboardInterrupt is raised if a signal stopped the training before it finished.
    """
    last_message: dict[str, Any] = {}
    with start_training_process(job, subprocess.PIPE) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                if line.startswith(b"{"):  # libraries can write other lines
                    last_message = json.loads(line)
                if "status" in last_message:
                    on_step(last_message["status"])
        except BaseException:
            process.send_signal(signal.SIGTERM)
            process.stdout.read()  # waits while the process saves a checkpoint and exits
            raise
    if "error" in last_message:
        raise InputError(last_message["error"])
    if -process.returncode in STOP_SIGNALS:  # the process had not yet installed its handlers
        raise KeyboardInterrupt
    if "finished" not in last_message:
        message = f"The training process ended with status {process.returncode}."
        if process.returncode == -signal.SIGKILL:
            message += " It was killed, possibly because the machine ran out of memory."
        raise RuntimeError(message)
    if not last_message["finished"]:
        raise KeyboardInterrupt
