"""Detects the first data row of a table, and the columns of its sentences and language tags."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from backwords.components.corpora.file_names import get_format
from backwords.components.corpora.formats.column_headers import (
    HeaderMatch,
    find_tag_columns,
    match_header,
    parse_language_label,
    reject_header_of_other_languages,
)
from backwords.components.corpora.language_tags import (
    detect_direction,
    get_primary_subtag,
    is_file_name_reversed,
)
from backwords.components.corpora.records import LayoutError
from backwords.trainer.utils.errors import InputError

MAX_HEADER_SEARCH_ROWS = 20
# Above a row of language names, more rows of two sentences than this are data and not a title.
MAX_TITLE_PAIRS = 2
SEPARATION_HINTS = {".csv": "with a comma or semicolon between them", ".xlsx": "in separate cells"}
# The scripts without spaces between words, as code point ranges: `re` has no script properties.
UNSPACED_RANGES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u9fff"
NON_SENTENCE_PATTERN = re.compile(
    r"[\W\d]*"  # a number or a date
    # A key such as `doc1:17`. With four characters of an unspaced script, it is a sentence.
    rf"|(?!(?:[^{UNSPACED_RANGES}]*[{UNSPACED_RANGES}]){{4}})\S*\d\S*"
    r"|https?://\S+"
    r"|CC[- ]BY.*"  # Tatoeba's attribution
)


@dataclass(frozen=True)
class TableSample:
    """The input of layout detection."""

    rows: list[list[str]]  # the cells of the first non-blank rows
    line_numbers: list[int]  # of `rows`
    path: str
    languages: tuple[str, str]  # requested source and target language
    has_field_names: bool  # whether the first row is known to be the header


class TableLayout(NamedTuple):
    """The position of the sentence pairs in a table."""

    header: list[str] | None
    first_data_row: int
    text_columns: tuple[int, int]  # source and target
    # The columns that state the language of each text column, row by row.
    tag_columns: tuple[int | None, int | None] = (None, None)


class TaggedRows(NamedTuple):
    """The position of per-row language tags, as detected from the cell values."""

    first_row: int
    tag_columns: tuple[int, int]  # in ascending order


def detect_layout(sample: TableSample) -> TableLayout:
    """Return the layout of the table that begins with `sample`, or raise `InputError`.

    The strategies are, in order of precedence: labels that every row repeats, a header row,
    language tags in every row, and the content of the columns.
    """
    tagged_rows = _find_tagged_rows(sample)
    if header := _find_header(sample, tagged_rows):
        row_index, match = header
        if layout := _detect_from_repeated_labels(sample, row_index, match):
            return layout
        if layout := _detect_from_rows_above(sample, row_index, match):
            return layout
        return _detect_from_header(
            sample, row_index=row_index, match=match, tagged_rows=tagged_rows
        )
    if tagged_rows:
        return _detect_from_row_tags(sample, tagged_rows)
    if sample.has_field_names:  # The order of fields is arbitrary, so it implies no direction.
        reject_header_of_other_languages(sample.rows[0], sample.path, sample.languages)
        raise LayoutError(
            f"{sample.path} has the fields {', '.join(sample.rows[0][:20])}. Name the two fields "
            f"to read {' and '.join(sample.languages)}, or source and target."
        )
    return _detect_from_content(sample)


def compute_modal_width(rows: Iterable[list[str]]) -> int:
    """Return the most frequent cell count of the `rows` with several cells, or 0 if none has."""
    width_counts = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(sorted(width_counts), key=width_counts.__getitem__, default=0)


def _detect_from_repeated_labels(
    sample: TableSample, row_index: int, match: HeaderMatch
) -> TableLayout | None:
    """Return a layout if the apparent header at `row_index` is a data row, and otherwise None.

    It is a data row if every row repeats its labels, which are then in the order of the sentences.
    """
    rows = sample.rows[row_index:]
    labels = {
        tuple(cells[index] for index in match.text_columns if index < len(cells)) for cells in rows
    }
    if len(rows) <= 1 or len(labels) != 1:
        return None
    text_columns = _find_text_columns(sample, row_index)
    if match.text_columns[0] >= match.text_columns[1]:
        text_columns = text_columns[::-1]
    return TableLayout(header=None, first_data_row=row_index, text_columns=text_columns)


def _detect_from_rows_above(
    sample: TableSample, row_index: int, match: HeaderMatch
) -> TableLayout | None:
    """Return a layout if sentence pairs precede the apparent header at `row_index`, or else None.

    The language switch of a website yields the data row `Français`, `English`. If that row
    contradicts the direction of the table without a header, neither reading is safe.
    """
    labels = [sample.rows[row_index][column].strip() for column in match.text_columns]
    if not all(re.fullmatch(r"[^\W\d_]{4,}|[^\0-\x7f]+", label) for label in labels):
        return None  # A code or a qualified name is never data.
    pair_count = sum(
        len(cells) == len(sample.rows[row_index])
        and not any(NON_SENTENCE_PATTERN.fullmatch(cells[i].strip()) for i in match.text_columns)
        for cells in sample.rows[:row_index]
    )
    if not pair_count or not match.language_match_count:
        return None
    is_source_first = match.text_columns[0] < match.text_columns[1]
    if is_source_first == _is_file_name_reversed(sample):
        raise InputError(
            f"{sample.path}, line {sample.line_numbers[row_index]} "
            f"({', '.join(sample.rows[row_index])}), is either a header or a sentence pair, and "
            "the two give opposite directions. If it is a header, delete the rows above it. "
            f"Otherwise add a first row that names the columns {' and '.join(sample.languages)}."
        )
    if pair_count <= MAX_TITLE_PAIRS:
        return None
    return _detect_from_content(sample)._replace(text_columns=match.text_columns)


def _detect_from_header(
    sample: TableSample, *, row_index: int, match: HeaderMatch, tagged_rows: TaggedRows | None
) -> TableLayout:
    """Return the layout that the header at `row_index` describes."""
    header = sample.rows[row_index]
    text_columns = match.text_columns
    if match.language_match_count == 2:
        return TableLayout(header=header, first_data_row=row_index + 1, text_columns=text_columns)

    tag_columns = find_tag_columns(header)
    if match.language_match_count == 1:  # Only the language of the other column can vary.
        tag_columns = (tag_columns[1], tag_columns[1])
    elif tagged_rows and (None in tag_columns or tag_columns[0] == tag_columns[1]):
        is_source_first = text_columns[0] < text_columns[1]
        tag_columns = tagged_rows.tag_columns if is_source_first else tagged_rows.tag_columns[::-1]

    if tag_columns[0] == tag_columns[1]:  # The rows do not state a direction.
        is_reversed = _is_file_name_reversed(sample)  # This also rejects other languages.
        if is_reversed and match.language_match_count == 0:
            text_columns = text_columns[::-1]
    return TableLayout(
        header=header,
        first_data_row=row_index + 1,
        text_columns=text_columns,
        tag_columns=tag_columns,
    )


def _detect_from_row_tags(sample: TableSample, tagged_rows: TaggedRows) -> TableLayout:
    """Return the layout of a table without a header whose rows state their languages."""
    first_row, tag_columns = tagged_rows
    return TableLayout(
        header=None,
        first_data_row=first_row,
        text_columns=_find_text_columns(sample, first_row, excluded_columns=tag_columns),
        tag_columns=tag_columns,
    )


def _detect_from_content(sample: TableSample) -> TableLayout:
    """Return the layout of a table without a header or tags. Its file name sets the direction."""
    rows = sample.rows
    multicell_rows = [index for index, cells in enumerate(rows) if len(cells) > 1]
    if not multicell_rows or 2 * len(multicell_rows) < len(rows) - multicell_rows[0]:
        hint = SEPARATION_HINTS.get(get_format(sample.path), "with a tab between them")
        raise LayoutError(
            f"{sample.path} has only one column. Put a sentence and its translation on each row, "
            f"{hint}."
        )
    first_row = multicell_rows[0]
    # A row with one non-empty cell is a title.
    possible_header = next((cells for cells in rows[first_row:] if sum(map(bool, cells)) != 1), [])
    reject_header_of_other_languages(possible_header, sample.path, sample.languages)
    text_columns = _find_text_columns(sample, first_row)
    if _is_file_name_reversed(sample):
        text_columns = text_columns[::-1]
    return TableLayout(header=None, first_data_row=first_row, text_columns=text_columns)


def _find_header(
    sample: TableSample, tagged_rows: TaggedRows | None
) -> tuple[int, HeaderMatch] | None:
    """Return the index and the match of the first row that identifies both text columns."""
    end_row = tagged_rows.first_row if tagged_rows else len(sample.rows)
    if sample.has_field_names:
        end_row = 1
    tag_columns = tagged_rows.tag_columns if tagged_rows else ()
    for row_index, cells in enumerate(sample.rows[: min(MAX_HEADER_SEARCH_ROWS, end_row)]):
        ignored_columns = {*tag_columns, *_find_key_columns(cells, sample.rows[row_index + 1 :])}
        labels = ["" if index in ignored_columns else cell for index, cell in enumerate(cells)]
        if match := match_header(labels, sample.path, sample.languages):
            return row_index, match
    return None


def _find_tagged_rows(sample: TableSample) -> TaggedRows | None:
    """Return the position of the tags, if the majority of rows name two languages."""
    row_indices_by_columns: dict[tuple[int, int], list[int]] = {}
    for row_index, cells in enumerate(sample.rows):
        if len(cells) < 4:  # two tags and two sentences
            continue
        tags = [parse_language_label(cell, sample.languages) for cell in cells]
        columns = [index for index, tag in enumerate(tags) if tag]
        if len(columns) == 2 and tags[columns[0]] != tags[columns[1]]:
            row_indices_by_columns.setdefault((columns[0], columns[1]), []).append(row_index)
    for tag_columns, row_indices in row_indices_by_columns.items():
        if len(row_indices) > 1 and 2 * len(row_indices) > len(sample.rows) - row_indices[0]:
            # An earlier row may appear to have a third tag: the sentence `No` parses as Norwegian.
            first_row = next(
                row_index
                for row_index, cells in enumerate(sample.rows)
                if len(cells) > tag_columns[1]
                and all(parse_language_label(cells[i], sample.languages) for i in tag_columns)
            )
            return TaggedRows(first_row, tag_columns)
    return None


def _is_file_name_reversed(sample: TableSample) -> bool:
    return is_file_name_reversed(sample.path, sample.languages, _infer_tatoeba_pair(sample))


def _infer_tatoeba_pair(sample: TableSample) -> tuple[str, str] | None:
    """Return (`en`, `fra`) for Tatoeba's export `fra.txt`, whose first column is always English."""
    match = re.match(r"([a-z]{3})\.txt\b", posixpath.basename(sample.path))
    if not match or get_primary_subtag(match[1]) == "en":
        return None
    has_attribution = "tatoeba.org" in sample.rows[0][-1]
    is_known_code = len(get_primary_subtag(match[1])) == 2
    if (has_attribution and is_known_code) or detect_direction("en", match[1], sample.languages):
        return "en", match[1]
    return None


