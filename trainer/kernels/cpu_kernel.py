"""The kernel for training on a CPU, with custom gradients.

Each matmul covers as many time steps as possible and runs outside XLA. Everything between two
matmuls is one call of a compiled loop. The backward pass stores the gradients of the gates, and
computes those of the weights in one matmul. Weights, running cell states and the loss stay float32.

R is the padded number of time steps, and `d_x` is the gradient of the loss with respect to `x`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from backwords.trainer.kernels.keras_kernel import (
    EmbeddingFunction,
    EncoderMemory,
    KerasKernel,
    LayerOutput,
    PostprocessSpec,
    UniqueEmbeddings,
    compute_attention_weights,
)
from backwords.trainer.kernels.matrix_padding import pad_columns
from backwords.trainer.kernels.xla_buffers import (
    BatchShape,
    decode_buffer,
    find_unique_tokens,
    flatten_rows,
    gather_rows,
    get_feature_size,
    sum_gradients,
)
from backwords.trainer.kernels.xla_cross_entropy import compute_loss_and_gradient
from backwords.trainer.kernels.xla_postprocessing import (
    PostprocessResult,
    postprocess_backward,
    postprocess_forward,
)
from backwords.trainer.kernels.xla_recurrent import (
    DirectionSpec,
    run_backward_pass,
    run_forward_pass,
)
from backwords.trainer.models.cells import Cell, State

# What a `tf.custom_gradient` function returns. Such a function takes only positional arguments.
ResultAndGradientFunction = tuple[Any, Callable[..., tuple]]


class CpuKernel(KerasKernel):
    """A kernel whose matmuls use `precision`, which is "float32" or "bfloat16".

    `KerasKernel` documents the parameters, results and shapes of the methods.
    """

    def __init__(self, precision: str) -> None:
        self.dtype = tf.as_dtype(precision)

    def embed(
        self,
        token_ids: tf.Tensor,
        get_embeddings: EmbeddingFunction,
        norm_weights: Sequence[keras.Variable],
    ) -> LayerOutput:
        """Embed each unique id in `token_ids` once, so that the first layer projects it once."""
        unique_ids, inverse_indices = find_unique_tokens(token_ids)
        embeddings = get_embeddings(unique_ids)
        output = self.postprocess(embeddings, PostprocessSpec(norm_weights=norm_weights))
        normalized = UniqueEmbeddings(flatten_rows(output.normalized), inverse_indices)
        residual_stream = gather_rows(normalized, flatten_rows(embeddings))
        return LayerOutput(tf.cast(residual_stream, self.dtype), normalized)

    def run_recurrent_layer(
        self,
        inputs: tf.Tensor | UniqueEmbeddings,
        *,
        cell: Cell,
        directions: Sequence[keras.layers.RNN],
        initial_state: State,
        lengths: tf.Tensor | None,
        spec: PostprocessSpec,
    ) -> tuple[LayerOutput, State]:
        """Project all `inputs` in one matmul, then run the recurrence and `spec` in XLA."""
        embeddings = inputs if isinstance(inputs, UniqueEmbeddings) else None
        shape = BatchShape.from_tensor(embeddings.inverse_indices if embeddings else inputs)

        def to_time_major(rows: tf.Tensor) -> tf.Tensor:
            if embeddings:
                return gather_rows(embeddings, rows)
            return shape.pad_time_axis(shape.unflatten_rows(rows))

        @tf.custom_gradient
        def compute_outputs(
            input_rows: tf.Tensor, weights: list, initial_states: list, spec_tensors: list
        ) -> ResultAndGradientFunction:
            input_kernels = []
            projected_inputs = []
            direction_specs = []
            for index, (input_kernel, recurrent_kernel, bias) in enumerate(weights):
                input_kernels.append(pad_columns(tf.cast(input_kernel, self.dtype)))
                projected_inputs.append(to_time_major(tf.matmul(input_rows, input_kernels[index])))
                direction_spec = DirectionSpec(
                    cell=cell,
                    recurrent_kernel=pad_columns(tf.cast(recurrent_kernel, self.dtype)),
                    bias=bias,
                    step_count=shape.step_count,
                    lengths=lengths,
                    is_backward=index == 1,
                )
                direction_specs.append(direction_spec)
            bound_spec = _replace_spec_tensors(spec, spec_tensors)
            result, final_state, activations = run_forward_pass(
                direction_specs,
                projected_inputs=projected_inputs,
                initial_states=initial_states,
                spec=bound_spec,
            )

            def compute_gradients(
                d_stream: tf.Tensor, d_normalized: tf.Tensor, *d_final_state: tf.Tensor
            ) -> tuple:
                d_initial_states, d_preactivation_buffers, d_spec_tensors = run_backward_pass(
                    direction_specs,
                    activations=activations,
                    spec=bound_spec,
                    result=result,
                    d_result=LayerOutput(d_stream, shape.pad_time_axis(d_normalized)),
                    d_final_state=d_final_state,
                )
                d_input_rows = []
                d_weights = []
                for index, direction_spec in enumerate(direction_specs):
                    d_direction_inputs, *d_direction_weights = _compute_direction_gradients(
                        input_rows,
                        embeddings=embeddings,
                        input_kernel=input_kernels[index],
                        hidden_states=shape.unpad_time_axis(activations[index].states[0]),
                        d_preactivations=shape.unpad_time_axis(d_preactivation_buffers[index]),
                        column_count=get_feature_size(direction_spec.bias),
                    )
                    d_input_rows.append(d_direction_inputs)
                    d_weights += d_direction_weights
                buffers = tf.nest.flatten((d_initial_states, d_spec_tensors))
                return tf.add_n(d_input_rows), *d_weights, *map(decode_buffer, buffers)

            return (*_decode_result(result, shape), *final_state), compute_gradients

        weights = [_convert_to_tensors(layer.weights) for layer in directions]
        residual_stream, normalized, *final_state = compute_outputs(
            embeddings.rows if embeddings else flatten_rows(inputs),
            weights,
            [initial_state] * len(directions),
            _get_spec_tensors(spec),
        )
        return LayerOutput(residual_stream, normalized), tuple(final_state)

    def postprocess(self, outputs: tf.Tensor, spec: PostprocessSpec) -> LayerOutput:
        """Apply `spec` to `outputs` in one compiled pass."""
        shape = BatchShape.from_tensor(outputs)

        @tf.custom_gradient
        def compute_outputs(outputs: tf.Tensor, spec_tensors: list) -> ResultAndGradientFunction:
            padded_outputs = shape.pad_time_axis(outputs)
            bound_spec = _replace_spec_tensors(spec, spec_tensors)
            result = postprocess_forward(
                padded_outputs, step_count=shape.step_count, spec=bound_spec, dtype=self.dtype
            )

            def compute_gradients(d_stream: tf.Tensor, d_normalized: tf.Tensor) -> tuple:
                d_outputs, d_spec_tensors = postprocess_backward(
                    padded_outputs,
                    step_count=shape.step_count,
                    spec=bound_spec,
                    result=result,
                    d_result=LayerOutput(d_stream, shape.pad_time_axis(d_normalized)),
                )
                return shape.unpad_time_axis(d_outputs), *map(decode_buffer, d_spec_tensors)

            return _decode_result(result, shape), compute_gradients

        return LayerOutput(*compute_outputs(outputs, _get_spec_tensors(spec)))

    def apply_linear(
        self,
        inputs: Sequence[tf.Tensor],
        weights: Sequence[keras.Variable],
        bias: keras.Variable,
    ) -> tf.Tensor:
        """Project `inputs`; the gradients of `weights` and the required `bias` share a matmul."""

        @tf.custom_gradient
        def compute_outputs(
            input_rows: list, weights: list, bias: tf.Tensor
        ) -> ResultAndGradientFunction:
            matrices = [tf.cast(weight, self.dtype) for weight in weights]
            outputs = tf.add_n(list(map(tf.matmul, input_rows, matrices)))

            def compute_gradients(d_outputs: tf.Tensor) -> tuple:
                d_inputs = [tf.matmul(d_outputs, matrix, transpose_b=True) for matrix in matrices]
                d_weights = _compute_affine_gradients(input_rows, d_outputs, get_feature_size(bias))
                return *d_inputs, *d_weights

            return tf.nn.bias_add(outputs, tf.cast(bias, self.dtype)), compute_gradients

        output_rows = compute_outputs(
            [flatten_rows(values) for values in inputs],
            _convert_to_tensors(weights),
            tf.convert_to_tensor(bias),
        )
        return BatchShape.from_tensor(inputs[0]).unflatten_rows(output_rows)

    def project_keys(self, values: tf.Tensor, key_weights: keras.Variable) -> tf.Tensor:
        """Return `values` times `key_weights`, in the layout [B, S, H]."""
        key_rows = tf.matmul(flatten_rows(values), tf.cast(key_weights, self.dtype))
        return BatchShape.from_tensor(values).unflatten_rows(key_rows)

    def apply_attention(
        self, query: tf.Tensor, keys: tf.Tensor, memory: EncoderMemory
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Attend from `query` to `memory` using `keys` [B, S, H], with the softmax in float32."""
        logits = tf.matmul(tf.transpose(query, (1, 0, 2)), keys, transpose_b=True)
        attention_weights = compute_attention_weights(tf.cast(logits, tf.float32), memory)
        context = tf.matmul(tf.cast(attention_weights, self.dtype), memory.values)
        return tf.transpose(context, (1, 0, 2)), tf.transpose(attention_weights, (1, 0, 2))

    def compute_loss(
        self,
        decoder_outputs: tf.Tensor,
        *,
        output_weights: keras.Variable,
        output_bias: keras.Variable,
        target_ids: tf.Tensor,
        target_weights: tf.Tensor,
        label_smoothing: float,
    ) -> tf.Tensor:
        """Return the summed loss, computing the gradient of the logits in the same pass."""
        shape = BatchShape.from_tensor(decoder_outputs)
        target_id_blocks = shape.split_into_blocks(tf.reshape(target_ids, [-1]))
        target_weight_blocks = shape.split_into_blocks(tf.reshape(target_weights, [-1]))

        @tf.custom_gradient
        def compute_total_loss(
            input_rows: tf.Tensor, matrix: tf.Tensor, bias: tf.Tensor
        ) -> ResultAndGradientFunction:
            matrix = tf.cast(matrix, self.dtype)
            loss, d_logit_blocks = compute_loss_and_gradient(
                shape.split_into_blocks(tf.matmul(input_rows, matrix, transpose_b=True)),
                block_count=shape.block_count,
                output_bias=bias,
                target_ids=target_id_blocks,
                target_weights=target_weight_blocks,
                label_smoothing=label_smoothing,
            )

            def compute_gradients(d_loss: tf.Tensor) -> tuple:
                d_logits = shape.merge_blocks(d_logit_blocks)
                scale = tf.cast(d_loss, self.dtype)
                d_input_rows = tf.matmul(d_logits, matrix) * scale
                d_matrix = _sum_outer_products(d_logits, input_rows * scale)
                (d_bias,) = _compute_affine_gradients([], d_logits, get_feature_size(bias))
                return d_input_rows, d_matrix, d_bias * d_loss

            return loss, compute_gradients

        return compute_total_loss(
            flatten_rows(tf.cast(decoder_outputs, self.dtype)),
            tf.convert_to_tensor(output_weights),
            tf.convert_to_tensor(output_bias),
        )


