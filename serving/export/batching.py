"""Splits a request of any size into length-sorted batches inside the graph."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

PARALLEL_BATCHES = 4


def map_sorted_batches(
    compute_batch: Callable[[tf.Tensor], Sequence[tf.Tensor]],
    *,
    sort_keys: tf.Tensor,
    row_mask: tf.Tensor,
    default_values: Sequence[Any],
    batch_size: int,
) -> list[tf.Tensor]:
    """Apply `compute_batch` to the rows of a request, in batches of similar length.

    Batching bounds the memory of a large request, and the batches run in parallel.

    Args:
        compute_batch: Takes the row indices of one batch, and returns one tensor per output, with
            the batch as its first axis.
        sort_keys: Rows are batched in descending order of this key, usually their length, [B].
        row_mask: Whether each row is computed, [B].
        default_values: For each output, the value of a row that is not computed.
        batch_size: The maximum number of rows in a batch.

    Returns:
        One tensor [B, ...] per output, in the original row order.
    """
    row_indices = tf.cast(tf.where(row_mask)[:, 0], tf.int32)
    row_count = tf.size(row_indices)
    _, order = tf.math.top_k(tf.cast(tf.gather(sort_keys, row_indices), tf.float64), row_count)
    row_indices = tf.gather(row_indices, order)
    batch_count = (row_count + batch_size - 1) // batch_size

    def run_batch(batch_index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple:
        batch_rows = row_indices[batch_index * batch_size : (batch_index + 1) * batch_size]
        outputs = compute_batch(batch_rows)
        updated_arrays = [
            array.write(batch_index + 1, output)
            for array, output in zip(arrays, outputs, strict=True)
        ]
        return batch_index + 1, updated_arrays

    # Element 0 of each array is the default row, which every row outside `row_mask` gathers.
    defaults = [tf.convert_to_tensor(value) for value in default_values]
    arrays = [
        tf.TensorArray(default.dtype, batch_count + 1, infer_shape=False).write(0, default[None])
        for default in defaults
    ]
    _, arrays = tf.while_loop(
        cond=lambda batch_index, _: batch_index < batch_count,
        body=run_batch,
        loop_vars=(0, arrays),
        parallel_iterations=PARALLEL_BATCHES,
    )
    output_indices = tf.scatter_nd(
        row_indices[:, None], tf.range(row_count) + 1, tf.shape(row_mask)
    )
    return [
        tf.ensure_shape(tf.gather(array.concat(), output_indices), (None, *default.shape))
        for array, default in zip(arrays, defaults, strict=True)
    ]
