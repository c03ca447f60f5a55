"""Splits lines into segments to translate and separators to copy.

Each span is first masked by one character, so that no boundary can fall inside it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.text.character_classes import INVISIBLES, LINE_BREAKS, SPACES, WHITESPACE
from backwords.trainer.text.constants import (
    BLOCK_MASK,
    BOUNDARY,
    CLOSING_MASK,
    DELIMITER,
    LINE_WRAP,
    MATCH_START,
    OPENING_MASK,
    SENTENCE_BOUNDARY,
    SPAN_MASK,
    SpanClass,
)
from backwords.trainer.text.sentence_boundaries import TERMINATORS, mark_sentence_boundaries
from backwords.trainer.text.span_patterns import BLOCK_PATTERN
from backwords.trainer.text.spans import label_spans, split_spans, unmask_spans
from backwords.trainer.text.string_ops import (
    Pieces,
    compute_if_any,
    find_indices,
    match_prefix,
    match_substring,
    match_suffix,
    scatter_values,
    split_matches,
    split_pieces,
)

_MASK = f"[{SPAN_MASK}{OPENING_MASK}{CLOSING_MASK}{BLOCK_MASK}]"
_BOUNDARIES = BOUNDARY + SENTENCE_BOUNDARY
_BLANKS = WHITESPACE + INVISIBLES + LINE_WRAP
# A line of this form is one segment, and skips every other pattern.
_PLAIN_LINE = r"""[a-zA-ZÀ-ÖØ-öø-ſ]+[ ,][a-zA-ZÀ-ÖØ-öø-ſ ,'’"-]*[a-zA-ZÀ-ÖØ-öø-ſ]{3}(?: ?[.!?])?"""

_SPACED_MARKER = (
    r"(?:[-*+•‣◦▪·–—]|#{1,6}|\d{1,3}(?:\.\d{1,3})*[.)]|[a-z][.)]|[A-Z]\)|[ivx]{2,4}[.)]"
    r"|\((?:\d{1,3}|[a-z]|[ivx]{2,4})\)|\[[ xX]\])"
)
_LIST_MARKER = rf"(?:{_SPACED_MARKER}[{SPACES}\t]+|[>•・] *)"
_LINE_PREFIX = rf"((?:^|[{LINE_BREAKS}{BLOCK_MASK}])[{SPACES}\t{OPENING_MASK}]*)({_LIST_MARKER}+)"

_NEWLINE = r" *\r?\n *"
_NON_TERMINATOR = f"[^{WHITESPACE}{TERMINATORS}:;{BOUNDARY}{BLOCK_MASK}]"
# A line break wraps a sentence if it comes...
_LINE_WRAPS = (
    # after several words without a terminator, and before a lower-case letter;
    rf"( [^{WHITESPACE}]*{_NON_TERMINATOR}{_NEWLINE}| {_NON_TERMINATOR}{_NEWLINE})(\p{{Ll}})",
    # after an English word that cannot end a sentence;
    rf"( (?:the|an?|of|to|and|or|with|from|at|by|for|in){_NEWLINE})([A-Z0-9{SPAN_MASK}])",
    # or after a long line without a terminator, in a script without case.
    rf"([^\n]{{30}}{_NON_TERMINATOR}{_NEWLINE})(\p{{Lo}})",
)
_SEGMENT = (
    rf"(?:[^{_BOUNDARIES}{_BLANKS}][^{_BOUNDARIES}]*)?\pL"
    rf"(?:[^{_BOUNDARIES}]*[^{_BOUNDARIES}{_BLANKS}])?"
)


class Segments(NamedTuple):
    """B lines as S segments, each of which has a letter outside its spans."""

    text: tf.Tensor  # [S]
    line_indices: tf.Tensor  # [S] int32, ascending
    separators: tf.Tensor  # [S] what precedes the segment, with any SENTENCE_BOUNDARY marker
    line_suffixes: tf.Tensor  # [B] what follows the last segment, or a whole line without any


def split_segments(
    lines: tf.Tensor, *, source_languages: Sequence[str], split_sentences: bool = True
) -> Segments:
    """Return the segments of `lines` [B], which must be valid UTF-8.

    `source_languages` select the abbreviations. Without `split_sentences`, lines are still split
    at line breaks, tabs and markup. `joining.join_segments` is the inverse.
    """

    def split_lines() -> Segments:
        masked_text, spans, partners = _mask_spans(split_spans(lines))
        masked_text = _mark_layout_boundaries(masked_text)
        if split_sentences:
            masked_text = mark_sentence_boundaries(masked_text, source_languages)
        marked_text = compute_if_any(
            partners >= 0, lambda: _mark_separating_tags(masked_text, partners), masked_text
        )
        return _extract_segments(marked_text, spans)

    empty = tf.zeros_like(lines)
    is_plain = tf.strings.regex_full_match(lines, _PLAIN_LINE)
    whole_lines = Segments(lines, tf.range(tf.size(lines)), empty, empty)
    return compute_if_any(~is_plain, split_lines, whole_lines)


def _mask_spans(pieces: Pieces) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the masked lines [B], the masked spans [M], and each one's partner below M or -1."""
    classes, partners = label_spans(pieces)
    masks = tf.where(classes == SpanClass.OPENING_TAG, OPENING_MASK, SPAN_MASK)
    masks = tf.where(classes == SpanClass.CLOSING_TAG, CLOSING_MASK, masks)
    is_block = tf.strings.regex_full_match(pieces.values, BLOCK_PATTERN)
    masks = tf.where(is_block, BLOCK_MASK, masks)
    # The rules for list markers and ordinals read these, and no boundary can fall inside one.
    is_readable = (partners < 0) & tf.strings.regex_full_match(pieces.values, r"[\d.]+|[*#]")
    is_masked = (classes != SpanClass.NONE) & ~is_readable

    indices = find_indices(is_masked)
    span_indices = tf.concat([[-1], tf.cumsum(tf.cast(is_masked, tf.int32), exclusive=True)], 0)
    # "{# dogs}" in an ICU message does not start with a heading marker.
    is_icu_syntax = is_block & match_prefix(pieces.values, "[{}]")
    masks = tf.where(is_icu_syntax, BOUNDARY + SPAN_MASK + BOUNDARY, masks)
    return (
        pieces.join_rows(tf.where(is_masked, masks, pieces.values)),
        tf.gather(pieces.values, indices),
        tf.gather(span_indices, tf.gather(partners, indices) + 1),
    )


def _mark_layout_boundaries(masked_text: tf.Tensor) -> tf.Tensor:
    """Put BOUNDARY around list markers, block tags, tabs and line breaks that wrap no sentence."""
    enclosed = rf"{BOUNDARY}\0{BOUNDARY}"
    text = tf.strings.regex_replace(masked_text, _LINE_PREFIX, rf"\1{BOUNDARY}\2{BOUNDARY}")

    def mark_line_wraps() -> tf.Tensor:
        marked = text
        for pattern in _LINE_WRAPS:
            marked = tf.strings.regex_replace(marked, pattern, rf"\1{LINE_WRAP}\2")
        return marked

    marked = compute_if_any(match_substring(text, r"\n"), mark_line_wraps, text)
    marked = tf.strings.regex_replace(
        marked, rf"\r?\n *{LINE_WRAP}|[{LINE_BREAKS}\t{BLOCK_MASK}]", enclosed
    )
    return tf.strings.regex_replace(marked, rf"{BOUNDARY}(\r?\n *{LINE_WRAP}){BOUNDARY}", r"\1")


def _mark_separating_tags(masked_text: tf.Tensor, partners: tf.Tensor) -> tf.Tensor:
    """Put BOUNDARY around each pair of tags that encloses a segment or extends beyond one.

    `partners` [M] has an element for each mask in `masked_text` [B].
    """
    pieces = split_matches(masked_text, _MASK)
    values = pieces.values
    indices = find_indices(pieces.is_match)
    is_blank = tf.strings.regex_full_match(values, f"[{_BLANKS}]*")
    starts_segment = match_suffix(values, f"[{_BOUNDARIES}][{_BLANKS}]*") | (
        is_blank & (pieces.columns == 0)
    )
    ends_segment = match_prefix(values, f"[{_BLANKS}]*[{_BOUNDARIES}]") | (
        is_blank & pieces.is_last
    )
    is_transparent = is_blank | (values == OPENING_MASK) | (values == CLOSING_MASK)
    is_leading = _fill_forward(starts_segment, starts_segment | ~is_transparent)
    is_trailing = _fill_forward(ends_segment[::-1], (ends_segment | ~is_transparent)[::-1])[::-1]
    boundary_counts = tf.cumsum(tf.cast(match_substring(values, f"[{_BOUNDARIES}]"), tf.int32))

    partner_indices = tf.gather(indices, tf.maximum(partners, 0))
    opening = tf.minimum(indices, partner_indices)
    closing = tf.maximum(indices, partner_indices)
    encloses = tf.gather(is_leading, opening) & tf.gather(is_trailing, closing)
    extends = tf.gather(boundary_counts, opening) != tf.gather(boundary_counts, closing)
    padding = tf.where((partners >= 0) & (encloses | extends), BOUNDARY, "")
    masks = padding + tf.gather(values, indices) + padding
    return pieces.join_rows(scatter_values(values, indices, masks))


def _fill_forward(values: tf.Tensor, is_defined: tf.Tensor) -> tf.Tensor:
    """Return at each index the latest of the booleans `values` [P] where `is_defined` [P]."""
    defined_values = tf.concat([[False], tf.gather(values, find_indices(is_defined))], 0)
    return tf.gather(defined_values, tf.cumsum(tf.cast(is_defined, tf.int32)))


def _extract_segments(masked_text: tf.Tensor, spans: tf.Tensor) -> Segments:
    """Split `masked_text` [B] at its boundaries, and write the `spans` [M] back."""
    marked = tf.strings.regex_replace(masked_text, _SEGMENT, rf"{MATCH_START}\0{DELIMITER}")
    # A list marker such as "a)" has a letter, yet is no segment.
    list_markers = f"{MATCH_START}({_LIST_MARKER}*{_SPACED_MARKER}){DELIMITER}"
    marked = tf.strings.regex_replace(marked, f"{list_markers}|[{BOUNDARY}{LINE_WRAP}]", r"\1")
    marked = tf.strings.regex_replace(marked, MATCH_START, DELIMITER)
    pieces = split_pieces(unmask_spans(tf.strings.regex_replace(marked, _MASK, SPAN_MASK), spans))
    indices = find_indices(pieces.is_match)
    suffixes = tf.gather(pieces.values, find_indices(pieces.is_last))
    return Segments(
        text=tf.gather(pieces.values, indices),
        line_indices=tf.gather(pieces.rows, indices),
        separators=tf.gather(pieces.values, indices - 1),
        line_suffixes=tf.strings.regex_replace(suffixes, SENTENCE_BOUNDARY, ""),
    )
