"""Fingerprints, and safetensors files with a JSON header, for shards, checkpoints and weights."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
import tensorflow as tf

from backwords.trainer.utils.errors import InputError, check_format_version
from backwords.trainer.utils.file_io import read_bytes, write_atomically

FORMAT = 3
Arrays = dict[str, np.ndarray]
ARTIFACT_REMEDY = (
    "Restore it from a backup, or delete `artifacts` in the work directory to compute it again."
)


def save_arrays(path: str, arrays: Arrays, header: Mapping[str, Any]) -> None:
    """Write `arrays`, the JSON object `header` and a checksum to the file `path`, atomically."""
    header_bytes = json.dumps({"format": FORMAT, **header}).encode()
    # safetensors and the checksum both read an array's buffer, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    arrays["header"] = np.frombuffer(header_bytes, np.uint8)
    write_atomically(path, safetensors.numpy.save(arrays, {"crc32": _compute_checksum(arrays)}))


def load_arrays(path: str, remedy: str = ARTIFACT_REMEDY) -> tuple[Arrays, dict[str, Any]]:
    """Return the arrays and the header in the file `path`.

    A missing, truncated or corrupt file raises an InputError that ends with `remedy`.
    """
    try:
        content = read_bytes(path)
        arrays = safetensors.numpy.load(content)
        _verify_checksum(content, arrays)
        header = json.loads(arrays.pop("header").tobytes())
        format_version = header.pop("format")
    except tf.errors.NotFoundError:
        raise InputError(f"{path} is missing. {remedy}") from None
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is truncated or corrupt ({error}). {remedy}") from None
    check_format_version(path, format_version, FORMAT)
    return arrays, header


def _compute_checksum(arrays: Arrays) -> str:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
    return f"{checksum:08x}"


def _verify_checksum(content: bytes, arrays: Arrays) -> None:
    # safetensors returns a file's metadata only for a local path. It is in the JSON index, which
    # follows its own 8-byte length.
    index_size = int.from_bytes(content[:8], "little")
    metadata = json.loads(content[8 : 8 + index_size]).get("__metadata__", {})
    # Files written by version 0.3.3 or earlier have no checksum.
    if "crc32" in metadata and metadata["crc32"] != _compute_checksum(arrays):
        raise ValueError("its checksum does not match")


def compute_fingerprint(*parts: object) -> str:
    """Return a short hash of the sequence `parts`, which are arrays, bytes or JSON values."""
    checksum = hashlib.sha256()
    for part in parts:
        if not isinstance(part, np.ndarray | bytes):
            part = json.dumps(part, sort_keys=True).encode()
        checksum.update(hashlib.sha256(part).digest())  # type: ignore[arg-type]
    return checksum.hexdigest()[:20]
