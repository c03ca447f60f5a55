"""A lock on a local file that does not modify the file's content."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hold_file_lock(path: str) -> Iterator[None]:
    """Block until this process holds an exclusive lock on `path`, which is created if absent.

    The `filelock` package would truncate `path`, which may be a user's file.
    """
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
