from pathlib import Path
from threading import Event

import numpy as np
import pytest
import sacrebleu
import tensorflow as tf

from backwords.serving import Translator
from backwords.serving.evaluation.validation_bleu import GreedyBleuEvaluator
from backwords.serving.export.exporter import export_model
from backwords.serving.settings import SearchSettings
from backwords.trainer.kernels.cpu_kernel import CpuKernel
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.settings import ModelSettings, TrainingJob, TrainingSettings
from backwords.trainer.training.devices import Devices
from backwords.trainer.training.job import train_model
from backwords.trainer.training.loop import TrainingLoop
from backwords.trainer.training.step import TrainingStep
from backwords.trainer.utils.errors import InputError


def run_job(training_job, stop_step=None, create_bleu_evaluator=GreedyBleuEvaluator):
    """Train until the job ends or reaches `stop_step`, and return the steps that were run."""
    stop_event = Event()
    steps = []

    def record_step(metrics):
        steps.append(metrics.step)
        if metrics.step == stop_step:
            stop_event.set()

    train_model(
        training_job,
        Devices(tf.distribute.get_strategy(), CpuKernel("float32")),
        create_bleu_evaluator=create_bleu_evaluator,
        on_step=record_step,
        stop_event=stop_event,
    )
    return steps


def replace_directories(training_job, directory):
    """Return a copy of `training_job` that writes under `directory`."""
    directories = {key: str(directory / key) for key in ("output", "checkpoints", "logs")}
    return training_job.model_copy(update=directories)


def inject_nan_loss(monkeypatch, steps):
    """Make the loss NaN in the zero-based `steps`."""
    compute_loss_and_gradients = TrainingStep._compute_loss_and_gradients

    def compute_nan_loss(training_step, batch, step):
        loss, gradients = compute_loss_and_gradients(training_step, batch, step)
        return tf.where(tf.reduce_any(step == list(steps)), np.nan, loss), gradients

    monkeypatch.setattr(TrainingStep, "_compute_loss_and_gradients", compute_nan_loss)


@pytest.fixture(scope="module")
def finished_job(shards_directory, tmp_path_factory):
    """A job that ran its 10 steps without interruption. Tests must not change its files."""
    directory = tmp_path_factory.mktemp("finished_job")
    training_job = TrainingJob(
        train=str(shards_directory / "train"),
        valid=str(shards_directory / "valid"),
        vocabulary=str(shards_directory),
        output=str(directory / "output"),
        checkpoints=str(directory / "checkpoints"),
        logs=str(directory / "logs"),
        model=ModelSettings(layers=2, units=8),
        training=TrainingSettings(
            batch_size=16,
            epochs=2,
            learning_rate=0.05,
            averaging=1,
            softmax_sample=2,
            keep="last",
            precision="float32",
        ),
    )
    assert run_job(training_job) == list(range(1, 11))
    return training_job


@pytest.fixture
def warm_start_job(finished_job, tmp_path):
    """A copy of `finished_job` that starts from its model."""
    training_job = replace_directories(finished_job, tmp_path)
    return training_job.model_copy(update={"warm_start_directory": finished_job.output})


def test_resumed_job_matches_uninterrupted_job(finished_job, tmp_path):
    resumed_job = replace_directories(finished_job, tmp_path)
    assert run_job(resumed_job, stop_step=7) == list(range(1, 8))
    assert not Path(resumed_job.output).exists()
    assert run_job(resumed_job) == [8, 9, 10]
    expected = TrainedModel.load(finished_job.output)
    actual = TrainedModel.load(resumed_job.output)
    np.testing.assert_equal(actual.weights, expected.weights)
    assert actual.training["curve"] == expected.training["curve"]


def test_finished_job_runs_no_further_steps(finished_job, tmp_path):
    repeated_job = finished_job.model_copy(update={"output": str(tmp_path)})
    assert run_job(repeated_job) == []
    expected = TrainedModel.load(finished_job.output)
    np.testing.assert_equal(TrainedModel.load(repeated_job.output).weights, expected.weights)


def test_tensorboard_log_matches_validation_history(finished_job):
    (event_path,) = Path(finished_job.logs).glob("*/events*")
    logged_perplexities = [
        (event.step, float(tf.make_ndarray(value.tensor)))
        for event in tf.compat.v1.train.summary_iterator(str(event_path))
        for value in event.summary.value
        if value.tag == "perplexity"
    ]
    history = TrainedModel.load(finished_job.output).training["curve"]
    expected = [(record["step"], pytest.approx(record["perplexity"])) for record in history]
    assert logged_perplexities == expected


