import keras
import numpy as np
import pytest
import tensorflow as tf

from backwords.pipeline.config.loader import load_config
from backwords.trainer.settings import TrainingSettings
from backwords.trainer.training.optimizer import (
    GradientAndVariables,
    Optimizer,
    StepHyperparameters,
    WeightMovingAverage,
    compute_learning_rate,
)


@pytest.fixture(scope="module")
def weight_and_moving_average():
    """A weight that equalled the step number for 800 steps, and its average over the last 10%."""
    weight = tf.Variable(0.0)
    moving_average = WeightMovingAverage({"weight": weight}, window_fraction=0.1)
    for step in range(1, 801):
        weight.assign(step)
        moving_average.update_averages(step)
    return weight, moving_average


def test_paper_schedule_halves_0_7_every_half_epoch_after_five_epochs():
    settings = load_config(None, {"preset": "paper"}).training
    total_steps = int(settings.epochs * 100)
    rates = [compute_learning_rate(settings, step, total_steps) for step in range(total_steps)]
    assert rates == [0.7] * 500 + [0.7 / 2**power for power in range(1, 6) for _ in range(50)]


def test_linear_schedule_matches_expected_learning_rates():
    settings = TrainingSettings(learning_rate=1, warmup_steps=10)
    rates = [compute_learning_rate(settings, step, 100) for step in (0, 4, 9, 50, 75, 99)]
    assert rates == pytest.approx([0.1, 0.5, 1, 1, 0.5, 0.02])


def test_adam_matches_keras_adamw():
    rng = np.random.default_rng(0)
    initial_value = rng.normal(size=(3, 4)).astype("f4")
    keras_weight = keras.Variable(initial_value)
    keras_optimizer = keras.optimizers.AdamW(
        learning_rate=0.1, weight_decay=0.05, beta_1=0.9, beta_2=0.98, epsilon=1e-8
    )
    weight = tf.Variable(initial_value)
    slots = [tf.Variable(tf.zeros((3, 4))) for _ in range(2)]
    optimizer = Optimizer(TrainingSettings(weight_decay=0.05))
    for step_number in range(1, 5):
        gradient = tf.constant(rng.normal(size=(3, 4)), tf.float32)
        keras_optimizer.apply([gradient], [keras_weight])
        hyperparameters = StepHyperparameters(
            learning_rate=tf.constant(0.1),
            gradient_scale=tf.constant(1.0),
            step_number=tf.constant(float(step_number)),
            is_finite=tf.constant(True),
        )
        update = GradientAndVariables(gradient, [weight, *slots])
        optimizer.apply_gradients([update], hyperparameters)
    np.testing.assert_allclose(weight, keras_weight.numpy(), atol=1e-5)


def test_moving_average_lags_by_its_window(weight_and_moving_average):
    weight, moving_average = weight_and_moving_average
    with moving_average.use_averaged_weights():
        average = weight.numpy()
    assert 720 < average < 745


def test_use_averaged_weights_restores_weights_on_exit(weight_and_moving_average):
    weight, moving_average = weight_and_moving_average
    with moving_average.use_averaged_weights():
        assert weight.numpy() != 800
    assert weight.numpy() == 800
