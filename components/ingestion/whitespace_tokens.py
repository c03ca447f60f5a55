"""Tokenizes a corpus quickly, by tokenizing each distinct whitespace-delimited string once.

Only a pair in which context can change a token passes through the text pipeline as whole lines.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from backwords.trainer.text.casing import detect_case_styles
from backwords.trainer.text.character_classes import NO_BREAK_SPACES
from backwords.trainer.text.constants import CaseStyle, SpanClass
from backwords.trainer.tokenizers.constants import JOINER
from backwords.trainer.tokenizers.span_masking import SpanMasker
from backwords.trainer.tokenizers.tokenizer import TokenPairs

# These can be an accelerator mark, absorb a space, or belong to a span that contains a space.
_CONTEXT_DEPENDENT_PATTERN = rf"[0-9`{{}}<>\[\]*_~&%{NO_BREAK_SPACES}]"
# A line with such a word is neither in capitals nor in Title Case.
_LOWERCASE_WORD_PATTERN = r"^\p{Ll}{5,}$"
# Most distinct strings are such a word. It has no span, and normalization does not change it.
_PLAIN_WORD_PATTERN = "^[a-zA-ZÀ-ÖØ-öø-ÿ]+[,.]?$"


class _IndexLists(NamedTuple):
    """Ragged rows of indices. NumPy gathers them several times as fast as Arrow or TensorFlow."""

    values: np.ndarray
    row_splits: np.ndarray

    def take_rows(self, rows: np.ndarray) -> "_IndexLists":
        """Return the rows at the indices `rows`."""
        lengths = np.diff(self.row_splits)[rows]
        row_splits = np.concatenate([[0], np.cumsum(lengths)])
        shifts = np.repeat(self.row_splits[rows] - row_splits[:-1], lengths)
        return _IndexLists(self.values[shifts + np.arange(len(shifts))], row_splits)

    def append_range(self, first_index: int, row_splits: np.ndarray) -> "_IndexLists":
        """Return these rows, then the indices from `first_index` in the rows of `row_splits`."""
        return _IndexLists(
            np.concatenate([self.values, first_index + np.arange(row_splits[-1])]),
            np.concatenate([self.row_splits, len(self.values) + row_splits[1:]]),
        )


class _SplitLines(NamedTuple):
    """B lines, tokenized one whitespace-delimited string at a time."""

    # Tokens are gathered as indices, because copying TensorFlow strings is slow.
    token_table: tf.Tensor  # [K]
    token_indices: _IndexLists  # [B, (tokens)] into `token_table`
    needs_context: np.ndarray  # [B] whether the whole line may have other tokens
    may_be_recased: np.ndarray  # [B] whether the line may be in capitals or in Title Case


def tokenize_pairs(
    masker: SpanMasker,
    source: tf.Tensor,
    target: tf.Tensor,
    *,
    language_indices: np.ndarray,
    training: bool,
) -> TokenPairs:
    """Return the tokens of the normalized lines `source` [B] and `target` [B].

    They equal those of `masker.mask_pair` for `language_indices` [B] and `training`.
    """
    source_lines = _split_lines(masker, source, is_target=False)
    target_lines = _split_lines(masker, target, is_target=True)
    case_styles = tf.fill(tf.shape(source), int(CaseStyle.PLAIN))
    if not masker.protects_spans:
        return TokenPairs(_gather_tokens(source_lines), _gather_tokens(target_lines), case_styles)

    rows = np.flatnonzero(
        source_lines.needs_context | target_lines.needs_context | source_lines.may_be_recased
    )
    masked_source, masked_target = masker.mask_pair(
        masker.protect_text(tf.gather(source, rows)),
        masker.protect_text(tf.gather(target, rows), is_target=True),
        language_indices=tf.gather(language_indices, rows),
        training=training,
    )
    masked_styles = detect_case_styles(masked_source.text.masked_text)
    return TokenPairs(
        _gather_tokens(_replace_lines(source_lines, rows, masked_source.tokens)),
        _gather_tokens(_replace_lines(target_lines, rows, masked_target.tokens)),
        tf.tensor_scatter_nd_update(case_styles, rows[:, None], masked_styles),
    )


def replace_rows(pairs: TokenPairs, rows: np.ndarray, replacements: TokenPairs) -> TokenPairs:
    """Return `pairs` with the M `replacements` at the indices `rows` [M]."""
    indices = _order_rows(len(pairs.case_styles), rows)
    fields = zip(pairs, replacements, strict=True)
    return TokenPairs(*(tf.gather(tf.concat(list(parts), 0), indices) for parts in fields))


def _replace_lines(lines: _SplitLines, rows: np.ndarray, tokens: tf.RaggedTensor) -> _SplitLines:
    """Return `lines` with `tokens` [M, (tokens)] at the indices `rows` [M]."""
    indices = lines.token_indices.append_range(len(lines.token_table), tokens.row_splits.numpy())
    order = _order_rows(len(lines.needs_context), rows)
    return lines._replace(
        token_table=tf.concat([lines.token_table, tokens.values], 0),
        token_indices=indices.take_rows(order),
    )


def _order_rows(row_count: int, rows: np.ndarray) -> np.ndarray:
    """Return the indices that replace `rows` of `row_count` rows by those appended after them."""
    indices = np.arange(row_count)
    indices[rows] = row_count + np.arange(len(rows))
    return indices


def _gather_tokens(lines: _SplitLines) -> tf.RaggedTensor:
    values = tf.gather(lines.token_table, lines.token_indices.values)
    return tf.RaggedTensor.from_row_splits(values, lines.token_indices.row_splits, validate=False)


def _convert_strings(strings: pa.Array) -> tf.Tensor:
    return tf.constant(strings.to_numpy(zero_copy_only=False), tf.string)


def _split_lines(masker: SpanMasker, lines: tf.Tensor, is_target: bool) -> _SplitLines:
    # Arrow allocates no string for each occurrence.
    strings = pc.split_pattern(pa.array(lines.numpy(), pa.large_binary()), b" ")
    encoded = strings.values.dictionary_encode()
    distinct = encoded.dictionary.cast(pa.large_string())
    string_indices = encoded.indices.to_numpy()
    line_splits = strings.offsets.to_numpy().astype(np.int64)

    def match_strings(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(distinct, pattern).to_numpy(zero_copy_only=False)

    is_plain = match_strings(_PLAIN_WORD_PATTERN)
    plain_indices = np.flatnonzero(is_plain)
    plain_tokens = distinct.take(plain_indices)
    for mark in ",.":
        plain_tokens = pc.replace_substring(plain_tokens, mark, f" {JOINER}{mark}")
    plain_tokens = pc.split_pattern(plain_tokens, " ")
    # A line that needs context is tokenized again as a whole, so such strings get no tokens here.
    needs_context = match_strings(_CONTEXT_DEPENDENT_PATTERN) & masker.protects_spans
    other_indices = np.flatnonzero(~is_plain & ~needs_context)
    protected = masker.protect_text(_convert_strings(distinct.take(other_indices)), is_target)
    is_span = protected.classes.numpy() != SpanClass.NONE
    needs_context[other_indices[protected.tokens.value_rowids().numpy()[is_span]]] = True

    # Row 0 is empty. The rows of the plain strings follow, and then those of the others.
    token_lists = (
        _IndexLists(np.zeros(0, np.int64), np.zeros(2, np.int64))
        .append_range(0, plain_tokens.offsets.to_numpy())
        .append_range(len(plain_tokens.values), protected.tokens.row_splits.numpy())
    )
    listed_indices = np.concatenate([plain_indices, other_indices])
    rows_by_string = np.zeros(len(distinct), np.int64)
    rows_by_string[listed_indices] = 1 + np.arange(len(listed_indices))
    by_string = token_lists.take_rows(rows_by_string[string_indices])
    token_table = tf.concat([_convert_strings(plain_tokens.values), protected.tokens.values], 0)

    def find_lines(string_mask: np.ndarray) -> np.ndarray:
        # Every line has at least one string, as `reduceat` requires.
        return np.logical_or.reduceat(string_mask[string_indices], line_splits[:-1])

    has_capital = find_lines(match_strings(r"\p{Lu}"))
    has_lowercase_word = find_lines(match_strings(_LOWERCASE_WORD_PATTERN))
    return _SplitLines(
        token_table=token_table,
        token_indices=_IndexLists(by_string.values, by_string.row_splits[line_splits]),
        needs_context=find_lines(needs_context),
        may_be_recased=has_capital & ~has_lowercase_word,
    )