def _find_text_columns(
    sample: TableSample, first_row: int, excluded_columns: tuple[int, ...] = ()
) -> tuple[int, int]:
    """Return the two columns that contain sentences from `first_row` on, in ascending order."""
    rows = sample.rows[first_row:]
    width = compute_modal_width(rows)
    numbered_row_count = sum(cells[0].isdigit() and not cells[-1].isdigit() for cells in rows)
    if width == 2 and 2 * numbered_row_count <= len(rows):
        return 0, 1
    complete_rows = [cells for cells in rows if len(cells) >= width]
    text_columns = []
    for index in range(width):
        values = [cells[index].strip() for cells in complete_rows]
        is_constant = len(values) > 2 and len(set(values)) == 1
        if _is_sentence_column(values) and not is_constant and index not in excluded_columns:
            text_columns.append(index)
    if len(text_columns) != 2:
        raise LayoutError(
            f"{sample.path} has text in {len(text_columns)} of its columns, and no header that "
            f"selects two. Add a header row that names them {' and '.join(sample.languages)}."
        )
    return text_columns[0], text_columns[1]


def _find_key_columns(header: list[str], rows: list[list[str]]) -> Iterator[int]:
    """Yield the columns of numbers or keys whose label is also a language code: `no` or `id`."""
    for index, label in enumerate(header):
        if label.strip().lower() in ("no", "id"):
            values = (cells[index].strip() for cells in rows if index < len(cells))
            if not _is_sentence_column([value for value in values if value]):
                yield index


def _is_sentence_column(values: list[str]) -> bool:
    sentence_count = sum(not NON_SENTENCE_PATTERN.fullmatch(value) for value in values)
    return 2 * sentence_count >= len(values)
