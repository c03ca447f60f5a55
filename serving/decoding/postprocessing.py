"""Converts the decoder's output: token ids to text, and attention weights to alignments."""

import tensorflow as tf

from backwords.serving.decoding.beam_state import CopyMode, DecodingOptions, decode_copies
from backwords.serving.decoding.source_batch import SourceBatch
from backwords.serving.decoding.span_table import SpanTable
from backwords.trainer.text.restoration import restore_text
from backwords.trainer.text.string_ops import compute_if_any
from backwords.trainer.tokenizers.constants import EOS_ID, JOINER
from backwords.trainer.tokenizers.pretokenizer import is_uppercase
from backwords.trainer.tokenizers.tokenized_batch import TokenizedBatch
from backwords.trainer.tokenizers.tokenizer import Tokenizer

# Restoration removes a zero-width space after it applies joiners, so a final joiner of a hypothesis
# cannot attach the text after this to a span.
_JOINER_DELIMITER = "\u200b"


def detokenize_hypotheses(
    token_ids: tf.Tensor,
    *,
    source: SourceBatch,
    source_text: tf.Tensor,
    tokenizer: Tokenizer,
    options: DecodingOptions,
) -> tf.Tensor:
    """Return the text [B, C] of each hypothesis of a model that does not protect spans.

    Args:
        token_ids: The result of beam search, [B, C, T].
        source: The B source sentences.
        source_text: Their normalized text, [B].
        tokenizer: The tokenizer that encoded `source`.
        options: The options of the search.
    """
    input_ids, positions = decode_copies(token_ids, options.padded_vocab_size)
    tokens = _gather_tokens(tokenizer.id_to_token, source, input_ids=input_ids, positions=positions)
    if options.copy_mode is not CopyMode.REQUIRED:
        return tokenizer.detokenize(tokens)
    omitted_tokens = _gather_omitted_copies(positions, source, options.source_is_reversed)
    text = tokenizer.detokenize(tf.concat([tokens, omitted_tokens], 2))
    return tf.where(is_uppercase(source_text)[:, None], tf.strings.upper(text, "utf-8"), text)


def restore_hypotheses(
    token_ids: tf.Tensor,
    *,
    source: SourceBatch,
    spans: SpanTable,
    case_styles: tf.Tensor,
    accelerators: tf.Tensor,
    languages: tf.Tensor,
    tokenizer: Tokenizer,
    options: DecodingOptions,
) -> tf.Tensor:
    """Return the text [B, C] of each hypothesis, with its `spans` and its copies written back.

    `case_styles`, `accelerators` and `languages` [B] are as in `restore_text`. The other arguments
    are those of `detokenize_hypotheses`.
    """
    batch_size, nbest_count, _ = tf.unstack(tf.shape(token_ids))
    source_length = tf.shape(source.ids)[1]
    input_ids, positions = decode_copies(token_ids, options.padded_vocab_size)
    is_span = positions >= source_length
    copy_positions = tf.where(is_span, -1, positions)
    pieces = _gather_tokens(
        tokenizer.id_to_piece, source, input_ids=input_ids, positions=copy_positions
    )

    def gather_spans() -> tf.Tensor:
        is_localized = tf.cast(input_ids == options.spans.placeholder_ids[-1], tf.int32)
        indices = is_localized * tf.shape(spans.texts)[2] + positions - source_length
        texts = tf.reshape(spans.texts, (batch_size, -1))
        return _gather_strings(texts, tf.where(is_span, indices, -1))

    def join_omitted_copies() -> tf.Tensor:
        # Out of their context, these tokens must not attach to what follows them.
        tokens = tf.strings.regex_replace(source.tokens, f"{JOINER}$", "")
        omitted_tokens = _gather_omitted_copies(
            copy_positions, source._replace(tokens=tokens), options.source_is_reversed
        )
        return _JOINER_DELIMITER + tf.strings.reduce_join(omitted_tokens, 2, keepdims=True)

    span_texts = compute_if_any(is_span, gather_spans, tf.zeros_like(pieces))
    if options.copy_mode is CopyMode.REQUIRED:
        blanks = tf.fill((batch_size, nbest_count, 1), "")
        omitted = compute_if_any(source.copy_mask > 0, join_omitted_copies, blanks)
        pieces = tf.concat([pieces, omitted], 2)
        span_texts = tf.concat([span_texts, blanks], 2)
    row_count = batch_size * nbest_count
    rows = tf.range(row_count) // nbest_count
    text = restore_text(
        tf.reshape(pieces, (row_count, -1)),
        tf.reshape(span_texts, (row_count, -1)),
        case_styles=tf.gather(case_styles, rows),
        accelerators=tf.gather(accelerators, rows),
        languages=tf.gather(languages, rows),
    )
    return tf.reshape(text, (batch_size, nbest_count))


