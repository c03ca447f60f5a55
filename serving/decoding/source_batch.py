"""The source sentences of one search, as padded tensors."""

from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.tokenizers.tokenized_batch import TokenizedBatch


class SourceBatch(NamedTuple):
    """B sentences, with one column for each id. Padding repeats the values of EOS."""

    ids: tf.Tensor  # [B, S]
    lengths: tf.Tensor  # [B]; including EOS
    token_indices: tf.Tensor  # [B, S]; the index of the id's token in text order, or -1 for EOS
    tokens: tf.Tensor  # [B, S]; the id's whole token, or "" for EOS
    copy_mask: tf.Tensor  # [B, S]; 1.0 where UNK may copy the token
    flat_indices: tf.Tensor  # [B, S]; indices into the per-id values of the `TokenizedBatch`


def gather_source_batch(source: TokenizedBatch, row_indices: tf.Tensor) -> SourceBatch:
    """Return the rows of `source` at `row_indices` [B]."""
    starts = tf.gather(source.ids.row_splits, row_indices)[:, None]
    ends = tf.gather(source.ids.row_splits, row_indices + 1)[:, None]
    lengths = tf.reshape(ends - starts, [-1])
    flat_indices = tf.minimum(starts + tf.range(tf.reduce_max(lengths)), ends - 1)
    token_indices = tf.gather(source.token_indices.values, flat_indices)
    token_starts = tf.cast(tf.gather(source.tokens.row_splits, row_indices), tf.int32)[:, None]
    tokens = tf.gather(source.tokens.values, token_starts + tf.maximum(token_indices, 0))
    return SourceBatch(
        ids=tf.gather(source.ids.values, flat_indices),
        lengths=tf.cast(lengths, tf.int32),
        token_indices=token_indices,
        tokens=tf.where(token_indices >= 0, tokens, ""),
        copy_mask=tf.gather(source.copy_mask.values, flat_indices),
        flat_indices=flat_indices,
    )
