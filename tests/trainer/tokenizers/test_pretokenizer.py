import gzip
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backwords.trainer.tokenizers.constants import JOINER
from backwords.trainer.tokenizers.pretokenizer import (
    join_tokens,
    normalize_text,
    split_tokens,
)

SYMBOL_FRAGMENTS = st.sampled_from([*"a1 .'(\t\u00a0\u0301￭", JOINER, "&amp;"])


def tokenize_line(line):
    """Return the tokens of `line`, with each joiner shown as "~"."""
    tokens = split_tokens(normalize_text([line])).values.numpy()
    return [token.decode().replace(JOINER, "~") for token in tokens]


def split_and_join(lines):
    tokens = split_tokens(normalize_text(lines))
    return [line.decode() for line in join_tokens(tokens.to_tensor()).numpy()]


def decompose_lines(lines):
    return [unicodedata.normalize("NFD", line) for line in lines]


def test_symbol_has_joiner_on_each_side_without_space():
    expected = ["L", "~'~", "eau", "(~", "froide", "~)", "~,", "3", "~.~", "5", "!"]
    assert tokenize_line("L'eau (froide), 3.5 !") == expected


@pytest.mark.parametrize("language", ["en", "fr"])
def test_tokenization_round_trips_newstest2014(shared_data, language):
    content = gzip.decompress((shared_data / f"newstest/newstest2014.{language}.gz").read_bytes())
    lines = content.decode().split("\n")[:-1]
    assert len(lines) == 3003
    assert split_and_join(lines) == [" ".join(line.split()) for line in lines]


@given(st.lists(st.text() | st.lists(SYMBOL_FRAGMENTS).map("".join), min_size=1, max_size=20))
def test_tokenization_round_trips_arbitrary_text(lines):
    expected = [" ".join(re.sub("[\x00-\x1f\ufeff]", " ", line).split()) for line in lines]
    # Python's Unicode tables and ICU's may differ in which characters they compose.
    assert decompose_lines(split_and_join(lines)) == decompose_lines(expected)


@pytest.mark.parametrize(
    "variant",
    ["un  e\u0301te\u0301", "un\u00a0été", "\ufeff un\tété\r", "un\u2028été", "un\x00\x0c\x85été"],
)
def test_whitespace_and_accent_variants_give_same_tokens(variant):
    assert tokenize_line(variant) == ["un", "été"]
