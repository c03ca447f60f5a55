import gzip
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backwords.components.corpora import read_corpus, read_slice, slice_corpus
from backwords.components.corpora.streams import MAX_CORPUS_LINE_BYTES
from backwords.trainer.utils.errors import InputError

EN_FR = ("en", "fr")
ENGLISH = "Summer\nA coffee\n"
FRENCH = "Été\nUn café\n"
EXPECTED_PAIRS = [("Summer", "Été"), ("A coffee", "Un café")]
LINE_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0\ufeff"), max_size=12)


def read_sliced_pairs(slices):
    """Return the pairs of `slices` after pickling them, as Beam does."""
    unpickled_slices = pickle.loads(pickle.dumps(slices))
    blocks = [block for corpus_slice in unpickled_slices for block in read_slice(corpus_slice)]
    return [pair for block in blocks for pair in zip(block.sources, block.targets, strict=True)]


@pytest.mark.parametrize("suffix", ["", ".gz", ".xz", ".bz2"])
@pytest.mark.parametrize(
    "french",
    [FRENCH.replace("\n", "\r\n"), "\ufeff" + FRENCH, FRENCH.rstrip(), FRENCH + "\n \n\r\n"],
    ids=["crlf", "bom", "no final newline", "trailing blank lines"],
)
def test_pairs_are_independent_of_line_endings_bom_and_compression(
    write_file, read_pairs, tmp_path, french, suffix
):
    write_file("train.en", ENGLISH + "\n")
    write_file("train.fr" + suffix, french)
    assert read_pairs(tmp_path / "train") == EXPECTED_PAIRS


@pytest.mark.parametrize("character", ["\r", "\u2028", "\x85", "\f", "\0", "\v", "\x1c", "\t"])
def test_only_line_feed_ends_line(write_file, read_pairs, tmp_path, character):
    write_file("train.en", f"Sum{character}mer\nA coffee\n")
    write_file("train.fr", FRENCH)
    assert read_pairs(tmp_path / "train") == [(f"Sum{character}mer", "Été"), EXPECTED_PAIRS[1]]


def test_blank_lines_preserve_alignment(write_file, read_pairs, tmp_path):
    write_file("train.en", "a\n\n\nd\ne\n")
    write_file("train.fr", "A\nB\n\nD\n\n")
    assert read_pairs(tmp_path / "train") == [
        ("a", "A"),
        ("", "B"),
        ("", ""),
        ("d", "D"),
        ("e", ""),
    ]


@pytest.mark.parametrize("slice_bytes", [10, 1000])
@pytest.mark.parametrize(("english", "french"), [(50, 49), (50, 3), (3, 50), (50, 0)])
def test_line_count_mismatch_error_states_both_counts(
    write_file, tmp_path, english, french, slice_bytes
):
    write_file("train.en", "yes\n" * english)
    write_file("train.fr", "oui\n" * french)
    with pytest.raises(
        InputError, match=rf"train.en has {english} lines .*train.fr has {french}\."
    ):
        read_sliced_pairs(slice_corpus(str(tmp_path / "train"), EN_FR, slice_bytes=slice_bytes))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le"])
def test_other_encoding_is_read_only_when_specified(write_file, read_pairs, tmp_path, encoding):
    write_file("train.en", ENGLISH, encoding)
    write_file("train.fr", FRENCH, encoding)
    with pytest.raises(InputError, match=r"train\.(en|fr), line 1.*data\.encoding"):
        read_pairs(tmp_path / "train")
    assert (
        read_sliced_pairs(slice_corpus(str(tmp_path / "train"), EN_FR, encoding, slice_bytes=4))
        == EXPECTED_PAIRS
    )


def test_decoding_error_in_slice_reports_absolute_line_number(write_file, tmp_path):
    write_file("train.en", "yes\n" * 100)
    write_file("train.fr", b"oui\n" * 76 + b"\xe9t\xe9\n" + b"oui\n" * 23)
    with pytest.raises(InputError, match=r"train\.fr, line 77,"):
        read_sliced_pairs(slice_corpus(str(tmp_path / "train"), EN_FR, slice_bytes=64))


