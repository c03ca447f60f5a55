"""Checks from a file's content that Backwords wrote it and may therefore replace it.

This module imports TensorFlow only for a path in a bucket, so a check can precede all other work.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable
from typing import Any

from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import is_directory, is_file, is_remote_path, open_for_reading

CHECKSUM_PREFIX = "backwords-sha256:"
MAX_GENERATED_BYTES = 64 * 2**20  # bounds the read of an unrelated file
_CHECKSUM_PATTERN = re.compile(rb"(.*%b)([0-9a-f]{64})(.*)" % CHECKSUM_PREFIX.encode(), re.DOTALL)

# Whether a file's content is one that Backwords generates.
Recognizer = Callable[[bytes], bool]


def add_checksum(text: str) -> str:
    """Return `text` with its own SHA-256 inserted after its last CHECKSUM_PREFIX."""
    head, prefix, tail = text.rpartition(CHECKSUM_PREFIX)
    if not prefix:
        raise ValueError(f"text must contain {CHECKSUM_PREFIX!r}")
    return head + prefix + hashlib.sha256(text.encode()).hexdigest() + tail


def has_checksum(content: bytes) -> bool:
    """Return whether `content` has a checksum field, valid or not."""
    return CHECKSUM_PREFIX.encode() in content


def has_valid_checksum(content: bytes) -> bool:
    """Return whether `content` is an unmodified result of `add_checksum`."""
    match = _CHECKSUM_PATTERN.fullmatch(content)
    if match is None:
        return False
    head, checksum, tail = match.groups()
    return hashlib.sha256(head + tail).hexdigest() == checksum.decode()


def parse_json_object(content: bytes) -> dict[str, Any]:
    """Return the JSON object in `content`, or an empty dict if `content` is anything else."""
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def read_generated(path: str, is_generated: Recognizer) -> bytes | None:
    """Return the content of `path` if it is a regular file that `is_generated` accepts."""
    is_regular_file = is_file(path) if is_remote_path(path) else os.path.isfile(path)
    if not is_regular_file or os.path.islink(path):
        return None
    with open_for_reading(path) as file:
        content = file.read(MAX_GENERATED_BYTES)
    return content if is_generated(content) else None


def check_replaceable(path: str, is_generated: Recognizer) -> None:
    """Raise InputError unless `path` is absent, or is a file that `is_generated` accepts."""
    # In this order, so that a file that a concurrent step has just deleted counts as absent.
    if _path_exists(path) and read_generated(path, is_generated) is None and _path_exists(path):
        raise make_foreign_file_error(path)


def make_foreign_file_error(path: str) -> InputError:
    """Return the error for a `path` that Backwords must write to but cannot prove it wrote."""
    return InputError(
        f"{path} was not written by Backwords, or has been modified since, and Backwords needs "
        "to write to that path. Move or delete it, or use another directory."
    )


def _path_exists(path: str) -> bool:
    return os.path.lexists(path) or is_file(path) or is_directory(path)
