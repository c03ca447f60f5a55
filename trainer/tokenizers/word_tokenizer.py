"""Converts between text and ids with a vocabulary of whole words."""

from collections.abc import Sequence

import tensorflow as tf

from backwords.trainer.tokenizers.constants import SOURCE_PLACEHOLDERS, UNK_ID
from backwords.trainer.tokenizers.pretokenizer import join_tokens
from backwords.trainer.tokenizers.tokenized_batch import FlatIds, create_lookup_table
from backwords.trainer.tokenizers.tokenizer import Tokenizer
from backwords.trainer.tokenizers.vocabulary import Vocabulary


class WordTokenizer(Tokenizer):
    """Tokenizes with a word vocabulary.

    If `has_attention`, the model aligns words, so any source word may be copied. Otherwise only
    unknown names and numbers may be. The other arguments are those of `Tokenizer`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        reverse_source: bool,
        has_attention: bool = False,
        source_languages: Sequence[str] = (),
    ) -> None:
        super().__init__(vocabulary, reverse_source, source_languages)
        self.has_attention = has_attention
        self.id_to_token = tf.constant(["", *vocabulary.target[1:]])
        self.id_to_piece = tf.constant(["", *(f" {word}" for word in vocabulary.target[1:])])
        self.source_table = create_lookup_table(vocabulary.source, default_id=UNK_ID)
        self.target_table = create_lookup_table(vocabulary.target, default_id=UNK_ID)

    def detokenize(self, tokens: tf.Tensor) -> tf.Tensor:
        return join_tokens(tokens)

    def _compute_costs(self, words: tf.Tensor, is_source: bool) -> tf.Tensor:
        table = self.source_table if is_source else self.target_table
        return tf.cast(table.lookup(words) == UNK_ID, tf.int32)

    def _encode_source_tokens(self, tokens: tf.RaggedTensor, recased: tf.Tensor) -> FlatIds:
        flat = _lookup_ids(recased, self.source_table)
        if self.has_attention:
            copy_mask = ~tf.strings.regex_full_match(tokens.values, "|".join(SOURCE_PLACEHOLDERS))
        else:
            # Only unknown tokens are examined, because a corpus has millions of known ones.
            indices = tf.where(flat.ids == UNK_ID)
            unknown = tf.gather_nd(tokens.values, indices)
            is_copied = self.source_table.lookup(tf.strings.lower(unknown, "utf-8")) == UNK_ID
            is_copied &= tf.strings.regex_full_match(unknown, r".*[\p{N}\p{Lu}].*")
            copy_mask = tf.tensor_scatter_nd_update(flat.copy_mask, indices, is_copied)
        return flat._replace(copy_mask=copy_mask)

    def _encode_token_pair(
        self,
        source: tf.RaggedTensor,
        target: tf.RaggedTensor,
        *,
        recased_source: tf.Tensor,
        recased_target: tf.Tensor,
        training: bool,
    ) -> tuple[FlatIds, FlatIds]:
        source_ids = self._encode_source_tokens(source, recased_source)
        return source_ids, _lookup_ids(recased_target, self.target_table)


def _lookup_ids(tokens: tf.Tensor, table: tf.lookup.StaticHashTable) -> FlatIds:
    ids = table.lookup(tokens)
    return FlatIds(ids, tf.range(tf.size(ids, tf.int64)), tf.zeros_like(ids, tf.bool))
