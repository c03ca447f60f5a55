"""Converts between text and ids by splitting each token into SentencePiece subwords.

Byte fallback leaves no token unknown, so `UNK_ID` replaces a token that is copied to the
translation: a rare name, or characters that the corpus lacks. The model learns only its position.
"""

import base64
import re
from collections.abc import Sequence

import tensorflow as tf

from backwords.trainer.text.string_ops import assign_group_ids, find_indices, scatter_values
from backwords.trainer.tokenizers.constants import (
    ALL_PLACEHOLDERS,
    JOINER,
    NUMBER_TOKEN,
    SENTENCEPIECE_ESCAPES,
    SPECIAL_TOKENS,
    UNK_ID,
)
from backwords.trainer.tokenizers.pretokenizer import join_tokens, normalize_text
from backwords.trainer.tokenizers.text_ops import SENTENCEPIECE_LIBRARY, load_text_ops
from backwords.trainer.tokenizers.tokenized_batch import FlatIds, create_lookup_table
from backwords.trainer.tokenizers.tokenizer import Tokenizer
from backwords.trainer.tokenizers.vocabulary import Vocabulary

# In one training pair of this many, UNK also replaces the ordinary words that occur on both sides,
# so that the model learns to copy from a corpus without names.
COPY_AUGMENTATION_PERIOD = 16


