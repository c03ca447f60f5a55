import zipfile

import openpyxl
import pytest

from backwords.trainer.utils.errors import InputError
from tests.components.corpora.formats.table_builders import EXPECTED_PAIRS

NOTES = [("Author", "Jo Smith"), ("Client", "Acme")]


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(rows_by_title):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in rows_by_title.items():
            sheet = workbook.create_sheet(title)
            sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return write_workbook


@pytest.mark.parametrize(
    "sheets",
    [
        {"Sheet1": EXPECTED_PAIRS, "Sheet2": []},
        {
            "Sheet1": [
                ["Menu"],
                [],
                [None, "French", "English"],
                *((7, fr, en, "note") for en, fr in EXPECTED_PAIRS),
            ]
        },
        {"A": [("en", "fr"), EXPECTED_PAIRS[0]], "B": [("en", "fr"), *EXPECTED_PAIRS[1:]]},
        {
            "German": [("Source", "Target"), ("Yes", "Ja")],
            "French": [("Source", "Target"), *EXPECTED_PAIRS],
        },
        {"en-de": [("Yes", "Ja")], "fr-en": [pair[::-1] for pair in EXPECTED_PAIRS]},
    ],
)
def test_pairs_are_independent_of_workbook_layout(write_workbook, read_pairs, sheets):
    assert read_pairs(write_workbook(sheets)) == EXPECTED_PAIRS


def test_skipped_worksheets_are_named(write_workbook, read_pairs, count_skipped):
    table = [("en", "fr"), *EXPECTED_PAIRS]
    path = write_workbook({"Notes": NOTES, "Text": table, "Hidden": table})
    assert read_pairs(path) == EXPECTED_PAIRS
    assert list(count_skipped(path)) == [
        "worksheet 'Notes', which has no table in the language pair",
        "hidden worksheet 'Hidden'",
    ]
    with pytest.raises(InputError, match="lacks a column for de"):
        read_pairs(path, ("en", "de"))


def test_cell_values_are_converted_to_text(write_workbook, read_pairs):
    rows = [("en", "fr"), (12, "douze"), ("Lookup", "#N/A"), ("a_x000D_b", "c")]
    assert read_pairs(write_workbook({"A": rows})) == [
        ("12", "douze"),
        ("Lookup", ""),
        ("a\rb", "c"),
    ]


def test_compression_ratio_is_limited(write_workbook, read_pairs):
    path = write_workbook({"A": EXPECTED_PAIRS})
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * (5 << 20))
    with pytest.raises(InputError, match="limit is 200 times its size"):
        read_pairs(path)


def test_row_count_is_limited(write_workbook, read_pairs, monkeypatch):
    monkeypatch.setattr("backwords.components.corpora.formats.xlsx.MAX_ROW_COUNT", 2)
    with pytest.raises(InputError, match="worksheet 'A', exceeds Excel's limit of 2 rows"):
        read_pairs(write_workbook({"A": EXPECTED_PAIRS}))


def test_other_file_type_is_rejected(write_file, read_pairs):
    with pytest.raises(InputError, match=r"a\.xlsx cannot be read as an Excel workbook"):
        read_pairs(write_file("a.xlsx", "en,fr\n"))
