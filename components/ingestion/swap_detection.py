"""Detects sentence pairs whose source and target are swapped.

A naive Bayes classifier over byte trigrams learns the two languages from a sample of the corpus.
In shapes, N is the number of pairs and W is the number of trigrams read from each line.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backwords.components.ingestion.filters import MAX_SAMPLE_PAIRS, read_sample
from backwords.components.ingestion.line_bytes import (
    TEXT_COLUMNS,
    TRIGRAM_HASH_RANGE,
    hash_trigrams,
)
from backwords.components.settings import Corpora
from backwords.trainer.utils.errors import InputError

MIN_SAMPLE_PAIRS = 40
SCREENING_TRIGRAM_COUNT = 16  # read from every line
MAX_TRIGRAM_COUNT = 160  # read from a line that the screening does not clear
POWER_ITERATION_COUNT = 8
SMOOTHING_COUNT = 2
MIN_ACCURACY = 0.8  # the fraction of held-out pairs whose sides must both be classified correctly
MIN_LOG_ODDS = 6.0  # by which each side of a swapped pair must favor the other side's language
MIN_RELATIVE_LOG_ODDS = 0.3  # the same, as a fraction of the typical log odds for its length
MIN_SWAPPED_PAIRS = 5  # fewer are no evidence about a whole file


class DirectionClassifier(NamedTuple):
    """Distinguishes the source language from the target language."""

    log_odds: np.ndarray  # [TRIGRAM_HASH_RANGE]; of the source language against the target
    typical_log_odds: float  # the median margin per trigram in a pair; 0 disables the classifier

    def swap_languages(self) -> "DirectionClassifier":
        """Return the classifier for the opposite direction."""
        return self._replace(log_odds=-self.log_odds)

    def find_swapped_pairs(self, pairs: pa.Table) -> np.ndarray:
        """Return a mask [N] of the `pairs` whose sides are clearly in each other's language."""
        if not self.typical_log_odds or not len(pairs):
            return np.zeros(len(pairs), bool)
        trigrams = _hash_pair_trigrams(pairs, SCREENING_TRIGRAM_COUNT)
        source_scores, target_scores = self.log_odds.take(trigrams).sum(axis=2)
        swapped_mask = source_scores - target_scores < MIN_LOG_ODDS
        if swapped_mask.any():
            trigrams = _hash_pair_trigrams(pairs.filter(swapped_mask), MAX_TRIGRAM_COUNT)
            # The log odds [2, N] that each side is in the other side's language.
            swap_scores = self.log_odds.take(trigrams).sum(axis=2) * [[-1], [1]]
            trigram_counts = np.count_nonzero(trigrams, axis=2)
            thresholds = np.maximum(
                MIN_LOG_ODDS, MIN_RELATIVE_LOG_ODDS * self.typical_log_odds * trigram_counts
            )
            swapped_mask[swapped_mask] = (swap_scores > thresholds).all(axis=0)
        return swapped_mask


DISABLED_CLASSIFIER = DirectionClassifier(np.zeros(0, np.float32), 0.0)  # finds no swapped pair


class SwapDetector(NamedTuple):
    """The correct direction of one language pair."""

    classifier: DirectionClassifier
    reference_name: str  # the data that defines the direction, for error messages

    def check_direction(self, path: str, swap_counts: Counter[bool]) -> None:
        """Raise InputError if `swap_counts` shows that most pairs in `path` are swapped (True)."""
        if _is_mostly_swapped(swap_counts):
            raise InputError(
                f"Source and target are swapped in {swap_counts[True]:,} of the "
                f"{swap_counts.total():,} pairs in {path}, compared with {self.reference_name}. "
                "Use `backwords preview` to find which corpus is reversed, and exchange its files "
                "or add a header that names its columns' languages. If this is intended, set "
                "data.drop_swapped to false."
            )


