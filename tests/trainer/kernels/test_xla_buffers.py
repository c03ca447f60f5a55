import numpy as np
import tensorflow as tf

from backwords.trainer.kernels.keras_kernel import UniqueEmbeddings
from backwords.trainer.kernels.xla_buffers import (
    allocate_buffer,
    compile_with_xla,
    read_step,
    sum_gradients,
    write_step,
)


def test_write_step_rounds_to_nearest_bfloat16():
    rng = np.random.default_rng(0)
    finite_values = rng.normal(size=500) * 10.0 ** rng.integers(-20, 20, 500)
    values = tf.constant([[*finite_values, 0, np.inf, -np.inf, np.nan, -np.nan]], tf.float32)

    @compile_with_xla
    def write_and_read(values):
        buffer = allocate_buffer(values[None], tf.bfloat16)
        return read_step(write_step(buffer, values, 0), 0)

    expected = np.float32(tf.cast(values, tf.bfloat16))
    np.testing.assert_equal(write_and_read(values).numpy(), expected)


def test_sum_gradients_is_exact_for_frequent_token_in_bfloat16():
    embeddings = UniqueEmbeddings(tf.zeros((2, 3)), tf.constant([[0] * 512 + [1] * 2]))
    sums = sum_gradients(embeddings, tf.ones((514, 1), tf.bfloat16))
    assert np.float32(sums).tolist() == [[512], [2]]
