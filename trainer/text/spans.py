"""Finds protected spans, classifies them and pairs the tags among them."""

from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.text.character_classes import EXTENDED_LETTERS, WHITESPACE
from backwords.trainer.text.constants import (
    DELIMITER,
    MARKER_RANGE,
    MATCH_START,
    SPAN_MASK,
    SpanClass,
)
from backwords.trainer.text.span_patterns import SPAN_PATTERNS, combine_patterns
from backwords.trainer.text.string_ops import (
    Pieces,
    assign_group_ids,
    compute_if_any,
    find_indices,
    match_prefix,
    match_suffix,
    rank_within_groups,
    scatter_values,
    shift_left,
    shift_right,
    sort_by_group,
    split_pieces,
)

# Matched only to consume the punctuation, which \B would take for the start of a span:
# "été/hiver" has no path, and "...5" no fraction.
_NON_SPAN = rf"[{EXTENDED_LETTERS}\x{{530}}-\x{{dff}}][-/:.]|\.\.+"
_FALSE_MATCHES = "|".join(
    (
        f"{MATCH_START}({_NON_SPAN}){DELIMITER}",
        # Where Moses' tokenizer puts them, these entities are ordinary tokens.
        f"(^| ){MATCH_START}(&quot;){DELIMITER}( |$)",
        f"(^| ){MATCH_START}(&apos;){DELIMITER}",
        f"{MATCH_START}(&apos;){DELIMITER}( |$)",
    )
)
_LINK_START = r"!?\["
_ALPHANUMERIC = f"[a-zA-Z0-9{EXTENDED_LETTERS}]"


class SpanLabels(NamedTuple):
    """The labels of P pieces."""

    classes: tf.Tensor  # [P] SpanClass
    partners: tf.Tensor  # [P] the index of the piece with the matching tag, or -1


def remove_markers(text: tf.Tensor) -> tf.Tensor:
    """Return `text` with U+FFFD for each noncharacter that the pipeline uses as a marker."""
    return tf.strings.regex_replace(text, f"[{MARKER_RANGE}]", "\ufffd")


def split_spans(text: tf.Tensor) -> Pieces:
    """Split `text` [B] into plain text and candidate spans, which alternate."""
    marked = tf.strings.regex_replace(
        remove_markers(text),
        f"{combine_patterns()}|{_NON_SPAN}|{_LINK_START}",
        rf"{MATCH_START}\0{DELIMITER}",
    )
    marked = tf.strings.regex_replace(marked, _FALSE_MATCHES, r"\1\2\3\4\5\6\7\8")
    return split_pieces(tf.strings.regex_replace(marked, MATCH_START, DELIMITER))


def label_spans(pieces: Pieces) -> SpanLabels:
    """Return the class and the partner of each of `pieces`, a result of `split_spans`.

    An unmatched or crossing tag has the class OTHER. An unmatched "[" or "_" is plain text.
    """
    candidates = tf.where(pieces.is_match, pieces.values, "")
    classes = tf.where(pieces.is_match, int(SpanClass.OTHER), int(SpanClass.NONE))
    # "{}" matches both kinds of variable, and the later class wins.
    for span_class in (SpanClass.NUMBER, SpanClass.VARIABLE, SpanClass.ORDERED_VARIABLE):
        has_class = tf.strings.regex_full_match(candidates, combine_patterns(span_class))
        classes = tf.where(has_class, int(span_class), classes)
    tag_patterns = map(combine_patterns, (SpanClass.OPENING_TAG, SpanClass.CLOSING_TAG))
    is_tag = tf.strings.regex_full_match(candidates, "|".join((*tag_patterns, _LINK_START)))

    def label_tags() -> SpanLabels:
        partners = _pair_tags(pieces, find_indices(is_tag))
        is_opening = partners > tf.range(tf.size(partners))
        paired = tf.where(is_opening, int(SpanClass.OPENING_TAG), int(SpanClass.CLOSING_TAG))
        is_text = tf.strings.regex_full_match(candidates, f"_|{_LINK_START}")
        unpaired = tf.where(is_text, int(SpanClass.NONE), classes)
        return SpanLabels(tf.where(partners >= 0, paired, unpaired), partners)

    return compute_if_any(is_tag, label_tags, SpanLabels(classes, tf.fill(tf.shape(classes), -1)))


