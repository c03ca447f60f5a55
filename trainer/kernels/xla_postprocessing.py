"""Dropout, the residual connection and layer normalization, fused into one pass.

R is the padded number of time steps, and `d_x` is the gradient of the loss with respect to `x`.
"""

from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.kernels.keras_kernel import (
    LayerOutput,
    PostprocessSpec,
    apply_dropout_mask,
    normalize_rows,
)
from backwords.trainer.kernels.xla_buffers import (
    allocate_buffer,
    compile_with_xla,
    read_step,
    run_loop,
    write_step,
)


class PostprocessResult(NamedTuple):
    """The buffers of a `LayerOutput`, and the statistics that the backward pass needs."""

    residual_stream: tf.Tensor  # [R, B, H]
    normalized: tf.Tensor  # [R, B, H]
    moments: list[tf.Tensor]  # the mean and inverse stddev, each [R, B, 1]; empty without a norm


@compile_with_xla
def postprocess_forward(
    outputs: tf.Tensor, *, step_count: tf.Tensor, spec: PostprocessSpec, dtype: tf.DType
) -> PostprocessResult:
    """Apply `spec` to `step_count` steps of `outputs` [R, B, H], and return buffers of `dtype`."""

    def forward_step(
        step: tf.Tensor, residual_stream: tf.Tensor, normalized: tf.Tensor, moments: list
    ) -> tuple:
        residual = None if spec.residual is None else read_step(spec.residual, step)
        rows = spec._replace(residual=residual).compute_residual_stream(read_step(outputs, step))
        residual_stream = write_step(residual_stream, rows, step)
        rows = read_step(residual_stream, step)
        # XLA computes the moments only once, for these buffers and for `compute_normalized`.
        _, *step_moments = normalize_rows(rows)
        moments = [
            write_step(buffer, moment, step)
            for buffer, moment in zip(moments, step_moments, strict=False)
        ]
        return residual_stream, write_step(normalized, spec.compute_normalized(rows), step), moments

    output_buffer = allocate_buffer(outputs, dtype)
    moment_buffer = allocate_buffer(outputs[:, :, :1], tf.float32)
    moment_buffers = [moment_buffer, moment_buffer] if spec.norm_weights else []
    buffers = run_loop(step_count, forward_step, (output_buffer, output_buffer, moment_buffers))
    return PostprocessResult(*buffers)


@compile_with_xla
def postprocess_backward(
    outputs: tf.Tensor,
    *,
    step_count: tf.Tensor,
    spec: PostprocessSpec,
    result: PostprocessResult,
    d_result: LayerOutput,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Backpropagate `d_result` through the call of `postprocess_forward` that returned `result`.

    `outputs`, `step_count` and `spec` are that call's arguments. Returns the gradient [R, B, H] of
    `outputs`, and the gradients of the residual, gain and shift, for those that `spec` has.
    """

    def backward_step(
        step: tf.Tensor, d_outputs: tf.Tensor, d_stream: tf.Tensor, d_norm_weights: list
    ) -> tuple:
        d_rows = apply_dropout_mask(read_step(d_result.normalized, step), spec.output_dropout_mask)
        if spec.norm_weights:
            rows = read_step(result.residual_stream, step)
            mean = read_step(result.moments[0], step)
            inverse_stddev = read_step(result.moments[1], step)
            d_rows, d_gain, d_shift = _compute_layer_norm_gradients(
                d_rows,
                standardized=(rows - mean) * inverse_stddev,
                inverse_stddev=inverse_stddev,
                gain=spec.norm_weights[0],
            )
            d_norm_weights = [d_norm_weights[0] + d_gain, d_norm_weights[1] + d_shift]
        d_stream = write_step(d_stream, d_rows + read_step(d_result.residual_stream, step), step)
        step_outputs = read_step(outputs, step)
        with tf.GradientTape() as tape:
            tape.watch(step_outputs)
            step_stream = spec._replace(residual=None).compute_residual_stream(step_outputs)
        d_step_outputs = tape.gradient(step_stream, step_outputs, read_step(d_stream, step))
        return write_step(d_outputs, d_step_outputs, step), d_stream, d_norm_weights

    buffers = (
        allocate_buffer(outputs),
        allocate_buffer(result.residual_stream),
        [allocate_buffer(weight) for weight in spec.norm_weights],
    )
    d_outputs, d_stream, d_norm_weights = run_loop(step_count, backward_step, buffers)
    return d_outputs, d_norm_weights if spec.residual is None else [d_stream, *d_norm_weights]


def _compute_layer_norm_gradients(
    d_normalized: tf.Tensor, *, standardized: tf.Tensor, inverse_stddev: tf.Tensor, gain: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the gradients of the input rows [B, H], the gain [H] and the shift [H]."""
    d_standardized = d_normalized * gain
    mean_term = tf.reduce_mean(d_standardized, 1, keepdims=True)
    variance_term = tf.reduce_mean(d_standardized * standardized, 1, keepdims=True)
    d_rows = (d_standardized - mean_term - standardized * variance_term) * inverse_stddev
    # XLA vectorizes a matmul with ones, but not a sum over the first axis.
    ones = tf.ones((1, tf.shape(standardized)[0]))
    d_gain = tf.matmul(ones, d_normalized * standardized)[0]
    d_shift = tf.matmul(ones, d_normalized)[0]
    return d_rows, d_gain, d_shift
