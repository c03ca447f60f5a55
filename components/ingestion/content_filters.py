"""Finds untranslated pairs, and pairs that are mostly not text. N is the number of pairs."""

import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from backwords.components.ingestion.length_filters import CJK_CHARACTER_LENGTH
from backwords.components.ingestion.line_bytes import TEXT_COLUMNS, count_bytes

MAX_LABEL_WORDS = 3
MAX_LABEL_LETTERS = 30
MIN_COPY_SAMPLE_PAIRS = 20
UNTRANSLATED_CORPUS_FRACTION = 0.9  # of pairs with equal sides
MIN_NON_LETTERS = 8  # a side with fewer is a label, such as "No. 12" or "OK?"

# Coarser than `span_patterns`, which Arrow would take milliseconds to compile for every block.
_VARIABLE_PATTERN = regex.compile(
    r"%(?:\(\w+\))?[-+#$*.\d]*[a-zA-Z@]+|\$?\{+[^{}]*\}+|\$[a-zA-Z]\w*"
)
_TAG_PATTERN = regex.compile(r"<[a-zA-Z][^<>=]*=[^<>]*>|</?[a-z][a-z0-9]{0,5} ?/?>")
_ADDRESS_PATTERN = regex.compile(
    r"(?:https?://|ftp://|www\.)[!-~]+|[\w.+-]{1,64}@[\w-]+\.[\w.-]+", regex.ASCII
)
_LETTERS_PATTERN = regex.compile(r"[\p{L}\p{M}]+")
_CJK_PATTERN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_SEPARATOR_PATTERN = regex.compile(r"[\s\p{Cf}\u0f0b\u1361]")  # with those of Tibetan and Ethiopic
# The last four bytes start the Latin-1 symbols, the symbol blocks, the fullwidth forms and emoji.
_NON_LETTER_BYTES = (string.punctuation + string.digits).encode() + b"\xc2\xe2\xef\xf0"
_WORD_PATTERN = regex.compile(r"\p{L}[\p{L}\p{M}'’-]+")
_SENTENCE_END_PATTERN = regex.compile(r"(?<!\.)\p{Sentence_Terminal}$")


def is_untranslated_corpus(sample: pa.Table) -> bool:
    """Return whether nearly all pairs of `sample` have equal sides."""
    if len(sample) < MIN_COPY_SAMPLE_PAIRS:
        return False
    return bool(_find_equal_pairs(sample).mean() >= UNTRANSLATED_CORPUS_FRACTION)


def find_copied_pairs(pairs: pa.Table, keep_labels: bool) -> np.ndarray:
    """Return a mask [N] of the `pairs` with equal sides.

    With `keep_labels`, short strings other than sentences, such as "Pause", are not in the mask.
    """
    copied_mask = _find_equal_pairs(pairs)
    if keep_labels:
        lines = pairs["source"].filter(copied_mask).to_pylist()
        copied_mask[copied_mask] = [not _is_label(line) for line in lines]
    return copied_mask


def find_non_text_pairs(pairs: pa.Table) -> np.ndarray:
    """Return a mask [N] of the `pairs` with a side that has fewer letters than other characters."""
    return np.any([_find_non_text_lines(pairs[column]) for column in TEXT_COLUMNS], axis=0)


def _find_equal_pairs(pairs: pa.Table) -> np.ndarray:
    return np.array(pc.equal(pairs["source"], pairs["target"]), bool)


def _is_label(line: str) -> bool:
    text = _VARIABLE_PATTERN.sub(" ", _TAG_PATTERN.sub(" ", line)).strip()
    max_words = 1 if _SENTENCE_END_PATTERN.search(text) else MAX_LABEL_WORDS
    word_count = len(_WORD_PATTERN.findall(text))
    return word_count <= max_words and _count_letters(text) <= MAX_LABEL_LETTERS


def _count_letters(text: str) -> int:
    letter_count = sum(map(len, _LETTERS_PATTERN.findall(text)))
    return letter_count + (CJK_CHARACTER_LENGTH - 1) * len(_CJK_PATTERN.findall(text))


def _find_non_text_lines(lines: pa.ChunkedArray) -> np.ndarray:
    # Counting bytes clears most prose. Tags and addresses can consist mostly of letters.
    symbol_counts = count_bytes(lines, _NON_LETTER_BYTES)
    has_many_symbols = (symbol_counts >= MIN_NON_LETTERS) & (
        4 * symbol_counts > pc.utf8_length(lines).to_numpy()
    )
    has_markup = count_bytes(lines, b"<@") > 0
    has_address = np.array(pc.match_substring_regex(lines, r"://|www\."), bool)
    non_text_mask = has_many_symbols | has_markup | has_address
    candidates = lines.filter(non_text_mask).to_pylist()
    non_text_mask[non_text_mask] = [_is_non_text(line) for line in candidates]
    return non_text_mask


def _is_non_text(line: str) -> bool:
    text = _TAG_PATTERN.sub("<>", line)
    text = _ADDRESS_PATTERN.sub("/" * MIN_NON_LETTERS, text)
    text = _VARIABLE_PATTERN.sub("word", text)
    non_letter_count = len(_SEPARATOR_PATTERN.sub("", _LETTERS_PATTERN.sub("", text)))
    return non_letter_count >= MIN_NON_LETTERS and non_letter_count > _count_letters(text)
