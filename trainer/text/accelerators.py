"""Removes a menu accelerator, as in "E&xit" or "_File", and puts it into the translation."""

import tensorflow as tf

from backwords.trainer.text.character_classes import EXTENDED_LETTERS
from backwords.trainer.text.constants import SPAN_MASK
from backwords.trainer.text.string_ops import (
    compute_if_any,
    count_by_row,
    match_substring,
    split_matches,
)
from backwords.trainer.tokenizers.constants import MOSES_ESCAPE

_LETTER = f"[a-zA-Z{EXTENDED_LETTERS}]"
# One mark, at the start of a word or before a lower-case letter: "R&D" has no accelerator.
_LABEL = (
    rf"(?:(?:[^&_]*[^&_a-zA-Z0-9{EXTENDED_LETTERS}{SPAN_MASK}])?[&_]{_LETTER}"
    rf"|[^&_]*{_LETTER}(?:&\p{{Ll}}|_{_LETTER}))"
    r"(?:[^&_]|&&|& )*"
)


def remove_accelerators(masked_text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `masked_text` [S] without accelerator marks, and each mark with its key, or ""."""

    def extract_accelerators() -> tuple[tf.Tensor, tf.Tensor]:
        # A literal ampersand may come before the accelerator: "Find && &Replace".
        label = tf.strings.regex_replace(masked_text, f"&&|& |{MOSES_ESCAPE}", " ")
        is_label = tf.strings.regex_full_match(label, _LABEL)
        accelerators = tf.strings.regex_replace(label, "^[^&_]*([&_].).*", r"\1")
        plain_text = tf.strings.regex_replace(masked_text, f"(&&|& |{MOSES_ESCAPE})|[&_]", r"\1")
        return tf.where(is_label, plain_text, masked_text), tf.where(is_label, accelerators, "")

    return compute_if_any(
        match_substring(masked_text, "[&_]"),
        extract_accelerators,
        (masked_text, tf.zeros_like(masked_text)),
    )


def insert_accelerators(masked_text: tf.Tensor, accelerators: tf.Tensor) -> tf.Tensor:
    """Return `masked_text` [N] with each of `accelerators` [N] that is not "" marked once.

    The mark precedes the source's key if the text has that letter, and otherwise its first
    letter. Text in a script without keys gets the conventional suffix, as in "終了(&X)".
    """

    def mark_keys() -> tf.Tensor:
        marks = tf.strings.substr(accelerators, 0, 1)
        keys = tf.strings.lower(tf.strings.regex_replace(accelerators, "^.", ""), "utf-8")
        # A mark that the network wrote would be a second accelerator.
        text = tf.strings.regex_replace(masked_text, f"(&&|{MOSES_ESCAPE})|[&_]+([^ ])", r"\1\2")
        pieces = split_matches(text, r"[\p{Lu}\p{Ll}]")
        is_key = tf.strings.lower(pieces.values, "utf-8") == tf.gather(keys, pieces.rows)
        has_key = count_by_row(is_key, pieces.rows, pieces.row_count) > 0
        is_candidate = pieces.is_match & (is_key | ~tf.gather(has_key, pieces.rows))
        first_columns = tf.math.unsorted_segment_min(
            tf.where(is_candidate, pieces.columns, tf.int32.max), pieces.rows, pieces.row_count
        )
        is_marked = pieces.columns == tf.gather(first_columns, pieces.rows)
        prefixes = tf.where(is_marked, tf.gather(marks, pieces.rows), "")
        suffixes = "(" + tf.strings.upper(accelerators, "utf-8") + ")"
        marked_text = pieces.join_rows(prefixes + pieces.values)
        marked_text += tf.where(first_columns == tf.int32.max, suffixes, "")
        return tf.where(accelerators == "", masked_text, marked_text)

    return compute_if_any(accelerators != "", mark_keys, masked_text)
