"""The kernel for inference, which uses only ops that every TF Serving has: no XLA and no cuDNN."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import keras
import tensorflow as tf

from backwords.serving.decoding.beam_state import BeamLayout
from backwords.trainer.kernels.keras_kernel import EncoderMemory, KerasKernel, compute_attention
from backwords.trainer.kernels.matrix_padding import has_cache_aliasing, pad_columns
from backwords.trainer.models.cells import Cell, State
from backwords.trainer.models.seq2seq import Seq2SeqModel

# Takes inputs [N, H], a model weight for each input and an optional bias [D], and returns the sum
# [N, D] of the products and the bias. It may read packed copies in place of the weights.
LinearFunction = Callable[
    [Sequence[tf.Tensor], Sequence[keras.Variable], keras.Variable | None], tf.Tensor
]


class InferenceKernel(KerasKernel):
    """A kernel that delegates every multiplication by a weight to `linear_function`.

    With `beam_layout`, the decoder's rows are N hypotheses, of which a sentence has any number.
    `KerasKernel` documents the parameters, results and shapes of the methods.
    """

    def __init__(
        self, linear_function: LinearFunction, beam_layout: BeamLayout | None = None
    ) -> None:
        self._linear_function = linear_function
        self._beam_layout = beam_layout

    def apply_linear(
        self,
        inputs: Sequence[tf.Tensor],
        weights: Sequence[keras.Variable],
        bias: keras.Variable | None,
    ) -> tf.Tensor:
        """Apply the linear function to the flattened rows of `inputs`."""
        input_rows = [tf.reshape(values, (-1, values.shape[-1])) for values in inputs]
        output_rows = self._linear_function(input_rows, weights, bias)
        return tf.reshape(output_rows, (tf.shape(inputs[0])[0], -1, output_rows.shape[1]))

    def apply_attention(
        self, query: tf.Tensor, keys: tf.Tensor, memory: EncoderMemory
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Attend from `query`, which is [1, N, H] in a beam search, without tiling `memory`."""
        layout = self._beam_layout
        if layout is None:
            return super().apply_attention(query, keys, memory)
        beam_query = tf.gather(query[0], layout.hypothesis_indices)  # [B, K, H]
        context, attention_weights = compute_attention(beam_query, keys, memory)
        context = tf.reshape(context, (-1, query.shape[-1]))
        attention_weights = tf.reshape(attention_weights, (-1, tf.shape(keys)[2]))
        return (
            tf.gather(context, layout.beam_indices[None]),
            tf.gather(attention_weights, layout.beam_indices[None]),
        )

    def run_direction(
        self,
        inputs: tf.Tensor,
        *,
        cell: Cell,
        layer: keras.layers.RNN,
        initial_state: State,
        lengths: tf.Tensor | None,
    ) -> tuple[tf.Tensor, State]:
        """Run the encoder over all of `inputs`, or the decoder (`lengths` is None) for one step."""
        input_kernel, recurrent_kernel, bias = layer.weights
        if lengths is None:
            input_rows = tf.reshape(inputs, (-1, layer.units))
            gate_preactivations = self._linear_function(
                [input_rows, initial_state[0]], [input_kernel, recurrent_kernel], bias
            )
            state = cell.compute_next_state(gate_preactivations, initial_state)
            return state[0][None], state

        step_count = tf.shape(inputs)[0]
        state_shape = (None, layer.units)
        projected_inputs = self.apply_linear([inputs], [input_kernel], None)

        def forward_step(step: tf.Tensor, state: State, histories: list[tf.TensorArray]) -> tuple:
            recurrent_term = self._linear_function(state[:1], [recurrent_kernel], bias)
            state = cell.compute_next_state(projected_inputs[step] + recurrent_term, state)
            state = tuple(tf.ensure_shape(tensor, state_shape) for tensor in state)
            histories = [
                history.write(step, tensor)
                for history, tensor in zip(histories, state, strict=True)
            ]
            return step + 1, state, histories

        # Running over the padding and then gathering the final states takes fewer ops than masking.
        histories = [
            tf.TensorArray(tf.float32, step_count, element_shape=state_shape) for _ in initial_state
        ]
        _, _, histories = tf.while_loop(
            lambda step, *_: step < step_count,
            forward_step,
            (0, initial_state, histories),
            parallel_iterations=1,
        )
        final_indices = tf.stack([lengths - 1, tf.range(tf.size(lengths))], 1)
        state_sequences = [history.stack() for history in histories]
        final_state = tuple(tf.gather_nd(sequence, final_indices) for sequence in state_sequences)
        return state_sequences[0], final_state


def list_linear_weight_groups(model: Seq2SeqModel) -> list[list[keras.Variable]]:
    """Return each list of weights of `model` that inference passes to a `LinearFunction`.

    Each bias is a group of its own.
    """
    groups = [[model.output_weights], [model.output_bias]]
    for layer in model.encoder:
        groups += [[weight] for direction in layer.directions for weight in direction.weights]
    for layer in model.decoder:
        input_kernel, recurrent_kernel, bias = layer.directions[0].weights
        groups += [[input_kernel, recurrent_kernel], [bias]]
    for attention in model.attention:
        groups.append([attention.key_weights])
        groups.append([attention.query_weights, attention.context_weights])
        groups.append([attention.projection_bias])
    return groups


def pack_weights(model: Seq2SeqModel, values: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Return copies of those weights that a float32 matmul reads faster in another layout.

    `values` and the result are keyed like `model.named_weights()`.
    """
    packed_values = {}
    for name, weight in model.named_weights().items():
        is_layer_matrix = weight.ndim == 2 and not name.endswith("embedding")
        if weight is model.output_weights:
            # Without oneDNN, as in stock TF Serving, the matmul would transpose it in every step.
            packed_values[name] = pad_columns(tf.transpose(values[name]))
        elif is_layer_matrix and has_cache_aliasing(weight.shape[1]):
            packed_values[name] = pad_columns(values[name])
    return packed_values


def create_float32_linear_function(
    models: Sequence[Seq2SeqModel], packed_values: Iterable[Mapping[str, tf.Tensor]]
) -> LinearFunction:
    """Return the float32 `LinearFunction` for the weights of `models`.

    `packed_values` has the result of `pack_weights` for each model. A weight without a packed copy
    is read directly.
    """
    packed_by_path = {}
    for model, model_values in zip(models, packed_values, strict=True):
        weights = model.named_weights()
        packed_by_path |= {weights[name].path: value for name, value in model_values.items()}

    def apply_float32_linear(
        inputs: Sequence[tf.Tensor], weights: Sequence[keras.Variable], bias: keras.Variable | None
    ) -> tf.Tensor:
        matrices = [packed_by_path.get(weight.path, weight.value) for weight in weights]
        first_product, *other_products = map(tf.matmul, inputs, matrices)
        outputs = sum(other_products, first_product)
        column_count = (weights[0] if bias is None else bias).shape[-1]
        if outputs.shape[1] > column_count:  # remove the columns that `pad_columns` added
            outputs = tf.slice(outputs, (0, 0), (-1, column_count))
        return outputs if bias is None else tf.nn.bias_add(outputs, bias.value)

    return apply_float32_linear
