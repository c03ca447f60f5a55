"""Finds the source span that each span of a reference translation copies."""

from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.text.constants import NumberForm, SpanClass
from backwords.trainer.text.numbers import strip_separators
from backwords.trainer.text.protection import ProtectedText
from backwords.trainer.text.string_ops import (
    assign_group_ids,
    find_indices,
    rank_within_groups,
    scatter_values,
)


class SpanAlignment(NamedTuple):
    """The copies between K source tokens and L target tokens."""

    source_indices: tf.Tensor  # [L] the index in its row of the source span, or -1
    number_forms: tf.Tensor  # [L] NumberForm
    is_aligned: tf.Tensor  # [K] whether a target span copies this token


def align_spans(
    source: ProtectedText, target: ProtectedText, localized: tf.Tensor
) -> SpanAlignment:
    """Align the n-th occurrence of each span in a row of `target` with the n-th in `source`.

    Numbers match by their digits and sign. `localized` [K] is the result of `localize_numbers`
    for `source.span_texts`. A number is LOCALIZED if the target and that form both differ from
    the source, so the kind of space that a translator typed does not matter.
    """
    source_spans, source_rows, source_keys = _list_spans(source)
    target_spans, target_rows, target_keys = _list_spans(target)
    span_count = tf.size(source_spans)
    group_ids = assign_group_ids(
        tf.concat([source_rows, target_rows], 0), tf.concat([source_keys, target_keys], 0)
    )
    ranks = [rank_within_groups(ids) for ids in (group_ids[:span_count], group_ids[span_count:])]
    # Ids are assigned in order of first occurrence, so a source span's id is its own index.
    matches = assign_group_ids(group_ids, tf.concat(ranks, 0))[span_count:]
    is_copy = matches < span_count
    copies = tf.boolean_mask(target_spans, is_copy)
    originals = tf.gather(source_spans, tf.boolean_mask(matches, is_copy))

    row_starts = tf.gather(source.tokens.row_splits, tf.boolean_mask(target_rows, is_copy))
    is_localized = tf.gather(localized != source.span_texts, originals) & (
        tf.gather(source.tokens.values, originals) != tf.gather(target.tokens.values, copies)
    )
    forms = tf.where(is_localized, int(NumberForm.LOCALIZED), int(NumberForm.VERBATIM))
    zeros = tf.zeros_like(target.classes)
    return SpanAlignment(
        source_indices=scatter_values(zeros - 1, copies, originals - tf.cast(row_starts, tf.int32)),
        number_forms=scatter_values(zeros, copies, forms),
        is_aligned=scatter_values(tf.zeros_like(source.classes), originals, copies + 1) > 0,
    )


def _list_spans(text: ProtectedText) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the flat token index, the row and the comparison key of each span of `text`."""
    indices = find_indices(text.classes != SpanClass.NONE)
    spans = tf.gather(text.tokens.values, indices)
    is_number = tf.gather(text.classes, indices) == SpanClass.NUMBER
    keys = tf.where(is_number, strip_separators(spans), spans)
    return indices, tf.gather(text.tokens.value_rowids(), indices), keys
