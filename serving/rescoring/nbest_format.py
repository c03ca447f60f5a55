"""Reads and writes Moses' n-best format. This module must not import TensorFlow.

Each line is `number ||| text ||| features ||| total`, where `number` counts sentences from 0.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from backwords.trainer.utils.errors import InputError

FEATURE_NAME = "Backwords0="
SEPARATOR = "|||"
ESCAPED_SEPARATOR = "&#124;" * 3  # as Moses escapes it
MAX_LIST_ENTRIES = 100_000
MAX_LIST_CHARACTERS = 128 << 20
MAX_NUMBER_DIGITS = 19


class NBestEntry(NamedTuple):
    """One hypothesis of an n-best list."""

    text: str
    features: str
    total: float  # the score by which the list is ranked
    extra_fields: list[str]  # such as word alignments

    @property
    def character_count(self) -> int:
        """The total length of the string fields."""
        return len(self.text) + len(self.features) + sum(map(len, self.extra_fields))


class NBestList(NamedTuple):
    """The hypotheses for one source line."""

    sentence_index: int  # the index of the source line, from 0
    source: str
    entries: list[NBestEntry]  # empty for a blank source line that the file omits


def format_entry(sentence_index: int, entry: NBestEntry) -> str:
    """Return the n-best line of `entry`, a hypothesis for the sentence at `sentence_index`."""
    text = entry.text.replace(SEPARATOR, ESCAPED_SEPARATOR)
    fields = [str(sentence_index), text, entry.features, f"{entry.total:.4f}", *entry.extra_fields]
    return f" {SEPARATOR} ".join(fields)


def format_hypothesis(sentence_index: int, text: str, log_prob: float, total: float) -> str:
    """Return the n-best line of `text`, with `log_prob` as its feature and `total` as its score."""
    features = f"{FEATURE_NAME} {log_prob:.4f}"
    entry = NBestEntry(text=text.strip(), features=features, total=total, extra_fields=[])
    return format_entry(sentence_index, entry)


def read_nbest_lists(
    sources: Iterable[str], nbest_lines: Iterable[str], source_name: str, nbest_name: str
) -> Iterator[NBestList]:
    """Yield the n-best list of each source line, holding one list in memory at a time.

    Args:
        sources: The source lines.
        nbest_lines: The lines of the n-best file, sorted by sentence.
        source_name: The name of the source file, for error messages.
        nbest_name: The name of the n-best file, for error messages.

    Raises:
        InputError: If a line is malformed, a list is too large, or the files do not correspond.
    """

    def create_empty_list(source_index: int, source: str) -> NBestList:
        if source.strip():
            raise InputError(
                f"{nbest_name} has no list for line {source_index + 1} of {source_name}. Each "
                "nonblank line needs one, and sentence numbers start at 0."
            )
        return NBestList(source_index, source, [])

    remaining_sources = enumerate(sources)
    consumed_source_count = 0
    parsed_lines = (
        _parse_line(line, line_number, nbest_name)
        for line_number, line in enumerate(nbest_lines, 1)
        if line.strip()
    )
    for sentence_index, group in groupby(parsed_lines, key=itemgetter(0)):
        if sentence_index < consumed_source_count:
            raise InputError(
                f"In {nbest_name}, sentence {sentence_index} is out of order. "
                "Sort the file by sentence number."
            )
        entries = _collect_entries((entry for _, entry in group), sentence_index, nbest_name)
        for source_index, source in remaining_sources:
            consumed_source_count += 1
            if source_index == sentence_index:
                yield NBestList(sentence_index, source, entries)
                break
            yield create_empty_list(source_index, source)
        else:
            raise InputError(
                f"{nbest_name} has a list for sentence {sentence_index}, counting from 0, but "
                f"{source_name} has only {consumed_source_count} lines."
            )
    for source_index, source in remaining_sources:
        yield create_empty_list(source_index, source)


def _collect_entries(
    entries: Iterable[NBestEntry], sentence_index: int, nbest_name: str
) -> list[NBestEntry]:
    """Return `entries` as a list, or raise `InputError` as soon as it exceeds a size limit."""
    collected_entries = []
    character_count = 0
    for entry in entries:
        collected_entries.append(entry)
        character_count += entry.character_count
        if len(collected_entries) > MAX_LIST_ENTRIES or character_count > MAX_LIST_CHARACTERS:
            raise InputError(
                f"In {nbest_name}, list {sentence_index} exceeds the limit of {MAX_LIST_ENTRIES:,} "
                f"entries or {MAX_LIST_CHARACTERS:,} characters. Keep only its best entries."
            )
    return collected_entries


def _parse_line(line: str, line_number: int, nbest_name: str) -> tuple[int, NBestEntry]:
    """Return the sentence index and the entry that `line` holds."""

    def create_error(reason: str) -> InputError:
        return InputError(
            f"{nbest_name}, line {line_number}, is not `number ||| text ||| features ||| total`: "
            f"{reason}."
        )

    fields = [field.strip() for field in line.split(SEPARATOR)]
    if len(fields) < 4:
        raise create_error(f"it has only {len(fields)} of the four fields: {line[:80]!r}")
    number_field, text, features, total_field, *extra_fields = fields
    if not number_field.isdecimal() or len(number_field) > MAX_NUMBER_DIGITS:
        raise create_error(f"{number_field[:40]!r} is not a sentence number")
    try:
        total = float(total_field)
    except ValueError:
        total = math.nan
    # -inf is valid: rescoring writes it for an entry that the model rejected.
    if math.isnan(total) or total == math.inf:
        raise create_error(f"the total {total_field[:40]!r} is not a number such as -1.5")
    entry = NBestEntry(text=text, features=features, total=total, extra_fields=extra_fields)
    return int(number_field), entry
