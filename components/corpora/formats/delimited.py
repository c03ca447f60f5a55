"""Parses TSV, CSV and two-column text files into rows."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from backwords.components.corpora.file_names import get_format
from backwords.components.corpora.formats.column_detection import compute_modal_width
from backwords.components.corpora.formats.tables import SAMPLE_ROW_COUNT, Row, read_table
from backwords.components.corpora.records import ByteRange, CorpusEntry, MalformedRow
from backwords.components.corpora.streams import MAX_CORPUS_LINE_BYTES, decode_line_batches
from backwords.trainer.utils.errors import InputError

MAX_TSV_ROW_LINES = 50
# Ordered from the rarest in prose, which is selected if several split the rows equally well.
DELIMITERS = "\t|;,"
ALIGNER_DELIMITER = " ||| "  # as in the input of fast_align
DELIMITER_DECLARATION_PATTERN = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
TSV_CELL_REGEX = r'(?:"(?:[^"]|"")*"|[^"\t\n]*)'
SPREADSHEET_ROW_PATTERN = re.compile(rf"{TSV_CELL_REGEX}(?:\t{TSV_CELL_REGEX})*")
# The csv module ends a row at CR, so CR is replaced by a surrogate, which decoded text never has.
CARRIAGE_RETURN_PLACEHOLDER = "\ud800"


def read_delimited(
    path: str, languages: tuple[str, str], encoding: str
) -> Iterator[CorpusEntry | MalformedRow]:
    """Return the entries of `path`, which is in `encoding`, in the direction of `languages`."""
    return read_table(_read_rows(path, encoding), path, languages)


def _read_rows(path: str, encoding: str) -> Iterator[Row]:
    """Return an iterator over the rows of `path`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CORPUS_LINE_BYTES))
    batches = decode_line_batches(ByteRange(path), encoding)
    sample_lines = next(batches, [""])
    if declaration := DELIMITER_DECLARATION_PATTERN.fullmatch(sample_lines[0]):
        delimiter = declaration[1]
        sample_lines[0] = ""  # A blank line preserves the line numbers.
    elif get_format(path) == ".tsv":
        delimiter = "\t"
    elif get_format(path) == ".txt":
        delimiter = _detect_text_delimiter(sample_lines, path)
    else:
        delimiter = _detect_delimiter(sample_lines)
    lines = chain(sample_lines, chain.from_iterable(batches))
    if delimiter == "\t":
        return _parse_tsv_rows(lines, sample_lines)
    if delimiter == ALIGNER_DELIMITER:
        return (Row(number, line.split(delimiter)) for number, line in enumerate(lines, 1))
    return _parse_csv_rows(lines, delimiter, path)


def _detect_text_delimiter(sample_lines: list[str], path: str) -> str:
    """Return the delimiter inside most of `sample_lines`. Prose has commas, so they never count."""
    lines = list(islice(filter(None, map(str.strip, sample_lines)), SAMPLE_ROW_COUNT))
    for delimiter in ("\t", ALIGNER_DELIMITER):
        if 2 * sum(delimiter in line for line in lines) >= len(lines):
            return delimiter
    raise InputError(
        f"{path} has only one column. Put a tab between each sentence and its translation, rename "
        "a comma-separated file to .csv, or name two aligned files like src-train.txt and "
        "tgt-train.txt."
    )


def _detect_delimiter(sample_lines: list[str]) -> str:
    """Return the delimiter that gives the largest number of rows an equal width."""

    def count_consistent_rows(delimiter: str) -> int:
        rows = []
        with suppress(InputError):
            for row in islice(_parse_csv_rows(sample_lines, delimiter, ""), SAMPLE_ROW_COUNT):
                rows.append(row.cells)
        width = compute_modal_width(rows)
        return sum(len(cells) == width for cells in rows) if width else 0

    best_delimiter = max(DELIMITERS, key=count_consistent_rows)
    return best_delimiter if count_consistent_rows(best_delimiter) else ","


