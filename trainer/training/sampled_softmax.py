"""Candidate sampling for a softmax whose normalizer is an unbiased estimate of the full one."""

import numpy as np
import tensorflow as tf

from backwords.trainer.models.seq2seq import SampledCandidates

CANDIDATE_COUNT_MULTIPLE = 128  # XLA recompiles for each number of candidates
# Flattens the unigram distribution: a rare token is confused with others more often than it occurs.
UNIGRAM_DISTORTION = 0.75


def sample_candidates(
    target_ids: tf.Tensor, *, token_counts: np.ndarray, negative_count: int, seed: tf.Tensor
) -> SampledCandidates:
    """Return every token in `target_ids` [T, B], and at least `negative_count` others.

    The others are drawn with `seed` [2] by priority sampling (Duffield et al. 2007), weighted by
    `token_counts` [V].
    """
    vocab_size = len(token_counts)
    sampling_weights = ((token_counts + 0.5) ** UNIGRAM_DISTORTION).astype("float32")
    is_target = tf.math.bincount(tf.reshape(target_ids, [-1]), minlength=vocab_size) > 0
    min_count = tf.math.count_nonzero(is_target, dtype=tf.int32) + negative_count
    multiple = CANDIDATE_COUNT_MULTIPLE
    candidate_count = tf.minimum(vocab_size, (min_count + multiple - 1) // multiple * multiple)

    uniform_samples = tf.random.stateless_uniform([vocab_size], seed, minval=1e-9, maxval=1)
    priorities = tf.where(is_target, np.inf, sampling_weights / uniform_samples)
    # The highest priority outside the sample is the threshold; it is 0 if every token is sampled.
    top_priorities, top_ids = tf.math.top_k(tf.pad(priorities, [(0, 1)]), candidate_count + 1)
    token_ids = top_ids[:-1]
    candidate_weights = tf.gather(tf.where(is_target, np.inf, sampling_weights), token_ids)
    inclusion_probs = tf.minimum(1.0, candidate_weights / top_priorities[-1])
    return SampledCandidates(
        token_ids=token_ids,
        log_weights=-tf.math.log(inclusion_probs),
        candidate_indices=tf.scatter_nd(
            token_ids[:, None], tf.range(candidate_count), [vocab_size]
        ),
    )