class SubwordTokenizer(Tokenizer):
    """Tokenizes with a subword `vocabulary`. The arguments are those of `Tokenizer`."""

    def __init__(
        self, vocabulary: Vocabulary, reverse_source: bool, source_languages: Sequence[str] = ()
    ) -> None:
        super().__init__(vocabulary, reverse_source, source_languages)
        assert vocabulary.subwords
        pieces = vocabulary.target[len(SPECIAL_TOKENS) :]
        self.id_to_token = tf.constant([b"", b" <unk>", *map(_decode_piece, pieces)])
        self.id_to_piece = self.id_to_token
        self.sentencepiece = _SentencePieceResource(base64.b64decode(vocabulary.subwords.model))
        self.translated_word_table = create_lookup_table(
            ["", *vocabulary.subwords.translated], default_id=-1
        )
        self.copy_candidate_pattern = _build_copy_candidate_pattern(
            vocabulary.source, vocabulary.subwords.copies_names
        )
        placeholders = [token for token in ALL_PLACEHOLDERS if token in vocabulary.target]
        self.placeholder_table = create_lookup_table(["", *placeholders], default_id=0)
        self.placeholder_ids = tf.constant([-1, *map(vocabulary.target.index, placeholders)])
        self.number_id = vocabulary.source.index(NUMBER_TOKEN)

    def detokenize(self, tokens: tf.Tensor) -> tf.Tensor:
        text = join_tokens(tf.strings.reduce_join(tokens, axis=-1, keepdims=True))
        # The model can generate any byte sequence, so drop the bytes that are not valid UTF-8.
        return normalize_text(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8", "ignore"))

    def _compute_costs(self, words: tf.Tensor, is_source: bool) -> tf.Tensor:
        _, row_splits = self.sentencepiece.encode(words)
        return row_splits[1:] - row_splits[:-1]

    def _encode_source_tokens(self, tokens: tf.RaggedTensor, recased: tf.Tensor) -> FlatIds:
        copy_mask = self._find_copied_tokens(tokens.values)
        return self._encode_tokens(self._lowercase_known_words(recased), copy_mask, is_source=True)

    def _encode_token_pair(
        self,
        source: tf.RaggedTensor,
        target: tf.RaggedTensor,
        *,
        recased_source: tf.Tensor,
        recased_target: tf.Tensor,
        training: bool,
    ) -> tuple[FlatIds, FlatIds]:
        """A target token is UNK if the same token is UNK in its source.

        If `training`, a source token is UNK only if it occurs equally often in its target, copy
        augmentation applies, and no word of a mixed-case line is lowercased.
        """
        source_copy_mask = self._find_copied_tokens(source.values)
        # Assign a key to each unique (pair, token), to count its occurrences on both sides.
        keys = assign_group_ids(
            tf.concat([source.value_rowids(), target.value_rowids()], 0),
            tf.concat([source.values, target.values], 0),
        )
        source_keys = keys[: tf.size(source.values)]
        target_keys = keys[tf.size(source.values) :]

        def count_keys(selected: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(tf.ones_like(selected), selected, tf.size(keys))

        if training:
            source_copy_mask |= _select_augmented_words(source)
            has_equal_counts = count_keys(source_keys) == count_keys(target_keys)
            source_copy_mask &= tf.gather(has_equal_counts, source_keys)
        else:
            recased_source = self._lowercase_known_words(recased_source)
        copy_counts = count_keys(tf.boolean_mask(source_keys, source_copy_mask))
        target_copy_mask = tf.gather(copy_counts > 0, target_keys)
        return (
            self._encode_tokens(recased_source, source_copy_mask, is_source=True),
            self._encode_tokens(recased_target, target_copy_mask, is_source=False),
        )

    def _find_copied_tokens(self, tokens: tf.Tensor) -> tf.Tensor:
        """Return which source `tokens` [K] UNK replaces."""
        unique_tokens, inverse_indices = tf.unique(tokens)
        lowercase_tokens = tf.strings.lower(unique_tokens, "utf-8")
        is_untranslated = self.translated_word_table.lookup(lowercase_tokens) < 0
        is_candidate = tf.strings.regex_full_match(unique_tokens, self.copy_candidate_pattern)
        is_text = (self.placeholder_table.lookup(unique_tokens) == 0) & (unique_tokens != JOINER)
        return tf.gather(is_untranslated & is_candidate & is_text, inverse_indices)

    def _lowercase_known_words(self, tokens: tf.Tensor) -> tf.Tensor:
        """Return `tokens` [K], with uppercase words lowercased if that gives fewer pieces."""
        # A short uppercase word is probably an abbreviation.
        indices = find_indices(tf.strings.regex_full_match(tokens, r"\p{Lu}{4,}"))
        words = tf.gather(tokens, indices)
        lowered = tf.strings.lower(words, "utf-8")
        is_cheaper = self._compute_costs(lowered, True) < self._compute_costs(words, True)
        return scatter_values(tokens, indices, tf.where(is_cheaper, lowered, words))

    def _encode_tokens(self, tokens: tf.Tensor, copy_mask: tf.Tensor, is_source: bool) -> FlatIds:
        """Encode `tokens` [K] as pieces. A placeholder is one id, as is a token of `copy_mask`."""
        unique_tokens, inverse_indices = tf.unique(tokens)
        copy_ids = tf.fill(tf.shape(unique_tokens), UNK_ID)
        if is_source and not self.protects_spans:
            is_number = tf.strings.regex_full_match(unique_tokens, r"\p{N}.*")
            copy_ids = tf.where(is_number, self.number_id, copy_ids)
        span_ids = tf.gather(self.placeholder_ids, self.placeholder_table.lookup(unique_tokens))
        # The only id of each token, or -1 for a token that is split into pieces.
        single_ids = tf.where(
            copy_mask, tf.gather(copy_ids, inverse_indices), tf.gather(span_ids, inverse_indices)
        )

        for original, escaped in SENTENCEPIECE_ESCAPES:
            unique_tokens = tf.strings.regex_replace(unique_tokens, original, escaped)
        piece_ids, row_splits = self.sentencepiece.encode(unique_tokens)
        starts = tf.gather(row_splits, inverse_indices)
        ends = tf.where(single_ids >= 0, starts + 1, tf.gather(row_splits, inverse_indices + 1))
        piece_indices = tf.ragged.range(starts, ends)

        token_indices = piece_indices.value_rowids()
        ids = tf.gather(single_ids, token_indices)
        ids = tf.where(ids >= 0, ids, tf.gather(piece_ids, piece_indices.values))
        return FlatIds(ids, token_indices, tf.gather(copy_mask, token_indices))


def _select_augmented_words(source: tf.RaggedTensor) -> tf.Tensor:
    """Return which flat tokens of `source` are long words in a line that augmentation selects."""
    rows = source.value_rowids()
    lines = tf.strings.unsorted_segment_join(source.values, rows, source.nrows(), separator=" ")
    is_augmented = tf.strings.to_hash_bucket_fast(lines, COPY_AUGMENTATION_PERIOD) == 0
    candidates = tf.where(tf.gather(is_augmented, rows), source.values, "")
    unique_tokens, inverse_indices = tf.unique(candidates)
    return tf.gather(tf.strings.regex_full_match(unique_tokens, r"\p{L}{4,}"), inverse_indices)


class _SentencePieceResource(tf.saved_model.experimental.TrackableResource):
    """A SentencePiece model as a resource that a SavedModel creates when it is loaded."""

    def __init__(self, model_proto: bytes) -> None:
        super().__init__()
        self.model_proto = model_proto
        with tf.init_scope():
            _ = self.resource_handle  # The first access creates the resource.

    def _create_resource(self) -> tf.Tensor:
        return load_text_ops(SENTENCEPIECE_LIBRARY).sentencepiece_op(model=self.model_proto)

    def encode(self, tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the flat piece ids of `tokens`, and the row splits that group them by token."""
        return load_text_ops(SENTENCEPIECE_LIBRARY).sentencepiece_tokenize_op(
            self.resource_handle,
            tokens,
            nbest_size=0,
            alpha=1.0,
            add_bos=False,
            add_eos=False,
            reverse=False,
        )


def _build_copy_candidate_pattern(pieces: list[str], copies_names: bool) -> str:
    """Return the pattern of tokens that are copied unless the corpus translates them.

    It matches a token that has a digit, an uppercase letter if `copies_names`, or only characters
    that are not in `pieces`.
    """
    uppercase = r"\p{Lu}" if copies_names else ""
    known_characters = "".join(rf"\x{{{ord(piece):x}}}" for piece in pieces if len(piece) == 1)
    return rf".*[\p{{N}}{uppercase}].*|[^{known_characters}]+"


def _decode_piece(piece: str) -> bytes:
    """Return the bytes that the SentencePiece `piece` contributes to the text."""
    if piece in ALL_PLACEHOLDERS:
        return f" {piece}".encode()
    if byte_match := re.fullmatch("<0x(..)>", piece):
        byte_value = int(byte_match[1], 16)
        if byte_value >= 0x80:  # Part of a multibyte character.
            return bytes([byte_value])
        piece = chr(byte_value)
    piece = piece.replace("▁", " ")
    for original, escaped in reversed(SENTENCEPIECE_ESCAPES):
        piece = piece.replace(escaped, original)
    return piece.encode()
