import numpy as np
import pytest
import tensorflow as tf

from backwords.trainer.training.sampled_softmax import sample_candidates

VOCAB_SIZE = 5000
RNG = np.random.default_rng(0)
EXP_LOGITS = RNG.random(VOCAB_SIZE)
TARGET_IDS = RNG.integers(0, VOCAB_SIZE, (10, 8), "int32")


@pytest.fixture(scope="module")
def samples():
    return [
        sample_candidates(
            tf.constant(TARGET_IDS),
            token_counts=1e4 / np.arange(1, VOCAB_SIZE + 1),
            negative_count=300,
            seed=tf.constant([seed, 0]),
        )
        for seed in range(100)
    ]


def test_sample_has_rounded_number_of_unique_tokens(samples):
    for sample in samples:
        token_ids = sample.token_ids.numpy()
        assert len(set(token_ids)) == len(token_ids) == 384


def test_sample_contains_every_target(samples):
    for sample in samples:
        candidate_indices = sample.candidate_indices.numpy()[TARGET_IDS]
        np.testing.assert_equal(sample.token_ids.numpy()[candidate_indices], TARGET_IDS)


def test_weighted_sample_sum_is_unbiased_estimate_of_normalizer(samples):
    estimates = [
        EXP_LOGITS[sample.token_ids.numpy()] @ np.exp(sample.log_weights) for sample in samples
    ]
    assert np.mean(estimates) == pytest.approx(EXP_LOGITS.sum(), rel=0.02)
