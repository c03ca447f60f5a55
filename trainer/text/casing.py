"""Lets a source in capitals or in Title Case translate as its plain form does."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from backwords.trainer.text.constants import CaseStyle, SpanClass
from backwords.trainer.text.locales import get_base_language
from backwords.trainer.text.protection import ProtectedText
from backwords.trainer.text.string_ops import (
    compute_if_any,
    find_indices,
    match_prefix,
    match_suffix,
    scatter_values,
    shift_right,
)

_DOTTED_I_LANGUAGES = ("tr", "az")
_UPPER_CASE = r"[\p{Lu}\PL]*\p{Lu}{2}[\p{Lu}\PL]*"
# Title Case, an English convention, leaves these in lower case.
_MINOR_WORDS = "an?|and|as|at|but|by|for|from|in|into|nor|of|on|or|the|to|vs|with"


def detect_case_styles(masked_text: tf.Tensor) -> tf.Tensor:
    """Return the CaseStyle [S] of each segment of `masked_text` [S], whose spans do not count."""
    # One letter for each word keeps the large Unicode classes out of the pattern for titles.
    shapes = tf.strings.regex_replace(masked_text, r"\p{Lu}[\pL\pM'-]*", "A")
    shapes = tf.strings.regex_replace(shapes, rf"\b(?:{_MINOR_WORDS})\b|[^\pL]+", "")
    # "In May." is a sentence with a name, where "Open File" is a label.
    is_title = tf.strings.regex_full_match(shapes, "A{3,}") | (
        (shapes == "AA") & ~match_suffix(masked_text, "[.,!?]")
    )
    styles = tf.where(is_title, int(CaseStyle.TITLE), int(CaseStyle.PLAIN))
    is_upper = tf.strings.regex_full_match(masked_text, _UPPER_CASE)
    return tf.where(is_upper, int(CaseStyle.UPPER), styles)


def _compute_equal_costs(words: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(words, tf.int32)


def recase_tokens(
    source: ProtectedText,
    case_styles: tf.Tensor,
    *,
    source_languages: Sequence[str],
    compute_costs: Callable[[tf.Tensor], tf.Tensor] = _compute_equal_costs,
) -> tf.RaggedTensor:
    """Return the tokens of `source` in sentence case where `case_styles` [S] is not PLAIN.

    `compute_costs` maps words [M] to integers [M], such as their numbers of subwords. Each word
    takes the cheapest of its lower-case, capitalized and original forms, so names keep their
    capitals. `source_languages` decide whether "I" lowers to a dotless letter.
    """
    languages = {get_base_language(language) for language in source_languages}
    has_dotless_i = bool(languages) and languages <= set(_DOTTED_I_LANGUAGES)
    tokens = source.tokens

    def recase_words() -> tf.Tensor:
        rows = tokens.value_rowids()
        styles = tf.gather(case_styles, rows)
        is_word = (source.classes == SpanClass.NONE) & match_prefix(tokens.values, r"\p{Lu}")
        indices = find_indices(is_word & (styles != CaseStyle.PLAIN))
        words = tf.gather(tokens.values, indices)
        lowered = _lower_text(words, has_dotless_i)
        initials = tf.strings.substr(words, 0, 1, unit="UTF8_CHAR")
        capitalized = initials + tf.strings.regex_replace(lowered, "^.", "")

        word_rows = tf.gather(rows, indices)
        is_first = word_rows != shift_right(word_rows, -1)
        # The first of equally cheap forms wins.
        forms = tf.stack([tf.where(is_first, capitalized, lowered), capitalized, lowered, words], 1)
        costs = tf.reshape(compute_costs(tf.reshape(forms, [-1])), [-1, 4])
        choices = tf.argmin(tf.cast(costs, tf.int32) * 4 + tf.range(4), 1)
        recased = tf.gather(forms, choices, batch_dims=1)
        # In a title, an acronym or a name such as "McCoy" is already in its plain form.
        is_title = tf.gather(styles, indices) == CaseStyle.TITLE
        recased = tf.where(is_title & (words != capitalized), words, recased)
        return scatter_values(tokens.values, indices, recased)

    return tokens.with_values(
        compute_if_any(case_styles != CaseStyle.PLAIN, recase_words, tokens.values)
    )


def apply_case_styles(
    masked_text: tf.Tensor, case_styles: tf.Tensor, languages: tf.Tensor
) -> tf.Tensor:
    """Return `masked_text` [N] in the capitals of `languages` [N] where `case_styles` is UPPER."""
    is_upper = case_styles == CaseStyle.UPPER

    def convert_to_upper() -> tf.Tensor:
        has_dotted_i = tf.strings.regex_full_match(
            languages, f"(?i)(?:{'|'.join(_DOTTED_I_LANGUAGES)})(?:[-_].*)?"
        )
        text = tf.where(has_dotted_i, tf.strings.regex_replace(masked_text, "i", "İ"), masked_text)
        text = tf.strings.upper(text, "utf-8")
        for entity in ("&apos;", "&quot;"):
            text = tf.strings.regex_replace(text, entity.upper(), entity)
        return tf.where(is_upper, text, masked_text)

    return compute_if_any(is_upper, convert_to_upper, masked_text)


def _lower_text(text: tf.Tensor, has_dotless_i: bool) -> tf.Tensor:
    if has_dotless_i:
        text = tf.strings.regex_replace(text, "I", "ı")
    return tf.strings.lower(tf.strings.regex_replace(text, "İ", "i"), "utf-8")