def _compute_direction_gradients(
    input_rows: tf.Tensor,  # [T * B, H], or [U, H] with `embeddings`
    *,
    embeddings: UniqueEmbeddings | None,
    input_kernel: tf.Tensor,
    hidden_states: tf.Tensor,  # [T, B, units], before each step
    d_preactivations: tf.Tensor,  # [T, B, `column_count` plus padding]
    column_count: int,
) -> list[tf.Tensor]:
    """Return the gradients of `input_rows`, the input kernel, the recurrent kernel and the bias."""
    hidden_rows = flatten_rows(hidden_states)
    d_rows = flatten_rows(d_preactivations)
    if embeddings:
        d_recurrent_kernel = _sum_outer_products(hidden_rows, d_rows)[:, :column_count]
        d_rows = sum_gradients(embeddings, d_rows)
        d_input_kernel, d_bias = _compute_affine_gradients([input_rows], d_rows, column_count)
    else:
        d_input_kernel, d_recurrent_kernel, d_bias = _compute_affine_gradients(
            [input_rows, hidden_rows], d_rows, column_count
        )
    d_input_rows = tf.matmul(d_rows, input_kernel, transpose_b=True)
    return [d_input_rows, d_input_kernel, d_recurrent_kernel, d_bias]


def _compute_affine_gradients(
    inputs: list[tf.Tensor], d_outputs: tf.Tensor, column_count: int
) -> list[tf.Tensor]:
    """Return the gradient of the matrix of each of `inputs`, followed by that of the bias.

    The columns of `d_outputs` beyond `column_count` are padding.
    """
    # A single matmul packs `d_outputs` only once.
    ones = tf.ones((tf.shape(d_outputs)[0], 1), d_outputs.dtype)
    stacked_gradients = _sum_outer_products(tf.concat([*inputs, ones], 1), d_outputs)
    stacked_gradients = tf.slice(stacked_gradients, (0, 0), (-1, column_count))
    *d_matrices, d_bias = tf.split(stacked_gradients, [*map(get_feature_size, inputs), 1])
    return [*d_matrices, tf.reshape(d_bias, [-1])]


def _sum_outer_products(left_rows: tf.Tensor, right_rows: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.matmul(left_rows, right_rows, transpose_a=True), tf.float32)


def _convert_to_tensors(values: Sequence[Any]) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(value) for value in values]


def _get_spec_tensors(spec: PostprocessSpec) -> list[tf.Tensor]:
    """Return the differentiable tensors that `spec` has: its residual, then its norm weights."""
    residuals = [] if spec.residual is None else [spec.residual]
    return _convert_to_tensors([*residuals, *spec.norm_weights])


def _replace_spec_tensors(spec: PostprocessSpec, tensors: list[tf.Tensor]) -> PostprocessSpec:
    """Return `spec` with `tensors`, ordered like those of `_get_spec_tensors`, as its own."""
    if spec.residual is None:
        return spec._replace(norm_weights=list(tensors))
    return spec._replace(residual=tensors[0], norm_weights=list(tensors[1:]))


def _decode_result(result: PostprocessResult, shape: BatchShape) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the residual stream [R, B, H] and the normalized output [T, B, H] of `result`."""
    # The residual stream keeps its padding, because only the next compiled loop reads it.
    return decode_buffer(result.residual_stream), shape.unpad_time_axis(result.normalized)
