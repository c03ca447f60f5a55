"""Turns the output of the search into text, with the protected spans written back."""

import tensorflow as tf

from backwords.trainer.text.accelerators import insert_accelerators
from backwords.trainer.text.casing import apply_case_styles
from backwords.trainer.text.constants import SPAN_MASK
from backwords.trainer.text.folding import normalize_target
from backwords.trainer.text.spans import remove_markers, unmask_spans
from backwords.trainer.text.string_ops import (
    compute_if_any,
)
from backwords.trainer.tokenizers.constants import JOINER

# A single byte, so that no sequence of byte pieces can assemble it once it is removed from each.
_SPAN_BYTE = "\x1c"


def restore_text(
    pieces: tf.Tensor,
    spans: tf.Tensor,
    *,
    case_styles: tf.Tensor,
    accelerators: tf.Tensor,
    languages: tf.Tensor,
) -> tf.Tensor:
    """Return the text [N] of N hypotheses.

    `pieces` [N, T] are concatenated, so a piece that starts a token starts with a space. Bytes
    that form no character are dropped. Where `spans` [N, T] is not "", it replaces the piece: it
    is one of `ProtectedText.span_texts`, or its localized form. `case_styles` [N] and
    `accelerators` [N] are those of the source, and `languages` [N] are target language tags.
    """
    is_span = spans != ""
    masks = tf.strings.regex_replace(spans, f"[^{JOINER}]+", _SPAN_BYTE)
    pieces = tf.strings.regex_replace(pieces, _SPAN_BYTE, "")
    text = tf.strings.reduce_join(tf.where(is_span, " " + masks + " ", pieces), axis=1)
    text = remove_markers(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8", "ignore"))
    text = tf.strings.regex_replace(text, _SPAN_BYTE, SPAN_MASK)
    text = normalize_target(tf.strings.regex_replace(text, f" *{JOINER}[ {JOINER}]*", ""))
    text = apply_case_styles(text, case_styles, languages)
    masked_text = insert_accelerators(text, accelerators)

    def write_spans() -> tf.Tensor:
        values = tf.strings.regex_replace(tf.boolean_mask(spans, is_span), JOINER, "")
        return unmask_spans(masked_text, values)

    return compute_if_any(is_span, write_spans, masked_text)
