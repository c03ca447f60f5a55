"""The layers of the encoder-decoder. They use only Keras, and sequences are time-major."""

from itertools import count

import keras
from keras import initializers, ops

from backwords.trainer.kernels.keras_kernel import (
    EncoderMemory,
    KerasKernel,
    LayerOutput,
    PostprocessSpec,
)
from backwords.trainer.models.cells import CELLS, State, Tensor
from backwords.trainer.settings import ModelSettings

UNIFORM_INITIALIZER_LIMIT = 0.08
NamedWeights = dict[str, keras.Variable]


class DropoutMasks:
    """The source of a forward pass's dropout masks. This base class applies no dropout.

    A subclass may derive each mask from the number of earlier calls, so changing the order of the
    calls changes the weights that a seeded run trains.
    """

    def sample_dropout_mask(self, between_layers: bool) -> Tensor | None:
        """Return a scaled mask [B, H] that all time steps share, or None for no dropout.

        `between_layers` selects the rate between layers instead of the rate before the softmax.
        """
        return None

    def sample_embedding_mask(self, token_ids: Tensor) -> Tensor | None:
        """Return a scaled mask [..., H] for `token_ids` [...], or None for no dropout.

        A token has the same mask throughout a batch, so a kernel may embed it only once.
        """
        return None

    def drop_tokens(self, token_ids: Tensor) -> Tensor:
        """Return `token_ids` [T, B] with the dropped tokens replaced by padding."""
        return token_ids


NO_DROPOUT = DropoutMasks()


class InitializerFactory:
    """Creates the initializers of one model, each with its own seed derived from `seed`.

    If `settings.start` is "uniform", every method returns a uniform initializer instead.
    """

    def __init__(self, settings: ModelSettings, seed: int) -> None:
        self._settings = settings
        self._seeds = count(seed * 1000 % 2**30 + 1)

    def create_normal(self, gain: float = 1.0) -> initializers.Initializer:
        """Return a normal initializer whose standard deviation is `gain` / sqrt(H)."""
        stddev = gain * self._settings.units**-0.5
        return self._select_initializer(initializers.RandomNormal(0, stddev, next(self._seeds)))

    def create_orthogonal(self) -> initializers.Initializer:
        """Return an orthogonal initializer for a recurrent kernel."""
        return self._select_initializer(initializers.Orthogonal(seed=next(self._seeds)))

    def create_zeros(self) -> initializers.Initializer:
        """Return a zero initializer for a bias."""
        return self._select_initializer(initializers.Zeros())

    def _select_initializer(self, scaled: initializers.Initializer) -> initializers.Initializer:
        if self._settings.start == "uniform":
            limit = UNIFORM_INITIALIZER_LIMIT
            return initializers.RandomUniform(-limit, limit, next(self._seeds))
        return scaled


class LayerNormWeights(keras.Layer):
    """The gain [H] and shift [H] of a layer normalization, or no weights unless `enabled`.

    A kernel applies them while it postprocesses the output of the preceding layer.
    """

    def __init__(self, hidden_size: int, enabled: bool) -> None:
        super().__init__()
        if enabled:
            self.add_weight((hidden_size,), "ones", name="gain")
            self.add_weight((hidden_size,), "zeros", name="shift")

    def named_weights(self) -> NamedWeights:
        """Return the weights by their stored names."""
        return {weight.name: weight for weight in self.weights}


