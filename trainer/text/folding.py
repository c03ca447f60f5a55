"""Normalizes the text between spans."""

import tensorflow as tf

from backwords.trainer.text.character_classes import (
    APOSTROPHE_VARIANTS,
    BREAKING_SPACES,
    CONTROLS,
    INVISIBLES,
    LINE_BREAKS,
    NO_BREAK_SPACES,
    WHITESPACE,
)
from backwords.trainer.tokenizers.text_ops import NORMALIZE_LIBRARY, load_text_ops

_TEXT_OPS = load_text_ops(NORMALIZE_LIBRARY)


def fold_source(text: tf.Tensor) -> tf.Tensor:
    """Return `text` in NFC, with plain apostrophes, single spaces and no invisible characters."""
    text = tf.strings.regex_replace(_compose_visible(text), f"[{APOSTROPHE_VARIANTS}]", "'")
    return tf.strings.strip(tf.strings.regex_replace(text, f"[{WHITESPACE}]+", " "))


def normalize_target(text: tf.Tensor) -> tf.Tensor:
    """Return `text` as `fold_source` does, but with its apostrophes and inner no-break spaces."""
    text = tf.strings.regex_replace(
        _compose_visible(text), f"[{BREAKING_SPACES}{LINE_BREAKS}{CONTROLS}]+", " "
    )
    space = f"[ {NO_BREAK_SPACES}]"
    return tf.strings.regex_replace(
        text, f"^{space}+|{space}+$| ?([{NO_BREAK_SPACES}]){space}*", r"\1"
    )


def _compose_visible(text: tf.Tensor) -> tf.Tensor:
    return _TEXT_OPS.normalize_utf8(tf.strings.regex_replace(text, f"[{INVISIBLES}]", ""), "NFC")