def test_carriage_return_line_endings_are_rejected(write_file, read_pairs, tmp_path):
    write_file("train.en", ENGLISH.replace("\n", "\r"))
    write_file("train.fr", FRENCH.replace("\n", "\r"))
    with pytest.raises(InputError, match="carriage returns"):
        read_pairs(tmp_path / "train")


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".bz2"])
@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-9], lambda data: b"<html>Not found</html>"]
)
def test_corrupt_compressed_file_error_names_file(
    write_file, read_pairs, tmp_path, suffix, corrupt
):
    write_file("train.en", ENGLISH)
    path = Path(write_file("train.fr" + suffix, FRENCH))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=f"train.fr{suffix} is truncated"):
        read_pairs(tmp_path / "train")


def test_line_length_limit_is_inclusive(write_file, read_pairs, tmp_path):
    longest_line = "é" * (MAX_CORPUS_LINE_BYTES // 2)
    write_file("train.en", ENGLISH)
    write_file("train.fr", f"Été\n{longest_line}\n")
    assert read_pairs(tmp_path / "train")[1] == ("A coffee", longest_line)
    write_file("train.fr", f"Été\n{longest_line}!\n")
    with pytest.raises(InputError, match="line 2, is longer than"):
        read_pairs(tmp_path / "train")


def test_overlong_line_is_rejected_before_end_of_file(write_file, read_pairs, tmp_path):
    write_file("train.en", ENGLISH)
    (tmp_path / "train.fr.gz").write_bytes(gzip.compress(b"a" * (1 << 20)) * 4000 + b"damage")
    with pytest.raises(InputError, match="line 1, is longer than"):
        read_pairs(tmp_path / "train")


def test_first_block_is_bounded_and_precedes_end_of_file(write_file, tmp_path):
    write_file("train.en", b"a cat\n" * 300_000 + b"\xff")
    write_file("train.fr", "un chat\n" * 300_000)
    assert len(next(read_corpus(str(tmp_path / "train"), EN_FR)).sources) == 10_000


def test_pairs_stay_aligned_across_chunks_and_slices(write_file, read_pairs, tmp_path):
    expected = [(f"cat {index}", f"{index} " + "é" * (index % 90)) for index in range(30_000)]
    write_file("train.en", "".join(f"{source}\n" for source, _ in expected))
    write_file("train.fr", "".join(f"{target}\r\n" for _, target in expected))
    slices = slice_corpus(str(tmp_path / "train"), EN_FR, slice_bytes=70_000)
    assert len(slices) > 2
    assert read_sliced_pairs(slices) == read_pairs(tmp_path / "train") == expected


@given(
    st.lists(st.tuples(LINE_TEXT, LINE_TEXT)), st.sampled_from(["\n", "\r\n"]), st.integers(1, 40)
)
def test_arbitrary_lines_round_trip_whole_and_in_slices(
    example_directory, read_pairs, expected, terminator, slice_bytes
):
    expected = [*expected, ("end", "fin")]
    for language, lines in zip(EN_FR, zip(*expected, strict=True), strict=True):
        (example_directory / f"any.{language}").write_bytes(terminator.join(lines).encode())
    slices = slice_corpus(str(example_directory / "any"), EN_FR, slice_bytes=slice_bytes)
    assert read_sliced_pairs(slices) == read_pairs(example_directory / "any") == expected


def test_multi30k_line_with_tab_is_preserved(shared_data, read_pairs):
    actual = read_pairs(shared_data / "multi30k/train", ("en", "de"))
    assert (len(actual), sum("\t" in german for _, german in actual)) == (29_000, 1)


@pytest.mark.parametrize("configured_encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("file_encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_byte_order_mark_overrides_configured_encoding(
    write_file, tmp_path, file_encoding, configured_encoding
):
    write_file("train.en", "\ufeff" + ENGLISH * 9, file_encoding)
    write_file("train.fr", "\ufeff" + FRENCH * 9, file_encoding)
    slices = slice_corpus(str(tmp_path / "train"), EN_FR, configured_encoding, slice_bytes=16)
    assert read_sliced_pairs(slices) == EXPECTED_PAIRS * 9
