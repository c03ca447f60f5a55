"""Replaces protected spans by placeholder tokens, for training and inference alike."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.text.constants import NumberForm, SpanClass
from backwords.trainer.text.numbers import localize_numbers
from backwords.trainer.text.protection import ProtectedText, protect_text
from backwords.trainer.text.span_alignment import align_spans
from backwords.trainer.text.string_ops import find_indices, scatter_values
from backwords.trainer.tokenizers.constants import (
    JOINER,
    LOCALIZABLE_NUMBER_TOKEN,
    LOCALIZED_NUMBER_TOKEN,
    ONE_TOKEN,
)
from backwords.trainer.tokenizers.placeholders import PLACEHOLDER_BY_CLASS
from backwords.trainer.tokenizers.pretokenizer import normalize_text, split_tokens

_PLACEHOLDERS = [PLACEHOLDER_BY_CLASS.get(span_class, "") for span_class in SpanClass]


class MaskedText(NamedTuple):
    """Text, and the tokens that the network reads for it."""

    text: ProtectedText
    tokens: tf.RaggedTensor  # like `text.tokens`, with a placeholder for each span


class SpanMasker:
    """Splits text into tokens, and masks the spans among them.

    Args:
        protects_spans: If false, text is only normalized and split, and no token is a span.
        has_subwords: If false, each character of a script without spaces is a token.
        source_languages: The languages of the sources.
        target_languages: The languages to which a language index refers.
    """

    def __init__(
        self,
        *,
        protects_spans: bool,
        has_subwords: bool,
        source_languages: Sequence[str],
        target_languages: Sequence[str],
    ) -> None:
        self.protects_spans = protects_spans
        self.has_subwords = has_subwords
        self.source_languages = tuple(source_languages)
        self.target_languages = tuple(target_languages)

    def protect_text(self, text: tf.Tensor, is_target: bool = False) -> ProtectedText:
        """Return the tokens and spans of `text` [B], which must be valid UTF-8."""
        text = tf.convert_to_tensor(text, tf.string)
        if self.protects_spans:
            return protect_text(text, is_target=is_target, split_characters=not self.has_subwords)
        normalized = normalize_text(text)
        return wrap_tokens(split_tokens(normalized), normalized)

    def mask_source(self, source: ProtectedText) -> MaskedText:
        """Return `source` with a placeholder for every span."""
        tokens = source.tokens
        if not self.protects_spans:
            return MaskedText(source, tokens)
        is_span = source.classes != SpanClass.NONE
        masked = tf.where(is_span, tf.gather(_PLACEHOLDERS, source.classes), tokens.values)

        indices = find_indices(source.classes == SpanClass.NUMBER)
        numbers = tf.gather(source.span_texts, indices)
        language_count = len(self.target_languages)
        localized = self._localize_numbers(
            tf.tile(numbers, [language_count]),
            tf.repeat(tf.range(language_count), tf.size(numbers)),
        )
        is_localizable = tf.reduce_any(tf.reshape(localized, [language_count, -1]) != numbers, 0)
        placeholders = tf.where(numbers == "1", ONE_TOKEN, tf.gather(masked, indices))
        placeholders = tf.where(is_localizable, LOCALIZABLE_NUMBER_TOKEN, placeholders)
        return MaskedText(source, tokens.with_values(scatter_values(masked, indices, placeholders)))

    def mask_pair(
        self,
        source: ProtectedText,
        target: ProtectedText,
        *,
        language_indices: tf.Tensor,
        training: bool,
    ) -> tuple[MaskedText, MaskedText]:
        """Return `source` and `target`, whose languages are `language_indices` [B], masked.

        A target span that copies no source span is literal text. If `training`, so is a source
        span that is not copied, so that the model never learns to drop a placeholder.
        """
        masked_source = self.mask_source(source)
        if not self.protects_spans:
            return masked_source, MaskedText(target, target.tokens)
        token_languages = tf.gather(language_indices, source.tokens.value_rowids())
        localized = self._localize_numbers(source.span_texts, token_languages)
        alignment = align_spans(source, target, localized)

        # A copy has the class of its original, even if only one of the two is a paired tag.
        is_copy = alignment.source_indices >= 0
        copies = find_indices(is_copy)
        row_starts = tf.gather(source.tokens.row_splits, target.tokens.value_rowids())
        originals = tf.gather(tf.cast(row_starts, tf.int32) + alignment.source_indices, copies)
        placeholders = tf.gather(_PLACEHOLDERS, tf.gather(source.classes, originals))
        is_localized = tf.gather(alignment.number_forms, copies) == NumberForm.LOCALIZED
        placeholders = tf.where(is_localized, LOCALIZED_NUMBER_TOKEN, placeholders)
        target_tokens = scatter_values(target.tokens.values, copies, placeholders)
        masked_target = MaskedText(target, target.tokens.with_values(target_tokens))

        if training:
            masked_source = _split_literal_spans(masked_source, alignment.is_aligned)
        return masked_source, _split_literal_spans(masked_target, is_copy)

    def _localize_numbers(self, spans: tf.Tensor, language_indices: tf.Tensor) -> tf.Tensor:
        return localize_numbers(
            spans,
            language_indices,
            source_languages=self.source_languages,
            target_languages=self.target_languages,
        )


def wrap_tokens(tokens: tf.RaggedTensor, text: tf.Tensor) -> ProtectedText:
    """Return the `tokens` [B, (tokens)] of `text` [B] as text that has no span."""
    zeros = tf.zeros_like(tokens.values, tf.int32)
    return ProtectedText(
        text=text,
        masked_text=text,
        accelerators=tf.zeros_like(text),
        tokens=tokens,
        classes=zeros,
        partners=zeros - 1,
        span_texts=tf.zeros_like(tokens.values),
    )


def _split_literal_spans(masked: MaskedText, keep_mask: tf.Tensor) -> MaskedText:
    """Split each span of `masked` outside `keep_mask` [K] into words and symbols.

    A whole span could equal a reserved token, such as "</s>". The result records no partners.
    """
    text = masked.text
    is_literal = (text.classes != SpanClass.NONE) & ~keep_mask
    indices = find_indices(is_literal)
    parts = split_tokens(normalize_text(tf.gather(text.tokens.values, indices)))
    span_texts = tf.gather(text.span_texts, indices)
    joiners = [
        tf.strings.regex_full_match(span_texts, pattern)
        for pattern in (f"(?s){JOINER}.*", f"(?s).*{JOINER}")
    ]
    left, right = (
        tf.RaggedTensor.from_row_lengths(
            tf.boolean_mask(tf.fill(tf.shape(mask), JOINER), mask),
            tf.cast(mask, tf.int64),
            validate=False,
        )
        for mask in joiners
    )
    parts = tf.concat([left, parts, right], 1)

    lengths = scatter_values(tf.ones_like(text.classes, tf.int64), indices, parts.row_lengths())
    expansion = tf.ragged.range(lengths)
    origins = expansion.value_rowids()
    part_indices = find_indices(tf.gather(is_literal, origins))
    row_splits = tf.gather(expansion.row_splits, text.tokens.row_splits)

    def expand_tokens(tokens: tf.RaggedTensor) -> tf.RaggedTensor:
        values = scatter_values(tf.gather(tokens.values, origins), part_indices, parts.values)
        return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)

    expanded = text._replace(
        tokens=expand_tokens(text.tokens),
        classes=tf.gather(tf.where(is_literal, int(SpanClass.NONE), text.classes), origins),
        partners=tf.fill(tf.shape(origins), -1),
        span_texts=tf.gather(tf.where(is_literal, "", text.span_texts), origins),
    )
    return MaskedText(expanded, expand_tokens(masked.tokens))
