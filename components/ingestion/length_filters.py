"""Finds pairs that are too long or unequal in length, in any script. N is the number of pairs."""

import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backwords.components.ingestion.line_bytes import TEXT_COLUMNS, count_bytes
from backwords.trainer.text.character_classes import UNSPACED_SCRIPTS

# A line with over this many times `data.max_words` tokens is a run of symbols, not a sentence.
MAX_TOKENS_PER_WORD = 3
MAX_LENGTH_PER_WORD = 10  # in a script without spaces
# Added to both lengths before their ratio is taken, because short lines are often very unequal.
RATIO_SMOOTHING_LENGTH = 10
MIN_RATIO_SAMPLE_PAIRS = 20
MAX_TYPICAL_RATIO = 2.0  # a larger median indicates unrelated sides, not a verbose language
CJK_CHARACTER_LENGTH = 3  # the approximate number of letters that one such character translates to
_CJK_LEAD_BYTES = range(0xE3, 0xEE)  # U+3000 to U+DFFF: kana, Han and Hangul
# ASCII punctuation, and the first byte of any other character.
_POSSIBLE_SYMBOL_BYTES = (*string.punctuation.encode(), *range(0xC2, 0xF5))


def measure_lengths(lines: pa.ChunkedArray) -> np.ndarray:
    """Return the lengths [N] of `lines` in characters, with CJK characters weighted."""
    cjk_counts = count_bytes(lines, _CJK_LEAD_BYTES)
    return pc.utf8_length(lines).to_numpy() + (CJK_CHARACTER_LENGTH - 1) * cjk_counts


def estimate_typical_ratio(sample: pa.Table) -> float:
    """Return the median ratio of target length to source length in `sample`.

    The result is 1 if `sample` is too small, or if no two languages have such a ratio.
    """
    if len(sample) < MIN_RATIO_SAMPLE_PAIRS:
        return 1.0
    median_ratio = float(np.median(_compute_ratios(sample)))
    return median_ratio if 1 / MAX_TYPICAL_RATIO <= median_ratio <= MAX_TYPICAL_RATIO else 1.0


def find_unequal_pairs(pairs: pa.Table, typical_ratio: float, max_ratio: float) -> np.ndarray:
    """Return a mask [N] of the `pairs` that are over `max_ratio` times off `typical_ratio`."""
    relative_ratios = _compute_ratios(pairs) / typical_ratio
    return (relative_ratios > max_ratio) | (relative_ratios < 1 / max_ratio)


def find_overlong_pairs(pairs: pa.Table, max_words: int) -> np.ndarray:
    """Return a mask [N] of the `pairs` with a side of over `max_words` words, or the equivalent."""
    return np.any([_find_overlong_lines(pairs[column], max_words) for column in TEXT_COLUMNS], 0)


def _compute_ratios(pairs: pa.Table) -> np.ndarray:
    source_lengths = measure_lengths(pairs["source"]) + RATIO_SMOOTHING_LENGTH
    target_lengths = measure_lengths(pairs["target"]) + RATIO_SMOOTHING_LENGTH
    return target_lengths / source_lengths


def _find_overlong_lines(lines: pa.ChunkedArray, max_words: int) -> np.ndarray:
    # A word and a token have at least one byte, which decides most lines.
    overlong_mask = pc.binary_length(lines).to_numpy() >= 2 * max_words
    if not overlong_mask.any():
        return overlong_mask
    candidates = lines.filter(overlong_mask)
    word_counts = count_bytes(candidates, b" ") + 1
    candidate_mask = word_counts > max_words

    long_mask = measure_lengths(candidates) > MAX_LENGTH_PER_WORD * max_words
    if long_mask.any():
        is_unspaced = pc.match_substring_regex(
            candidates.filter(long_mask), f"[{UNSPACED_SCRIPTS}]"
        )
        candidate_mask[long_mask] |= np.array(is_unspaced, bool)

    max_tokens = MAX_TOKENS_PER_WORD * max_words
    # A symbol adds at most two tokens, which keeps most prose from importing TensorFlow.
    undecided_mask = ~candidate_mask & (
        word_counts + 2 * count_bytes(candidates, _POSSIBLE_SYMBOL_BYTES) > max_tokens
    )
    if undecided_mask.any():
        candidate_mask[undecided_mask] = _exceeds_token_limit(
            candidates.filter(undecided_mask), word_counts[undecided_mask], max_tokens
        )
    overlong_mask[overlong_mask] = candidate_mask
    return overlong_mask


def _exceeds_token_limit(
    lines: pa.ChunkedArray, word_counts: np.ndarray, max_tokens: int
) -> np.ndarray:
    symbol_counts = pc.count_substring_regex(lines, r"[^\pL\pN\pM ]").to_numpy()
    overlong_mask = word_counts + 2 * symbol_counts > max_tokens
    if overlong_mask.any():
        import tensorflow as tf

        from backwords.trainer.tokenizers.pretokenizer import split_tokens

        tokens = split_tokens(tf.constant(lines.filter(overlong_mask).to_pylist()))
        overlong_mask[overlong_mask] = tokens.row_lengths().numpy() > max_tokens
    return overlong_mask
