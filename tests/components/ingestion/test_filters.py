import unicodedata

import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from backwords.components.corpora import read_corpus
from backwords.components.ingestion.external_sort import add_hash_columns
from backwords.components.ingestion.filters import (
    FilterStatistics,
    check_retention_rate,
    filter_pairs,
    normalize_lines,
    read_pairs,
)
from backwords.components.ingestion.splits import read_evaluation_set
from backwords.components.settings import Corpora, DataSettings
from backwords.trainer.tokenizers import pretokenizer
from backwords.trainer.utils.errors import InputError

# Python and TensorFlow have different versions of Unicode, which agree on its older characters.
CHARACTERS = [chr(code) for code in range(0x10000)]
STABLE_CHARACTERS = [
    character
    for character in CHARACTERS
    if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs")
]
EDGE_CASE_CHARACTERS = [*"ae \t\0\x85\xa0\u2000\u3000\ufeff\u0301\u0323\u1100\u1161\u212b"]


@given(
    st.lists(
        st.text(st.sampled_from(EDGE_CASE_CHARACTERS) | st.sampled_from(STABLE_CHARACTERS)),
        max_size=20,
    )
)
@example([f"a{character} b" for character in STABLE_CHARACTERS])
@example([unicodedata.normalize("NFD", character) for character in STABLE_CHARACTERS])
def test_ingestion_normalization_matches_saved_model(lines):
    expected = pretokenizer.normalize_text(tf.constant(lines, tf.string)).numpy()
    assert normalize_lines(lines).to_pylist() == [line.decode() for line in expected]


@given(st.lists(st.text("aé1\u0301 -.&;", min_size=1, max_size=14), min_size=1))
@example(["a-a-a-a", "a-a-a-", "&amp;&amp;&amp;", "a a a"])
def test_length_filter_matches_word_and_token_counts(lines):
    lines = normalize_lines(lines).to_pylist()
    token_counts = pretokenizer.split_tokens(tf.constant(lines)).row_lengths().numpy()
    expected = [
        line
        for line, token_count in zip(lines, token_counts, strict=True)
        if token_count <= 6 and line.count(" ") < 2
    ]
    pairs = pa.table({"source": lines, "target": ["other"] * len(lines)})
    kept_pairs = filter_pairs(
        pairs, DataSettings(max_words=2, drop_non_text=False), FilterStatistics()
    )
    assert kept_pairs["source"].to_pylist() == expected


def test_holdout_hashes_are_stable_across_releases():
    pairs = pa.table({"source": ["Été"], "target": ["Summer"]})
    (row,) = add_hash_columns(pairs, "fr-en").to_pylist()
    assert (row["source_hash"], row["pair_hash"]) == (4436141732576178238, 129633875068010880)


@pytest.fixture
def malformed_tsv(tmp_path):
    (tmp_path / "wide.tsv").write_text("en\tfr\nYes\tOui\n" + "No\tNon\tchecked\n" * 4)
    return str(tmp_path / "wide.tsv")


def test_rows_with_too_many_cells_count_as_dropped_pairs(malformed_tsv):
    statistics = FilterStatistics()
    for block in read_corpus(malformed_tsv, ("en", "fr")):
        read_pairs(block, statistics)
    with pytest.raises(InputError, match=r"only 1 of the 5 .* 4 too many cells\. Give every"):
        check_retention_rate(
            {"en-fr": statistics}, Corpora(pairs=["en-fr"], data={"train": malformed_tsv})
        )


def test_evaluation_set_with_too_many_cells_is_rejected(malformed_tsv):
    with pytest.raises(InputError, match=r"wide\.tsv, line 3, has too many cells"):
        read_evaluation_set(malformed_tsv, "en-fr", "utf-8")
