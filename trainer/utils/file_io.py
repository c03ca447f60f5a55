"""File access for local paths and for remote paths such as `gs://bucket/name`.

TensorFlow takes seconds to import, so it is imported on first use. The functions that inspect, list
or stream a local path never import it. `read_bytes`, `write_atomically` and `copy_directory` use
`tf.io.gfile` for every path, so they raise `tf.errors.OpError` on every file system.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import IO

from backwords.trainer.utils.errors import InputError


def _import_tensorflow() -> ModuleType:
    import tensorflow

    return tensorflow


def is_remote_path(path: str) -> bool:
    """Return whether `path` has a URI scheme, such as `gs://`."""
    return "://" in os.fspath(path)


@contextmanager
def convert_read_errors(path: str) -> Iterator[None]:
    """Convert a file system error in the `with` block to an `InputError` that names `path`."""
    error_type = _import_tensorflow().errors.OpError if is_remote_path(path) else OSError
    try:
        yield
    except error_type as error:
        raise InputError(
            f"{path} cannot be read ({error}). Check the path and its permissions."
        ) from error


def is_directory(path: str) -> bool:
    """Return whether `path` is an existing directory."""
    if is_remote_path(path):
        return _import_tensorflow().io.gfile.isdir(path)
    return os.path.isdir(path)


def is_file(path: str) -> bool:
    """Return whether `path` exists and is not a directory. A failed check raises `InputError`."""
    with convert_read_errors(path):
        exists = _import_tensorflow().io.gfile.exists if is_remote_path(path) else os.path.exists
        return exists(path) and not is_directory(path)


def get_file_size(path: str) -> int:
    """Return the size of the file `path` in bytes. An inaccessible file raises `InputError`."""
    with convert_read_errors(path):
        if is_remote_path(path):
            return _import_tensorflow().io.gfile.stat(path).length
        return os.path.getsize(path)


def list_directory(directory: str) -> list[str]:
    """Return the sorted entry names in `directory`, or an empty list if it does not exist.

    Use this in place of a glob, which would interpret a "[" in `directory` as a pattern.
    """
    if not is_directory(directory):
        return []
    listdir = _import_tensorflow().io.gfile.listdir if is_remote_path(directory) else os.listdir
    return sorted(name.rstrip("/") for name in listdir(directory))


@contextmanager
def open_for_reading(path: str) -> Iterator[IO[bytes]]:
    """Yield `path` as a seekable binary stream. A file system error raises `InputError`."""
    open_file = _import_tensorflow().io.gfile.GFile if is_remote_path(path) else open
    with convert_read_errors(path), open_file(path, "rb") as file:
        yield file


def read_bytes(path: str) -> bytes:
    """Return the content of `path`. A missing file raises `tf.errors.NotFoundError`."""
    with _import_tensorflow().io.gfile.GFile(path, "rb") as file:
        return file.read()


def get_temporary_path(path: str) -> str:
    """Return the path at which `write_atomically` stages `path`.

    An incomplete file cannot be recognized by its content, so its name contains a checksum of the
    target's name. The name is fixed, so that the next write reclaims the file of a killed one.
    """
    checksum = hashlib.sha256(os.fsencode(os.path.basename(path))).hexdigest()[:16]
    return f"{path}.backwords-{checksum}.partial"


def get_temporary_target(path: str) -> str | None:
    """Return the path whose temporary file is `path`, or None if `path` is not one."""
    target = path.rpartition(".backwords-")[0]
    return target if get_temporary_path(target) == path else None


def write_atomically(path: str, content: bytes | str) -> None:
    """Write `content` to `path`, creating its parent directories.

    Readers see either the complete old file or the complete new one, even if the writer is killed.
    """
    tf = _import_tensorflow()
    temporary_path = get_temporary_path(path)
    tf.io.gfile.makedirs(os.path.dirname(path))
    try:
        with tf.io.gfile.GFile(temporary_path, "wb") as file:
            file.write(content)
    except tf.errors.OpError:
        remove_path(temporary_path)
        raise
    tf.io.gfile.rename(temporary_path, path, overwrite=True)


def remove_path(path: str) -> None:
    """Delete the file or directory `path`, if it exists. A symbolic link is never followed."""
    if os.path.islink(path):
        os.unlink(path)
    elif os.path.isdir(path):
        shutil.rmtree(path)  # TensorFlow's rmtree would empty the targets of links.
    else:
        gfile = _import_tensorflow().io.gfile
        if gfile.isdir(path):
            gfile.rmtree(path)
        elif gfile.exists(path):
            gfile.remove(path)


def copy_directory(source: str, destination: str, excluded_name: str) -> None:
    """Copy the tree `source` to `destination`, without the files named `excluded_name`."""
    gfile = _import_tensorflow().io.gfile
    gfile.makedirs(destination)
    for name in list_directory(source):
        source_path = f"{source}/{name}"
        destination_path = f"{destination}/{name}"
        if is_directory(source_path):
            copy_directory(source_path, destination_path, excluded_name)
        elif name != excluded_name:
            gfile.copy(source_path, destination_path, overwrite=True)