class RecurrentLayer(keras.Layer):
    """The recurrent layer at index `depth` of its stack.

    If `bidirectional`, half of its units read the sequence backward.
    """

    def __init__(
        self,
        settings: ModelSettings,
        initializer_factory: InitializerFactory,
        *,
        depth: int,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self.depth = depth
        self.cell = CELLS[settings.cell]
        self.has_residual = settings.residual
        self.input_norm = LayerNormWeights(settings.units, settings.layer_norm)

        # A cell's outputs are small, so a layer that receives them unscaled needs larger weights.
        has_small_inputs = depth > 0 and not (settings.residual or settings.layer_norm)
        cell_options = {}
        if settings.cell == "lstm":
            cell_options["unit_forget_bias"] = settings.start == "scaled"
        direction_count = 2 if bidirectional else 1
        self.directions = [
            self.cell.create_layer(
                settings.units // direction_count,
                return_sequences=True,
                return_state=True,
                kernel_initializer=initializer_factory.create_normal(2 if has_small_inputs else 1),
                recurrent_initializer=initializer_factory.create_orthogonal(),
                bias_initializer=initializer_factory.create_zeros(),
                **cell_options,
            )
            for _ in range(direction_count)
        ]
        for direction in self.directions:
            direction.supports_masking = True  # otherwise Keras warns that the mask is discarded
            direction.build((None, None, settings.units))

    def apply_layer(
        self,
        inputs: LayerOutput,
        *,
        initial_state: State | None,
        lengths: Tensor | None,
        kernel: KerasKernel,
        spec: PostprocessSpec,
    ) -> tuple[LayerOutput, State]:
        """Run the layer on `inputs` [T, B, H] with `kernel`, and postprocess it by `spec`.

        An `initial_state` of None means zeros. With `lengths` [B], padding leaves the state
        unchanged. Returns the output [T, B, H] and the final state.
        """
        if initial_state is None:
            batch_size = ops.shape(inputs.residual_stream)[1]
            zeros = ops.zeros((batch_size, self.directions[0].units))
            initial_state = (zeros,) * self.cell.state_count
        return kernel.run_recurrent_layer(
            inputs.normalized,
            cell=self.cell,
            directions=self.directions,
            initial_state=initial_state,
            lengths=lengths,
            spec=spec._replace(residual=inputs.residual_stream if self.has_residual else None),
        )

    def named_weights(self) -> NamedWeights:
        """Return the weights by their stored names."""
        weights = self.input_norm.named_weights()
        for prefix, direction in zip(("", "back_"), self.directions, strict=False):
            weights |= {prefix + weight.name: weight for weight in direction.weights}
        return weights


class LuongAttention(keras.Layer):
    """Bilinear attention (Luong et al. 2015) after the decoder layer at index `depth`.

    Its output feeds only the next layer, not the recurrence, so training computes all time steps
    at once.
    """

    def __init__(
        self, settings: ModelSettings, initializer_factory: InitializerFactory, depth: int
    ) -> None:
        super().__init__()
        self.depth = depth
        self.has_residual = settings.residual
        self.input_norm = LayerNormWeights(settings.units, settings.layer_norm)
        shape = (settings.units, settings.units)
        self.key_weights = self.add_weight(shape, initializer_factory.create_normal())
        self.query_weights = self.add_weight(shape, initializer_factory.create_normal(0.7))
        self.context_weights = self.add_weight(shape, initializer_factory.create_normal(0.7))
        self.projection_bias = self.add_weight(shape[:1], initializer_factory.create_zeros())

    def apply_layer(
        self,
        inputs: LayerOutput,
        *,
        memory: EncoderMemory,
        kernel: KerasKernel,
        spec: PostprocessSpec,
    ) -> tuple[LayerOutput, Tensor]:
        """Attend from `inputs` [T, B, H] to `memory` with `kernel`, and postprocess by `spec`.

        Returns the output [T, B, H] and the attention weights [T, B, S].
        """
        query = inputs.normalized
        context, attention_weights = kernel.apply_attention(query, memory.keys[self.depth], memory)
        outputs = kernel.apply_linear(
            [query, context], [self.query_weights, self.context_weights], self.projection_bias
        )
        residual = inputs.residual_stream if self.has_residual else None
        spec = spec._replace(apply_tanh=True, residual=residual)
        return kernel.postprocess(outputs, spec), attention_weights

    def named_weights(self) -> NamedWeights:
        """Return the weights by their stored names."""
        return {
            "key": self.key_weights,
            "state": self.query_weights,
            "context": self.context_weights,
            "bias": self.projection_bias,
            **self.input_norm.named_weights(),
        }
