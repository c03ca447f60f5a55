"""Lists the protected spans of each source sentence, and the tokens that it permits."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from backwords.serving.decoding.source_batch import SourceBatch
from backwords.serving.decoding.span_options import (
    DIGIT_PERMISSION,
    PERMISSIONS,
    SYNTAX_CHARACTERS,
    SpanOptions,
)
from backwords.serving.decoding.text_automaton import (
    SYMBOL_PATTERNS,
    SpanEdge,
    SpanKind,
)
from backwords.trainer.text.constants import SPAN_MASK, SpanClass
from backwords.trainer.text.locales import get_base_language
from backwords.trainer.text.string_ops import match_prefix, match_suffix
from backwords.trainer.tokenizers.constants import JOINER, MOSES_ESCAPE
from backwords.trainer.tokenizers.tokenized_batch import TokenizedBatch

# The status of a span in a hypothesis. A closing tag whose partner is written has instead the
# step that followed it, which is at least 2, so the innermost tag has the highest status.
BLOCKED = -1
WRITTEN = 0
AVAILABLE = 1

# These languages write the names of months with digits, and Korean attaches particles to a span.
_LANGUAGE_PERMISSIONS = {
    **dict.fromkeys(("ja", "vi", "yue", "zh"), DIGIT_PERMISSION),
    "ko": DIGIT_PERMISSION + JOINER,
}
_ADDRESS_PATTERN = r"(?s)-.*|[^<\[\]&`]*[./@\\].*"


class SpanTable(NamedTuple):
    """The spans of B sentences in text order, padded to M. P is the number of placeholders."""

    is_active: tf.Tensor  # []; if false, no sentence is constrained and M is 0
    initial_statuses: tf.Tensor  # [B, M]; WRITTEN for padding
    placeholder_masks: tf.Tensor  # [B, P, M]; 1.0 where the placeholder may write the span
    source_positions: tf.Tensor  # [B, M]
    ordered_mask: tf.Tensor  # [B, M] int32; 1 on unnumbered arguments
    closing_indices: tf.Tensor  # [B, M]; the index of an opening tag's partner, or -1
    columns: tf.Tensor  # [B, S + M]; the automaton's column for each copy, then for each span
    token_masks: tf.Tensor  # [B, V] uint8; 1 for a token that the source permits
    texts: tf.Tensor  # [B, 2, M]; verbatim, then localized


def find_constraints(
    masked_text: tf.Tensor, language_indices: tf.Tensor, languages: Sequence[str]
) -> tf.Tensor:
    """Return the characters [B] of each `masked_text` [B] that call for a constrained search.

    They are its span masks and syntax characters, and the permissions of its target language.
    `language_indices` [B] index the target `languages`.
    """
    pattern = f"{MOSES_ESCAPE}|[^{re.escape(SYNTAX_CHARACTERS)}{SPAN_MASK}]"
    permissions = [
        _LANGUAGE_PERMISSIONS.get(get_base_language(language), "") for language in languages
    ]
    characters = tf.strings.regex_replace(masked_text, pattern, "")
    return characters + tf.gather(permissions, language_indices) if any(permissions) else characters


def create_span_table(
    source: TokenizedBatch,
    batch: SourceBatch,
    *,
    constraints: tf.Tensor,
    localize_spans: Callable[[tf.Tensor], tf.Tensor],
    options: SpanOptions,
    source_is_reversed: bool,
) -> SpanTable:
    """Return the table of `batch`, which holds B rows of `source`.

    `constraints` [B] is a result of `find_constraints`. `localize_spans` maps span texts [B, M] to
    their localized forms.
    """
    placeholder_count = options.placeholder_ids.shape[0]

    def build_table() -> SpanTable:
        id_classes = tf.gather(source.span_classes.values, batch.flat_indices)
        is_span = id_classes != SpanClass.NONE
        span_count = tf.maximum(tf.reduce_max(tf.math.count_nonzero(is_span, 1, dtype=tf.int32)), 1)
        keys, positions = tf.math.top_k(
            -tf.where(is_span, batch.token_indices, tf.int32.max), span_count
        )
        flat_indices = tf.gather(batch.flat_indices, positions, batch_dims=1)
        classes = tf.gather(source.span_classes.values, flat_indices)
        texts = tf.gather(source.span_texts.values, flat_indices)
        localized = localize_spans(texts)

        partner_positions = tf.maximum(tf.gather(source.partner_indices.values, flat_indices), 0)
        partner_tokens = tf.gather(batch.token_indices, partner_positions, batch_dims=1)
        partners = tf.searchsorted(-keys, partner_tokens)
        statuses = tf.where(classes == SpanClass.CLOSING_TAG, BLOCKED, AVAILABLE)
        # `score` reads a number that both forms spell alike as verbatim.
        is_localizable = tf.cast(localized != texts, tf.float32)[..., None]
        placeholder_masks = tf.gather(options.class_placeholders, classes)
        placeholder_masks += is_localizable * tf.one_hot(placeholder_count - 1, placeholder_count)

        is_joiner = tf.pad(batch.tokens == JOINER, ((0, 0), (1, 1)))
        neighbors = [tf.gather(is_joiner, positions + offset, batch_dims=1) for offset in (0, 2)]
        joins_left, joins_right = neighbors[::-1] if source_is_reversed else neighbors
        span_columns = _get_span_columns(
            texts, classes, joins_left=joins_left, joins_right=joins_right
        )
        permissions = constraints + tf.where(tf.reduce_any(is_joiner, 1), JOINER, "")
        return SpanTable(
            is_active=tf.constant(True),
            initial_statuses=tf.where(classes == SpanClass.NONE, WRITTEN, statuses),
            placeholder_masks=tf.transpose(placeholder_masks, (0, 2, 1)),
            source_positions=positions,
            ordered_mask=tf.cast(classes == SpanClass.ORDERED_VARIABLE, tf.int32),
            closing_indices=tf.where(classes == SpanClass.OPENING_TAG, partners, -1),
            columns=tf.concat([_get_copy_columns(batch.tokens, options), span_columns], 1),
            token_masks=_create_token_masks(permissions, options),
            texts=tf.stack([texts, localized], 1),
        )

    def build_empty_table() -> SpanTable:
        empty = tf.zeros((0, 0), tf.int32)
        return SpanTable(
            is_active=tf.constant(False),
            initial_statuses=tf.zeros((tf.size(constraints), 0), tf.int32),
            placeholder_masks=tf.zeros((0, placeholder_count, 0)),
            source_positions=empty,
            ordered_mask=empty,
            closing_indices=empty,
            columns=empty,
            token_masks=tf.zeros((0, options.masks.shape[1]), tf.uint8),
            texts=tf.zeros((0, 2, 0), tf.string),
        )

    return tf.cond(tf.reduce_any(constraints != ""), build_table, build_empty_table)


def _get_span_columns(
    texts: tf.Tensor, classes: tf.Tensor, *, joins_left: tf.Tensor, joins_right: tf.Tensor
) -> tf.Tensor:
    """Return the index [B, M] of each span's shape in `SPAN_SHAPES`."""
    is_address = (classes == SpanClass.OTHER) & tf.strings.regex_full_match(texts, _ADDRESS_PATTERN)
    is_group = match_prefix(texts, r"\p{Nd}{3}(?:\P{Nd}|$)")
    number_kinds = tf.where(is_group, int(SpanKind.DIGIT_GROUP), int(SpanKind.NUMBER))
    kinds = tf.where(is_address, int(SpanKind.ADDRESS), int(SpanKind.PLAIN))
    kinds = tf.where(classes == SpanClass.NUMBER, number_kinds, kinds)

    def get_edges(is_joined: tf.Tensor, is_joinable: tf.Tensor) -> tf.Tensor:
        edges = tf.where(is_joinable, int(SpanEdge.JOINABLE), int(SpanEdge.DETACHED))
        return tf.where(is_joined, int(SpanEdge.JOINED), edges)

    left_edges = get_edges(match_prefix(texts, JOINER), joins_left)
    right_edges = get_edges(match_suffix(texts, JOINER), joins_right)
    return (kinds * len(SpanEdge) + left_edges) * len(SpanEdge) + right_edges


