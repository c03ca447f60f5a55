"""Finds pairs whose numbers disagree.

A number that only one side has may be a word on the other. So a pair disagrees only if each side
has a number that the other lacks. Numbers are compared by their digits without leading and trailing
zeros, so that separators and scale words (million, lakh, 万) make no difference.
"""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backwords.components.ingestion.line_bytes import TEXT_COLUMNS

BUDDHIST_ERA_OFFSET = 543
YEARS = range(1900, 2100)

_MYRIAD_UNITS = "万萬億亿兆만억조"
_NUMBER_PATTERN = re.compile(
    rf"\d+(?:(?:[.,:'’٫٬．，千천]|[{_MYRIAD_UNITS}] ?|,?[ \u00a0\u202f](?=\d{{3}}(?!\d)))\d+)*"
)
_DIGITS_PATTERN = re.compile(r"\d+")
_MYRIAD_GROUP_PATTERN = re.compile(rf"[{_MYRIAD_UNITS}] ?(\d+)")
# Numbers that a translation need not repeat: months, which most languages name, and the 12-hour
# times and imperial measures that it converts.
_EXEMPT_PATTERN = re.compile(
    r"(?<!\d)\d\d? ?[月월]|háng \d\d?(?!\d)"
    r"|(?<![\d.,])\d[\d.,]*(?:(?: to | and |[-–])\d[\d.,]*)?[ -]?(?:square |sq |cubic )?"
    r"(?:miles?|mph|inch(?:es)?|foot|feet|ft|yards?|acres?|gallons?|ounces?|oz|pounds?|lbs?|stone"
    r"|°? ?F|degrees)\b"
    r"|(?<![\d.:])\d\d?(?:[.:]\d\d)? ?(?i:p\.?m|o['’]clock)\b"
)


class _Number(NamedTuple):
    """One number of a sentence, as strings of significant digits."""

    forms: set[str]  # of the whole number
    group_forms: list[set[str]]  # of each run of digits


def find_number_mismatches(pairs: pa.Table) -> np.ndarray:
    """Return a mask [N] of the N `pairs` in which each side has a number that the other lacks."""
    mismatch_mask = np.ones(len(pairs), bool)
    for column in TEXT_COLUMNS:
        has_digit = pc.match_substring_regex(pairs[column], r"\p{Nd}")
        mismatch_mask[mismatch_mask] = np.array(has_digit, bool)
        pairs = pairs.filter(has_digit)
    digits = [pc.replace_substring_regex(pairs[column], r"\P{Nd}+", "") for column in TEXT_COLUMNS]
    has_other_digits = pc.not_equal(*digits)
    mismatch_mask[mismatch_mask] = np.array(has_other_digits, bool)
    pairs = pairs.filter(has_other_digits)
    rows = zip(pairs["source"].to_pylist(), pairs["target"].to_pylist(), strict=True)
    mismatch_mask[mismatch_mask] = [_has_mismatch(source, target) for source, target in rows]
    return mismatch_mask


def _has_mismatch(source: str, target: str) -> bool:
    return _has_unmatched_number(source, target) and _has_unmatched_number(target, source)


def _has_unmatched_number(line: str, other_line: str) -> bool:
    other_forms: set[str] = set()
    for number in _parse_numbers(other_line):
        other_forms.update(number.forms, *number.group_forms)
    other_forms.add("")  # one or two zeros, as in "10:00"
    return any(
        not number.forms & other_forms
        and not all(forms & other_forms for forms in number.group_forms)
        for number in _parse_numbers(_EXEMPT_PATTERN.sub(" ", line))
    )


def _parse_numbers(line: str) -> list[_Number]:
    numbers = []
    for text in _NUMBER_PATTERN.findall(line):
        if not text.isascii():
            text = "".join(str(unicodedata.decimal(character, character)) for character in text)
        padded_text = _MYRIAD_GROUP_PATTERN.sub(lambda match: match[1].zfill(4), text)
        forms = {re.sub(r"\D", "", spelling).strip("0") for spelling in (text, padded_text)}
        group_forms = [_list_equivalent_forms(group) for group in _DIGITS_PATTERN.findall(text)]
        numbers.append(_Number(forms, group_forms))
    return numbers


def _list_equivalent_forms(digits: str) -> set[str]:
    """Return the significant digits of `digits`, and of its other forms as a year."""
    if digits == "000":
        return {digits}  # thousands, which need a counterpart
    forms = {digits, digits.strip("0")}
    if len(digits) == 4 and int(digits) - BUDDHIST_ERA_OFFSET in YEARS:
        forms.add(str(int(digits) - BUDDHIST_ERA_OFFSET))
    elif len(digits) == 4 and int(digits) in YEARS:
        forms.add(digits[2:])  # as in "1950-53"
    return forms
