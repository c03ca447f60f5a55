"""Displays a local run's components and training progress, in place of the libraries' logging."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TextIO

from absl import logging as absl_logging
from rich import progress
from rich.console import Console

from backwords.components.training.launcher import PROGRESS_LOGGER
from backwords.pipeline.config.credentials import redact_passwords

# TFX's local runner has no callbacks, so its events are recognized by their log format strings.
COMPONENT_STARTED_FORMAT = "Component %s is running."
COMPONENT_FINISHED_FORMAT = "Component %s is finished."
CACHE_HIT_FORMAT = "A cached execution %d is used."

NAME_COLUMN_WIDTH = 17
SPEED_ESTIMATE_SECONDS = 300  # long enough to include validations


class ProgressHandler(logging.Handler):
    """Renders the records of PROGRESS_LOGGER and TFX's component events on `stream`."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self.console = Console(file=stream, highlight=False, markup=False, soft_wrap=True)
        self.progress_bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn(f"{{task.description:<{NAME_COLUMN_WIDTH}}}"),
            progress.BarColumn(bar_width=20),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[text]}"),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=SPEED_ESTIMATE_SECONDS,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.task_id = self.progress_bar.add_task("", text="")
        self._start_component("Starting TFX")

    def emit(self, record: logging.LogRecord) -> None:
        """Update the display with `record`, or ignore it if it is not a progress event."""
        if step_metrics := getattr(record, "training", None):
            self._show_training_step(step_metrics, record)
        elif record.name == PROGRESS_LOGGER.name:
            self.console.print(f"  {redact_passwords(record.getMessage())}")
        elif record.msg == COMPONENT_STARTED_FORMAT:
            self._start_component(record.args[0])  # type: ignore[index, arg-type]
        elif record.msg == CACHE_HIT_FORMAT:
            self.is_cached = True
        elif record.msg == COMPONENT_FINISHED_FORMAT:
            duration = "cached" if self.is_cached else f"{time.monotonic() - self.start_time:.1f} s"
            self.console.print(f"✓ {self.component_id:<{NAME_COLUMN_WIDTH}} {duration}")

    def _start_component(self, component_id: str) -> None:
        self.component_id = component_id
        self.start_time = time.monotonic()
        self.is_cached = False
        self.progress_bar.remove_task(self.task_id)
        self.task_id = self.progress_bar.add_task(component_id, total=None, text="")

    def _show_training_step(self, step_metrics: dict[str, Any], record: logging.LogRecord) -> None:
        step = step_metrics["step"]
        step_count = step_metrics["total"]
        text = record.getMessage()
        self.progress_bar.update(self.task_id, completed=step, total=step_count, text=text)
        # A file or a pipe gets no bar, but a line for each of the periodic INFO records.
        if not self.console.is_terminal and record.levelno >= logging.INFO:
            remaining_seconds = self.progress_bar.tasks[0].time_remaining
            suffix = f", {timedelta(seconds=remaining_seconds)} left" if remaining_seconds else ""
            self.console.print(f"  step {step}/{step_count}: {text}{suffix}")


@contextmanager
def show_progress(stream: TextIO) -> Iterator[None]:
    """Display on `stream` the progress of the pipeline that runs inside the block."""
    handler = ProgressHandler(stream)
    absl_logging.set_verbosity(absl_logging.INFO)  # TensorFlow resets the logger to this verbosity
    levels = {PROGRESS_LOGGER: logging.DEBUG, absl_logging.get_absl_logger(): logging.INFO}
    for logger, level in levels.items():
        logger.setLevel(level)
        logger.addHandler(handler)
        # TFX logs each component's whole config, which includes any database password.
        logger.propagate = False
    try:
        with handler.progress_bar if handler.console.is_terminal else nullcontext():
            yield
    finally:
        for logger in levels:
            logger.removeHandler(handler)
            logger.propagate = True
