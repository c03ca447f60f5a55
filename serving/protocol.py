"""What clients and the server share: the model interface, tensor conversion and request limits."""

import ipaddress
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.settings import (
    BFLOAT16_RANGE_SIGNATURE,
    BFLOAT16_SIGNATURE,
    DEFAULT_SIGNATURE,
    MAX_BEAM_SIZE,
    MAX_LINE_BYTES,
    RANGE_SIGNATURE,
)

# The inputs or outputs of a signature. Each has one row per line; strings are arrays of bytes.
NamedTensors = dict[str, np.ndarray]

# These translate a line sentence by sentence, unless `search.split_sentences` is false.
# Each maps to the signature that translates a range of those sentences.
RANGE_SIGNATURES = {
    DEFAULT_SIGNATURE: RANGE_SIGNATURE,
    "translate": RANGE_SIGNATURE,
    BFLOAT16_SIGNATURE: BFLOAT16_RANGE_SIGNATURE,
}
TRANSLATION_SIGNATURES = (*RANGE_SIGNATURES, RANGE_SIGNATURE, BFLOAT16_RANGE_SIGNATURE)

MAX_REQUEST_BYTES = 4 * 2**20
MAX_REQUEST_LINES = 512
# Work is tokens times beam size. A line never counts more tokens than it has bytes, so any single
# line is within this limit, and a client can size its requests without a tokenizer.
MAX_REQUEST_WORK = MAX_LINE_BYTES * MAX_BEAM_SIZE
MAX_QUEUED_LINES = 8 * MAX_REQUEST_LINES

_VALUE_FIELDS = {tf.string: "string_val", tf.int32: "int_val", tf.float32: "float_val"}
_PADDING_BY_DTYPE_KIND = {"O": b"", "f": -np.inf, "i": -1}


class Model(Protocol):
    """A SavedModel, in this process or behind a server."""

    metadata: ModelMetadata

    def call(self, signature: str, inputs: Mapping[str, np.ndarray]) -> NamedTensors:
        """Return the outputs of the signature named `signature` for `inputs`."""


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address. It is not resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def write_tensor(array: np.ndarray, tensor: TensorProto) -> None:
    """Write `array` to the typed value field of the empty `tensor`, as TF Serving does.

    `tf.make_tensor_proto` leaves that field empty for numbers.
    """
    dtype = tf.as_dtype(array.dtype)
    tensor.dtype = dtype.as_datatype_enum
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    values = getattr(tensor, _VALUE_FIELDS[dtype])
    for row in np.atleast_2d(array):  # other threads can take the GIL between rows
        values.extend(row.ravel().tolist())


def count_rows(tensors: NamedTensors) -> int:
    """Return the size of the first dimension, which all `tensors` share."""
    return len(next(iter(tensors.values())))


def select_rows(tensors: NamedTensors, rows: slice | Sequence[int]) -> NamedTensors:
    """Return the `rows` of each of `tensors`."""
    return {name: tensor[rows] for name, tensor in tensors.items()}


def count_row_bytes(inputs: NamedTensors) -> np.ndarray:
    """Return the total length [B] of the strings in each row of `inputs`."""
    byte_counts = np.zeros(count_rows(inputs), np.int64)
    for tensor in inputs.values():
        if tensor.dtype == object:
            byte_counts += np.fromiter(map(len, tensor), np.int64)
    return byte_counts


def get_beam_sizes(signature: str, inputs: NamedTensors, default_beam: int) -> np.ndarray:
    """Return the beam size [B] with which `signature` searches each row of `inputs`.

    `default_beam` is the model's `search.beam`. The size is 1 for a signature that does not
    search, and at most `MAX_BEAM_SIZE`, above which the model rejects the row.
    """
    row_count = count_rows(inputs)
    if signature == DEFAULT_SIGNATURE:
        return np.full(row_count, default_beam)
    if "beam" not in inputs:
        return np.ones(row_count, np.int64)
    default_beams = np.maximum(default_beam, inputs.get("count", 1))
    beams = np.where(inputs["beam"] == 0, default_beams, inputs["beam"])
    return beams.clip(1, MAX_BEAM_SIZE)


def concatenate_rows(parts: Sequence[NamedTensors]) -> NamedTensors:
    """Return the rows of all `parts` in order, with narrower matrices padded as the model pads."""
    return {name: _concatenate_padded(name, [part[name] for part in parts]) for name in parts[0]}


def _concatenate_padded(name: str, arrays: list[np.ndarray]) -> np.ndarray:
    if arrays[0].ndim > 1:
        width = max(array.shape[1] for array in arrays)
        padding = 0 if name == "flags" else _PADDING_BY_DTYPE_KIND[arrays[0].dtype.kind]
        arrays = [_pad_to_width(array, width, padding) for array in arrays]
    return np.concatenate(arrays)


def _pad_to_width(matrix: np.ndarray, width: int, padding: object) -> np.ndarray:
    padded = np.full((len(matrix), width), padding, matrix.dtype)
    padded[:, : matrix.shape[1]] = matrix
    return padded
