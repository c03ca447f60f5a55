"""The kernel interface, and its reference implementation in stock Keras.

A kernel implements the model's expensive operations. This one runs on any Keras backend, and uses
cuDNN on a GPU.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
from keras import ops

from backwords.trainer.models.cells import Cell, State, Tensor

LAYER_NORM_EPSILON = 1e-5
# Maps token ids [...] to embeddings [..., H]. Equal ids must give equal embeddings.
EmbeddingFunction = Callable[[Tensor], Tensor]


class EncoderMemory(NamedTuple):
    """The encoded source that attention reads."""

    values: Tensor  # [B, S, H]
    keys: list[Tensor]  # for each attention layer, the result of the kernel's `project_keys`
    attention_bias: Tensor  # [B, 1, S]; a large negative value on padding, otherwise 0


class UniqueEmbeddings(NamedTuple):
    """The embeddings `rows[inverse_indices]` [T, B, H], with each of U tokens stored once."""

    rows: Tensor  # [U, H]
    inverse_indices: Tensor  # [T, B]


class LayerOutput(NamedTuple):
    """The tensors that one layer passes to the next."""

    residual_stream: Tensor  # [T, B, H] for the next residual connection; a kernel may pad T
    # [T, B, H], the next layer's input. Only `embed` may produce `UniqueEmbeddings`, and only the
    # same kernel's `run_recurrent_layer` needs to accept them.
    normalized: Tensor | UniqueEmbeddings


class PostprocessSpec(NamedTuple):
    """The operations on a layer's outputs, in field order. A kernel may fuse them."""

    apply_tanh: bool = False
    dropout_mask: Tensor | None = None  # [B, H]
    residual: Tensor | None = None  # the previous layer's residual stream
    norm_weights: Sequence[Tensor] = ()  # the gain [H] and shift [H], or empty for no layer norm
    output_dropout_mask: Tensor | None = None  # [B, H]

    def compute_residual_stream(self, outputs: Tensor) -> Tensor:
        """Return `outputs` [..., B, H] after tanh, dropout and the residual connection."""
        if self.apply_tanh:
            outputs = ops.tanh(outputs)
        outputs = apply_dropout_mask(outputs, self.dropout_mask)
        return outputs if self.residual is None else self.residual + outputs

    def compute_normalized(self, residual_stream: Tensor) -> Tensor:
        """Return `residual_stream` [..., B, H] after layer normalization and output dropout."""
        outputs = residual_stream
        if self.norm_weights:
            gain, shift = self.norm_weights
            standardized, _, _ = normalize_rows(residual_stream)
            outputs = standardized * gain + shift
        return apply_dropout_mask(outputs, self.output_dropout_mask)


class KerasKernel:
    """The reference kernel. Subclasses compute the same results faster, or with other ops."""

    def embed(
        self, token_ids: Tensor, get_embeddings: EmbeddingFunction, norm_weights: Sequence[Tensor]
    ) -> LayerOutput:
        """Return `get_embeddings` of `token_ids` [T, B], normalized with `norm_weights`."""
        embeddings = get_embeddings(token_ids)
        return self.postprocess(embeddings, PostprocessSpec(norm_weights=norm_weights))

    def run_recurrent_layer(
        self,
        inputs: Tensor,
        *,
        cell: Cell,
        directions: Sequence[keras.layers.RNN],
        initial_state: State,
        lengths: Tensor | None,
        spec: PostprocessSpec,
    ) -> tuple[LayerOutput, State]:
        """Run a layer of `cell` on `inputs` [T, B, H], and postprocess its outputs by `spec`.

        `directions` holds the forward weights and, optionally, the backward ones. Each direction
        starts from `initial_state`. With `lengths` [B], padding does not change the final state.
        Returns the output [T, B, H] and the final state, with the directions concatenated.
        """
        direction_outputs = []
        final_states = []
        for index, layer in enumerate(directions):
            is_backward = index == 1
            outputs, final_state = self.run_direction(
                _reverse_sequences(inputs, lengths) if is_backward else inputs,
                cell=cell,
                layer=layer,
                initial_state=initial_state,
                lengths=lengths,
            )
            if is_backward:
                outputs = _reverse_sequences(outputs, lengths)
            direction_outputs.append(outputs)
            final_states.append(final_state)
        final_state = concatenate_states(final_states)
        return self.postprocess(concatenate_features(direction_outputs), spec), final_state

    def run_direction(
        self,
        inputs: Tensor,
        *,
        cell: Cell,
        layer: keras.layers.RNN,
        initial_state: State,
        lengths: Tensor | None,
    ) -> tuple[Tensor, State]:
        """Run `cell` with the weights of `layer` forward over `inputs` [T, B, H].

        It starts from `initial_state`. Returns the outputs [T, B, layer.units] and the state after
        `lengths` [B] steps, or after all T steps if `lengths` is None.
        """
        mask = None
        if lengths is not None:
            mask = ops.transpose(create_sequence_mask(lengths, ops.shape(inputs)[0]))
        outputs, *final_state = layer(
            ops.transpose(inputs, (1, 0, 2)), initial_state=list(initial_state), mask=mask
        )
        return ops.transpose(outputs, (1, 0, 2)), tuple(final_state)

    def postprocess(self, outputs: Tensor, spec: PostprocessSpec) -> LayerOutput:
        """Return the result of applying `spec` to `outputs` [T, B, H]."""
        residual_stream = spec.compute_residual_stream(outputs)
        return LayerOutput(residual_stream, spec.compute_normalized(residual_stream))

    def apply_linear(
        self, inputs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None
    ) -> Tensor:
        """Return `bias` [D] plus the sum of `inputs[i]` [T, B, H] times `weights[i]` [H, D]."""
        first_product, *other_products = (
            ops.matmul(values, weight) for values, weight in zip(inputs, weights, strict=True)
        )
        return sum(other_products, first_product if bias is None else first_product + bias)

    def project_keys(self, values: Tensor, key_weights: Tensor) -> Tensor:
        """Return `values` [B, S, H] times `key_weights` [H, H], laid out for `apply_attention`.

        Each kernel chooses the layout; here it is [B, H, S].
        """
        return ops.transpose(self.apply_linear([values], [key_weights], None), (0, 2, 1))

    def apply_attention(
        self, query: Tensor, keys: Tensor, memory: EncoderMemory
    ) -> tuple[Tensor, Tensor]:
        """Attend from `query` [T, B, H] to `memory`, using `keys` from `project_keys`.

        Returns the context [T, B, H] and the attention weights [T, B, S].
        """
        query = ops.transpose(query, (1, 0, 2))
        context, attention_weights = compute_attention(query, keys, memory)
        return ops.transpose(context, (1, 0, 2)), ops.transpose(attention_weights, (1, 0, 2))

    def compute_loss(
        self,
        decoder_outputs: Tensor,  # [T, B, H]
        *,
        output_weights: Tensor,  # [V, H]
        output_bias: Tensor,  # [V]
        target_ids: Tensor,  # [T, B]
        target_weights: Tensor,  # [T, B]; 0 on padding
        label_smoothing: float,
    ) -> Tensor:
        """Return the cross-entropy of `target_ids`, weighted by `target_weights` and summed.

        The logits are `decoder_outputs` projected by `output_weights` and `output_bias`.
        """
        logits = ops.matmul(decoder_outputs, ops.transpose(output_weights)) + output_bias
        return ops.sum(compute_cross_entropy(logits, target_ids, label_smoothing) * target_weights)