def unmask_spans(masked_text: tf.Tensor, spans: tf.Tensor) -> tf.Tensor:
    """Return `masked_text` [B] with `spans` [M] written, in order, over its M SPAN_MASKs."""
    runs = split_pieces(masked_text, SPAN_MASK)
    prefixes = scatter_values(tf.zeros_like(runs.values), find_indices(runs.columns > 0), spans)
    return runs.join_rows(prefixes + runs.values)


def detect_adjacency(pieces: Pieces) -> tuple[tf.Tensor, tf.Tensor]:
    """Return whether each span of `pieces` touches something on its left, and on its right [P]."""
    is_empty = pieces.values == ""
    ends_open = match_suffix(pieces.values, f"[{WHITESPACE}]") | (is_empty & (pieces.columns == 0))
    starts_open = match_prefix(pieces.values, f"[{WHITESPACE}]") | (is_empty & pieces.is_last)
    return ~shift_right(ends_open, True), ~shift_left(starts_open, True)


def _pair_tags(pieces: Pieces, indices: tf.Tensor) -> tf.Tensor:
    """Return the partner [P] of each piece, given the `indices` [M] of the tags."""
    tags = tf.gather(pieces.values, indices)
    rows = tf.gather(pieces.rows, indices)
    names = tf.strings.regex_replace(tags, r"(?s)^(<|\[)/?([\w:.-]+).*", r"\1\2")
    names = tf.strings.regex_replace(names, r"^(?:!\[|\]\(.*)", "[")
    group_ids = assign_group_ids(rows, tf.strings.lower(names))

    steps = tf.where(match_prefix(tags, r"[<\[]/|\]"), -1, 1)
    is_emphasis = tf.strings.regex_full_match(tags, SPAN_PATTERNS["emphasis"].pattern)
    steps = tf.where(is_emphasis, _get_emphasis_steps(pieces, indices, group_ids), steps)

    # Pairs of equal names cross unless they are also pairs when names are ignored.
    by_name = _match_brackets(group_ids, steps)
    by_depth = _match_brackets(rows, tf.where(by_name >= 0, steps, 0))
    is_paired = (by_name >= 0) & (by_name == by_depth)
    partners = tf.where(is_paired, tf.gather(indices, tf.maximum(by_name, 0)), -1)
    return scatter_values(tf.fill(tf.shape(pieces.rows), -1), indices, partners)


def _get_emphasis_steps(pieces: Pieces, indices: tf.Tensor, group_ids: tf.Tensor) -> tf.Tensor:
    """Return 1 where a Markdown delimiter at `indices` [M] opens, -1 where it closes, else 0."""
    touches_left, touches_right = detect_adjacency(pieces)
    follows_word = match_suffix(tf.gather(pieces.values, indices - 1), _ALPHANUMERIC)
    precedes_word = match_prefix(tf.gather(pieces.values, indices + 1), _ALPHANUMERIC)
    can_open = tf.gather(touches_right, indices) & ~follows_word
    can_close = tf.gather(touches_left, indices) & ~precedes_word
    # Between punctuation marks or ideographs a delimiter can do both, so they alternate.
    alternating = 1 - 2 * (rank_within_groups(group_ids) % 2)
    steps = tf.cast(can_open, tf.int32) - tf.cast(can_close, tf.int32)
    return tf.where(can_open & can_close, alternating, steps)


def _match_brackets(group_ids: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Return the index [M] of each bracket's partner within its group, or -1.

    `steps` [M] is 1 for an opening bracket, -1 for a closing one and 0 for one to ignore.
    """
    group_ids = tf.where(steps == 0, -1, group_ids)
    order = sort_by_group(group_ids)
    sorted_steps = tf.gather(steps, order)
    depths = tf.cumsum(sorted_steps) - tf.minimum(sorted_steps, 0)
    # Among the brackets of one group and depth, partners are neighbors.
    level_ids = assign_group_ids(tf.gather(group_ids, order), depths)
    level_order = sort_by_group(level_ids)
    order = tf.gather(order, level_order)
    level_ids = tf.gather(level_ids, level_order)
    sorted_steps = tf.gather(steps, order)
    opens_pair = (sorted_steps > shift_left(sorted_steps, 1)) & (
        level_ids == shift_left(level_ids, -1)
    )
    partners = tf.where(shift_right(opens_pair, False), shift_right(order, -1), -1)
    partners = tf.where(opens_pair, shift_left(order, -1), partners)
    return tf.gather(partners, tf.math.invert_permutation(order))
