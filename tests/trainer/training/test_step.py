import math

import numpy as np
import pytest
import tensorflow as tf

from backwords.pipeline.config.loader import load_config
from backwords.trainer.data.dataset import LengthBucket, build_padded_batches
from backwords.trainer.kernels.cpu_kernel import CpuKernel
from backwords.trainer.kernels.keras_kernel import KerasKernel
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.settings import ModelSettings, TrainingSettings
from backwords.trainer.tokenizers.constants import EOS_ID
from backwords.trainer.training.checkpoints import read_variables
from backwords.trainer.training.devices import Devices
from backwords.trainer.training.step import TrainingStep

VOCAB_SIZE = 20


def create_training_step(model_settings, training_settings, core_partition_count=1):
    model_settings = model_settings.model_copy(update={"layers": 1, "units": 8})
    model = Seq2SeqModel(model_settings, VOCAB_SIZE, VOCAB_SIZE, seed=0)
    devices = Devices(tf.distribute.get_strategy(), CpuKernel("float32"), core_partition_count)
    return TrainingStep(model, training_settings, devices)


def create_batch(shard, batch_size):
    (batch,) = build_padded_batches(shard, [LengthBucket(np.arange(len(shard.tag)), batch_size)])
    return batch


@pytest.fixture
def sparse_training_step():
    """An Adam step in which both embeddings have sparse gradients."""
    return create_training_step(ModelSettings(tie_output=False), TrainingSettings(batch_size=4))


@pytest.mark.parametrize(("max_length", "is_clipped"), [(3, False), (60, True)])
def test_paper_update_matches_clipped_sgd_on_mean_sentence_loss(
    make_random_shard, max_length, is_clipped
):
    config = load_config(None, {"preset": "paper"})
    training_step = create_training_step(config.model, config.training, core_partition_count=2)
    batch = create_batch(make_random_shard(128, max_length=max_length), 128)
    tensor_batch = tf.nest.map_structure(tf.constant, batch)
    with tf.GradientTape() as tape:
        loss = training_step.model.compute_loss(tensor_batch, KerasKernel()) / 128
    gradients = {
        name: tf.convert_to_tensor(gradient).numpy()
        for name, gradient in tape.gradient(loss, training_step.weights).items()
    }
    gradient_norm = math.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
    assert (gradient_norm > 5) == is_clipped

    initial_weights = read_variables(training_step.weights)
    training_step.train_on_batch(batch, step=0, learning_rate=0.7)
    for name, actual in read_variables(training_step.weights).items():
        expected = initial_weights[name] - 0.7 * gradients[name] * min(1, 5 / gradient_norm)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_train_step_updates_only_embedding_rows_in_batch(sparse_training_step, make_random_shard):
    batch = create_batch(make_random_shard(4), 4)
    initial_weights = read_variables(sparse_training_step.weights)
    sparse_training_step.train_on_batch(batch, step=0, learning_rate=0.1)
    updated_weights = read_variables(sparse_training_step.weights)
    embedded_ids = {"encoder_embedding": batch.source, "decoder_embedding": batch.target}
    for name, token_ids in embedded_ids.items():
        updated_rows = np.flatnonzero((initial_weights[name] != updated_weights[name]).any(1))
        assert set(updated_rows) | {EOS_ID} == set(token_ids.flat)


def test_train_step_skips_update_when_loss_is_not_finite(sparse_training_step, make_random_shard):
    batch = create_batch(make_random_shard(4), 4)
    sparse_training_step.train_on_batch(batch, step=0, learning_rate=0.1)  # makes the slots nonzero
    sparse_training_step.weights["output_bias"].assign(np.full(VOCAB_SIZE, np.inf, "f4"))
    variables = sparse_training_step.weights | sparse_training_step.slots
    expected = read_variables(variables)
    loss, _ = sparse_training_step.train_on_batch(batch, step=1, learning_rate=0.1)
    assert not np.isfinite(loss)
    np.testing.assert_equal(read_variables(variables), expected)


def test_gradient_accumulation_matches_single_batch(make_random_shard):
    batch = create_batch(make_random_shard(11), 12)

    def run_step(micro_batch_count):
        settings = TrainingSettings(optimiser="sgd", accumulate=micro_batch_count)
        training_step = create_training_step(ModelSettings(), settings, core_partition_count=2)
        loss, gradient_norm = training_step.train_on_batch(batch, step=0, learning_rate=1.0)
        validation_loss = training_step.compute_validation_loss(batch)
        return [loss, gradient_norm, validation_loss, *training_step.weights.values()]

    for expected, actual in zip(run_step(1), run_step(3), strict=True):
        np.testing.assert_allclose(expected, actual, rtol=1e-4, atol=1e-5)
