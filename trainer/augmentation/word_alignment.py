"""Aligns the words of sentence pairs with IBM Model 1 and a diagonal prior, as fast_align does."""

from typing import NamedTuple

import numpy as np

EM_ITERATIONS = 4
DIAGONAL_TENSION = 2.0
MIN_LINK_PROBABILITY = 0.4
# The weight of the null word, which explains the words that translate nothing.
NULL_WEIGHT = 1e-3


class Sentences(NamedTuple):
    """B sentences as word ids."""

    word_ids: np.ndarray  # [words]
    row_splits: np.ndarray  # [B + 1]


def align_words(source: Sentences, target: Sentences) -> np.ndarray:
    """Return for each word of `source` the index in its sentence of its `target` word, or -1.

    Two words are linked only if both directions of the model agree. Time and memory are linear in
    the sum over the pairs of the product of their lengths.
    """
    source_lengths = np.diff(source.row_splits)
    target_lengths = np.diff(target.row_splits)
    # A cell is one source word with one target word of the same pair.
    source_rows = np.repeat(np.arange(len(source_lengths)), source_lengths)
    cell_counts = target_lengths[source_rows]
    source_indices = np.repeat(np.arange(len(source_rows)), cell_counts)
    offsets = target.row_splits[source_rows] - (np.cumsum(cell_counts) - cell_counts)
    target_indices = np.arange(len(source_indices)) + offsets[source_indices]

    distances = _compute_positions(source)[source_indices]
    distances -= _compute_positions(target)[target_indices]
    prior = np.exp(-DIAGONAL_TENSION * np.abs(distances))
    target_vocab_size = int(target.word_ids.max(initial=0)) + 1
    keys = source.word_ids.astype(np.int64)[source_indices] * target_vocab_size
    keys += target.word_ids[target_indices]
    word_pairs, pair_indices = np.unique(keys, return_inverse=True)
    source_words, target_words = np.divmod(word_pairs, target_vocab_size)

    forward = _estimate_posteriors(
        prior, pair_indices=pair_indices, given_words=source_words, generated=target_indices
    )
    backward = _estimate_posteriors(
        prior, pair_indices=pair_indices, given_words=target_words, generated=source_indices
    )
    cells = np.flatnonzero(np.minimum(forward, backward) > MIN_LINK_PROBABILITY)
    cells = cells[np.argsort(forward[cells] * backward[cells], kind="stable")]  # The last wins.
    linked = source_indices[cells]
    links = np.full(len(source_rows), -1)
    links[linked] = target_indices[cells] - target.row_splits[source_rows[linked]]
    return links


def _compute_positions(sentences: Sentences) -> np.ndarray:
    """Return the position of each word as a fraction of its sentence."""
    lengths = np.diff(sentences.row_splits)
    indices = np.arange(len(sentences.word_ids)) - np.repeat(sentences.row_splits[:-1], lengths)
    return ((indices + 0.5) / np.repeat(lengths, lengths)).astype(np.float32)


def _estimate_posteriors(
    prior: np.ndarray, *, pair_indices: np.ndarray, given_words: np.ndarray, generated: np.ndarray
) -> np.ndarray:
    """Return the probability [cells] that a cell's generated word translates its other word.

    Args:
        prior: The weight of each cell's two positions, [cells].
        pair_indices: The index of each cell's pair of word ids, [cells].
        given_words: The conditioning word id of each pair of word ids, [pairs].
        generated: The flat index of each cell's generated word, [cells].
    """

    def normalize_weights(weights: np.ndarray) -> np.ndarray:
        totals = np.bincount(generated, weights) + NULL_WEIGHT
        return weights / totals[generated]

    posteriors = normalize_weights(prior)
    for _ in range(EM_ITERATIONS):
        counts = np.bincount(pair_indices, posteriors)
        # Smoothing keeps a rare word from explaining every word of its sentence.
        totals = np.bincount(given_words, counts) + 1
        posteriors = normalize_weights((counts / totals[given_words])[pair_indices] * prior)
    return posteriors
