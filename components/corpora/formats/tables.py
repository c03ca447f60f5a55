"""Reads the sentence pairs of a table, whatever the format that stores its rows."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from backwords.components.corpora.file_names import get_format
from backwords.components.corpora.formats.column_detection import (
    TableSample,
    compute_modal_width,
    detect_layout,
)
from backwords.components.corpora.formats.column_headers import parse_language_label
from backwords.components.corpora.language_tags import LOCALE_PATTERN, Direction, detect_direction
from backwords.components.corpora.records import (
    CorpusEntry,
    LayoutError,
    MalformedRow,
    OtherLanguagesError,
)
from backwords.trainer.utils.errors import InputError

SAMPLE_ROW_COUNT = 200
MAX_FIELD_DEPTH = 4


class Row(NamedTuple):
    """A table row, which may span several lines."""

    line_number: int  # of the first line, counted from 1
    cells: list[str]


def read_records(
    records: Iterator[dict[str, Any]], path: str, languages: tuple[str, str]
) -> Iterator[CorpusEntry | MalformedRow]:
    """Yield an entry for each of the `records` of `path`, in the direction of `languages`.

    The fields of the first records are the columns. A nested field is named by its path, such as
    `translation.en`.
    """
    flat_records = (dict(_flatten_fields(record)) for record in records)
    sample_records = list(islice(flat_records, SAMPLE_ROW_COUNT))
    header = list(dict.fromkeys(chain.from_iterable(sample_records)))
    rows = (
        Row(row_number, [record.get(name, "") for name in header])
        for row_number, record in enumerate(chain(sample_records, flat_records), 1)
    )
    yield from read_table(chain([Row(0, header)], rows), path, languages, has_field_names=True)


def format_cell(value: Any) -> str:
    """Return the text of the scalar `value`. A missing value, NaN or a container has none."""
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, bytes | list | dict) or value != value:
        return ""
    return str(value)


def read_table(
    rows: Iterable[Row],
    path: str,
    languages: tuple[str, str],
    *,
    has_field_names: bool = False,
    requires_header: bool = False,
) -> Iterator[CorpusEntry | MalformedRow]:
    """Yield an entry for each non-blank row, with sentence pairs in the direction of `languages`.

    A row with too many cells is a `MalformedRow`, except in a CSV file, where it raises
    `InputError`.

    Args:
        rows: The rows of the table.
        path: The file of the table, whose name may state its languages.
        languages: The source and target language.
        has_field_names: Whether the first row is known to name the columns.
        requires_header: Whether a table without a header raises `LayoutError`.
    """
    rows = (row for row in rows if any(map(str.strip, row.cells)))
    sample_rows = list(islice(rows, SAMPLE_ROW_COUNT))
    if len(sample_rows) <= has_field_names:
        return
    sample = TableSample(
        rows=[row.cells for row in sample_rows],
        line_numbers=[row.line_number for row in sample_rows],
        path=path,
        languages=languages,
        has_field_names=has_field_names,
    )
    header, first_data_row, text_columns, tag_columns = detect_layout(sample)
    if requires_header and not header:
        raise LayoutError(f"{path} has no header. Name its columns {' and '.join(languages)}.")
    source_column, target_column = text_columns
    width = len(header) if header else compute_modal_width(sample.rows)
    has_delimiters = get_format(path) != ".xlsx"  # Only a stray delimiter can shift a cell.
    has_tags = tag_columns != (None, None)
    has_single_tag = tag_columns[0] == tag_columns[1]
    other_languages = ""
    has_matching_row = False

    title_row_count = first_data_row - 1 if header else first_data_row
    yield from ["title row"] * title_row_count
    for line_number, cells in chain(sample_rows[first_data_row:], rows):
        if cells == header:  # Concatenated exports repeat the header.
            yield "repeated header"
            continue
        if len(cells) != width:
            if has_delimiters and any(map(str.strip, cells[width:])):
                yield _handle_extra_cells(Row(line_number, cells), width, path)
                continue
            cells += [""] * (width - len(cells))
        if not has_tags:
            yield cells[source_column], cells[target_column]
            continue
        tags = tuple("" if index is None else cells[index].strip() for index in tag_columns)
        direction = _detect_row_direction(tags, has_single_tag, languages)
        if direction is None:
            other_languages = " and ".join(filter(None, dict.fromkeys(tags)))
            yield "other languages"
            continue
        has_matching_row = True
        if direction is Direction.FORWARD:
            yield cells[source_column], cells[target_column]
        else:
            yield cells[target_column], cells[source_column]
    if other_languages and not has_matching_row:
        raise OtherLanguagesError(
            f"{path} has no row in {languages[0]} and {languages[1]}. Its rows specify other "
            f"languages, such as {other_languages}: check the language pair."
        )


def _handle_extra_cells(row: Row, width: int, path: str) -> MalformedRow:
    location = f"{path}, line {row.line_number}"
    if get_format(path) != ".csv":  # The extra cell is a note, or follows a tab in a sentence.
        return MalformedRow(location, row.cells)
    raise InputError(
        f"{location}, has {len(row.cells)} cells where {width} are expected. "
        "Put quotes around any cell that contains the delimiter."
    )


@lru_cache(maxsize=1024)
def _detect_row_direction(
    tag_cells: tuple[str, ...], has_single_tag: bool, languages: tuple[str, str]
) -> Direction | None:
    def parse_tag(cell: str) -> str:
        if tag := parse_language_label(cell, languages):
            return tag
        # An unrecognized code is still another language, whereas `auto` specifies none.
        return cell if LOCALE_PATTERN.fullmatch(cell) and not has_single_tag else ""

    target_tag = parse_tag(tag_cells[1])
    if has_single_tag:  # The tag may describe either column, so it never reverses a row.
        return Direction.FORWARD if detect_direction(None, target_tag, languages) else None
    return detect_direction(parse_tag(tag_cells[0]), target_tag, languages)


def _flatten_fields(
    record: dict[str, Any], parents: tuple[str, ...] = ()
) -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the text of each field of `record`, which is below `parents`."""
    tags = record.get("language")
    texts = record.get("translation")
    if isinstance(tags, list) and isinstance(texts, list):
        # Hugging Face stores a varying set of languages as two parallel lists.
        record = dict(zip(map(str, tags), texts, strict=False))
    for name, value in record.items():
        if isinstance(value, dict) and len(parents) < MAX_FIELD_DEPTH:
            yield from _flatten_fields(value, (*parents, name))
        else:
            yield ".".join((*parents, name)), format_cell(value)
