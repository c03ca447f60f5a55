"""Separates symbols from their neighbors, and marks each side that had no space with a joiner."""

import tensorflow as tf

from backwords.trainer.tokenizers.constants import JOINER

_LEFT_MARKER = f"\t{JOINER}"
_RIGHT_MARKER = f"{JOINER}\t"
# A marker beside a space or at either end of the line joins nothing.
_REDUNDANT_MARKER_PATTERN = (
    f"{_RIGHT_MARKER} {_LEFT_MARKER}|{_RIGHT_MARKER} | {_LEFT_MARKER}"
    f"|^{_LEFT_MARKER}|{_RIGHT_MARKER}$"
)


def mark_joiners(text: tf.Tensor, symbol_pattern: str) -> tf.Tensor:
    """Return `text` [B] with a tab and `JOINER` wherever a `symbol_pattern` match has no space.

    `text` must have normalized whitespace. Splitting the result at ASCII whitespace gives
    the tokens.
    """
    marked = tf.strings.regex_replace(text, symbol_pattern, rf"{_LEFT_MARKER}\0{_RIGHT_MARKER}")
    marked = tf.strings.regex_replace(marked, _REDUNDANT_MARKER_PATTERN, " ")
    # Of two adjacent symbols only the second keeps its joiner, so that "." is the same token after
    # ")" and after a word.
    return tf.strings.regex_replace(marked, _RIGHT_MARKER + _LEFT_MARKER, _LEFT_MARKER)
