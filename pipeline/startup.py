"""Imports the libraries quickly, and keeps their start-up logging off the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from backwords.trainer.utils.system import import_and_freeze_gc

STDERR_DESCRIPTOR = 2


def disable_cloud_metadata_lookup() -> None:
    """Stop Google's client libraries from querying the Compute Engine metadata server."""
    os.environ.setdefault("NO_GCE_CHECK", "true")


@contextmanager
def redirect_stderr_descriptor(log_path: str = os.devnull) -> Iterator[TextIO]:
    """Append standard error to `log_path`, and yield a stream to the original standard error.

    The file descriptor itself is redirected, because TensorFlow writes to it from C++ before it
    reads any logging option.
    """
    sys.stderr.flush()
    original_descriptor = os.dup(STDERR_DESCRIPTOR)
    with (
        open(original_descriptor, "w", buffering=1, encoding="utf-8", errors="replace") as terminal,
        open(log_path, "ab") as log_file,
    ):
        os.dup2(log_file.fileno(), STDERR_DESCRIPTOR)
        try:
            yield terminal
        finally:
            sys.stderr.flush()
            os.dup2(original_descriptor, STDERR_DESCRIPTOR)


@contextmanager
def import_tensorflow_quietly() -> Iterator[TextIO]:
    """Import TensorFlow, discard standard error, and yield a stream to the original one."""
    with redirect_stderr_descriptor() as terminal:
        if "keras" not in sys.modules:
            # TensorFlow tries to import Keras, which a SavedModel does not need. A None entry
            # makes that attempt fail. With TensorFlow 2.16, it cuts the import from about 3.3 to
            # 2.3 CPU seconds, and from 4,250 modules to 2,570. Keras can still be imported later.
            sys.modules["keras"] = None  # type: ignore[assignment]
            try:
                import_and_freeze_gc("tensorflow")
            finally:
                del sys.modules["keras"]
        yield terminal