def _get_copy_columns(tokens: tf.Tensor, options: SpanOptions) -> tf.Tensor:
    """Return the automaton's column [B, S] for a copy of each of `tokens` [B, S]."""
    matches = [
        match_prefix(tokens, f"{JOINER}?(?:{pattern})") for pattern in SYMBOL_PATTERNS.values()
    ]
    # Without any match the index is 0, that of the default symbol.
    symbol_indices = tf.argmax(tf.stack(matches, 2), 2, tf.int32)
    has_left_joiner = tf.cast(match_prefix(tokens, JOINER), tf.int32)
    has_right_joiner = tf.cast(match_suffix(tokens, JOINER), tf.int32)
    indices = 4 * symbol_indices + 2 * has_left_joiner + has_right_joiner
    return tf.gather(options.copy_columns, indices)


def _create_token_masks(permissions: tf.Tensor, options: SpanOptions) -> tf.Tensor:
    """Return 1 [B, V] for each token that needs only the characters of `permissions` [B]."""
    characters = tf.strings.bytes_split(permissions).to_tensor()
    is_permitted = tf.reduce_any(characters[..., None] == PERMISSIONS, 1)
    violations = tf.cast(~is_permitted, tf.float32) @ tf.cast(options.token_syntax, tf.float32)
    return tf.cast(violations == 0, tf.uint8)
