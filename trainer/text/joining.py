"""Joins translated segments and the copied separators into lines."""

import tensorflow as tf

from backwords.trainer.text.character_classes import CJK, CJK_PUNCTUATION
from backwords.trainer.text.constants import SENTENCE_BOUNDARY, SPAN_MASK
from backwords.trainer.text.segmentation import Segments
from backwords.trainer.text.spans import split_spans, unmask_spans
from backwords.trainer.text.string_ops import (
    compute_if_any,
    count_by_row,
    find_indices,
    match_substring,
    match_suffix,
    shift_right,
    split_matches,
)

_CJK_SUFFIX = f"[{CJK}{CJK_PUNCTUATION}][^a-zA-Z]{{0,3}}"
# A line may wrap between two of these.
_WRAPPING_UNIT = rf"[^ \r\n{CJK}]+|[{CJK}][{CJK_PUNCTUATION}]*"


def join_segments(segments: Segments, translations: tf.Tensor) -> tf.Tensor:
    """Return the lines [B] of `segments`, with `translations` [S] instead of their text.

    A sentence translated into Chinese or Japanese is followed by no space, and one translated out
    of them by one. A line break inside a sentence goes between two words, at the same fraction of
    the translation as of the source.
    """
    line_count = tf.size(segments.line_suffixes)

    def prepend_separators() -> tf.Tensor:
        wrapped = compute_if_any(
            is_wrapped, lambda: _wrap_lines(segments.text, translations), translations
        )
        return _adjust_separators(segments, translations) + wrapped

    is_wrapped = match_substring(segments.text, r"\n")
    has_boundary = match_substring(segments.separators, SENTENCE_BOUNDARY)
    values = compute_if_any(
        is_wrapped | has_boundary, prepend_separators, segments.separators + translations
    )
    lines = tf.strings.unsorted_segment_join(values, segments.line_indices, line_count)
    return lines + segments.line_suffixes


def join_nbest_segments(segments: Segments, translations: tf.Tensor) -> tf.Tensor:
    """Return lines [B, N] that each join the `translations` [S, N] of one rank."""
    rank_count = tf.shape(translations)[1]
    line_count = tf.size(segments.line_suffixes)
    line_indices = tf.range(rank_count)[:, None] * line_count + segments.line_indices
    repeated = Segments(
        text=tf.tile(segments.text, [rank_count]),
        line_indices=tf.reshape(line_indices, [-1]),
        separators=tf.tile(segments.separators, [rank_count]),
        line_suffixes=tf.tile(segments.line_suffixes, [rank_count]),
    )
    lines = join_segments(repeated, tf.reshape(tf.transpose(translations), [-1]))
    return tf.transpose(tf.reshape(lines, [rank_count, line_count]))


def _adjust_separators(segments: Segments, translations: tf.Tensor) -> tf.Tensor:
    """Return the separators [S], spaced for the script of the translation before each."""
    separators = segments.separators
    follows_segment = segments.line_indices == shift_right(segments.line_indices, -1)
    was_cjk = shift_right(match_suffix(segments.text, _CJK_SUFFIX), False)
    is_cjk = shift_right(match_suffix(translations, _CJK_SUFFIX), False)
    is_changed = shift_right(translations != segments.text, False)

    unspaced = tf.strings.regex_replace(separators, rf"^(\S*) +{SENTENCE_BOUNDARY}", r"\1")
    spaced = tf.strings.regex_replace(separators, rf"^([^\s\pZ]*){SENTENCE_BOUNDARY}", r"\1 ")
    separators = tf.where(follows_segment & is_cjk & ~was_cjk, unspaced, separators)
    separators = tf.where(follows_segment & is_changed & ~is_cjk, spaced, separators)
    return tf.strings.regex_replace(separators, SENTENCE_BOUNDARY, "")


def _wrap_lines(sources: tf.Tensor, translations: tf.Tensor) -> tf.Tensor:
    """Return `translations` [S] with the line breaks of `sources` [S], none inside a span."""
    segment_count = tf.size(sources)
    span_pieces = split_spans(tf.concat([sources, translations], 0))
    masked_text = span_pieces.join_rows(
        tf.where(span_pieces.is_match, SPAN_MASK, span_pieces.values)
    )
    # Gaps and units alternate, so the gap after unit n is in column 2n.
    pieces = split_matches(masked_text, _WRAPPING_UNIT)
    unit_counts = count_by_row(pieces.is_match, pieces.rows, pieces.row_count)
    row_starts = tf.cumsum(2 * unit_counts + 1, exclusive=True)

    breaks = find_indices((pieces.rows < segment_count) & match_substring(pieces.values, r"\n"))
    source_rows = tf.gather(pieces.rows, breaks)
    target_rows = source_rows + segment_count
    target_counts = tf.gather(unit_counts, target_rows)
    gaps = tf.gather(pieces.columns, breaks) // 2 * target_counts
    gaps = tf.minimum(tf.maximum(gaps // tf.gather(unit_counts, source_rows), 1), target_counts)
    line_breaks = tf.strings.unsorted_segment_join(
        tf.gather(pieces.values, breaks),
        tf.gather(row_starts, target_rows) + 2 * gaps,
        tf.size(pieces.values),
    )
    wrapped = pieces.join_rows(tf.where(line_breaks == "", pieces.values, line_breaks))
    spans = tf.gather(span_pieces.values, find_indices(span_pieces.is_match))
    wrapped = unmask_spans(wrapped, spans)[segment_count:]
    return tf.where(sources == translations, translations, wrapped)
