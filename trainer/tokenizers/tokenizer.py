"""The steps from text to ids that the word and subword tokenizers share."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.text.casing import detect_case_styles, recase_tokens
from backwords.trainer.text.constants import CaseStyle
from backwords.trainer.text.protection import ProtectedText
from backwords.trainer.tokenizers.span_masking import SpanMasker, wrap_tokens
from backwords.trainer.tokenizers.tokenized_batch import (
    FlatIds,
    TokenizedBatch,
    build_id_rows,
    build_tokenized_batch,
)
from backwords.trainer.tokenizers.vocabulary import Vocabulary


class TokenPairs(NamedTuple):
    """B sentence pairs as tokens, with a placeholder for each span."""

    source: tf.RaggedTensor  # [B, (tokens)]
    target: tf.RaggedTensor  # [B, (tokens)]
    case_styles: tf.Tensor  # [B] the CaseStyle of each source


class Tokenizer(tf.Module, abc.ABC):
    """Converts text, which must be valid UTF-8, to the ids of `vocabulary`.

    Args:
        vocabulary: The entries. Spans are protected only if it has placeholders.
        reverse_source: Whether to reverse the ids of each source.
        source_languages: The languages by whose conventions numbers and capitals are read.
    """

    id_to_token: tf.Tensor  # [V] for `detokenize`; EOS maps to ""
    id_to_piece: tf.Tensor  # [V] for concatenation; a space precedes the start of a token

    def __init__(
        self, vocabulary: Vocabulary, reverse_source: bool, source_languages: Sequence[str]
    ) -> None:
        super().__init__()
        self.reverse_source = reverse_source
        self.protects_spans = vocabulary.protects_spans
        self.masker = SpanMasker(
            protects_spans=vocabulary.protects_spans,
            has_subwords=vocabulary.subwords is not None,
            source_languages=source_languages,
            target_languages=vocabulary.languages,
        )

    def protect_source(self, text: tf.Tensor) -> ProtectedText:
        """Return the tokens and spans of the source segments `text` [B]."""
        return self.masker.protect_text(text)

    def encode_protected(self, source: ProtectedText) -> TokenizedBatch:
        """Return the tokenized batch of `source`, a result of `protect_source`."""
        tokens = self.masker.mask_source(source).tokens
        case_styles = self._detect_case_styles(source)
        flat = self._encode_source_tokens(
            tokens, self._recase_tokens(tokens, case_styles, is_source=True)
        )
        return build_tokenized_batch(
            source, flat, case_styles=case_styles, reverse=self.reverse_source
        )

    def encode_source(self, text: tf.Tensor) -> TokenizedBatch:
        """Return the tokenized batch of the source segments `text` [B]."""
        return self.encode_protected(self.protect_source(text))

    def encode_pair(
        self, source: tf.Tensor, target: tf.Tensor, language_indices: tf.Tensor | None = None
    ) -> tuple[TokenizedBatch, TokenizedBatch]:
        """Return the batch of `source` [B], and that of `target` [B] as the search would write it.

        `language_indices` [B] index the target languages. The default is the first language.
        """
        if language_indices is None:
            language_indices = tf.zeros_like(source, tf.int32)
        masked_source, masked_target = self.masker.mask_pair(
            self.protect_source(source),
            self.masker.protect_text(target, is_target=True),
            language_indices=language_indices,
            training=False,
        )
        case_styles = self._detect_case_styles(masked_source.text)
        pairs = TokenPairs(masked_source.tokens, masked_target.tokens, case_styles)
        source_ids, target_ids = self._recase_and_encode(pairs, training=False)
        return (
            build_tokenized_batch(
                masked_source.text, source_ids, case_styles=case_styles, reverse=self.reverse_source
            ),
            build_tokenized_batch(
                masked_target.text, target_ids, case_styles=case_styles, reverse=False
            ),
        )

    def encode_corpus(
        self, pairs: TokenPairs, training: bool
    ) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Return the source and target ids [B, (ids)] of `pairs`.

        Unless `training`, they equal those of `encode_pair`.
        """
        source_ids, target_ids = self._recase_and_encode(pairs, training)
        return (
            build_id_rows(pairs.source, source_ids, self.reverse_source),
            build_id_rows(pairs.target, target_ids, reverse=False),
        )

    @abc.abstractmethod
    def detokenize(self, tokens: tf.Tensor) -> tf.Tensor:
        """Return the text [...] of `tokens` [..., T] from `id_to_token`, padded with ""."""

    @abc.abstractmethod
    def _compute_costs(self, words: tf.Tensor, is_source: bool) -> tf.Tensor:
        """Return an integer for each of `words` [M] that is lower for a better-known word."""

    @abc.abstractmethod
    def _encode_source_tokens(self, tokens: tf.RaggedTensor, recased: tf.Tensor) -> FlatIds:
        """Return the ids of the flat tokens `recased`. The original `tokens` decide the copies."""

    @abc.abstractmethod
    def _encode_token_pair(
        self,
        source: tf.RaggedTensor,
        target: tf.RaggedTensor,
        *,
        recased_source: tf.Tensor,
        recased_target: tf.Tensor,
        training: bool,
    ) -> tuple[FlatIds, FlatIds]:
        """Return the ids of both sides, as `_encode_source_tokens` does for one."""

    def _detect_case_styles(self, source: ProtectedText) -> tf.Tensor:
        if not self.protects_spans:
            return tf.fill(tf.shape(source.text), int(CaseStyle.PLAIN))
        return detect_case_styles(source.masked_text)

    def _recase_and_encode(self, pairs: TokenPairs, training: bool) -> tuple[FlatIds, FlatIds]:
        # Restoration applies capitals to a translation, but not Title Case.
        is_upper = pairs.case_styles == CaseStyle.UPPER
        target_styles = tf.where(is_upper, pairs.case_styles, int(CaseStyle.PLAIN))
        return self._encode_token_pair(
            pairs.source,
            pairs.target,
            recased_source=self._recase_tokens(pairs.source, pairs.case_styles, is_source=True),
            recased_target=self._recase_tokens(pairs.target, target_styles, is_source=False),
            training=training,
        )

    def _recase_tokens(
        self, tokens: tf.RaggedTensor, case_styles: tf.Tensor, is_source: bool
    ) -> tf.Tensor:
        """Return the flat `tokens`, in sentence case where `case_styles` [B] is not PLAIN."""
        if not self.protects_spans:
            return tokens.values
        masker = self.masker
        return recase_tokens(
            wrap_tokens(tokens, tf.zeros_like(case_styles, tf.string)),
            case_styles,
            source_languages=masker.source_languages if is_source else masker.target_languages,
            compute_costs=lambda words: self._compute_costs(words, is_source),
        ).values
