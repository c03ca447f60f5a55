"""The encoder-decoder model. It uses only Keras, and sequences are time-major."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
from keras import ops

from backwords.trainer.kernels.keras_kernel import (
    EncoderMemory,
    KerasKernel,
    LayerOutput,
    PostprocessSpec,
    apply_dropout_mask,
    create_sequence_mask,
)
from backwords.trainer.models.cells import State, Tensor
from backwords.trainer.models.constants import MASKED_LOGIT
from backwords.trainer.models.layers import (
    NO_DROPOUT,
    DropoutMasks,
    InitializerFactory,
    LayerNormWeights,
    LuongAttention,
    NamedWeights,
    RecurrentLayer,
)
from backwords.trainer.settings import ModelSettings


class Batch(NamedTuple):
    """Token ids that are terminated and padded with EOS. A padding row has target length 0."""

    source: Tensor  # [S, B]
    source_length: Tensor  # [B]
    target: Tensor  # [T + 1, B]; the language token comes first
    target_length: Tensor  # [B]; excludes the language token


class SampledCandidates(NamedTuple):
    """The M tokens that replace all V in a sampled softmax. They include every target token."""

    token_ids: Tensor  # [M]
    log_weights: Tensor  # [M]; the negative log of each token's inclusion probability
    candidate_indices: Tensor  # [V]; the index of each sampled token in `token_ids`


class DecoderOutput(NamedTuple):
    """The result of `Seq2SeqModel.decode`."""

    decoder_outputs: Tensor  # [T, B, H]; the input of the output projection
    final_states: list[State]  # one for each recurrent layer
    attention_weights: list[Tensor]  # [T, B, S] for each attention layer


class Seq2SeqModel(keras.Layer):
    """A recurrent encoder whose final states initialize a recurrent decoder.

    `settings` defines the architecture, and `seed` the initial weights. If `source_vocab_size` is
    None, the encoder shares the decoder's embedding, which has `target_vocab_size` rows.

    Each method takes a `kernel`, which implements the expensive operations, and `dropout`, which
    supplies the dropout masks.
    """

    def __init__(
        self,
        settings: ModelSettings,
        source_vocab_size: int | None,
        target_vocab_size: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.settings = settings
        hidden_size = settings.units
        depths = range(settings.layers)
        # Embeddings are stored small, as a tied softmax requires, and scaled to unit variance.
        self.embedding_scale = hidden_size**0.5 if settings.start == "scaled" else 1.0

        # The order in which the weights are created determines their seeds.
        factory = InitializerFactory(settings, seed)
        self.embeddings = {}
        if source_vocab_size:
            source_shape = (source_vocab_size, hidden_size)
            self.embeddings["encoder"] = self.add_weight(source_shape, factory.create_normal())
        self.encoder = [
            RecurrentLayer(settings, factory, depth=depth, bidirectional=settings.bidirectional)
            for depth in depths
        ]
        target_shape = (target_vocab_size, hidden_size)
        self.embeddings["decoder"] = self.add_weight(target_shape, factory.create_normal())
        self.decoder = [RecurrentLayer(settings, factory, depth=depth) for depth in depths]
        self.attention = [
            LuongAttention(settings, factory, depth) for depth in depths if settings.attention
        ]
        self.memory_norm = LayerNormWeights(hidden_size, settings.attention and settings.layer_norm)
        self.output_norm = LayerNormWeights(hidden_size, settings.normalise_output)
        if settings.tie_output:
            self.output_weights = self.embeddings["decoder"]
        else:
            self.output_weights = self.add_weight(target_shape, factory.create_normal())
        self.output_bias = self.add_weight((target_vocab_size,), factory.create_zeros())

        # The decoder's recurrent and attention layers, in execution order.
        self.decoder_sublayers: list[RecurrentLayer | LuongAttention] = []
        for depth in depths:
            self.decoder_sublayers.append(self.decoder[depth])
            if settings.attention:
                self.decoder_sublayers.append(self.attention[depth])

    def named_weights(self) -> NamedWeights:
        """Return every weight by the name that checkpoints and SavedModels store it under."""
        weights = {f"{side}_embedding": weight for side, weight in self.embeddings.items()}
        stacks: dict[str, Sequence[RecurrentLayer | LuongAttention]] = {
            "encoder": self.encoder,
            "decoder": self.decoder,
            "attention": self.attention,
        }
        for stack_name, layers in stacks.items():
            for layer in layers:
                weights |= _add_prefix(f"{stack_name}_{layer.depth}", layer.named_weights())
        weights |= _add_prefix("memory", self.memory_norm.named_weights())
        weights |= _add_prefix("output", self.output_norm.named_weights())
        if not self.settings.tie_output:
            weights["output_matrix"] = self.output_weights
        weights["output_bias"] = self.output_bias
        return weights

    def encode(
        self,
        source_ids: Tensor,
        lengths: Tensor,
        kernel: KerasKernel,
        *,
        dropout: DropoutMasks = NO_DROPOUT,
    ) -> tuple[list[State], EncoderMemory | None]:
        """Encode `source_ids` [S, B], whose unpadded lengths are `lengths` [B].

        Returns each layer's state after the last token (the paper's v), and the memory for
        attention, which is None in a model without attention.
        """
        hidden = self._embed_tokens(source_ids, side="encoder", kernel=kernel, dropout=dropout)
        # Each layer applies the input normalization of its successor.
        next_norms = [*(layer.input_norm for layer in self.encoder[1:]), self.memory_norm]
        final_states = []
        for layer, next_norm in zip(self.encoder, next_norms, strict=True):
            hidden, final_state = layer.apply_layer(
                hidden,
                initial_state=None,
                lengths=lengths,
                kernel=kernel,
                spec=_create_postprocess_spec(next_norm, dropout),
            )
            final_states.append(final_state)
        if not self.attention:
            return final_states, None

        values = ops.transpose(hidden.normalized, (1, 0, 2))
        source_mask = create_sequence_mask(lengths, ops.shape(source_ids)[0])
        padding_mask = ~ops.transpose(source_mask)[:, None]
        keys = [kernel.project_keys(values, layer.key_weights) for layer in self.attention]
        attention_bias = ops.cast(padding_mask, "float32") * MASKED_LOGIT
        return final_states, EncoderMemory(values, keys, attention_bias)

    def decode(
        self,
        input_ids: Tensor,
        initial_states: Sequence[State],
        memory: EncoderMemory | None,
        kernel: KerasKernel,
        *,
        dropout: DropoutMasks = NO_DROPOUT,
    ) -> DecoderOutput:
        """Run the decoder on `input_ids` [T, B], the token before each one to be predicted.

        `initial_states` has a state for each recurrent layer, from `encode` or an earlier call,
        and `memory` comes from `encode`. Returns the outputs, final states and attention weights.
        """
        hidden = self._embed_tokens(input_ids, side="decoder", kernel=kernel, dropout=dropout)
        specs = self._create_decoder_specs(dropout)
        final_states = []
        attention_weights = []
        for sublayer, spec in zip(self.decoder_sublayers, specs, strict=True):
            if isinstance(sublayer, RecurrentLayer):
                hidden, final_state = sublayer.apply_layer(
                    hidden,
                    initial_state=initial_states[sublayer.depth],
                    lengths=None,
                    kernel=kernel,
                    spec=spec,
                )
                final_states.append(final_state)
            elif memory is None:
                raise ValueError("memory is None, but attention needs the result of `encode`.")
            else:
                hidden, layer_attention = sublayer.apply_layer(
                    hidden, memory=memory, kernel=kernel, spec=spec
                )
                attention_weights.append(layer_attention)
        return DecoderOutput(hidden.normalized, final_states, attention_weights)

    def compute_loss(
        self,
        batch: Batch,
        kernel: KerasKernel,
        *,
        dropout: DropoutMasks = NO_DROPOUT,
        label_smoothing: float = 0.0,
        candidates: SampledCandidates | None = None,
    ) -> Tensor:
        """Return the scalar cross-entropy of `batch`, summed over its target tokens.

        `label_smoothing` is the probability mass spread over all tokens. With `candidates`, the
        softmax covers only those tokens.
        """
        states, memory = self.encode(batch.source, batch.source_length, kernel, dropout=dropout)
        decoder_output = self.decode(
            batch.target[:-1], initial_states=states, memory=memory, kernel=kernel, dropout=dropout
        )
        target_ids = batch.target[1:]
        target_mask = create_sequence_mask(batch.target_length, ops.shape(target_ids)[0])
        target_weights = ops.cast(target_mask, "float32")
        output_weights = self.output_weights
        output_bias = self.output_bias
        if candidates:
            output_weights = ops.take(output_weights, candidates.token_ids, axis=0)
            output_bias = ops.take(output_bias, candidates.token_ids, axis=0)
            output_bias = output_bias + candidates.log_weights
            target_ids = ops.take(candidates.candidate_indices, target_ids)
        return kernel.compute_loss(
            decoder_output.decoder_outputs,
            output_weights=output_weights,
            output_bias=output_bias,
            target_ids=target_ids,
            target_weights=target_weights,
            label_smoothing=label_smoothing,
        )

    def _embed_tokens(
        self, token_ids: Tensor, *, side: str, kernel: KerasKernel, dropout: DropoutMasks
    ) -> LayerOutput:
        """Embed `token_ids` [T, B] for the first layer of `side`, "encoder" or "decoder"."""
        embedding = self.embeddings.get(side, self.embeddings["decoder"])
        first_layer = self.encoder[0] if side == "encoder" else self.decoder[0]

        def get_embeddings(ids: Tensor) -> Tensor:
            vectors = ops.take(embedding, ids, axis=0) * self.embedding_scale
            return apply_dropout_mask(vectors, dropout.sample_embedding_mask(ids))

        token_ids = dropout.drop_tokens(token_ids)
        return kernel.embed(token_ids, get_embeddings, first_layer.input_norm.weights)

    def _create_decoder_specs(self, dropout: DropoutMasks) -> list[PostprocessSpec]:
        """Return the postprocessing of each of `decoder_sublayers`."""
        # The last sublayer's masks are sampled first: the order of the calls sets their seeds.
        last_mask = dropout.sample_dropout_mask(between_layers=True) if self.attention else None
        last_spec = PostprocessSpec(
            dropout_mask=last_mask,
            norm_weights=self.output_norm.weights,
            # The input of the softmax has its own dropout rate.
            output_dropout_mask=dropout.sample_dropout_mask(between_layers=False),
        )
        specs = [
            _create_postprocess_spec(next_sublayer.input_norm, dropout)
            for next_sublayer in self.decoder_sublayers[1:]
        ]
        return [*specs, last_spec]


def _create_postprocess_spec(next_norm: LayerNormWeights, dropout: DropoutMasks) -> PostprocessSpec:
    dropout_mask = dropout.sample_dropout_mask(between_layers=True)
    return PostprocessSpec(dropout_mask=dropout_mask, norm_weights=next_norm.weights)


def _add_prefix(prefix: str, weights: NamedWeights) -> NamedWeights:
    return {f"{prefix}_{name}": weight for name, weight in weights.items()}
