"""The `run_fn` of the stock Trainer."""

import os
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tfx.components.trainer.fn_args_utils import FnArgs

from backwords.components.training.cluster import publish_job
from backwords.components.training.launcher import PROGRESS_LOGGER, train_in_subprocess
from backwords.trainer.settings import TrainingJob

SECONDS_BETWEEN_LOGS = 30


def run_fn(arguments: FnArgs) -> None:
    settings = dict(arguments.custom_config)
    workdir, member = settings.pop("workdir"), settings.pop("member")
    train, valid = (os.path.dirname(f[0]) for f in (arguments.train_files, arguments.eval_files))
    start = f"{arguments.base_model}/{member}"
    job = TrainingJob(
        train=train,
        valid=valid,
        vocabulary=os.path.dirname(train),
        output=arguments.serving_model_dir,
        logs=f"{workdir}/tensorboard",
        warm_start_directory=start if tf.io.gfile.exists(start) else None,
        **settings,
    )
    with publish_job(job, workdir):
        train_in_subprocess(job, _reporter())


def _reporter() -> Callable[[dict[str, Any]], None]:
    logged = -float("inf")

    def report(status: dict[str, Any]) -> None:
        nonlocal logged
        due = time.monotonic() - logged >= SECONDS_BETWEEN_LOGS or status["step"] == status["total"]
        logged = time.monotonic() if due else logged
        text = "epoch {epoch:.1f}, loss {loss:.2f}, {words_per_second:,.0f} words/s".format(
            **status
        )
        if status["perplexity"]:
            text += f", perplexity {status['perplexity']:.2f}"
        (PROGRESS_LOGGER.info if due else PROGRESS_LOGGER.debug)(text, extra={"training": status})

    return report