def test_early_stopping_selects_weights_with_lowest_perplexity(make_job, monkeypatch):
    perplexities = iter([5.0, 3.0, 4.0, 3.5, 1.0])
    validated_biases = []

    def get_next_perplexity(loop):
        validated_biases.append(loop.training_step.weights["output_bias"].numpy())
        return next(perplexities)

    monkeypatch.setattr(TrainingLoop, "compute_perplexity", get_next_perplexity)
    training_job = make_job(epochs=9, patience=2, warmup_steps=0)
    assert run_job(training_job)[-1] == 20
    selected_bias = TrainedModel.load(training_job.output).weights["output_bias"]
    np.testing.assert_equal(selected_bias, validated_biases[1])


def test_early_stopping_selects_step_with_highest_bleu(make_job):
    scores = iter([0.0, 20.0, 30.0, 29.0, 10.0, 50.0])
    training_job = make_job(epochs=9, patience=2, warmup_steps=0, metric="bleu")
    assert run_job(training_job, create_bleu_evaluator=lambda *_: lambda: next(scores))[-1] == 25
    assert TrainedModel.load(training_job.output).training["kept_step"] == 15


def test_validation_bleu_matches_exported_averaged_weights(
    make_job, attention_settings, make_random_shard, tmp_path
):
    training_job = make_job(
        model=attention_settings | {"layers": 1, "units": 32},
        metric="bleu",
        keep="last",
        epochs=20,
        learning_rate=0.02,
        averaging=0.5,
        patience=None,
    )
    run_job(training_job)
    model = TrainedModel.load(training_job.output)
    validation_shard = make_random_shard(20, 20)
    sentences = np.split(validation_shard.source, np.cumsum(validation_shard.source_length)[:-1])

    def detokenize_sentences(tokens):
        return [" ".join(tokens[token_id] for token_id in sentence[:-1]) for sentence in sentences]

    search_settings = SearchSettings(beam=1, precision="float32", replace_unknown=False)
    export_model([model], ["en-fr"], search_settings, str(tmp_path / "1"))
    hypotheses = Translator.load(tmp_path).translate(detokenize_sentences(model.vocabulary.source))
    references = detokenize_sentences(model.vocabulary.target)
    expected_bleu = sacrebleu.corpus_bleu(hypotheses, [references]).score
    assert expected_bleu > 10
    assert model.training["curve"][-1]["bleu"] == pytest.approx(expected_bleu)


def test_single_non_finite_step_is_counted_as_skipped(make_job, monkeypatch):
    inject_nan_loss(monkeypatch, steps=[3])
    training_job = make_job(epochs=4)
    run_job(training_job)
    assert TrainedModel.load(training_job.output).training["skipped_steps"] == 1


def test_consecutive_non_finite_steps_abort_training(make_job, monkeypatch):
    inject_nan_loss(monkeypatch, steps=range(3, 99))
    training_job = make_job(epochs=4)
    with pytest.raises(InputError, match="diverged at step 13"):
        run_job(training_job)
    assert not Path(training_job.output).exists()


def test_warm_start_with_unchanged_inputs_reuses_model(warm_start_job):
    assert run_job(warm_start_job) == []
    expected = TrainedModel.load(warm_start_job.warm_start_directory).compute_fingerprint()
    assert TrainedModel.load(warm_start_job.output).compute_fingerprint() == expected


def test_warm_start_initializes_weights_from_model(warm_start_job):
    settings = warm_start_job.training.model_copy(update={"learning_rate": 1e-6})
    assert run_job(warm_start_job.model_copy(update={"training": settings}))
    initial_weights = TrainedModel.load(warm_start_job.warm_start_directory).weights
    for name, weight in TrainedModel.load(warm_start_job.output).weights.items():
        np.testing.assert_allclose(weight, initial_weights[name], atol=1e-4)


def test_warm_start_rejects_different_model_settings(warm_start_job):
    settings = warm_start_job.model.model_copy(update={"layers": 3})
    with pytest.raises(InputError, match=r"differ from .* served model.*layers is 3, but was 2"):
        run_job(warm_start_job.model_copy(update={"model": settings}))
