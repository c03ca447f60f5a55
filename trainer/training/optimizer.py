"""SGD and AdamW with sparse updates, the learning rate schedules, and weight averaging.

Keras' optimizers are unsuitable: their Adam decays the moments of every embedding row in every
step, and they clip gradients before summing them over the replicas.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.kernels.xla_buffers import compile_with_xla
from backwords.trainer.settings import TrainingSettings

ADAM_BETA_1 = 0.9
ADAM_BETA_2 = 0.98
ADAM_EPSILON = 1e-8
# In steps. Consecutive weights are too similar to justify a pass over them in every step.
AVERAGING_INTERVAL = 8


def compute_learning_rate(settings: TrainingSettings, step: int, total_steps: int) -> float:
    """Return the learning rate that `settings` schedule for zero-based `step` of `total_steps`."""
    warmup_steps = max(1, min(settings.warmup_steps, total_steps // 4))
    learning_rate = settings.learning_rate * min(1, (step + 1) / warmup_steps)
    if settings.schedule == "linear":
        return learning_rate * min(1, 2 * (total_steps - step) / total_steps)
    # The paper trains for 7.5 epochs, and halves the rate every half epoch after the fifth: that
    # is every fifteenth of the steps, after ten fifteenths.
    halving_count = max(0, 15 * step // total_steps - 9)
    return learning_rate * 0.5**halving_count


class StepHyperparameters(NamedTuple):
    """The scalars that all weight updates of one step share."""

    learning_rate: tf.Tensor
    gradient_scale: tf.Tensor  # combines loss normalization and gradient clipping
    step_number: tf.Tensor  # float32, starting at 1
    is_finite: tf.Tensor  # if false, no variable changes


class GradientAndVariables(NamedTuple):
    """The gradient of one weight, and the variables that it updates."""

    gradient: tf.Tensor | tf.IndexedSlices
    variables: Sequence[tf.Variable]  # the weight, then its slots in `get_slot_shapes` order


class Optimizer:
    """AdamW or SGD, as `settings` select. A sparse gradient updates only its own rows."""

    def __init__(self, settings: TrainingSettings) -> None:
        self._weight_decay = settings.weight_decay
        self._is_adam = settings.optimiser == "adam"
        self._compiled_apply_dense = compile_with_xla(self._apply_dense)

    def get_slot_shapes(self, shape: Sequence[int], is_sparse: bool) -> dict[str, Sequence[int]]:
        """Return the stored name and shape of each zero-initialized slot of a weight of `shape`.

        "square" is Adam's second moment and "mean" its first. If the weight's gradient `is_sparse`,
        "touched" replaces "mean", and holds the number of the step that last updated each row.
        """
        if not self._is_adam:
            return {}
        if is_sparse:
            return {"square": shape, "touched": (shape[0], 1)}
        return {"square": shape, "mean": shape}

    def apply_gradients(
        self,
        updates: Sequence[GradientAndVariables],
        hyperparameters: StepHyperparameters,
        core_count: int = 1,
    ) -> None:
        """Apply `updates` with `hyperparameters`, balancing the dense ones over `core_count` cores.

        The indices of a sparse gradient must be unique.
        """
        # Each call of compiled code waits for another thread, so each core gets a single call.
        core_groups: list[list[GradientAndVariables]] = [[] for _ in range(core_count)]
        for update in sorted(updates, key=lambda update: -_count_parameters([update])):
            if isinstance(update.gradient, tf.IndexedSlices):
                self._apply_sparse(update, hyperparameters)
            else:
                min(core_groups, key=_count_parameters).append(update)
        for group in core_groups:
            if group:
                self._compiled_apply_dense(group, hyperparameters)

    def _apply_dense(
        self, updates: Sequence[GradientAndVariables], hyperparameters: StepHyperparameters
    ) -> None:
        is_finite = hyperparameters.is_finite
        for gradient, (weight, *slots) in updates:
            direction = gradient * hyperparameters.gradient_scale
            if self._is_adam:
                second_slot, first_slot = slots
                second_moment = _update_moment(
                    second_slot, tf.square(direction), beta=ADAM_BETA_2, is_finite=is_finite
                )
                first_moment = _update_moment(
                    first_slot, direction, beta=ADAM_BETA_1, is_finite=is_finite
                )
                direction = first_moment * (1 / (1 - ADAM_BETA_1**hyperparameters.step_number))
                direction = _scale_by_second_moment(direction, second_moment, hyperparameters)
            new_weight = self._compute_new_weight(
                weight, direction, hyperparameters=hyperparameters, elapsed_steps=1.0
            )
            weight.assign(tf.where(is_finite, new_weight, weight))

    def _apply_sparse(
        self, update: GradientAndVariables, hyperparameters: StepHyperparameters
    ) -> None:
        row_indices = update.gradient.indices
        old_values = [tf.gather(variable, row_indices) for variable in update.variables]
        direction = update.gradient.values * hyperparameters.gradient_scale
        elapsed_steps = 1.0
        new_slots = []
        if self._is_adam:
            # A row applies the decay of the steps since its last update, and applies at once the
            # update that momentum would spread over later steps. Otherwise the embedding of a rare
            # token would barely change.
            _, second_moment, last_update_step = old_values
            elapsed_steps = hyperparameters.step_number - last_update_step
            decayed_moment = ADAM_BETA_2**elapsed_steps * second_moment
            second_moment = decayed_moment + (1 - ADAM_BETA_2) * tf.square(direction)
            direction = _scale_by_second_moment(direction, second_moment, hyperparameters)
            new_slots = [second_moment, last_update_step + elapsed_steps]
        new_weight = self._compute_new_weight(
            old_values[0], direction, hyperparameters=hyperparameters, elapsed_steps=elapsed_steps
        )
        new_values = [new_weight, *new_slots]
        for variable, new, old in zip(update.variables, new_values, old_values, strict=True):
            rows = tf.where(hyperparameters.is_finite, new, old)
            variable.scatter_update(tf.IndexedSlices(rows, row_indices))

    def _compute_new_weight(
        self,
        weight: tf.Tensor,
        direction: tf.Tensor,
        *,
        hyperparameters: StepHyperparameters,
        elapsed_steps: tf.Tensor | float,
    ) -> tf.Tensor:
        """Return `weight` after `elapsed_steps` of weight decay and a step against `direction`."""
        learning_rate = hyperparameters.learning_rate
        if self._weight_decay and weight.shape.rank > 1:
            weight = weight * (1 - learning_rate * self._weight_decay) ** elapsed_steps
        return weight - learning_rate * direction


def _count_parameters(updates: Sequence[GradientAndVariables]) -> int:
    return sum(update.variables[0].shape.num_elements() for update in updates)


def _update_moment(
    slot: tf.Variable, value: tf.Tensor, *, beta: float, is_finite: tf.Tensor
) -> tf.Tensor:
    """Set `slot` to `beta * slot + (1 - beta) * value` if `is_finite`, and return it."""
    # End with a division, which XLA never duplicates. It would recompute other arithmetic for each
    # consumer, from a copy of the slot.
    unscaled_moment = tf.where(is_finite, slot * (beta / (1 - beta)) + value, slot)
    return slot.assign(unscaled_moment / tf.where(is_finite, 1 / (1 - beta), 1.0))


def _scale_by_second_moment(
    direction: tf.Tensor, second_moment: tf.Tensor, hyperparameters: StepHyperparameters
) -> tf.Tensor:
    bias_correction = 1 / (1 - ADAM_BETA_2**hyperparameters.step_number)
    return direction / (tf.sqrt(second_moment * bias_correction) + ADAM_EPSILON)


class WeightMovingAverage:
    """A moving average of `weights` that spans about the last `window_fraction` of all steps.

    A `window_fraction` of 0 disables averaging.
    """

    def __init__(self, weights: dict[str, tf.Variable], window_fraction: float) -> None:
        self._window_fraction = window_fraction
        self.variables: dict[str, tf.Variable] = {}  # the averages, by their stored names
        self._weight_average_pairs: list[tuple[tf.Variable, tf.Variable]] = []
        if window_fraction:
            for name, weight in weights.items():
                average = tf.Variable(tf.zeros(weight.shape), trainable=False)
                self.variables[f"mean/{name}"] = average
                self._weight_average_pairs.append((weight, average))
        self._traced_interpolate = tf.function(self._interpolate_averages, autograph=False)

    def update_averages(self, step: int) -> None:
        """Include the current weights, which are those after one-based `step`, if it is due."""
        if not self.variables:
            return
        window_size = step * self._window_fraction
        if step % AVERAGING_INTERVAL == 0 or window_size <= AVERAGING_INTERVAL:
            self._traced_interpolate(tf.constant(min(1.0, AVERAGING_INTERVAL / window_size)))

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Replace the weights with their averages for the duration of the context."""
        saved_values = [weight.numpy() for weight, _ in self._weight_average_pairs]
        for weight, average in self._weight_average_pairs:
            weight.assign(average)
        yield
        for (weight, _), value in zip(self._weight_average_pairs, saved_values, strict=True):
            weight.assign(value)

    def _interpolate_averages(self, rate: tf.Tensor) -> None:
        for weight, average in self._weight_average_pairs:
            average.assign_add(rate * (weight - average))
