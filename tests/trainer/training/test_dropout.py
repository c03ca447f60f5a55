import numpy as np
import pytest
import tensorflow as tf

from backwords.trainer.settings import TrainingSettings
from backwords.trainer.tokenizers.constants import EOS_ID
from backwords.trainer.training.dropout import SeededDropoutMasks

BATCH_SIZE = 400
HIDDEN_SIZE = 101
SETTINGS = TrainingSettings(dropout=0.25, layer_dropout=0.6, word_dropout=0.1)
for_each_rate = pytest.mark.parametrize(("between_layers", "rate"), [(False, 0.25), (True, 0.6)])


def create_dropout(row_indices=range(BATCH_SIZE), global_batch_size=BATCH_SIZE):
    return SeededDropoutMasks(
        SETTINGS,
        hidden_size=HIDDEN_SIZE,
        seed=tf.constant([3, 4]),
        row_indices=tf.constant(list(row_indices)),
        global_batch_size=global_batch_size,
    )


@pytest.fixture
def embedding_masks():
    """The masks [2, 60, H] of the token ids 0 to 119."""
    return create_dropout().sample_embedding_mask(tf.reshape(tf.range(120), (2, 60))).numpy()


@pytest.fixture
def is_token_dropped():
    return create_dropout().drop_tokens(tf.fill((51, BATCH_SIZE), EOS_ID + 7)).numpy() == EOS_ID


@for_each_rate
def test_mask_drops_units_at_configured_rate(between_layers, rate):
    mask = create_dropout().sample_dropout_mask(between_layers).numpy()
    assert mask.shape == (BATCH_SIZE, HIDDEN_SIZE)
    assert np.mean(mask == 0) == pytest.approx(rate, abs=0.01)


@pytest.mark.parametrize("between_layers", [False, True])
def test_mask_has_mean_one(between_layers):
    mask = create_dropout().sample_dropout_mask(between_layers).numpy()
    assert mask.mean() == pytest.approx(1, abs=0.02)


@for_each_rate
def test_consecutive_masks_are_independent(between_layers, rate):
    dropout = create_dropout()
    first_mask = dropout.sample_dropout_mask(between_layers).numpy()
    second_mask = dropout.sample_dropout_mask(between_layers).numpy()
    assert np.mean(first_mask + second_mask == 0) == pytest.approx(rate**2, abs=0.01)


def test_partition_mask_equals_its_rows_of_global_mask():
    partition_mask = create_dropout(range(1, BATCH_SIZE, 3)).sample_dropout_mask(False)
    global_mask = create_dropout().sample_dropout_mask(False)
    np.testing.assert_equal(partition_mask.numpy(), global_mask.numpy()[1::3])


def test_embedding_mask_has_mean_one(embedding_masks):
    assert embedding_masks.mean() == pytest.approx(1, abs=0.02)


def test_embedding_masks_of_different_tokens_are_independent(embedding_masks):
    is_dropped_in_both = embedding_masks[0] + embedding_masks[1] == 0
    assert np.mean(is_dropped_in_both) == pytest.approx(0.25**2, abs=0.01)


def test_embedding_mask_of_token_is_independent_of_batch(embedding_masks):
    actual = create_dropout(range(1, 9, 3), 9).sample_embedding_mask(tf.constant([[65, 7, 65]]))
    np.testing.assert_equal(actual[0].numpy(), embedding_masks[[1, 0, 1], [5, 7, 5]])


def test_tokens_are_dropped_at_configured_rate(is_token_dropped):
    assert is_token_dropped[1:].mean() == pytest.approx(0.1, abs=0.01)


def test_first_token_is_never_dropped(is_token_dropped):
    assert not is_token_dropped[0].any()
