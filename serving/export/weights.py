"""The weights that a SavedModel holds, and their packed copies for fast matmuls."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from backwords.serving.decoding.beam_state import get_padded_vocab_size
from backwords.serving.decoding.ensemble import Ensemble
from backwords.serving.decoding.inference_kernel import (
    LinearFunction,
    create_float32_linear_function,
    list_linear_weight_groups,
    pack_weights,
)
from backwords.trainer.models.constants import VOCAB_PADDING_VALUES
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.models.trained_model import TrainedModel

# oneDNN packs a constant once, but a variable in every matmul, which takes half the time of
# translating a single sentence. Below this many parameters, the bfloat16 copies are constants.
MAX_CONSTANT_PARAMETERS = 30_000_000


class PackedWeights:
    """Copies of the weights of `models` in the layouts that the matmuls read fastest.

    `variables` has each model's values, keyed like `named_weights()`. The bfloat16 copies exist
    only if `include_bfloat16` is set.

    This is not a `tf.Module`, so a SavedModel does not track the Keras models that it refers to.
    """

    def __init__(
        self,
        models: Sequence[Seq2SeqModel],
        variables: Sequence[Mapping[str, tf.Variable]],
        include_bfloat16: bool,
    ) -> None:
        self.models = models
        self.float32_variables: list[dict[str, tf.Variable]] = []
        # A copy of a weight group is named "<model index>_<name of the group's first weight>".
        self.bfloat16_variables: dict[str, tf.Variable] = {}  # for a large ensemble
        self._bfloat16_constants: dict[str, np.ndarray] = {}  # for a small ensemble
        self._bfloat16_names: dict[str, str] = {}  # by the path of the group's first weight

        for model, values in zip(models, variables, strict=True):
            packed_values = pack_weights(model, values)
            self.float32_variables.append(_create_variables(packed_values))
        if include_bfloat16:
            self._create_bfloat16_copies(variables)

    def create_float32_function(self) -> LinearFunction:
        """Return the float32 `LinearFunction`, reading its variables in the current graph."""
        packed_values = [
            {name: variable.read_value() for name, variable in variables.items()}
            for variables in self.float32_variables
        ]
        return create_float32_linear_function(self.models, packed_values)

    def create_bfloat16_function(self) -> LinearFunction:
        """Return the bfloat16 `LinearFunction`, which reads its variables in the current graph."""
        outer_graph = tf.compat.v1.get_default_graph()

        def read_copy(first_weight: keras.Variable) -> tf.Tensor:
            name = self._bfloat16_names[first_weight.path]
            if name in self._bfloat16_constants:
                return tf.constant(self._bfloat16_constants[name])
            with outer_graph.as_default():  # read it once, not in every iteration of a loop
                return self.bfloat16_variables[name].read_value()

        def apply_bfloat16_linear(
            inputs: Sequence[tf.Tensor],
            weights: Sequence[keras.Variable],
            bias: keras.Variable | None,
        ) -> tf.Tensor:
            concatenated_inputs = tf.cast(tf.concat(list(inputs), 1), tf.bfloat16)
            outputs = tf.matmul(concatenated_inputs, read_copy(weights[0]), transpose_b=True)
            if bias is not None:
                outputs = tf.nn.bias_add(outputs, read_copy(bias))
            return tf.cast(outputs, tf.float32)

        return apply_bfloat16_linear

    def _create_bfloat16_copies(self, variables: Sequence[Mapping[str, tf.Variable]]) -> None:
        """Copy each weight group as one matrix [outputs, concatenated inputs], or as a bias."""
        parameter_count = sum(
            variable.shape.num_elements() for values in variables for variable in values.values()
        )
        for model_index, (model, values) in enumerate(zip(self.models, variables, strict=True)):
            names = {weight.path: name for name, weight in model.named_weights().items()}
            for group in list_linear_weight_groups(model):
                tensors = [values[names[weight.path]] for weight in group]
                if group[0] is not model.output_weights:  # it alone is stored as [outputs, inputs]
                    tensors = [tf.transpose(tensor) for tensor in tensors]
                copy = tf.cast(tf.concat(tensors, -1), tf.bfloat16)
                name = f"{model_index}_{names[group[0].path]}"
                self._bfloat16_names[group[0].path] = name
                if parameter_count < MAX_CONSTANT_PARAMETERS:
                    self._bfloat16_constants[name] = copy.numpy()
                else:
                    self.bfloat16_variables[name] = tf.Variable(copy, trainable=False)


class ExportedWeights(tf.Module):
    """The variables of the ensemble `members`, with bfloat16 copies if `include_bfloat16` is set.

    They are variables, not constants, so that the graph stays far below protobuf's 2 GB limit.
    """

    def __init__(self, members: Sequence[TrainedModel], include_bfloat16: bool = True) -> None:
        super().__init__()
        vocabulary = members[0].vocabulary
        source_vocab_size, _ = vocabulary.embedding_sizes
        padded_vocab_size = get_padded_vocab_size(len(vocabulary.target))
        # The models only define the computation: their own weights are never initialized or saved.
        with keras.StatelessScope(initialize_variables=False):
            models = [
                Seq2SeqModel(member.settings, source_vocab_size, padded_vocab_size, seed=0)
                for member in members
            ]
        # These three attribute names are part of the SavedModel's variable keys.
        self.members = [
            _create_variables(_pad_vocabulary(member.weights, padded_vocab_size))
            for member in members
        ]
        self._packed_weights = PackedWeights(models, self.members, include_bfloat16)
        self.float32 = self._packed_weights.float32_variables
        self.bfloat16 = self._packed_weights.bfloat16_variables

    @contextmanager
    def read(self, bfloat16: bool = False) -> Iterator[Ensemble]:
        """Yield an ensemble to trace a signature with, whose matmuls use bfloat16 if `bfloat16`.

        The signature reads each variable once per call, outside all loops.
        """
        packed_weights = self._packed_weights
        weight_values = [
            (weight, variables[name].read_value())
            for model, variables in zip(packed_weights.models, self.members, strict=True)
            for name, weight in model.named_weights().items()
        ]
        if bfloat16:
            linear_function = packed_weights.create_bfloat16_function()
        else:
            linear_function = packed_weights.create_float32_function()
        with keras.StatelessScope(weight_values, initialize_variables=False):
            yield Ensemble(packed_weights.models, linear_function)


def _pad_vocabulary(
    weights: Mapping[str, np.ndarray], padded_vocab_size: int
) -> dict[str, np.ndarray]:
    padded_weights = dict(weights)
    for name in VOCAB_PADDING_VALUES.keys() & weights.keys():
        array = weights[name]
        padding = [(0, padded_vocab_size - len(array))] + [(0, 0)] * (array.ndim - 1)
        padded_weights[name] = np.pad(array, padding, constant_values=VOCAB_PADDING_VALUES[name])
    return padded_weights


def _create_variables(values: Mapping[str, np.ndarray | tf.Tensor]) -> dict[str, tf.Variable]:
    return {name: tf.Variable(value, trainable=False) for name, value in values.items()}
