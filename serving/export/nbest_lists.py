"""Pads, deduplicates and combines the n-best lists of segments."""

from typing import NamedTuple

import tensorflow as tf

from backwords.serving.decoding.beam_state import NEGATIVE_INFINITY
from backwords.trainer.text.flags import merge_flags
from backwords.trainer.text.joining import join_nbest_segments
from backwords.trainer.text.segmentation import Segments


class NBestLists(NamedTuple):
    """The C best translations of each of B segments or lines, best first."""

    texts: tf.Tensor  # [B, C]
    log_probs: tf.Tensor  # [B, C]
    normalized_scores: tf.Tensor  # [B, C]
    flags: tf.Tensor  # [B, C]; `TranslationFlag` bit masks


NBEST_PADDING = NBestLists("", NEGATIVE_INFINITY, NEGATIVE_INFINITY, 0)


def mask_nbest_lists(nbest: NBestLists, keep_mask: tf.Tensor) -> NBestLists:
    """Return `nbest` with padding where `keep_mask` [B, C] is false."""
    fields = zip(nbest, NBEST_PADDING, strict=True)
    return NBestLists(*(tf.where(keep_mask, values, padding) for values, padding in fields))


def remove_duplicates(nbest: NBestLists) -> NBestLists:
    """Keep the best hypothesis of each text, since several subword sequences can give one text."""
    shape = tf.shape(nbest.texts)
    ranks = tf.range(shape[1])
    text_ids = tf.reshape(tf.unique(tf.reshape(nbest.texts, [-1])).idx, shape)
    is_same_text = text_ids[:, :, None] == text_ids[:, None]
    nbest = mask_nbest_lists(nbest, ~tf.reduce_any(is_same_text & (ranks[:, None] > ranks), 2))
    _, order = tf.math.top_k(nbest.normalized_scores, shape[1])
    return NBestLists(*(tf.gather(values, order, batch_dims=1) for values in nbest))


def join_nbest_lists(segments: Segments, nbest: NBestLists, row_mask: tf.Tensor) -> NBestLists:
    """Return the lists of the B lines of `segments`, given the lists `nbest` of the segments.

    Entry r of a line joins entry r of each segment, or the last entry of a shorter list. A line
    without segments is its own only entry. The list is empty where `row_mask` [B] is false.
    """
    line_indices = segments.line_indices
    line_count = tf.size(row_mask)
    ranks = tf.range(tf.shape(nbest.texts)[1])
    counts = tf.math.count_nonzero(nbest.texts != "", 1, dtype=tf.int32)
    indices = tf.minimum(ranks, tf.maximum(counts - 1, 0)[:, None])
    nbest = NBestLists(*(tf.gather(values, indices, batch_dims=1) for values in nbest))
    lines = NBestLists(
        texts=join_nbest_segments(segments, nbest.texts),
        log_probs=tf.math.unsorted_segment_sum(nbest.log_probs, line_indices, line_count),
        normalized_scores=tf.math.unsorted_segment_sum(
            nbest.normalized_scores, line_indices, line_count
        ),
        flags=merge_flags(nbest.flags, line_indices, line_count),
    )
    line_counts = tf.maximum(tf.math.unsorted_segment_max(counts, line_indices, line_count), 1)
    keep_mask = row_mask[:, None] & (ranks < line_counts[:, None]) & (lines.texts != "")
    return mask_nbest_lists(lines, keep_mask)
