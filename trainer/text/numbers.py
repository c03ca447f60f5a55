"""Rewrites the separators of numbers from the source locale's to the target locale's."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
from babel.numbers import get_decimal_symbol, get_group_symbol

from backwords.trainer.text.locales import find_locale
from backwords.trainer.text.span_patterns import GROUP_SPACES, SIGNS
from backwords.trainer.text.string_ops import compute_if_any, split_matches

_SIGN = f"(?:[{SIGNS}][$€£¥]?)?"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IP_ADDRESS = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_INTERNATIONAL_PHONE_NUMBER = r"\+\d+(?: \d+){2,}"


class _Separators(NamedTuple):
    decimal: str
    group: str


def localize_numbers(
    spans: tf.Tensor,
    language_indices: tf.Tensor,
    *,
    source_languages: Sequence[str],
    target_languages: Sequence[str],
) -> tf.Tensor:
    """Return `spans` [K] with each quantity in the separators of its target language.

    `language_indices` [K] index `target_languages`. A span is unchanged unless it is a well-formed
    number in one of `source_languages` and has the same value in all that accept it. So dates,
    times, versions and phone numbers are unchanged, as is everything for an unknown language.
    """
    sources = [_find_separators(language) for language in source_languages]
    targets = [_find_separators(language) for language in target_languages]
    known_sources = {separators for separators in sources if separators}
    if not sources or None in sources:
        return spans

    def replace_separators() -> tf.Tensor:
        has_point = _match_quantities(spans, known_sources, ".")
        has_comma = _match_quantities(spans, known_sources, ",")
        is_quantity = has_point != has_comma
        is_quantity &= tf.gather([target is not None for target in targets], language_indices)
        is_quantity &= ~tf.strings.regex_full_match(
            spans, f"{_IP_ADDRESS}|{_INTERNATIONAL_PHONE_NUMBER}"
        )
        pieces = split_matches(tf.where(is_quantity, spans, ""), f"[.,'’{GROUP_SPACES}]")
        is_decimal = pieces.values == tf.gather(tf.where(has_point, ".", ","), pieces.rows)
        table = tf.constant([target or ("", "") for target in targets])
        symbols = tf.gather(table, tf.gather(language_indices, pieces.rows))
        separators = tf.where(is_decimal, symbols[:, 0], symbols[:, 1])
        localized = pieces.join_rows(tf.where(pieces.is_match, separators, pieces.values))
        return tf.where(is_quantity, localized, spans)

    has_separator = tf.strings.regex_full_match(spans, rf"{_SIGN}\d+\D\d.*")
    return compute_if_any(has_separator, replace_separators, spans)


def strip_separators(numbers: tf.Tensor) -> tf.Tensor:
    """Return the sign and digits of each of `numbers`, which all its forms have in common."""
    digits = tf.strings.regex_replace(numbers, f"[.,'’٫٬{GROUP_SPACES}]", "")
    return tf.strings.regex_replace(digits, "[−–]", "-")


def _find_separators(language: str) -> _Separators | None:
    locale = find_locale(language)
    if locale is None:
        return None
    return _Separators(get_decimal_symbol(locale), get_group_symbol(locale))


def _match_quantities(spans: tf.Tensor, sources: set[_Separators], decimal: str) -> tf.Tensor:
    """Return which `spans` [K] are numbers in one of the `sources` that use `decimal`."""
    groups = sorted(source.group for source in sources if source.decimal == decimal)
    if not groups:
        return tf.zeros_like(spans, tf.bool)
    # Wherever the decimal separator is a comma, a space may group digits.
    characters = "".join(groups) + (GROUP_SPACES if decimal == "," else "")
    if "'" in characters or "’" in characters:
        characters += "'’"
    grouped = rf"[1-9]\d{{0,2}}(?:[{characters}]\d{{3}})+"
    quantity = rf"{_SIGN}(?:0|[1-9]\d*|{grouped})(?:[{decimal}]\d+)?"
    return tf.strings.regex_full_match(spans, quantity)
