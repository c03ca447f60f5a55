"""Distinguishes Backwords' checkpoints from other files in the same directories."""

import os
import re

import tensorflow as tf

from backwords.trainer.utils.file_io import get_temporary_target, list_directory
from backwords.trainer.utils.ownership import parse_json_object

LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON index
MAX_JSON_BYTES = 16 * 2**20
_FILE_NAME = re.compile(r"(last|kept-\d+)\.safetensors")
_DIRECTORY_NAME = re.compile(r"[0-9a-f]{20}")


def is_checkpoint_file(path: str) -> bool:
    """Return whether `path` is a checkpoint, or the temporary file of one, that Backwords wrote.

    The name must match as well as the content, because a renamed copy is the user's.
    """
    if os.path.islink(path) or tf.io.gfile.isdir(path):
        return False
    name = os.path.basename(path)
    if target_name := get_temporary_target(name):
        return _FILE_NAME.fullmatch(target_name) is not None
    if not _FILE_NAME.fullmatch(name):
        return False
    header = _read_header(path)
    if name.startswith("kept-"):
        return set(header) == {"format"}
    return {"format", "step", "kept_step", "finished", "curve"} <= set(header)


def is_checkpoint_directory(directory: str) -> bool:
    """Return whether `directory` holds the checkpoints of one training job, and nothing else."""
    if os.path.islink(directory) or not _DIRECTORY_NAME.fullmatch(os.path.basename(directory)):
        return False
    names = list_directory(directory)
    return bool(names) and all(is_checkpoint_file(f"{directory}/{name}") for name in names)


def _read_header(path: str) -> dict:
    """Return the header that `save_arrays` stored in `path`, without loading the arrays."""
    with tf.io.gfile.GFile(path, "rb") as file:
        index_length = int.from_bytes(file.read(LENGTH_BYTES), "little")
        if index_length > MAX_JSON_BYTES:
            return {}
        match parse_json_object(file.read(index_length)):
            case {"header": {"dtype": "U8", "data_offsets": [int(start), int(end)]}}:
                offset = LENGTH_BYTES + index_length + start
                if 0 <= start < end <= start + MAX_JSON_BYTES and offset < file.size():
                    file.seek(offset)
                    return parse_json_object(file.read(end - start))
    return {}
