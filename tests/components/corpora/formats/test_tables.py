"""Tests the formats that store records with named fields: JSON Lines and Parquet."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from backwords.trainer.utils.errors import InputError
from tests.components.corpora.formats.table_builders import EXPECTED_PAIRS


@pytest.fixture(params=["a.jsonl", "a.parquet"])
def write_records(request, tmp_path):
    def write_records(records):
        path = tmp_path / request.param
        if path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(records), path, row_group_size=2)
        else:
            path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
        return path

    return write_records


@pytest.mark.parametrize(
    "create_record",
    [
        lambda en, fr: {"id": 1, "translation": {"de": "Ja", "fr": fr, "en": en}},
        lambda en, fr: {"source": "web", "fr": fr, "en": en, "tags": ["a"]},
        lambda en, fr: {"tgt": fr, "src": en, "score": 0.5},
        lambda en, fr: {"sentence_fra_Latn": fr, "sentence_eng_Latn": en},
        lambda en, fr: {"translation": {"language": ["fr", "en"], "translation": [fr, en]}},
        lambda en, fr: {"source": {"lang": "fr", "text": fr}, "target": {"lang": "en", "text": en}},
        lambda en, fr: {
            "sourceLang": "fra",
            "targetLang": "eng",
            "sourceString": fr,
            "targetString": en,
        },
    ],
)
def test_pairs_are_independent_of_record_layout(write_records, read_pairs, create_record):
    path = write_records([create_record(*pair) for pair in EXPECTED_PAIRS])
    assert read_pairs(path) == EXPECTED_PAIRS


def test_missing_value_is_blank(write_records, read_pairs):
    path = write_records([{"en": "a", "fr": None}, {"fr": "B", "en": "b"}, {"fr": "C"}])
    assert read_pairs(path) == [("a", ""), ("b", "B"), ("", "C")]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"question": "Why?", "answer": "Because."}, "has the fields question, answer"),
        ({"translation": {"en": "Yes", "de": "Ja"}}, "lacks a column for fr"),
    ],
)
def test_unidentified_fields_are_rejected(write_records, read_pairs, record, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_records([record] * 3))


@pytest.mark.parametrize("line", ['{"en": "a"', "[1]", r'{"en": "\ud83d"}', "[" * 100_000], ids=len)
def test_invalid_json_error_states_line_number(write_file, read_pairs, line):
    with pytest.raises(InputError, match=r"a\.jsonl, line 3, is not a valid JSON object"):
        read_pairs(write_file("a.jsonl", '{"en": "a", "fr": "b"}\n\n' + line))


def test_invalid_parquet_error_names_file(write_file, read_pairs):
    with pytest.raises(InputError, match=r"a\.parquet cannot be read as Parquet"):
        read_pairs(write_file("a.parquet", "version 1\nsize 1234\n"))
