"""The loop primitive and the padded buffers of the XLA-compiled code.

XLA recompiles for each shape, so a buffer's first axis is padded to a size that many batches share.
R denotes that padded size, and D any number of features. A bfloat16 buffer holds raw bits as int16,
which `decode_buffer` reinterprets without a copy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from backwords.trainer.kernels.keras_kernel import UniqueEmbeddings

TIME_PADDING_MULTIPLE = 8  # a buffer holds a multiple of this many time steps or blocks
BLOCK_SIZE = 32  # the number of rows that stay in the cache between two passes over them

compile_with_xla = tf.function(jit_compile=True, autograph=False)


def run_loop(step_count: tf.Tensor, body: Callable[..., tuple], initial_values: tuple) -> Any:
    """Apply `values = body(step, *values)` for each step below `step_count`, and return `values`.

    The first iteration receives `initial_values`.
    """
    return tf.while_loop(
        lambda step, *_: step < step_count,
        lambda step, *values: (step + 1, *body(step, *values)),
        (0, *initial_values),
        parallel_iterations=1,
    )[1:]


def allocate_buffer(template: tf.Tensor, dtype: tf.DType | None = None) -> tf.Tensor:
    """Return a zeroed buffer shaped like `template`, for values of `dtype` or of its own dtype."""
    dtype = dtype or template.dtype
    # To update a bfloat16 tensor, TensorFlow 2.21 converts all of it to float32 and back.
    return tf.zeros_like(template, tf.int16 if dtype == tf.bfloat16 else dtype)


def decode_buffer(buffer: tf.Tensor) -> tf.Tensor:
    """Return `buffer` as a tensor of the dtype that it was allocated for."""
    return tf.bitcast(buffer, tf.bfloat16) if buffer.dtype == tf.int16 else buffer


def read_step(buffer: tf.Tensor, step: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """Return the slice [B, ...] of `buffer` [R, B, ...] at index `step`, cast to `dtype`."""
    # XLA implements buffer[step] by first padding the buffer to twice its size on every axis.
    return tf.cast(decode_buffer(tf.gather(buffer, step)), dtype)


def write_step(
    buffer: tf.Tensor, value: tf.Tensor, step: tf.Tensor, *, row: int = 0, column: int = 0
) -> tf.Tensor:
    """Return `buffer` [R, ..., ...] with `value` [B, D] written at (`step`, `row`, `column`)."""
    if buffer.dtype != tf.int16:
        encoded = tf.cast(value, buffer.dtype)
    elif value.dtype == tf.bfloat16:
        encoded = tf.bitcast(value, tf.int16)
    else:
        # This rounds to bfloat16 in a third of the instructions that a cast takes.
        rounded = tf.bitwise.right_shift(tf.bitcast(value, tf.int32) + 0x8000, 16)
        encoded = tf.cast(rounded, tf.int16)
    return xla.dynamic_update_slice(buffer, encoded[None], (step, row, column))


def get_feature_size(values: tf.Tensor) -> int | tf.Tensor:
    """Return the size of the last axis of `values`, as an int if it is known statically."""
    return values.shape[-1] or tf.shape(values)[-1]


def flatten_rows(values: tf.Tensor) -> tf.Tensor:
    """Return `values` [T, B, D] reshaped to [T * B, D]."""
    return tf.reshape(values, (-1, get_feature_size(values)))


class BatchShape(NamedTuple):
    """The dynamic sizes T and B of a batch, and the conversions between its layouts."""

    step_count: tf.Tensor
    batch_size: tf.Tensor

    @classmethod
    def from_tensor(cls, values: tf.Tensor) -> "BatchShape":
        """Return the sizes of the first two axes of `values` [T, B, ...]."""
        return cls(*tf.unstack(tf.shape(values))[:2])

    @property
    def row_count(self) -> tf.Tensor:
        """T * B, the number of rows after flattening."""
        return self.step_count * self.batch_size

    @property
    def block_count(self) -> tf.Tensor:
        """The number of blocks that hold at least one of the T * B rows."""
        return (self.row_count + BLOCK_SIZE - 1) // BLOCK_SIZE

    def unflatten_rows(self, rows: tf.Tensor) -> tf.Tensor:
        """Return `rows` [T * B, D] reshaped to [T, B, D]."""
        return tf.reshape(rows, (self.step_count, self.batch_size, get_feature_size(rows)))

    def pad_time_axis(self, values: tf.Tensor) -> tf.Tensor:
        """Return `values` [T, B] or [T, B, D] with zeros appended to give R time steps."""
        feature_shape = [get_feature_size(values)] if values.shape.rank > 2 else []
        padding_size = -self.step_count % TIME_PADDING_MULTIPLE
        padding = tf.zeros((padding_size, self.batch_size, *feature_shape), values.dtype)
        return tf.concat([values, padding], 0)

    def unpad_time_axis(self, buffer: tf.Tensor) -> tf.Tensor:
        """Return the values [T, B, D] in `buffer` [R, B, D], without a copy."""
        size = (self.step_count, -1, get_feature_size(buffer))
        return tf.slice(decode_buffer(buffer), (0, 0, 0), size)

    def split_into_blocks(self, rows: tf.Tensor) -> tf.Tensor:
        """Return `rows` [T * B, ...] as [R, BLOCK_SIZE, ...], a shape that many T and B share."""
        feature_shape = [get_feature_size(rows)] if rows.shape.rank > 1 else []
        padding_size = -self.row_count % (TIME_PADDING_MULTIPLE * BLOCK_SIZE)
        padding = tf.zeros((padding_size, *feature_shape), rows.dtype)
        return tf.reshape(tf.concat([rows, padding], 0), (-1, BLOCK_SIZE, *feature_shape))

    def merge_blocks(self, buffer: tf.Tensor) -> tf.Tensor:
        """Return the rows [T * B, D] in `buffer` [R, BLOCK_SIZE, D]."""
        return flatten_rows(decode_buffer(buffer))[: self.row_count]


def find_unique_tokens(token_ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Deduplicate `token_ids` [T, B].

    Returns the unique ids in blocks [U / BLOCK_SIZE, BLOCK_SIZE], and the inverse indices [T, B].
    """
    unique_ids, inverse_indices = tf.unique(tf.reshape(token_ids, [-1]))
    # Padding with any other id would update an embedding row that the batch does not use.
    padding = tf.fill([-tf.size(unique_ids) % BLOCK_SIZE], unique_ids[0])
    blocks = tf.reshape(tf.concat([unique_ids, padding], 0), (-1, BLOCK_SIZE))
    return blocks, tf.reshape(inverse_indices, tf.shape(token_ids))


def gather_rows(embeddings: UniqueEmbeddings, values: tf.Tensor) -> tf.Tensor:
    """Return `values` [U, D], one row for each unique token of `embeddings`, as [R, B, D]."""
    indices = embeddings.inverse_indices
    return tf.gather(values, BatchShape.from_tensor(indices).pad_time_axis(indices))


def sum_gradients(embeddings: UniqueEmbeddings, gradients: tf.Tensor) -> tf.Tensor:
    """Return the sums [U, D] of `gradients` [T * B, D] for each unique token of `embeddings`."""
    # Accumulate in float32: in bfloat16, the sum for a frequent token would stop growing.
    sums = tf.math.unsorted_segment_sum(
        tf.cast(gradients, tf.float32),
        tf.reshape(embeddings.inverse_indices, [-1]),
        tf.shape(embeddings.rows)[0],
    )
    return tf.cast(sums, gradients.dtype)
