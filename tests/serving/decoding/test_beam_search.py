"""Tests beam search on a finite-state decoder that is small enough for exhaustive search."""

import math
from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from backwords.serving.decoding.beam_search import run_beam_search
from backwords.serving.decoding.beam_state import (
    VOCAB_BLOCK_SIZE,
    CopyMode,
    DecodingOptions,
    DecodingRequest,
    encode_copies,
)
from backwords.serving.decoding.constraints import source_has_repetition
from backwords.serving.decoding.extensions import select_top_k_tokens
from backwords.trainer.tokenizers.constants import EOS_ID, UNK_ID

WORD_IDS = (2, 40, 41)
START_ID = 5
MAX_LENGTH = 4
VOCAB_SIZE = 2 * VOCAB_BLOCK_SIZE
STATE_COUNT = 17
TOKEN_MASK = np.isin(np.arange(VOCAB_SIZE), [EOS_ID, *WORD_IDS]).astype("float32")
FIRST_TOKEN_MASK = TOKEN_MASK * (np.arange(VOCAB_SIZE) != EOS_ID)


def get_next_state(state, token_id):
    return (state * 5 + token_id) % STATE_COUNT


def create_probability_table(seed):
    """Return the next-token probabilities [STATE_COUNT, V]. UNK is probable, but masked."""
    table = np.zeros((STATE_COUNT, VOCAB_SIZE), "float32")
    rng = np.random.default_rng(seed)
    table[:, [EOS_ID, UNK_ID, *WORD_IDS]] = rng.dirichlet([1, 3, 1, 1, 1], STATE_COUNT)
    return table


def create_request(
    batch_size=1, beam_size=1, nbest_count=1, max_length=MAX_LENGTH, margin=math.inf
):
    return DecodingRequest(
        language_token_ids=tf.fill([batch_size], START_ID),
        beam_sizes=tf.fill([batch_size], beam_size),
        nbest_counts=tf.fill([batch_size], nbest_count),
        max_lengths=tf.fill([batch_size], max_length),
        pruning_margins=tf.fill([batch_size], margin),
    )


def remove_eos(token_ids):
    return tuple(token_id for token_id in np.asarray(token_ids) if token_id != EOS_ID)


@tf.function(reduce_retracing=True)
def run_traced_search(table, initial_states, request, length_penalty):
    def run_decoder_step(token_ids, states, _layout):
        states = get_next_state(states, token_ids)
        return tf.gather(table, states), None, states

    options = DecodingOptions(FIRST_TOKEN_MASK, TOKEN_MASK, length_penalty)
    return run_beam_search(run_decoder_step, initial_states, request, options)


def search_table(table, initial_states, length_penalty=0.0, **request_options):
    """Return a list of (token ids, log probability) for each of `initial_states`."""
    request = create_request(len(initial_states), **request_options)
    finished = run_traced_search(
        tf.constant(table), tf.constant(initial_states), request, tf.constant(length_penalty)
    )
    rows = zip(finished.token_ids.numpy(), finished.log_probs.numpy(), strict=True)
    return [
        list(zip(map(remove_eos, token_ids), log_probs, strict=True))
        for token_ids, log_probs in rows
    ]


def compute_log_prob(table, state, token_ids):
    log_prob = 0.0
    for previous_id, token_id in zip((START_ID, *token_ids), token_ids, strict=False):
        state = get_next_state(state, previous_id)
        log_prob += math.log(table[state, token_id])
    return log_prob


def enumerate_sequences(token_ids):
    """Return every nonempty sequence of `token_ids` that fits in `MAX_LENGTH` with its EOS."""
    lengths = range(1, MAX_LENGTH)
    return [sequence for length in lengths for sequence in product(token_ids, repeat=length)]


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([0.0, 1.0, 3.0]), st.sampled_from([1, 5]))
def test_wide_beam_matches_exhaustive_search(seed, length_penalty, nbest_count):
    table = create_probability_table(seed)
    states = [0, 3, 11]
    results = search_table(table, states, length_penalty, beam_size=100, nbest_count=nbest_count)
    for state, hypotheses in zip(states, results, strict=True):
        log_probs = {
            sequence: compute_log_prob(table, state, (*sequence, EOS_ID))
            for sequence in enumerate_sequences(WORD_IDS)
        }
        scores = {
            sequence: log_prob / ((6 + len(sequence)) / 6) ** length_penalty
            for sequence, log_prob in log_probs.items()
        }
        expected_scores = sorted(scores.values(), reverse=True)[:nbest_count]
        actual_scores = [scores[sequence] for sequence, _ in hypotheses]
        assert actual_scores == pytest.approx(expected_scores, abs=1e-4)
        for sequence, reported_log_prob in hypotheses:
            assert reported_log_prob == pytest.approx(log_probs[sequence], abs=1e-4)


def decode_greedily(table):
    state = get_next_state(0, START_ID)
    token_ids = []
    while len(token_ids) < MAX_LENGTH - 1:
        token_id = int(np.argmax(table[state] * (TOKEN_MASK if token_ids else FIRST_TOKEN_MASK)))
        if token_id == EOS_ID:
            break
        token_ids.append(token_id)
        state = get_next_state(state, token_id)
    return tuple(token_ids)


@pytest.mark.parametrize("seed", range(10))
def test_beam_size_one_matches_greedy_search(seed):
    table = create_probability_table(seed)
    [[(token_ids, _)]] = search_table(table, [0], beam_size=1)
    assert token_ids == decode_greedily(table)