def _parse_csv_rows(lines: Iterable[str], delimiter: str, path: str) -> Iterator[Row]:
    escaped_lines = (line.replace("\r", CARRIAGE_RETURN_PLACEHOLDER) + "\n" for line in lines)
    reader = csv.reader(escaped_lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line_number = 1
    try:
        for escaped_cells in reader:
            cells = [cell.replace(CARRIAGE_RETURN_PLACEHOLDER, "\r") for cell in escaped_cells]
            yield Row(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line_number}, has a quote that is not closed at the end of its cell "
            f"({error}). Put the whole cell in quotes, and double each quote inside it."
        ) from error


def _parse_tsv_rows(lines: Iterator[str], sample_lines: list[str]) -> Iterator[Row]:
    """Yield the rows of `lines`, inferring the quoting convention from `sample_lines`.

    Spreadsheets quote the cells of a TSV file, whereas other programs write quotes as literal text.
    """
    width = compute_modal_width(line.split("\t") for line in sample_lines[:SAMPLE_ROW_COUNT])
    has_literal_quotes = _has_literal_quotes(sample_lines, width)
    lookahead: deque[str] = deque()
    line_number = 1
    while (line := lookahead.popleft() if lookahead else next(lines, None)) is not None:
        cells = line.split("\t")
        continuation_count = 0
        if line.startswith('"') or '\t"' in line:
            if line.count('"') % 2:
                lookahead.extend(islice(lines, MAX_TSV_ROW_LINES - len(lookahead)))
                if multiline_row := _parse_multiline_row(line, lookahead, width):
                    cells, continuation_count = multiline_row
            elif SPREADSHEET_ROW_PATTERN.fullmatch(line) and (
                '""' in line or not has_literal_quotes
            ):
                cells = _split_quoted_cells(line)
        yield Row(line_number, cells)
        for _ in range(continuation_count):
            lookahead.popleft()
        line_number += 1 + continuation_count


def _has_literal_quotes(lines: list[str], width: int) -> bool:
    """Return whether at least half of the single-line rows with quotes break spreadsheet syntax."""
    spreadsheet_row_count = 0
    literal_row_count = 0
    next_row_start = 0
    for index, line in enumerate(lines):
        if index < next_row_start or '"' not in line:
            continue
        if line.count('"') % 2:
            following_lines = lines[index + 1 : index + 1 + MAX_TSV_ROW_LINES]
            if multiline_row := _parse_multiline_row(line, following_lines, width):
                _, continuation_count = multiline_row
                next_row_start = index + 1 + continuation_count
        elif SPREADSHEET_ROW_PATTERN.fullmatch(line):
            spreadsheet_row_count += 1
        else:
            literal_row_count += 1
    return literal_row_count >= max(spreadsheet_row_count, 1)


def _parse_multiline_row(
    first_line: str, following_lines: Iterable[str], width: int
) -> tuple[list[str], int] | None:
    """Return the cells and the number of continuation lines of a row with an open quote.

    The result is None if the open quote in `first_line` is literal text.
    """
    text = first_line
    for continuation_count, line in enumerate(following_lines, 1):
        text += "\n" + line
        if len(text) > MAX_CORPUS_LINE_BYTES:
            return None
        if line.count('"') % 2 == 0:
            continue
        if not SPREADSHEET_ROW_PATTERN.fullmatch(text):
            return None
        cells = _split_quoted_cells(text)
        # Two unrelated literal quotes either enclose a delimiter or merge two rows into a wider
        # one. The tab belongs to the cell if a line with a quote is too wide to be a row.
        has_overwide_line = any(
            '"' in row_line and row_line.count("\t") >= width for row_line in text.split("\n")
        )
        encloses_delimiter = not has_overwide_line and any(
            "\n" in cell and "\t" in cell for cell in cells
        )
        if encloses_delimiter or len(cells) > max(width, 2):
            return None
        return cells, continuation_count
    return None


def _split_quoted_cells(text: str) -> list[str]:
    cells = re.findall(rf"\t({TSV_CELL_REGEX})", "\t" + text)
    return [cell[1:-1].replace('""', '"') if cell.startswith('"') else cell for cell in cells]
