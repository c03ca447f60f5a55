"""Listings and checksums of directory trees, and scratch directories that are safe to delete."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from backwords.trainer.utils.file_io import list_directory, remove_path
from backwords.trainer.utils.ownership import read_generated

HASH_CHUNK_BYTES = 16 * 2**20
SCRATCH_MARKER = "BACKWORDS_SCRATCH"
SCRATCH_CONTENT = "content"


def list_tree(directory: str) -> list[str]:
    """Return the relative path of every entry under `directory`, without following links."""
    entries = []
    for name in list_directory(directory):
        entries.append(name)
        path = f"{directory}/{name}"
        if tf.io.gfile.isdir(path) and not os.path.islink(path):
            entries.extend(f"{name}/{entry}" for entry in list_tree(path))
    return entries


def contains_link(directory: str) -> bool:
    """Return whether `directory`, or any entry under it, is a symbolic link."""
    paths = [directory, *(f"{directory}/{entry}" for entry in list_tree(directory))]
    return any(os.path.islink(path) for path in paths)


def list_files(directory: str) -> list[str]:
    """Return the relative path of every entry under `directory` that is not a directory."""
    entries = list_tree(directory)
    return [entry for entry in entries if not tf.io.gfile.isdir(f"{directory}/{entry}")]


def hash_files(directory: str) -> dict[str, str]:
    """Return the SHA-256 of every file under `directory`, by relative path."""
    return {name: _hash_file(f"{directory}/{name}") for name in list_files(directory)}


@contextmanager
def scratch_directory(parent: str, purpose: str) -> Iterator[str]:
    """Yield an unused path on the file system of `parent`, and delete what is put there on exit.

    The path is inside a new directory with a marker file. Marked directories that a killed
    process left for the same `purpose` are deleted first, so callers that share `parent` and
    `purpose` must not run concurrently.
    """
    prefix = f".backwords-{purpose}-"
    for name in list_directory(parent):
        if name.rpartition("-")[0] + "-" == prefix and _is_scratch(f"{parent}/{name}"):
            _remove_scratch(f"{parent}/{name}")

    name = prefix + uuid.uuid4().hex
    directory = f"{parent}/{name}"
    tf.io.gfile.makedirs(directory)
    try:
        with tf.io.gfile.GFile(f"{directory}/{SCRATCH_MARKER}", "w") as marker:
            marker.write(name)
        yield f"{directory}/{SCRATCH_CONTENT}"
    finally:
        _remove_scratch(directory)


def _is_scratch(directory: str) -> bool:
    name = os.path.basename(directory).encode()
    marker = read_generated(f"{directory}/{SCRATCH_MARKER}", lambda content: content == name)
    expected_names = {SCRATCH_MARKER, SCRATCH_CONTENT}
    return marker is not None and set(list_directory(directory)) <= expected_names


def _remove_scratch(directory: str) -> None:
    # The marker goes last, so that an interrupted deletion can be resumed.
    remove_path(f"{directory}/{SCRATCH_CONTENT}")
    remove_path(directory)


def _hash_file(path: str) -> str:
    checksum = hashlib.sha256()
    with tf.io.gfile.GFile(path, "rb") as file:
        while chunk := file.read(HASH_CHUNK_BYTES):
            checksum.update(chunk)
    return checksum.hexdigest()
