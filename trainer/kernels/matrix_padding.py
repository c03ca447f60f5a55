"""Column padding that prevents cache aliasing in float32 matrix multiplication."""

import tensorflow as tf

ALIASING_COLUMN_MULTIPLE = 512  # rows of a multiple of this width map to the same few cache sets
PADDING_COLUMN_COUNT = 16  # one cache line


def has_cache_aliasing(column_count: int) -> bool:
    """Return whether the rows of a float32 matrix with `column_count` columns share cache sets."""
    return column_count % ALIASING_COLUMN_MULTIPLE == 0


def pad_columns(matrix: tf.Tensor) -> tf.Tensor:
    """Return `matrix`, with zero columns appended if aliasing would halve a matmul's speed."""
    # A bfloat16 matmul repacks its matrix first, so the column count does not affect it.
    if matrix.dtype != tf.float32 or not has_cache_aliasing(matrix.shape[1]):
        return matrix
    return tf.pad(matrix, ((0, 0), (0, PADDING_COLUMN_COUNT)))
