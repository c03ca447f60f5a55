import csv
import lzma

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from backwords.trainer.utils.errors import InputError
from tests.components.corpora.formats.table_builders import EXPECTED_PAIRS, format_table

CELL_TEXT = st.text(st.sampled_from([*"aé,;|\"'\n\u2028 "]), max_size=8).map(
    lambda text: f"<{text}>"
)


@pytest.mark.parametrize(
    "expected",
    [
        [('"Wait', "Attends"), *EXPECTED_PAIRS],
        [('"Wait', "Attends"), *EXPECTED_PAIRS, ('now"', "maintenant")],
        [("Wait", '"Attends'), ('now"', "maintenant"), *EXPECTED_PAIRS],
        [("Wait", '"Attends'), ("now", 'maintenant"'), *EXPECTED_PAIRS],
        [('"Look," she said.', '"Regarde", dit-elle.'), ('"Yes."', '"Oui."')],
    ],
)
def test_literal_quotes_in_tsv_are_preserved(write_file, read_pairs, expected):
    assert (
        read_pairs(write_file("a.tsv", format_table("{en}\t{fr}", sentence_pairs=expected)))
        == expected
    )


@given(
    st.lists(st.tuples(CELL_TEXT, CELL_TEXT), min_size=1), st.sampled_from("\t,;"), st.booleans()
)
@example(expected=[("a", "b"), *[("c\nd", "e\nf")] * 3], delimiter="\t", quote_all=True)
def test_csv_writer_output_round_trips(
    example_directory, read_pairs, expected, delimiter, quote_all
):
    path = example_directory / ("any.tsv" if delimiter == "\t" else "any.csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("en", "fr"), *expected])
    assert read_pairs(path) == expected


@pytest.mark.parametrize("character", ["\r", "\0", "\u2028", "\x85", "\f"])
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_only_line_feed_ends_row(write_file, read_pairs, name, delimiter, character):
    assert read_pairs(write_file(name, f"a{character}b{delimiter}c\n")) == [(f"a{character}b", "c")]


def test_title_and_repeated_header_are_skipped_but_short_row_is_padded(
    write_file, read_pairs, count_skipped
):
    path = write_file("a.tsv", "Title\nen\tfr\nalone\nen\tfr\nHi\tSalut\n")
    assert read_pairs(path) == [("alone", ""), ("Hi", "Salut")]
    assert count_skipped(path) == {"title row": 1, "repeated header": 1}


def test_tatoeba_cells_are_read_verbatim(shared_data, read_pairs):
    path = shared_data / "tatoeba/en-fr.tsv.xz"
    lines = lzma.decompress(path.read_bytes()).decode().removesuffix("\n").split("\n")
    assert read_pairs(path) == [tuple(line.split("\t")) for line in lines]


def test_quoted_cell_may_contain_tab_and_line_break(write_file, read_pairs):
    multiline_pair = ("Name:\tJo\nAge:\t3", "Nom :\tJo\nÂge :\t3")
    text = format_table("{en}\t{fr}") + format_table(
        '"{en}"\t"{fr}"', sentence_pairs=[multiline_pair]
    )
    assert read_pairs(write_file("a.tsv", text)) == [*EXPECTED_PAIRS, multiline_pair]


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("", "{en}\t{fr}", "utf-8"),
        ("", "{en} ||| {fr}", "utf-8"),
        ("French\tEnglish\r\n", "{fr}\t{en}\r", "utf-16"),  # Excel's "Unicode Text"
    ],
)
def test_two_column_text_file_is_read(write_file, read_pairs, header, row, encoding):
    assert read_pairs(write_file("a.txt", format_table(row, header), encoding)) == EXPECTED_PAIRS


def test_tatoeba_export_has_english_first(write_file, read_pairs):
    row = "{en}\t{fr}\tCC-BY 2.0 (France) Attribution: tatoeba.org #{n} (CM)"
    path = write_file("fra.txt", format_table(row))
    assert read_pairs(path) == EXPECTED_PAIRS
    assert read_pairs(path, ("fr", "en")) == [pair[::-1] for pair in EXPECTED_PAIRS]
    with pytest.raises(InputError, match="specifies en and fra"):
        read_pairs(path, ("en", "de"))
