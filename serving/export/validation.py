"""Rejects the lines of a request that are too long or are not UTF-8, inside the graph."""

import tensorflow as tf

from backwords.serving.settings import MAX_LINE_BYTES, LineStatus


def validate_text(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `text` [B] with rejected lines blank, and the status of each line."""
    is_too_long = tf.strings.length(text) > MAX_LINE_BYTES
    text = tf.where(is_too_long, "", text)
    status = tf.where(is_too_long, int(LineStatus.TOO_LONG), int(LineStatus.OK))
    is_invalid_utf8 = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8") != text
    status = reject_rows(status, is_invalid_utf8, LineStatus.NOT_UTF8)
    return tf.where(is_invalid_utf8, "", text), status


def reject_rows(status: tf.Tensor, invalid_mask: tf.Tensor, reason: LineStatus) -> tf.Tensor:
    """Return `status` [B] with `reason` in each row of `invalid_mask` [B] that was still OK."""
    return tf.where((status == LineStatus.OK) & invalid_mask, int(reason), status)
