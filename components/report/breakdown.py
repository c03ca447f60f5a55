"""BLEU by sentence length and by word rarity, as in figure 3 of the paper."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from backwords.serving.evaluation.bleu import compute_bleu, compute_bleu_statistics
from backwords.trainer.tokenizers.pretokenizer import normalize_text, split_tokens

MAX_BUCKET_COUNT = 6
MIN_BUCKET_SIZE = 20  # the BLEU of fewer sentences is mostly noise


class Bucket(NamedTuple):
    """The BLEU of the sentences whose keys are between `min_key` and `max_key`, inclusive."""

    min_key: float
    max_key: float
    sentence_count: int
    bleu: float


def compute_bleu_by_bucket(
    keys: Sequence[float],
    *,
    translations: Sequence[str],
    references: Sequence[str],
    language: str,
    max_bucket_count: int = MAX_BUCKET_COUNT,
    min_bucket_size: int = MIN_BUCKET_SIZE,
) -> list[Bucket]:
    """Return the corpus BLEU of `translations` against `references` by bucket, in key order.

    `keys` has one value per sentence, such as its length, and `language` is the target language.
    There are up to `max_bucket_count` buckets of similar size, each with at least
    `min_bucket_size` sentences unless the set is smaller. Only `keys` determines the buckets, so
    two systems get the same ones.
    """
    if len(keys) != len(translations):
        raise ValueError(f"len(keys)={len(keys)} must equal len(translations)={len(translations)}.")
    if len(keys) == 0:
        return []
    statistics = compute_bleu_statistics(translations, references, language)
    sorted_indices = np.argsort(keys)
    bucket_count = min(max_bucket_count, len(keys) // min_bucket_size)
    boundaries = _find_boundaries(np.asarray(keys)[sorted_indices], bucket_count, min_bucket_size)
    return [
        Bucket(
            min_key=keys[indices[0]],
            max_key=keys[indices[-1]],
            sentence_count=len(indices),
            bleu=compute_bleu(statistics[indices]),
        )
        for indices in np.split(sorted_indices, boundaries)
    ]


def count_words(sources: Sequence[str]) -> list[int]:
    """Return the number of whitespace-separated words in each line of `sources`."""
    return [len(source.split()) for source in sources]


def compute_mean_ranks(sources: Sequence[str], vocabulary: Sequence[str]) -> list[float]:
    """Return the mean frequency rank of the words in each line of `sources`.

    `vocabulary` lists tokens by descending frequency. The most frequent word has rank 1, an
    unknown word ranks after the last one, and punctuation is ignored.
    """
    word_to_rank = {word: rank for rank, word in enumerate(filter_words(vocabulary), start=1)}
    unknown_rank = len(word_to_rank) + 1
    mean_ranks = []
    for tokens in tokenize_lines(sources):
        ranks = [word_to_rank.get(word, unknown_rank) for word in filter_words(tokens)]
        mean_ranks.append(sum(ranks) / max(1, len(ranks)))
    return mean_ranks


def tokenize_lines(lines: Sequence[str]) -> list[list[str]]:
    """Return the tokens of each of `lines`, as the model's pretokenizer splits them."""
    token_rows = split_tokens(normalize_text(tf.constant(list(lines), tf.string))).to_list()
    return [[token.decode() for token in row] for row in token_rows]


def filter_words(tokens: Sequence[str]) -> list[str]:
    """Return those of `tokens` that start with a letter or a digit."""
    return [token for token in tokens if token[0].isalnum()]


def _find_boundaries(sorted_keys: np.ndarray, bucket_count: int, min_bucket_size: int) -> list[int]:
    """Return the start index in `sorted_keys` of every bucket but the first."""
    key_count = len(sorted_keys)
    # A bucket starts only where the key changes, so that equal keys share a bucket.
    change_indices = np.flatnonzero(np.diff(sorted_keys)) + 1
    boundaries = []
    start = 0
    for remaining_bucket_count in range(bucket_count, 1, -1):
        min_index = start + min_bucket_size
        max_index = key_count - min_bucket_size
        candidates = change_indices[(change_indices >= min_index) & (change_indices <= max_index)]
        if len(candidates) == 0:
            break
        target_size = (key_count - start) / remaining_bucket_count
        start = int(candidates[np.abs(candidates - start - target_size).argmin()])
        boundaries.append(start)
    return boundaries
