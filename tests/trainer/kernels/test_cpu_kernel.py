import keras
import numpy as np
import pytest
import tensorflow as tf

from backwords.trainer.data.dataset import LengthBucket, build_padded_batches
from backwords.trainer.kernels.cpu_kernel import CpuKernel
from backwords.trainer.kernels.keras_kernel import KerasKernel, PostprocessSpec
from backwords.trainer.models.cells import CELLS
from backwords.trainer.models.layers import DropoutMasks
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.settings import ModelSettings

NO_NORMALIZATION = {"layer_norm": False, "normalise_output": False}
BATCH_SIZE = 6
TARGET_VOCAB_SIZE = 37


class ConstantDropoutMasks(DropoutMasks):
    """Masks of 0, 1 and 2 that are the same for every instance."""

    def __init__(self, hidden_size):
        self.hidden_size = hidden_size
        self.rng = np.random.default_rng(0)
        self.token_masks = self.rng.integers(0, 3, (TARGET_VOCAB_SIZE, hidden_size)).astype("f4")

    def sample_dropout_mask(self, between_layers):
        return tf.constant(self.rng.integers(0, 3, (BATCH_SIZE, self.hidden_size)), tf.float32)

    def sample_embedding_mask(self, token_ids):
        return tf.gather(self.token_masks, token_ids)


@pytest.mark.filterwarnings("ignore:.*mask attached")  # from the stock Keras layer
def test_lstm_outputs_and_gradients_match_keras_layer():
    rng = np.random.default_rng(0)

    def sample_normal(*shape):
        return tf.constant(rng.normal(size=shape), tf.float32)

    inputs = sample_normal(11, 3, 6)
    initial_state = (sample_normal(3, 6), sample_normal(3, 6))
    output_gradients = [sample_normal(11, 3, 6), sample_normal(3, 6), sample_normal(3, 6)]
    lengths = tf.constant([11, 4, 1])
    layer = keras.layers.LSTM(6, return_sequences=True, return_state=True)
    layer.build((None, None, 6))
    sources = [inputs, *initial_state, *(weight.value for weight in layer.weights)]

    def run_keras_layer():
        outputs, *final_state = layer(
            tf.transpose(inputs, (1, 0, 2)),
            initial_state=list(initial_state),
            mask=tf.sequence_mask(lengths, 11),
        )
        return tf.transpose(outputs, (1, 0, 2)), final_state

    def run_cpu_kernel():
        output, final_state = CpuKernel("float32").run_recurrent_layer(
            inputs,
            cell=CELLS["lstm"],
            directions=[layer],
            initial_state=initial_state,
            lengths=lengths,
            spec=PostprocessSpec(),
        )
        return output.normalized, final_state

    @tf.function(autograph=False)
    def compute_outputs_and_gradients(run_layer):
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = tf.nest.flatten(run_layer())
            pairs = zip(outputs, output_gradients, strict=True)
            loss = sum(tf.reduce_sum(output * gradient) for output, gradient in pairs)
        return [*outputs, *tape.gradient(loss, sources)]

    actual_results = compute_outputs_and_gradients(run_cpu_kernel)
    expected_results = compute_outputs_and_gradients(run_keras_layer)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("has_attention", "overrides", "precision", "tolerance"),
    [
        (False, {}, "float32", 1e-4),
        (False, {"cell": "rnn"}, "float32", 1e-4),
        (False, {}, "bfloat16", 0.05),
        (True, {}, "float32", 1e-4),
        (True, {}, "bfloat16", 0.05),
        (True, NO_NORMALIZATION, "float32", 1e-4),
        (True, {"units": 256, "layers": 1}, "float32", 1e-4),  # its matrices get padding columns
        (True, {"residual": False, "cell": "rnn"}, "float32", 1e-4),
    ],
)
def test_model_loss_and_gradients_match_keras_kernel(
    make_random_shard, attention_settings, has_attention, overrides, precision, tolerance
):
    architecture = attention_settings if has_attention else {}
    settings = ModelSettings(**{"layers": 2, "units": 16} | architecture | overrides)
    model = Seq2SeqModel(settings, 12, TARGET_VOCAB_SIZE, seed=0)
    (batch,) = build_padded_batches(make_random_shard(5), [LengthBucket(np.arange(5), BATCH_SIZE)])
    batch = tf.nest.map_structure(tf.constant, batch)
    weights = [weight.value for weight in model.named_weights().values()]

    @tf.function(autograph=False)
    def compute_loss_and_gradients(kernel):
        dropout = ConstantDropoutMasks(settings.units)
        with tf.GradientTape() as tape:
            loss = model.compute_loss(batch, kernel, dropout=dropout, label_smoothing=0.1) / 3
        return [loss, *map(tf.convert_to_tensor, tape.gradient(loss, weights))]

    actual_results = compute_loss_and_gradients(CpuKernel(precision))
    expected_results = compute_loss_and_gradients(KerasKernel())
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def test_smoothed_loss_matches_keras_cross_entropy():
    rng = np.random.default_rng(0)
    decoder_outputs = rng.normal(size=(2, 3, 4)).astype("f4")
    output_weights = rng.normal(size=(21, 4)).astype("f4")
    output_bias = rng.normal(size=21).astype("f4")
    target_ids = rng.integers(0, 21, (2, 3), "int32")
    expected = keras.losses.categorical_crossentropy(
        np.eye(21)[target_ids],
        decoder_outputs @ output_weights.T + output_bias,
        from_logits=True,
        label_smoothing=0.1,
    )
    actual = CpuKernel("float32").compute_loss(
        tf.constant(decoder_outputs),
        output_weights=tf.constant(output_weights),
        output_bias=tf.constant(output_bias),
        target_ids=tf.constant(target_ids),
        target_weights=tf.ones((2, 3)),
        label_smoothing=0.1,
    )
    assert float(actual) == pytest.approx(np.sum(expected), 1e-5)