@pytest.mark.parametrize("seed", range(10))
def test_near_zero_margin_follows_greedy_path(seed):
    table = create_probability_table(seed)
    table[:, EOS_ID] *= 1e-3  # Otherwise the wider beam may finish a better hypothesis earlier.
    [[(token_ids, _)]] = search_table(table, [0], beam_size=12, margin=1e-6)
    assert token_ids == decode_greedily(table)[: len(token_ids)]


def test_best_prefix_is_returned_when_eos_has_zero_probability():
    table = create_probability_table(0)
    table[:, EOS_ID] = 0
    sequences = product(WORD_IDS, repeat=MAX_LENGTH - 1)
    expected = max(sequences, key=lambda sequence: compute_log_prob(table, 0, sequence))
    [[(token_ids, _)]] = search_table(table, [0], beam_size=100)
    assert token_ids == expected


def test_blockwise_top_k_matches_full_sort():
    vocab_size = 50 * VOCAB_BLOCK_SIZE
    probs = np.random.default_rng(0).random((7, vocab_size), "float32")
    _, token_ids = select_top_k_tokens(tf.constant(probs), tf.constant(12))
    np.testing.assert_equal(token_ids.numpy(), np.argsort(-probs)[:, :12])


@pytest.mark.parametrize("seed", range(6))
def test_search_with_copy_and_coverage_penalties_matches_exhaustive_search(seed):
    table = create_probability_table(seed)
    attention_table = np.random.default_rng(seed).dirichlet([1] * 4, STATE_COUNT).astype("float32")
    missing_copy_penalty = 1.5
    coverage_penalty = 0.7

    def score_sequence(sequence):
        """Return the score, log probability and token ids, or None if it has too many copies."""
        state = 0
        uncopied_positions = [0, 2]
        coverage = 0
        token_ids = []
        for previous_id, token_id in zip((START_ID, *sequence), (*sequence, EOS_ID), strict=True):
            state = get_next_state(state, previous_id)
            coverage = coverage + attention_table[state, :3]
            if token_id != UNK_ID:
                token_ids.append(token_id)
                continue
            if not uncopied_positions:
                return None
            decay = 0.3 ** np.arange(len(uncopied_positions))
            copy_weights = (attention_table[state, uncopied_positions] + 1e-3) * decay
            position = uncopied_positions.pop(copy_weights.argmax())
            token_ids.append(encode_copies(UNK_ID, position, VOCAB_SIZE))
        log_prob = compute_log_prob(table, 0, (*sequence, EOS_ID))
        score = log_prob - missing_copy_penalty * len(uncopied_positions)
        score /= (6 + len(sequence)) / 6
        score += coverage_penalty * np.log(np.minimum(coverage, 1)).sum()
        return score, log_prob, tuple(token_ids[:-1])

    def run_decoder_step(token_ids, states, _layout):
        states = get_next_state(states, token_ids)
        return tf.gather(table, states), tf.gather(attention_table, states), states

    request = create_request(beam_size=100, nbest_count=5)._replace(
        source_mask=tf.constant([[1.0, 1, 1, 0]]), copy_mask=tf.constant([[1.0, 0, 1, 0]])
    )
    options = DecodingOptions(
        first_token_mask=FIRST_TOKEN_MASK,
        token_mask=TOKEN_MASK,
        length_penalty=1.0,
        coverage_penalty=coverage_penalty,
        copy_mode=CopyMode.REQUIRED,
        missing_copy_penalty=missing_copy_penalty,
    )
    finished = run_beam_search(run_decoder_step, tf.constant([0]), request, options)

    scored_sequences = filter(None, map(score_sequence, enumerate_sequences((UNK_ID, *WORD_IDS))))
    scores, log_probs, token_ids = zip(*sorted(scored_sequences, reverse=True)[:5], strict=True)
    assert [remove_eos(row) for row in finished.token_ids[0]] == list(token_ids)
    np.testing.assert_allclose(finished.normalized_scores[0], scores, atol=1e-4)
    np.testing.assert_allclose(finished.log_probs[0], log_probs, atol=1e-4)


@pytest.mark.parametrize(
    ("source_ids", "allows_repetition"),
    [([5, 6, 7, 5, 0, 0], False), ([5, 6, 7, 5, 6, 0], True), ([5, 5, 0], True), ([1, 1], False)],
)
def test_repetition_is_blocked_unless_source_has_repetition(source_ids, allows_repetition):
    bigram_table = np.full((VOCAB_SIZE, VOCAB_SIZE), 1e-9, "float32")
    bigram_table[[START_ID, 2, 40], [2, 40, 2]] = 0.9  # Greedy search would cycle through 2, 40.
    bigram_table[:, 41] = 0.05
    bigram_table[41, EOS_ID] = 0.9

    def run_decoder_step(token_ids, _states, _layout):
        return tf.gather(bigram_table, token_ids), None, ()

    request = create_request(max_length=9)._replace(
        source_has_repetition=source_has_repetition(tf.constant([source_ids]))
    )
    options = DecodingOptions(FIRST_TOKEN_MASK, TOKEN_MASK, 0.0, block_repetition=True)
    finished = run_beam_search(run_decoder_step, (), request, options)
    expected = (2, 40) * 4 if allows_repetition else (2, 40, 2, 41)
    assert remove_eos(finished.token_ids[0, 0]) == expected