def fit_swap_detector(
    corpora: Corpora, language_pair: str, evaluation_sets: dict[str, pa.Table]
) -> SwapDetector:
    """Return the detector for `language_pair`, fitted on the first training pairs of `corpora`.

    The first of `evaluation_sets` defines the correct direction if it clearly has one. Otherwise
    the majority of those training pairs does. A later set that is reversed raises InputError.
    """
    classifier = DISABLED_CLASSIFIER
    if corpora.data.drop_swapped:
        sample, _ = read_sample(
            corpora.list_training_paths(language_pair), language_pair, corpora.data
        )
        classifier = fit_direction_classifier(sample)
    detector = SwapDetector(classifier, f"the first {language_pair} pairs of the training set")
    for index, (split, table) in enumerate(evaluation_sets.items()):
        pairs = table.filter(pc.equal(table["pair"], language_pair))[:MAX_SAMPLE_PAIRS]
        path = dict(corpora.list_paths(split))[language_pair]
        swap_counts = _count_swaps(detector.classifier, pairs)
        if index > 0:
            detector.check_direction(path, swap_counts)
        elif _is_mostly_swapped(swap_counts):
            detector = SwapDetector(classifier.swap_languages(), path)
        elif _is_mostly_swapped(_count_swaps(classifier.swap_languages(), pairs)):
            detector = SwapDetector(classifier, path)
    return detector


def fit_direction_classifier(sample: pa.Table) -> DirectionClassifier:
    """Return a classifier for the direction of the majority of the pairs in `sample`.

    The result is DISABLED_CLASSIFIER if `sample` is too small or its languages are too similar.
    """
    if len(sample) < MIN_SAMPLE_PAIRS:
        return DISABLED_CLASSIFIER
    trigrams = _hash_pair_trigrams(sample, MAX_TRIGRAM_COUNT)
    minority_mask = _find_minority_direction(trigrams)
    trigrams[:, minority_mask] = trigrams[::-1, minority_mask]

    # Fit on the even pairs, and measure the accuracy on the odd ones.
    even_log_odds = _compute_log_odds(trigrams[:, ::2])
    source_scores, target_scores = even_log_odds.take(trigrams[:, 1::2]).sum(axis=2)
    if np.mean((source_scores > 0) & (target_scores < 0)) < MIN_ACCURACY:
        return DISABLED_CLASSIFIER

    log_odds = _compute_log_odds(trigrams)
    source_scores, target_scores = log_odds.take(trigrams).sum(axis=2)
    trigram_counts = np.count_nonzero(trigrams, axis=(0, 2)).clip(min=1)
    typical_log_odds = np.median((source_scores - target_scores) / trigram_counts)
    return DirectionClassifier(log_odds, float(typical_log_odds))


def _count_swaps(classifier: DirectionClassifier, pairs: pa.Table) -> Counter[bool]:
    return Counter(classifier.find_swapped_pairs(pairs).tolist())


def _is_mostly_swapped(swap_counts: Counter[bool]) -> bool:
    return swap_counts[True] > swap_counts[False] and swap_counts[True] >= MIN_SWAPPED_PAIRS


def _find_minority_direction(trigrams: np.ndarray) -> np.ndarray:
    """Return a mask [N] of the pairs in `trigrams` [2, N, W] that oppose the majority's direction.

    Power iteration finds the principal axis of each pair's source counts minus its target counts.
    Swapping a pair does not change that axis, so any mixture of the two directions yields it.
    """
    pair_count = trigrams.shape[1]
    side_indices, pair_indices, _ = np.nonzero(trigrams)
    hashes = trigrams[trigrams > 0]
    signs = 1.0 - 2 * side_indices
    # A constant start would cancel out if exactly half of the pairs were swapped.
    projections: np.ndarray = np.linspace(1, 2, pair_count)
    for _ in range(POWER_ITERATION_COUNT):
        principal_axis = np.bincount(hashes, signs * projections[pair_indices], TRIGRAM_HASH_RANGE)
        projections = np.bincount(pair_indices, signs * principal_axis[hashes], pair_count)
    return min(projections < 0, projections > 0, key=np.count_nonzero)


def _compute_log_odds(trigrams: np.ndarray) -> np.ndarray:
    """Return each hash's log odds of being in a source of `trigrams` [2, N, W], not a target."""
    counts = np.array(
        [np.bincount(side[side > 0], minlength=TRIGRAM_HASH_RANGE) for side in trigrams]
    )
    totals = counts.sum(axis=1, keepdims=True) + 1
    balanced_counts = counts * (totals.min() / totals)
    source_log_counts, target_log_counts = np.log(balanced_counts + SMOOTHING_COUNT)
    return (source_log_counts - target_log_counts).astype(np.float32)


def _hash_pair_trigrams(pairs: pa.Table, trigram_count: int) -> np.ndarray:
    """Return the hashes [2, N, W] of the first `trigram_count` trigrams of both sides."""
    return np.array([hash_trigrams(pairs[column], trigram_count) for column in TEXT_COLUMNS])
