"""Normalizes text, splits it into tokens and joins tokens into text.

Everything is a TensorFlow op, so that the Beam pipeline and the SavedModel share one tokenizer.

A token is a word or a symbol. A word is a run of letters and digits. A symbol is any other single
character, or a run in a script that is written without spaces. A symbol carries `JOINER` on each
side where no space separated it from its neighbor, so detokenization is lossless in any language.
"""

import tensorflow as tf

from backwords.trainer.text.character_classes import UNSPACED_SCRIPTS
from backwords.trainer.text.joiners import mark_joiners
from backwords.trainer.tokenizers.constants import JOINER, WHITESPACE_PATTERN
from backwords.trainer.tokenizers.text_ops import NORMALIZE_LIBRARY, load_text_ops

_NORMALIZE_OPS = load_text_ops(NORMALIZE_LIBRARY)

_WORD_CHARACTERS = r"\p{L}\p{N}\p{M}"
# Corpora that Moses has tokenized escape some characters as XML entities.
_SYMBOL_PATTERN = rf"&(?:amp|apos|quot|lt|gt);|[{UNSPACED_SCRIPTS}]+|[^{_WORD_CHARACTERS} ]"


def normalize_text(text: tf.Tensor) -> tf.Tensor:
    """Return `text` [B] in Unicode NFC, stripped, with each run of whitespace as one space."""
    composed = _NORMALIZE_OPS.normalize_utf8(text, "NFC")
    return tf.strings.strip(tf.strings.regex_replace(composed, WHITESPACE_PATTERN, " "))


def is_uppercase(text: tf.Tensor) -> tf.Tensor:
    """Return whether each string of `text` has only uppercase letters, two of them adjacent."""
    uppercase_or_nonletters = r"[\p{Lu}\PL]*"
    pattern = rf"{uppercase_or_nonletters}\p{{Lu}}{{2}}{uppercase_or_nonletters}"
    return tf.strings.regex_full_match(text, pattern)


def split_tokens(normalized_text: tf.Tensor) -> tf.RaggedTensor:
    """Return the tokens [B, (tokens)] of each line of `normalized_text` [B]."""
    marked = mark_joiners(normalized_text, _SYMBOL_PATTERN)
    tokens = tf.raw_ops.StringSplitV2(input=marked, sep="")
    return tf.RaggedTensor.from_value_rowids(
        tokens.values, tokens.indices[:, 0], tokens.shape[0], validate=False
    )


def join_tokens(tokens: tf.Tensor) -> tf.Tensor:
    """Return the text [...] of `tokens` [..., T], which are padded with empty strings."""
    text = tf.strings.reduce_join(tokens, axis=-1, separator=" ")
    text = tf.strings.regex_replace(text, "  +", " ")
    return tf.strings.strip(tf.strings.regex_replace(text, f" ?{JOINER} ?", ""))
