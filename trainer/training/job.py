"""Trains one model, from shards of token ids to stored weights."""

from collections.abc import Callable
from threading import Event
from typing import Any

import tensorflow as tf

from backwords.trainer.data.dataset import ShardedDataset
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.settings import ModelSettings, TrainingJob
from backwords.trainer.tokenizers.vocabulary import Vocabulary
from backwords.trainer.training.checkpoints import Checkpoints, TrainingState, ValidationRecord
from backwords.trainer.training.devices import Devices
from backwords.trainer.training.loop import StepMetrics, TrainingLoop
from backwords.trainer.training.step import TrainingStep
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.serialization import compute_fingerprint

# Creates a function that returns a model's current BLEU on a dataset. The caller supplies it,
# because decoding belongs to `backwords.serving`, which this package must not import.
BleuEvaluatorFactory = Callable[[Seq2SeqModel, Vocabulary, ShardedDataset], Callable[[], float]]


def train_model(
    job: TrainingJob,
    devices: Devices,
    *,
    create_bleu_evaluator: BleuEvaluatorFactory,
    on_step: Callable[[StepMetrics], None],
    stop_event: Event,
) -> bool:
    """Run `job` on `devices`, resuming from its checkpoint if there is one, and save the model.

    `create_bleu_evaluator` is used if BLEU is the validation metric, and `on_step` is called after
    each step. Returns True if training finished, and False if `stop_event` interrupted it.
    """
    vocabulary = Vocabulary.load(job.vocabulary)
    train_dataset = ShardedDataset(job.train, job.training)
    validation_dataset = ShardedDataset(job.valid, job.training)
    training_fingerprint = compute_fingerprint(
        [train_dataset.entries, validation_dataset.entries],
        vocabulary,
        (job.model.model_dump(), job.training.model_dump(exclude={"checkpoint_seconds"})),
        job.code,
    )

    initial_model = None
    initial_fingerprint = None
    if job.warm_start_directory:
        initial_model = TrainedModel.load(job.warm_start_directory)
        if initial_model.training_fingerprint == training_fingerprint:
            # It was trained on these same inputs. An engine without a cache reaches this branch
            # when there is no new data.
            if devices.is_chief:
                initial_model.save(job.output)
            return True
        _check_warm_start_settings(job.model, initial_model.settings)
        initial_fingerprint = initial_model.compute_fingerprint()

    run_name = compute_fingerprint(training_fingerprint, initial_fingerprint)
    checkpoints = Checkpoints(f"{job.checkpoints}/{run_name}", devices.is_chief)
    checkpoint_arrays, state = checkpoints.load()
    if not state.finished:
        with devices.strategy.scope():
            model = Seq2SeqModel(job.model, *vocabulary.embedding_sizes, seed=job.training.seed)
        token_counts = train_dataset.count_target_tokens(len(vocabulary.target))
        training_step = TrainingStep(model, job.training, devices, target_token_counts=token_counts)
        training_step.restore_variables(
            checkpoint_arrays or (initial_model.weights if initial_model else {})
        )
        del checkpoint_arrays, initial_model  # free these copies of the weights before training

        compute_bleu = None
        if job.training.metric == "bleu":
            compute_bleu = create_bleu_evaluator(model, vocabulary, validation_dataset)
        loop = TrainingLoop(
            training_step=training_step,
            train_dataset=train_dataset,
            validation_dataset=validation_dataset,
            checkpoints=checkpoints,
            on_step=on_step,
            on_validation=_create_tensorboard_logger(f"{job.logs}/{run_name}", devices.is_chief),
            stop_event=stop_event,
            compute_bleu=compute_bleu,
        )
        loop.run(state)

    if state.finished and devices.is_chief:
        trained_model = TrainedModel(
            weights=checkpoints.load_selected_weights(state),
            settings=job.model,
            vocabulary=vocabulary,
            training_fingerprint=training_fingerprint,
            training=_summarize_training(job, state, devices),
        )
        trained_model.save(job.output)
    return state.finished


def _check_warm_start_settings(settings: ModelSettings, served_settings: ModelSettings) -> None:
    served_values = served_settings.model_dump()
    differences = [
        f"model.{key} is {value}, but was {served_values[key]}"
        for key, value in settings.model_dump().items()
        if value != served_values[key]
    ]
    if differences:
        raise InputError(
            "The `model` settings differ from those of the served model, so training cannot "
            f"continue from it: {'; '.join(differences)}. Restore them, or set continue_training "
            "to false to train a new model."
        )


def _summarize_training(job: TrainingJob, state: TrainingState, devices: Devices) -> dict[str, Any]:
    """Return the statistics for the report. The keys are stored in every pushed model."""
    return {
        "steps": state.step,
        "kept_step": state.selected_step,
        "skipped_steps": state.skipped_step_count,
        "seconds": state.training_seconds,
        "words_per_second": state.token_count / state.training_seconds,
        "devices": devices.description,
        "settings": job.training.model_dump(),
        "curve": state.validation_history,
    }


def _create_tensorboard_logger(
    log_directory: str, is_chief: bool
) -> Callable[[ValidationRecord], None]:
    """Return a function that logs a validation to `log_directory` on the chief worker only."""
    if not is_chief:
        return lambda record: None
    writer = tf.summary.create_file_writer(log_directory)

    def log_validation(record: ValidationRecord) -> None:
        with writer.as_default(int(record["step"])):
            for name in record.keys() - {"step", "epoch"}:
                tf.summary.scalar(name, record[name])
        writer.flush()

    return log_validation
