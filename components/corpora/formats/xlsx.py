"""Reads the visible worksheets of Excel workbooks, one row at a time."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openpyxl
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.utils.escape import unescape

from backwords.components.corpora.archives import ZIP_ERRORS, ExpansionLimit, validate_archive
from backwords.components.corpora.formats.column_headers import parse_language_label
from backwords.components.corpora.formats.tables import Row, format_cell, read_table
from backwords.components.corpora.language_tags import infer_language_pair, score_language_match
from backwords.components.corpora.records import (
    CorpusEntry,
    LayoutError,
    MalformedRow,
    OtherLanguagesError,
)
from backwords.components.corpora.streams import open_seekable_file
from backwords.trainer.utils.errors import InputError

MAX_ROW_COUNT = 1 << 20
# The workbook's table of shared strings is held in memory.
WORKBOOK_LIMIT = ExpansionLimit(
    max_bytes=1 << 30, ratio_threshold_bytes=4 << 20, remedy="Save each worksheet as CSV."
)
# openpyxl has no exception class of its own. `SyntaxError` is the base of XML parser errors.
WORKBOOK_ERRORS = (*ZIP_ERRORS, OSError, LookupError, SyntaxError, TypeError, ValueError)


def read_xlsx(path: str, languages: tuple[str, str]) -> Iterator[CorpusEntry | MalformedRow]:
    """Yield the entries of each visible worksheet of `path`, in the direction of `languages`.

    A worksheet is skipped if it has no table in `languages`, or if it lacks a header and another
    worksheet has one. A workbook of only such worksheets raises `InputError`.
    """
    with _open_workbook(path) as workbook:
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        selected_sheets = _select_by_title(sheets, languages)
        # Next to a table with a header, two unlabeled columns are notes and not translations.
        for requires_header in (True, False):
            errors: dict[str, LayoutError] = {}
            has_entries = False
            for sheet in selected_sheets:
                # A title such as `fr-en` states the direction, as a file name does.
                has_pair = infer_language_pair(f"{sheet.title}.xlsx", languages)
                name = f"{path}/{sheet.title}.xlsx" if has_pair else path
                entries = read_table(
                    _read_rows(sheet, path),
                    name,
                    languages,
                    requires_header=requires_header and not has_pair,
                )
                try:
                    for entry in entries:
                        has_entries = True
                        yield entry
                except LayoutError as error:
                    errors[sheet.title] = error
            language_errors = [e for e in errors.values() if isinstance(e, OtherLanguagesError)]
            if has_entries or language_errors:
                break
        if errors and not has_entries:
            raise [*language_errors, *errors.values()][0]
        for sheet in workbook.worksheets:
            if sheet not in sheets:
                yield f"hidden worksheet {sheet.title!r}"
            elif sheet not in selected_sheets or sheet.title in errors:
                yield f"worksheet {sheet.title!r}, which has no table in the language pair"


def _select_by_title(sheets: list[Any], languages: tuple[str, str]) -> list[Any]:
    """Return `sheets` without those named for other languages, if one is named for `languages`."""
    tags = [parse_language_label(sheet.title, languages) for sheet in sheets]
    matches = [any(score_language_match(tag, language) for language in languages) for tag in tags]
    if not any(matches):
        return sheets
    return [
        sheet
        for sheet, tag, is_match in zip(sheets, tags, matches, strict=True)
        if is_match or not tag
    ]


@contextmanager
def _open_workbook(path: str) -> Iterator[Any]:
    # These warnings are about styles and extensions that would be lost on saving.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    with open_seekable_file(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                validate_archive(archive, path, WORKBOOK_LIMIT)
            yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        except MemoryError as error:
            raise InputError(f"{path} does not fit in memory. {WORKBOOK_LIMIT.remedy}") from error
        except WORKBOOK_ERRORS as error:
            raise InputError(
                f"{path} cannot be read as an Excel workbook ({error}). Save it again as .xlsx, "
                "without a password."
            ) from error


def _read_rows(sheet: Any, path: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare a range that omits rows.
    for row_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if row_number > MAX_ROW_COUNT:
            raise InputError(
                f"{path}, worksheet {sheet.title!r}, exceeds Excel's limit of {MAX_ROW_COUNT:,} "
                "rows. Export the table as CSV."
            )
        cells = ["" if value in ERROR_CODES else format_cell(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            # Excel stores a control character as an escape such as `_x000D_`.
            yield Row(row_number, [unescape(cell) if "_x00" in cell else cell for cell in cells])
