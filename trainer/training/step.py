"""One step of training or validation, distributed over replicas, micro-batches and CPU cores."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from backwords.trainer.models.seq2seq import Batch, SampledCandidates, Seq2SeqModel
from backwords.trainer.settings import TrainingSettings
from backwords.trainer.training.devices import Devices
from backwords.trainer.training.dropout import SeededDropoutMasks
from backwords.trainer.training.optimizer import (
    GradientAndVariables,
    Optimizer,
    StepHyperparameters,
    WeightMovingAverage,
)
from backwords.trainer.training.sampled_softmax import sample_candidates
from backwords.trainer.utils.serialization import Arrays

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
BATCH_SPEC = Batch(
    source=tf.TensorSpec([None, None], tf.int32),
    source_length=tf.TensorSpec([None], tf.int32),
    target=tf.TensorSpec([None, None], tf.int32),
    target_length=tf.TensorSpec([None], tf.int32),
)


class TrainingStep:
    """Trains and validates `model` on `devices`, and owns the optimizer's variables.

    Every replica receives the whole batch and selects its own rows, so the update does not depend
    on the number of replicas. The batch size must be a multiple of `partition_count`.

    `target_token_counts` [V] weights the sampled softmax; without it, the softmax is always full.
    """

    def __init__(
        self,
        model: Seq2SeqModel,
        settings: TrainingSettings,
        devices: Devices,
        *,
        target_token_counts: np.ndarray | None = None,
    ) -> None:
        self.model = model
        self.settings = settings
        self.devices = devices
        self._target_token_counts = target_token_counts
        replica_count = devices.strategy.num_replicas_in_sync
        self.partition_count = replica_count * devices.core_partition_count * settings.accumulate
        self.weights = {name: weight.value for name, weight in model.named_weights().items()}

        self._sparse_weight_names = {"encoder_embedding"} & set(self.weights)
        # The softmax gives every row of a tied embedding a gradient.
        if not model.settings.tie_output:
            self._sparse_weight_names.add("decoder_embedding")
        self._optimizer = Optimizer(settings)
        with devices.strategy.scope():
            self.slots = self._create_slots()
            self.moving_average = WeightMovingAverage(self.weights, settings.averaging)
        self._traced_validation_step = tf.function(
            self._run_validation_step, input_signature=[BATCH_SPEC], autograph=False
        )

    @property
    def checkpoint_variables(self) -> dict[str, tf.Variable]:
        """The weights, optimizer slots and averages, by their names in a checkpoint."""
        return self.weights | self.slots | self.moving_average.variables

    def restore_variables(self, arrays: Arrays) -> None:
        """Assign each of `arrays` to the checkpoint variable of the same name."""
        variables = self.checkpoint_variables
        for name, array in arrays.items():
            variables[name].assign(array)

    def train_on_batch(
        self, batch: Batch, step: int, learning_rate: float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Update the weights on `batch` at `learning_rate`, as the zero-based training `step`.

        Returns the summed loss and the gradient norm before clipping. If either is not finite, no
        variable changes.
        """
        return self._traced_train_step(
            tf.constant(step, tf.int32),
            tf.constant(learning_rate, tf.float32),
            *(tf.constant(array, tf.int32) for array in batch),
        )

    def compute_validation_loss(self, batch: Batch) -> tf.Tensor:
        """Return the summed negative log-likelihood of `batch`, without dropout or smoothing."""
        return self._traced_validation_step(batch)

    def _create_slots(self) -> dict[str, tf.Variable]:
        slots = {}
        for name, weight in self.weights.items():
            is_sparse = name in self._sparse_weight_names
            for slot_name, shape in self._optimizer.get_slot_shapes(
                weight.shape, is_sparse
            ).items():
                slots[f"{name}/{slot_name}"] = tf.Variable(tf.zeros(shape), trainable=False)
        return slots

    def _get_weight_and_slots(self, name: str) -> list[tf.Variable]:
        slots = [slot for key, slot in self.slots.items() if key.startswith(f"{name}/")]
        return [self.weights[name], *slots]

    @cached_property
    def _traced_train_step(self) -> Callable[..., tuple[tf.Tensor, tf.Tensor]]:
        def run_with_flat_arguments(
            step: tf.Tensor, learning_rate: tf.Tensor, *batch_fields: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor]:
            return self._run_train_step(Batch(*batch_fields), step, learning_rate)

        # A concrete function, because a tf.function compares all captured variables on each call
        # while the other cores are idle.
        return tf.function(run_with_flat_arguments, autograph=False).get_concrete_function(
            tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.float32), *BATCH_SPEC
        )

    def _run_train_step(
        self, batch: Batch, step: tf.Tensor, learning_rate: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        strategy = self.devices.strategy
        losses, gradients = strategy.run(lambda: self._compute_loss_and_gradients(batch, step))
        loss = strategy.reduce("SUM", losses, axis=None)
        replica_gradients = strategy.experimental_local_results(gradients)

        is_per_token = self.settings.loss_per == "word"
        row_counts = batch.target_length if is_per_token else batch.target_length > 0
        loss_normalizer = tf.reduce_sum(tf.cast(row_counts, tf.float32))
        # Clip after the all-reduce: clipping each replica's gradients would change the update.
        gradient_norm = tf.linalg.global_norm(replica_gradients[0]) / loss_normalizer
        clip_scale = tf.minimum(1.0, self.settings.clip_norm / gradient_norm)
        hyperparameters = StepHyperparameters(
            learning_rate=learning_rate,
            gradient_scale=clip_scale / loss_normalizer,
            step_number=tf.cast(step + 1, tf.float32),
            is_finite=tf.math.is_finite(gradient_norm + loss),
        )
        # Each replica applies the same summed gradients to its own copy of the variables.
        for replica_index, local_gradients in enumerate(replica_gradients):
            self._apply_gradients(replica_index, local_gradients, hyperparameters)
        return loss, gradient_norm

    def _apply_gradients(
        self,
        replica_index: int,
        gradients: Sequence[Gradient],
        hyperparameters: StepHyperparameters,
    ) -> None:
        updates = []
        for name, gradient in zip(self.weights, gradients, strict=True):
            variables = [
                self.devices.strategy.experimental_local_results(variable)[replica_index]
                for variable in self._get_weight_and_slots(name)
            ]
            updates.append(GradientAndVariables(gradient, variables))
        with tf.device(updates[0].variables[0].device):
            core_count = self.devices.core_partition_count
            self._optimizer.apply_gradients(updates, hyperparameters, core_count)

    def _run_validation_step(self, batch: Batch) -> tf.Tensor:
        def compute_micro_batch_loss(micro_batch_index: tf.Tensor) -> list[Gradient]:
            losses = [
                self.model.compute_loss(partition, self.devices.kernel)
                for partition, _ in self._iterate_core_partitions(batch, micro_batch_index)
            ]
            return [tf.add_n(losses)]

        strategy = self.devices.strategy
        losses = strategy.run(lambda: self._sum_over_micro_batches(compute_micro_batch_loss)[0])
        return strategy.reduce("SUM", losses, axis=None)

    def _compute_loss_and_gradients(
        self, batch: Batch, step: tf.Tensor
    ) -> tuple[tf.Tensor, list[Gradient]]:
        """Return this replica's loss, and each weight's gradient summed over all replicas."""
        step_seed = tf.stack([self.settings.seed, step])
        candidates = self._sample_candidates(batch, tf.random.fold_in(step_seed, 0))
        dropout_seed = tf.random.fold_in(step_seed, 1)
        global_batch_size = tf.size(batch.target_length)

        def differentiate_micro_batch(micro_batch_index: tf.Tensor) -> list[Gradient]:
            losses = []
            partition_gradients = []
            for partition, row_indices in self._iterate_core_partitions(batch, micro_batch_index):
                dropout = SeededDropoutMasks(
                    self.settings,
                    hidden_size=self.model.settings.units,
                    seed=dropout_seed,
                    row_indices=row_indices,
                    global_batch_size=global_batch_size,
                )
                with tf.GradientTape() as tape:
                    loss = self.model.compute_loss(
                        partition,
                        self.devices.kernel,
                        dropout=dropout,
                        label_smoothing=self.settings.label_smoothing,
                        candidates=candidates,
                    )
                losses.append(loss)
                partition_gradients.append(tape.gradient(loss, list(self.weights.values())))
            return [tf.add_n(losses), *self._sum_partition_gradients(partition_gradients)]

        loss, *gradients = self._sum_over_micro_batches(differentiate_micro_batch)
        if self.devices.strategy.num_replicas_in_sync > 1:
            gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
        return loss, [_deduplicate_indices(gradient) for gradient in gradients]

    def _sample_candidates(self, batch: Batch, seed: tf.Tensor) -> SampledCandidates | None:
        """Return the candidates of the sampled softmax, or None to use the full softmax."""
        token_counts = self._target_token_counts
        negative_count = self.settings.softmax_sample
        if not negative_count or token_counts is None or len(token_counts) <= 2 * negative_count:
            return None
        return sample_candidates(
            batch.target[1:], token_counts=token_counts, negative_count=negative_count, seed=seed
        )

    def _sum_partition_gradients(self, partition_gradients: list[list[Gradient]]) -> list[Gradient]:
        """Return each weight's total gradient, which is dense unless its updates are sparse."""
        totals = []
        for name, *gradients in zip(self.weights, *partition_gradients, strict=True):
            total = _add_gradients(gradients)
            totals.append(total if name in self._sparse_weight_names else _convert_to_dense(total))
        return totals

    def _sum_over_micro_batches(
        self, compute_terms: Callable[[tf.Tensor], list[Gradient]]
    ) -> list[Gradient]:
        """Return the elementwise sum of `compute_terms(index)` over a step's micro-batches.

        The micro-batches run sequentially, so only one has its activations in memory.
        """
        totals = compute_terms(tf.constant(0))
        if self.settings.accumulate == 1:
            return totals

        def add_micro_batch(index: tf.Tensor, totals: list[Gradient]) -> tuple:
            pairs = zip(totals, compute_terms(index), strict=True)
            return index + 1, [_add_gradients(pair) for pair in pairs]

        with tf.control_dependencies(tf.nest.flatten(totals, expand_composites=True)):
            start_index = tf.identity(1)
        _, totals = tf.while_loop(
            lambda index, _: index < self.settings.accumulate,
            add_micro_batch,
            (start_index, totals),
            parallel_iterations=1,
        )
        return totals

    def _iterate_core_partitions(
        self, batch: Batch, micro_batch_index: tf.Tensor
    ) -> Iterator[tuple[Batch, tf.Tensor]]:
        """Yield each core's part of this replica's micro-batch, and its row indices in `batch`."""
        replica_id = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)
        core_count = self.devices.core_partition_count
        first_row = (replica_id * self.settings.accumulate + micro_batch_index) * core_count
        for core_index in range(core_count):
            # Interleave the rows, so that the partitions of a sorted batch have similar lengths.
            row_indices = tf.range(
                first_row + core_index, tf.size(batch.target_length), self.partition_count
            )
            fields = [tf.gather(field, row_indices, axis=field.shape.rank - 1) for field in batch]
            yield Batch(*fields), row_indices


def _add_gradients(gradients: Sequence[Gradient]) -> Gradient:
    if not isinstance(gradients[0], tf.IndexedSlices):
        return tf.add_n(list(gradients))
    values = tf.concat([gradient.values for gradient in gradients], 0)
    indices = tf.concat([tf.cast(gradient.indices, tf.int32) for gradient in gradients], 0)
    return tf.IndexedSlices(values, indices, gradients[0].dense_shape)


def _convert_to_dense(gradient: Gradient) -> tf.Tensor:
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.dense_shape[0])


def _deduplicate_indices(gradient: Gradient) -> Gradient:
    """Sum the slices that share an index, as the gradient norm and Adam both require."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    unique_indices, inverse_indices = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, inverse_indices, tf.size(unique_indices))
    return tf.IndexedSlices(values, unique_indices, gradient.dense_shape)
