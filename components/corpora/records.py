"""The records that corpus readers accept and return."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backwords.trainer.utils.errors import InputError

MAX_BLOCK_PAIRS = 10_000
MAX_BLOCK_CHARACTERS = 2 << 20

# A (source, target) sentence pair, or the reason why an entry of the file was skipped.
CorpusEntry = tuple[str, str] | str


class LayoutError(InputError):
    """The columns of a table that hold the requested languages cannot be identified."""


class OtherLanguagesError(LayoutError):
    """A file states languages other than the requested pair."""


class ByteRange(NamedTuple):
    """A range of whole lines in a file. The default range is the whole file."""

    path: str
    start: int = 0  # byte offset
    end: int | None = None  # exclusive byte offset; None for the end of the file
    preceding_line_count: int = 0


class CorpusSlice(NamedTuple):
    """A part of a corpus that one worker can read independently."""

    byte_ranges: tuple[ByteRange, ...]  # source and target, or one file that contains both
    languages: tuple[str, str]  # requested source and target language
    encoding: str
    # Whether a glob, directory or archive selected the file, which may then be unrelated.
    is_optional: bool = False


@dataclass(frozen=True)
class MalformedRow:
    """A table row with too many cells, so that its source and target cannot be identified."""

    location: str  # path and line number
    cells: list[str]


class PairBlock(NamedTuple):
    """Consecutive sentence pairs of a corpus, before normalization and filtering."""

    sources: list[str]
    targets: list[str]
    skipped: dict[str, int]  # number of entries that the file format excludes, by reason
    malformed_rows: Sequence[MalformedRow] = ()


def is_block_full(pair_count: int, character_count: int) -> bool:
    """Return whether `pair_count` or `character_count` has reached the limit for a block."""
    return pair_count >= MAX_BLOCK_PAIRS or character_count >= MAX_BLOCK_CHARACTERS


def group_into_blocks(entries: Iterable[CorpusEntry | MalformedRow]) -> Iterator[PairBlock]:
    """Yield `entries` in order as blocks of bounded size, counting skipped entries by reason."""
    remaining_entries = iter(entries)
    while (block := _read_block(remaining_entries)) is not None:
        yield block


def _read_block(entries: Iterator[CorpusEntry | MalformedRow]) -> PairBlock | None:
    """Consume `entries` until a block is full. Return None if `entries` is exhausted."""
    sources: list[str] = []
    targets: list[str] = []
    skipped: Counter[str] = Counter()
    malformed_rows: list[MalformedRow] = []
    pair_count = 0
    character_count = 0
    for entry in entries:
        if isinstance(entry, tuple):
            source, target = entry
            sources.append(source)
            targets.append(target)
            character_count += len(source) + len(target)
        elif isinstance(entry, MalformedRow):
            malformed_rows.append(entry)
            character_count += len(entry.cells) + sum(map(len, entry.cells))
        else:
            skipped[entry] += 1
            continue
        pair_count += 1
        if is_block_full(pair_count, character_count):
            break
    if not pair_count and not skipped:
        return None
    return PairBlock(
        sources=sources, targets=targets, skipped=dict(skipped), malformed_rows=malformed_rows
    )