def create_sequence_mask(lengths: Tensor, max_length: Tensor) -> Tensor:
    """Return a mask [`max_length`, B] that is true at the positions below `lengths` [B]."""
    return ops.arange(max_length, dtype="int32")[:, None] < lengths


def concatenate_features(tensors: Sequence[Tensor]) -> Tensor:
    """Return `tensors` concatenated on the last axis. A single tensor adds no op."""
    return ops.concatenate(tensors, -1) if len(tensors) > 1 else tensors[0]


def concatenate_states(direction_states: Sequence[State]) -> State:
    """Return one state whose tensors concatenate those of `direction_states`."""
    return tuple(concatenate_features(tensors) for tensors in zip(*direction_states, strict=True))


def apply_dropout_mask(values: Tensor, dropout_mask: Tensor | None) -> Tensor:
    """Return `values` times `dropout_mask`, or `values` itself if the mask is None."""
    return values if dropout_mask is None else values * dropout_mask


def normalize_rows(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Standardize `values` [..., H] to mean 0 and variance 1 on the last axis.

    Returns the result [..., H], the mean [..., 1] and the inverse standard deviation [..., 1].
    """
    mean = ops.mean(values, axis=-1, keepdims=True)
    centered = values - mean
    variance = ops.mean(ops.square(centered), axis=-1, keepdims=True)
    inverse_stddev = ops.rsqrt(variance + LAYER_NORM_EPSILON)
    return centered * inverse_stddev, mean, inverse_stddev


def compute_attention_weights(logits: Tensor, memory: EncoderMemory) -> Tensor:
    """Return the softmax of scaled `logits` [B, T, S] over the unpadded positions of `memory`."""
    hidden_size = memory.values.shape[-1]
    return ops.softmax(logits * hidden_size**-0.5 + memory.attention_bias)


def compute_attention(query: Tensor, keys: Tensor, memory: EncoderMemory) -> tuple[Tensor, Tensor]:
    """Attend from the batch-major `query` [B, T, H] to `memory`, using `keys` [B, H, S].

    Returns the context [B, T, H] and the attention weights [B, T, S].
    """
    attention_weights = compute_attention_weights(ops.matmul(query, keys), memory)
    return ops.matmul(attention_weights, memory.values), attention_weights


def compute_cross_entropy(logits: Tensor, target_ids: Tensor, label_smoothing: float) -> Tensor:
    """Return the cross-entropy [...] of `logits` [..., V] against `target_ids` [...].

    `label_smoothing` is the probability mass that is spread uniformly over all V tokens.
    """
    target_logits = ops.take_along_axis(logits, target_ids[..., None], axis=-1)[..., 0]
    loss = ops.logsumexp(logits, axis=-1) - (1 - label_smoothing) * target_logits
    return loss - label_smoothing * ops.mean(logits, axis=-1) if label_smoothing else loss


def _reverse_sequences(sequences: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each of `sequences` [T, B, H] within its length, leaving the padding at the end."""
    step_count, batch_size, hidden_size = ops.shape(sequences)
    positions = ops.arange(step_count, dtype="int32")[:, None]
    reversed_positions = ops.where(positions < lengths, lengths - 1 - positions, positions)
    flat_indices = reversed_positions * batch_size + ops.arange(batch_size, dtype="int32")
    return ops.take(ops.reshape(sequences, (-1, hidden_size)), flat_indices, axis=0)
