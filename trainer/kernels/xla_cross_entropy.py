"""The fused softmax cross-entropy and its gradient, computed one block of rows at a time."""

from functools import reduce

import tensorflow as tf

from backwords.trainer.kernels.xla_buffers import (
    allocate_buffer,
    compile_with_xla,
    read_step,
    run_loop,
    write_step,
)

ROW_MAX_SLICE_COUNT = 16


@compile_with_xla
def compute_loss_and_gradient(
    logits: tf.Tensor,  # [R, BLOCK_SIZE, V], without the bias
    *,
    block_count: tf.Tensor,
    output_bias: tf.Tensor,  # [V]
    target_ids: tf.Tensor,  # [R, BLOCK_SIZE]
    target_weights: tf.Tensor,  # [R, BLOCK_SIZE]
    label_smoothing: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Compute the cross-entropy of `target_ids` in the first `block_count` blocks of `logits`.

    Returns the loss, weighted by `target_weights` and summed, and a buffer with its gradient with
    respect to `logits`.
    """

    def process_block(index: tf.Tensor, total_loss: tf.Tensor, d_logits: tf.Tensor) -> tuple:
        loss, gradient = _compute_block_loss_and_gradient(
            read_step(logits, index) + output_bias,
            target_ids=read_step(target_ids, index, tf.int32),
            target_weights=read_step(target_weights, index),
            label_smoothing=label_smoothing,
        )
        return total_loss + loss, write_step(d_logits, gradient, index)

    return run_loop(block_count, process_block, (0.0, allocate_buffer(logits)))


def _compute_block_loss_and_gradient(
    logits: tf.Tensor, *, target_ids: tf.Tensor, target_weights: tf.Tensor, label_smoothing: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the summed loss of `logits` [BLOCK_SIZE, V], and its gradient of the same shape."""
    vocab_size = tf.shape(logits)[1]
    logits -= _compute_row_max(logits)
    exp_logits = tf.exp(logits)
    normalizer = tf.reduce_sum(exp_logits, 1)
    logit_sums = tf.reduce_sum(logits, 1)
    target_logits = tf.gather(logits, target_ids, batch_dims=1)
    off_value = label_smoothing / tf.cast(vocab_size, tf.float32)
    loss = tf.math.log(normalizer) - (1 - label_smoothing) * target_logits - off_value * logit_sums
    smoothed_targets = tf.one_hot(
        target_ids, vocab_size, on_value=1 - label_smoothing + off_value, off_value=off_value
    )
    weighted_probs = exp_logits * (target_weights / normalizer)[:, None]
    gradient = weighted_probs - smoothed_targets * target_weights[:, None]
    return tf.reduce_sum(loss * target_weights), gradient


def _compute_row_max(logits: tf.Tensor) -> tf.Tensor:
    """Return the maximum [BLOCK_SIZE, 1] of each row of `logits` [BLOCK_SIZE, V]."""
    # XLA vectorizes an elementwise maximum of slices, but not a maximum along a row.
    vocab_size = tf.shape(logits)[1]
    slice_size = -(-vocab_size // ROW_MAX_SLICE_COUNT)
    offsets = (
        tf.minimum(index * slice_size, vocab_size - slice_size)
        for index in range(ROW_MAX_SLICE_COUNT)
    )
    slices = (tf.slice(logits, (0, offset), (-1, slice_size)) for offset in offsets)
    return tf.reduce_max(reduce(tf.maximum, slices), 1, keepdims=True)
