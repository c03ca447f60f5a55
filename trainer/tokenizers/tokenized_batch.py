"""The output of both tokenizers. This is the only module that reverses sources."""

from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.text.constants import SpanClass
from backwords.trainer.text.protection import ProtectedText
from backwords.trainer.tokenizers.constants import EOS_ID


class TokenizedBatch(NamedTuple):
    """The ids of B lines, with the tokens from which they came."""

    ids: tf.RaggedTensor  # [B, (ids)]; each row ends with EOS
    tokens: tf.RaggedTensor  # [B, (tokens)]; in text order, even if `ids` is reversed
    token_indices: tf.RaggedTensor  # [B, (ids)]; each id's index in `tokens`, or -1 for EOS
    copy_mask: tf.RaggedTensor  # [B, (ids)]; 1.0 where an UNK in the translation may copy the token
    span_classes: tf.RaggedTensor  # [B, (ids)]; SpanClass. A span is exactly one id.
    span_texts: tf.RaggedTensor  # [B, (ids)]; what a copy of the span writes, or ""
    partner_indices: tf.RaggedTensor  # [B, (ids)]; the index in `ids` of a tag's partner, or -1
    case_styles: tf.Tensor  # [B]; CaseStyle
    accelerators: tf.Tensor  # [B]

    def gather_rows(self, row_indices: tf.Tensor) -> "TokenizedBatch":
        """Return a batch of the lines at `row_indices`."""
        return TokenizedBatch(*(tf.gather(field, row_indices) for field in self))


class FlatIds(NamedTuple):
    """The I ids of a batch of tokens, in text order."""

    ids: tf.Tensor  # [I]
    token_indices: tf.Tensor  # [I] int64; each id's index among the flat tokens
    copy_mask: tf.Tensor  # [I] bool; whether an UNK in the translation may copy the token


class RowBuilder:
    """Partitions flat values by `row_splits`, reverses each row if `reverse`, and terminates it."""

    def __init__(self, row_splits: tf.Tensor, reverse: bool) -> None:
        # Each output row has one more value, the terminator.
        self.output_splits = row_splits + tf.range(tf.size(row_splits, tf.int64))
        starts = self.output_splits[1:] - 2 if reverse else self.output_splits[:-1]
        step = -1 if reverse else 1
        ends = starts + step * (row_splits[1:] - row_splits[:-1])
        positions = tf.ragged.range(starts, ends, tf.constant(step, tf.int64))
        self.scatter_indices = positions.values[:, None]

    def build_rows(self, flat_values: tf.Tensor, terminator: float | str) -> tf.RaggedTensor:
        """Return `flat_values` as ragged rows, each of which ends with `terminator`."""
        terminators = tf.fill(self.output_splits[-1:], terminator)
        values = tf.tensor_scatter_nd_update(terminators, self.scatter_indices, flat_values)
        return tf.RaggedTensor.from_row_splits(
            tf.reshape(values, [-1]), self.output_splits, validate=False
        )


def build_id_rows(tokens: tf.RaggedTensor, flat: FlatIds, reverse: bool) -> tf.RaggedTensor:
    """Return the ids `flat` of `tokens` by line, [B, (ids)], each row reversed if `reverse`."""
    id_splits = tf.searchsorted(flat.token_indices, tokens.row_splits, out_type=tf.int64)
    return RowBuilder(id_splits, reverse).build_rows(flat.ids, EOS_ID)


def build_tokenized_batch(
    text: ProtectedText, flat: FlatIds, *, case_styles: tf.Tensor, reverse: bool
) -> TokenizedBatch:
    """Group the ids `flat` of the tokens of `text` by line, and return them with EOS appended.

    `case_styles` [B] are those of the lines. If `reverse`, the ids of each line are reversed.
    """
    tokens = text.tokens
    id_splits = tf.searchsorted(flat.token_indices, tokens.row_splits, out_type=tf.int64)
    row_builder = RowBuilder(id_splits, reverse)
    line_indices = tf.gather(tokens.value_rowids(), flat.token_indices)
    line_starts = tf.gather(tokens.row_splits, line_indices)
    indices_in_line = tf.cast(flat.token_indices - line_starts, tf.int32)

    partner_tokens = tf.cast(tf.gather(text.partners, flat.token_indices), tf.int64)
    partner_ids = tf.searchsorted(
        flat.token_indices, line_starts + partner_tokens, out_type=tf.int64
    )
    if reverse:
        partner_ids = tf.gather(id_splits, line_indices + 1) - 1 - partner_ids
    else:
        partner_ids -= tf.gather(id_splits, line_indices)
    partner_indices = tf.where(partner_tokens < 0, -1, tf.cast(partner_ids, tf.int32))

    span_classes = tf.gather(text.classes, flat.token_indices)
    return TokenizedBatch(
        ids=row_builder.build_rows(flat.ids, EOS_ID),
        tokens=tokens,
        token_indices=row_builder.build_rows(indices_in_line, -1),
        copy_mask=row_builder.build_rows(tf.cast(flat.copy_mask, tf.float32), 0.0),
        span_classes=row_builder.build_rows(span_classes, int(SpanClass.NONE)),
        span_texts=row_builder.build_rows(tf.gather(text.span_texts, flat.token_indices), ""),
        partner_indices=row_builder.build_rows(partner_indices, -1),
        case_styles=case_styles,
        accelerators=text.accelerators,
    )


def create_lookup_table(tokens: list[str], default_id: int) -> tf.lookup.StaticHashTable:
    """Return a table that maps each of `tokens` to its index, and other strings to `default_id`."""
    initializer = tf.lookup.KeyValueTensorInitializer(tf.constant(tokens), tf.range(len(tokens)))
    return tf.lookup.StaticHashTable(initializer, default_id)