def _gather_tokens(
    id_to_text: tf.Tensor, source: SourceBatch, *, input_ids: tf.Tensor, positions: tf.Tensor
) -> tf.Tensor:
    """Return the text [B, C, T] of `input_ids`, or of the source token at `positions` unless -1."""
    generated = tf.gather(id_to_text, tf.where(positions < 0, input_ids, EOS_ID))
    # The spaces keep a subword from attaching to a copied token.
    return generated + _gather_strings(" " + source.tokens + " ", positions)


def _gather_strings(strings: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Return the `strings` [B, X] at `indices` [B, C, T], and "" where an index is -1.

    A string can be very long, so it must not be gathered where it would be discarded.
    """
    padded = tf.pad(strings, ((0, 0), (1, 0)), constant_values="")
    return tf.gather(padded, indices + 1, batch_dims=1)


def _gather_omitted_copies(
    positions: tf.Tensor, source: SourceBatch, source_is_reversed: bool
) -> tf.Tensor:
    """Return the copyable tokens [B, C, S] that are not at `positions` [B, C, T], in text order."""
    batch_size, nbest_count, target_length = tf.unstack(tf.shape(positions))
    source_length = tf.shape(source.ids)[1]
    # Bin 0 collects the generated tokens, and is dropped.
    bins = tf.reshape(positions + 1, (-1, target_length))
    counts = tf.raw_ops.DenseBincount(input=bins, size=source_length + 1, weights=[])
    copy_counts = tf.reshape(counts[:, 1:], (batch_size, nbest_count, -1))
    indices = tf.where(source.copy_mask[:, None] > copy_counts, tf.range(source_length), -1)
    if source_is_reversed:
        indices = indices[:, :, ::-1]
    return _gather_strings(" " + source.tokens + " ", indices)


def compute_alignment(
    attention_weights: tf.Tensor, source: TokenizedBatch, target: TokenizedBatch
) -> tf.RaggedTensor:
    """Return for each token of `target` the index of its token in `source`, as [B, (tokens)].

    `attention_weights` [B, T, S] relate ids, and are summed over the subwords of each token.
    """
    source_one_hot = _create_id_to_token_matrix(source)
    target_one_hot = _create_id_to_token_matrix(target)
    token_weights = tf.matmul(target_one_hot, attention_weights @ source_one_hot, transpose_a=True)
    source_indices = tf.argmax(token_weights, 2, tf.int32)
    return tf.RaggedTensor.from_tensor(source_indices, target.tokens.row_lengths())


def _create_id_to_token_matrix(batch: TokenizedBatch) -> tf.Tensor:
    """Return a one-hot tensor [B, ids, tokens] that maps each id of `batch` to its token."""
    max_token_count = tf.cast(batch.tokens.bounding_shape(1), tf.int32)
    return tf.one_hot(batch.token_indices.to_tensor(-1), max_token_count)


def select_visible_tokens(batch: TokenizedBatch, row_mask: tf.Tensor) -> TokenizedBatch:
    """Return `batch` without lone joiners, and with no `tokens` where `row_mask` [B] is false."""
    tokens = batch.tokens
    keep_mask = tf.gather(row_mask, tokens.value_rowids()) & (tokens.values != JOINER)
    kept_counts = tf.concat([[0], tf.cumsum(tf.cast(keep_mask, tf.int64))], 0)
    row_splits = tf.gather(kept_counts, tokens.row_splits)
    id_rows = batch.token_indices.value_rowids()
    old_indices = tf.cast(batch.token_indices.values, tf.int64)
    flat_indices = tf.gather(tokens.row_splits, id_rows) + tf.maximum(old_indices, 0)
    is_kept = (old_indices >= 0) & tf.gather(tf.concat([keep_mask, [False]], 0), flat_indices)
    new_indices = tf.gather(kept_counts, flat_indices) - tf.gather(row_splits, id_rows)
    return batch._replace(
        tokens=tf.RaggedTensor.from_row_splits(
            tf.boolean_mask(tokens.values, keep_mask), row_splits, validate=False
        ),
        token_indices=batch.token_indices.with_values(
            tf.where(is_kept, tf.cast(new_indices, tf.int32), -1)
        ),
    )


def get_surface_tokens(batch: TokenizedBatch) -> tf.Tensor:
    """Return the tokens of `batch` without joiners, as [B, tokens] padded with empty strings."""
    return tf.strings.regex_replace(batch.tokens.to_tensor(), JOINER, "")
