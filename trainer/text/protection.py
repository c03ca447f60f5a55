"""Splits segments into tokens, of which each protected span is one.

Any other token is a run of letters, or a symbol: one other character, or a run in a script without
spaces. A symbol carries a joiner on each side where it touched a neighbor. A span carries none: a
lone joiner stands between it and a word or span that it touched.
"""

from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.text.accelerators import remove_accelerators
from backwords.trainer.text.character_classes import UNSPACED_SCRIPTS
from backwords.trainer.text.constants import SPAN_MASK, SpanClass
from backwords.trainer.text.folding import fold_source, normalize_target
from backwords.trainer.text.joiners import mark_joiners
from backwords.trainer.text.spans import detect_adjacency, label_spans, split_spans
from backwords.trainer.text.string_ops import (
    Pieces,
    compute_if_any,
    find_indices,
    match_prefix,
    scatter_values,
    split_pieces,
)
from backwords.trainer.tokenizers.constants import JOINER, MOSES_ESCAPE


class ProtectedText(NamedTuple):
    """S segments as K tokens."""

    text: tf.Tensor  # [S] the input
    masked_text: tf.Tensor  # [S] folded, with SPAN_MASK for each span
    accelerators: tf.Tensor  # [S] the mark and its key, or ""
    tokens: tf.RaggedTensor  # [S, (K)]
    classes: tf.Tensor  # [K] SpanClass
    partners: tf.Tensor  # [K] the index in its row of a tag's partner, or -1
    span_texts: tf.Tensor  # [K] a span with the joiners that are part of it, or ""


class _Spans(NamedTuple):
    """The M spans of a batch, in order."""

    values: tf.Tensor  # [M]
    texts: tf.Tensor  # [M] with joiners
    classes: tf.Tensor  # [M]
    partners: tf.Tensor  # [M] an index below M, or -1


def protect_text(
    text: tf.Tensor, *, is_target: bool = False, split_characters: bool = False
) -> ProtectedText:
    """Return the tokens of the segments `text` [S], which must be valid UTF-8.

    With `is_target`, no-break spaces are tokens and apostrophes keep their form. With
    `split_characters`, each character of a script without spaces is a token.
    """
    pieces = split_spans(text)
    no_strings = tf.zeros([0], tf.string)
    no_integers = tf.zeros([0], tf.int32)
    masked_text, spans = compute_if_any(
        pieces.columns > 0,
        lambda: _mask_spans(pieces),
        (pieces.values, _Spans(no_strings, no_strings, no_integers, no_integers)),
    )
    masked_text = normalize_target(masked_text) if is_target else fold_source(masked_text)
    masked_text, accelerators = remove_accelerators(masked_text)
    tokens = _split_tokens(masked_text, split_characters)

    is_span = tokens.values == SPAN_MASK
    zeros = tf.zeros_like(tokens.rows)
    defaults = (tokens.values, zeros, zeros - 1, tf.zeros_like(tokens.values))

    def unmask_spans() -> tuple[tf.Tensor, ...]:
        indices = find_indices(is_span)
        columns = tf.concat([[-1], tf.gather(tokens.columns, indices)], 0)
        updates = (spans.values, spans.classes, tf.gather(columns, spans.partners + 1), spans.texts)
        return tuple(
            scatter_values(default, indices, update)
            for default, update in zip(defaults, updates, strict=True)
        )

    values, classes, partners, span_texts = compute_if_any(is_span, unmask_spans, defaults)
    row_splits = tf.searchsorted(tokens.rows, tf.range(tokens.row_count + 1), out_type=tf.int64)
    return ProtectedText(
        text=text,
        masked_text=masked_text,
        accelerators=accelerators,
        tokens=tf.RaggedTensor.from_row_splits(values, row_splits, validate=False),
        classes=classes,
        partners=partners,
        span_texts=span_texts,
    )


def _mask_spans(pieces: Pieces) -> tuple[tf.Tensor, _Spans]:
    """Return the text of `pieces` with SPAN_MASK for each span, and the spans."""
    classes, partners = label_spans(pieces)
    is_span = classes != SpanClass.NONE
    # A tag's inner side and both sides of an entity are spaced as in the source, whatever the
    # network writes: "** red **" is no emphasis. So the network sees no joiner there.
    touches_left, touches_right = detect_adjacency(pieces)
    is_entity = is_span & match_prefix(pieces.values, "&")
    joins_left = touches_left & (is_entity | (classes == SpanClass.CLOSING_TAG))
    joins_right = touches_right & (is_entity | (classes == SpanClass.OPENING_TAG))
    masks = tf.where(joins_left, " ", "") + SPAN_MASK + tf.where(joins_right, " ", "")
    texts = tf.where(joins_left, JOINER, "") + pieces.values + tf.where(joins_right, JOINER, "")

    span_indices = tf.concat([[-1], tf.cumsum(tf.cast(is_span, tf.int32), exclusive=True)], 0)
    fields = (pieces.values, texts, classes, tf.gather(span_indices, partners + 1))
    indices = find_indices(is_span)
    spans = _Spans(*(tf.gather(field, indices) for field in fields))
    return pieces.join_rows(tf.where(is_span, masks, pieces.values)), spans


def _split_tokens(masked_text: tf.Tensor, split_characters: bool) -> Pieces:
    """Return the tokens of `masked_text` [S], with their joiners."""
    unspaced = f"[{UNSPACED_SCRIPTS}]" + (r"\p{M}*" if split_characters else "+")
    symbol = rf"{MOSES_ESCAPE}|{unspaced}|[^\p{{L}}\p{{N}}\p{{M}} {SPAN_MASK}]"
    marked = mark_joiners(masked_text, symbol)
    for pattern, rewrite in (
        (rf"([^ \t]){SPAN_MASK}", rf"\1 {JOINER} {SPAN_MASK}"),
        # Matches cannot overlap, so the previous rule skips every second span of a run.
        (SPAN_MASK * 2, f"{SPAN_MASK} {JOINER} {SPAN_MASK}"),
        (rf"{SPAN_MASK}([^ \t])", rf"{SPAN_MASK} {JOINER} \1"),
    ):
        marked = tf.strings.regex_replace(marked, pattern, rewrite)
    return split_pieces(marked, "")
