"""Checks, from the text alone, what the text pipeline and the search guarantee together."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.text.constants import SpanClass, Violation
from backwords.trainer.text.numbers import strip_separators
from backwords.trainer.text.spans import label_spans, split_spans


class _Span(NamedTuple):
    text: str  # of a number, only its sign and digits
    span_class: SpanClass


def check_invariants(sources: Sequence[str], translations: Sequence[str]) -> list[Violation]:
    """Return the invariants that each of `translations` breaks, given its line of `sources`."""
    rows = zip(sources, translations, _list_spans(sources), _list_spans(translations), strict=True)
    violations = []
    for source, translation, source_spans, target_spans in rows:
        violation = _compare_spans(source_spans, target_spans, translation)
        if _extract_layout(source) != _extract_layout(translation):
            violation |= Violation.WHITESPACE
        violations.append(violation)
    return violations


def _list_spans(lines: Sequence[str]) -> list[list[_Span]]:
    pieces = split_spans(tf.constant(list(lines), tf.string))
    classes = label_spans(pieces).classes
    texts = tf.where(classes == SpanClass.NUMBER, strip_separators(pieces.values), pieces.values)
    spans: list[list[_Span]] = [[] for _ in lines]
    for row, text, span_class in zip(
        pieces.rows.numpy(), texts.numpy(), classes.numpy(), strict=True
    ):
        if span_class != SpanClass.NONE:
            spans[row].append(_Span(text.decode(), SpanClass(span_class)))
    return spans


def _compare_spans(source: list[_Span], target: list[_Span], translation: str) -> Violation:
    """Return the violations among the spans `source` and `target`, those of `translation`."""
    violation = Violation(0)
    source_counts = Counter(span.text for span in source)
    target_counts = Counter(span.text for span in target)
    for text, span_class in set(source):
        if span_class == SpanClass.NUMBER:
            # A translation may add a number, for one that the source spells out.
            if max(target_counts[text], _count_number(text, translation)) < source_counts[text]:
                violation |= Violation.NUMBERS
        # Beside other neighbors an intact span can match differently, so its text is counted too.
        elif not target_counts[text] <= source_counts[text] <= translation.count(text):
            violation |= Violation.SPANS

    source_arguments = _select_texts(source, SpanClass.ORDERED_VARIABLE)
    target_arguments = _select_texts(target, SpanClass.ORDERED_VARIABLE)
    if source_arguments != target_arguments:
        is_permutation = Counter(source_arguments) == Counter(target_arguments)
        violation |= Violation.ARGUMENT_ORDER if is_permutation else Violation.SPANS
    paired_tags = Counter(_select_texts(source, SpanClass.CLOSING_TAG))
    if paired_tags - Counter(_select_texts(target, SpanClass.CLOSING_TAG)):
        violation |= Violation.TAG_NESTING
    return violation


def _count_number(number: str, text: str) -> int:
    """Count the occurrences in `text` of `number`, a sign and digits, with any separators."""
    characters = ("[-−–]" if character == "-" else re.escape(character) for character in number)
    pattern = r"[.,'’٫٬\s]?".join(characters)
    return len(re.findall(rf"(?<!\d){pattern}(?!\d)", text))


def _select_texts(spans: list[_Span], span_class: SpanClass) -> list[str]:
    return [span.text for span in spans if span.span_class == span_class]


def _extract_layout(line: str) -> tuple[str, list[str], str]:
    """Return the leading whitespace of `line`, its line breaks and tabs, and the trailing one."""
    leading = line.removesuffix(line.lstrip())
    trailing = line.removeprefix(line.rstrip())
    return leading, re.findall("[\t-\r\x85\u2028\u2029]", line), trailing
