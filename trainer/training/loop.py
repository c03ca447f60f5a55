"""The training loop: steps, validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from itertools import islice
from threading import Event
from typing import NamedTuple

import numpy as np

from backwords.trainer.data.dataset import ShardedDataset
from backwords.trainer.models.seq2seq import Batch
from backwords.trainer.training.checkpoints import Checkpoints, TrainingState, ValidationRecord
from backwords.trainer.training.optimizer import compute_learning_rate
from backwords.trainer.training.step import TrainingStep
from backwords.trainer.utils.errors import InputError

MAX_CONSECUTIVE_SKIPPED_STEPS = 10


class StepMetrics(NamedTuple):
    """The progress after a step. The field names are the keys of the JSON status messages."""

    step: int
    total: int  # the number of steps in the run, unless it stops early
    words: int  # source and target tokens so far
    epoch: float
    loss: float  # of this step, per target token
    words_per_second: float
    perplexity: float | None  # of the latest validation


class TrainingLoop:
    """Runs `training_step` on `train_dataset`, and validates on `validation_dataset`.

    The loop saves to `checkpoints`, and calls `on_step` after each step and `on_validation` after
    each validation. Once `stop_event` is set, it saves a checkpoint and returns unfinished.
    `compute_bleu` scores the current weights, and is None unless BLEU is the validation metric.
    """

    def __init__(
        self,
        *,
        training_step: TrainingStep,
        train_dataset: ShardedDataset,
        validation_dataset: ShardedDataset,
        checkpoints: Checkpoints,
        on_step: Callable[[StepMetrics], None],
        on_validation: Callable[[ValidationRecord], None],
        stop_event: Event,
        compute_bleu: Callable[[], float] | None,
    ) -> None:
        self.training_step = training_step
        self._settings = training_step.settings
        self._train_dataset = train_dataset
        self._validation_dataset = validation_dataset
        self._checkpoints = checkpoints
        self._on_step = on_step
        self._on_validation = on_validation
        self._stop_event = stop_event
        self._compute_bleu = compute_bleu
        steps_in_all_epochs = math.ceil(self._settings.epochs * train_dataset.steps_per_epoch)
        self._total_steps = min(
            steps_in_all_epochs, self._settings.max_steps or steps_in_all_epochs
        )

    def run(self, state: TrainingState) -> None:
        """Train from `state`, updating it in place, until it is finished or a stop is requested.

        Raises `InputError` if training diverges.
        """
        variables = self.training_step.checkpoint_variables
        batches = self._train_dataset.iterate_batches(
            self.training_step.partition_count, seed=self._settings.seed, start_step=state.step
        )
        last_save_time = time.monotonic()
        while not state.finished and not self._stop_event.is_set():
            start_time = time.monotonic()
            learning_rate = compute_learning_rate(self._settings, state.step, self._total_steps)
            loss_per_token = self._train_on_batch(state, next(batches), learning_rate)
            state.training_seconds += time.monotonic() - start_time

            is_validation_due = self._is_validation_due(state.step)
            if is_validation_due:
                with self.training_step.moving_average.use_averaged_weights():
                    self._run_validation(state, learning_rate)
            self._on_step(self._create_step_metrics(state, loss_per_token))

            seconds_since_save = time.monotonic() - last_save_time
            if is_validation_due or seconds_since_save >= self._settings.checkpoint_seconds:
                # A finished run needs only its selected weights.
                self._checkpoints.save({} if state.finished else variables, state)
                last_save_time = time.monotonic()
        if not state.finished:
            self._checkpoints.save(variables, state)

    def compute_perplexity(self) -> float:
        """Return the perplexity of the current weights on the validation dataset."""
        loss_sum = 0.0
        token_count = 0.0
        batches = self._validation_dataset.iterate_batches(self.training_step.partition_count)
        for batch in islice(batches, self._validation_dataset.steps_per_epoch):
            loss_sum += float(self.training_step.compute_validation_loss(batch))
            token_count += batch.target_length.sum()
        return float(np.exp(loss_sum / token_count))

    def _train_on_batch(self, state: TrainingState, batch: Batch, learning_rate: float) -> float:
        """Run one step, record it in `state`, and return the loss per target token."""
        results = self.training_step.train_on_batch(batch, state.step, learning_rate)
        loss, gradient_norm = map(float, results)
        state.step += 1
        self.training_step.moving_average.update_averages(state.step)

        target_token_count = int(batch.target_length.sum())
        source_token_count = int(batch.source_length[batch.target_length > 0].sum())
        state.token_count += source_token_count + target_token_count
        if math.isfinite(loss) and math.isfinite(gradient_norm):
            state.consecutive_skipped_step_count = 0
            state.loss_sum += loss
            state.loss_token_count += target_token_count
        else:
            state.skipped_step_count += 1
            state.consecutive_skipped_step_count += 1
            if state.consecutive_skipped_step_count >= MAX_CONSECUTIVE_SKIPPED_STEPS:
                raise self._create_divergence_error(state.step)
        return loss / target_token_count

    def _create_step_metrics(self, state: TrainingState, loss_per_token: float) -> StepMetrics:
        history = state.validation_history
        return StepMetrics(
            step=state.step,
            total=self._total_steps,
            words=state.token_count,
            epoch=state.step / self._train_dataset.steps_per_epoch,
            loss=loss_per_token,
            words_per_second=state.token_count / state.training_seconds,
            perplexity=history[-1]["perplexity"] if history else None,
        )

    def _is_validation_due(self, step: int) -> bool:
        step_in_epoch = step % self._train_dataset.steps_per_epoch
        return step == self._total_steps or step_in_epoch % self._settings.validate_every == 0

    def _run_validation(self, state: TrainingState, learning_rate: float) -> None:
        perplexity = self.compute_perplexity()
        if not math.isfinite(perplexity):
            raise self._create_divergence_error(state.step)
        record = {
            "step": state.step,
            "epoch": state.step / self._train_dataset.steps_per_epoch,
            "loss": state.loss_sum / max(1, state.loss_token_count),
            "perplexity": perplexity,
            "rate": learning_rate,
        }
        if self._compute_bleu:
            record["bleu"] = self._compute_bleu()
        state.validation_history.append(record)
        state.loss_sum = 0.0
        state.loss_token_count = 0
        self._on_validation(record)

        is_best = record is max(state.validation_history, key=_get_ranking_key)
        if is_best:
            state.validations_without_improvement = 0
        elif state.step > self._settings.warmup_steps:
            # An epoch of a tiny corpus has few steps, so validations during warm-up do not count.
            state.validations_without_improvement += 1
        if is_best or self._settings.keep == "last":
            self._checkpoints.save_selected_weights(self.training_step.weights, state)
        should_stop_early = state.validations_without_improvement == self._settings.patience
        state.finished = state.step == self._total_steps or should_stop_early

    def _create_divergence_error(self, step: int) -> InputError:
        return InputError(
            f"Training diverged at step {step}: the loss is no longer finite. "
            f"Lower training.learning_rate (now {self._settings.learning_rate}) "
            f"or training.clip_norm (now {self._settings.clip_norm})."
        )


def _get_ranking_key(record: ValidationRecord) -> tuple[float, float]:
    # Perplexity breaks ties, because BLEU stays at zero early in training.
    return record.get("bleu", 0), -record["perplexity"]
