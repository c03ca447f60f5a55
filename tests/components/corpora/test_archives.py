import zipfile
from pathlib import Path

import pytest

from backwords.components.corpora import (
    archives,
    list_corpus_files,
    list_unread_files,
    slice_corpus,
)
from backwords.trainer.utils.errors import InputError

EN_FR = ("en", "fr")
OPUS_MEMBERS = {
    "Books.en-fr.en": "Yes\nNo\n",
    "Books.en-fr.fr": "Oui\nNon\n",
    "Books.en-fr.xml": "<cesAlign><linkGrp/></cesAlign>",
    "README": "Corpus name: Books",
    "__MACOSX/._Books.en-fr.en": "metadata",
}


@pytest.fixture
def write_archive(tmp_path):
    def write_archive(members, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(tmp_path / "en-fr.txt.zip", "w", method) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return archive.filename

    return write_archive


def test_opus_archive_is_read_in_either_direction(write_archive, read_pairs, tmp_path):
    path = write_archive(OPUS_MEMBERS)
    assert read_pairs(path) == read_pairs(tmp_path) == [("Yes", "Oui"), ("No", "Non")]
    assert read_pairs(path, ("fr", "en")) == [("Oui", "Yes"), ("Non", "No")]
    assert list_corpus_files(path, EN_FR) == [path]
    assert len(slice_corpus(path, EN_FR, slice_bytes=1)) == 2  # the text and the alignment file
    alignment_message, readme_message = list_unread_files(path, EN_FR)
    assert "Books.en-fr.xml" in alignment_message
    assert "README" in readme_message


def test_bilingual_members_are_read(write_archive, read_pairs):
    path = write_archive(
        {"a/b.csv": "fr,en\nOui,Yes\n", "fra.txt": "No\tNon\n", "_about.txt": "Hi"}
    )
    assert read_pairs(path) == [("Yes", "Oui"), ("No", "Non")]


@pytest.mark.parametrize(
    ("limits", "message"),
    [({"max_bytes": 99_999}, "99,999 bytes"), ({"ratio_threshold_bytes": 0}, "200 times its size")],
)
def test_expanded_size_is_limited(write_archive, read_pairs, monkeypatch, limits, message):
    monkeypatch.setattr(archives, "ARCHIVE_LIMIT", archives.ARCHIVE_LIMIT._replace(**limits))
    with pytest.raises(InputError, match=f"expands to 400,000 bytes, and the limit is {message}"):
        read_pairs(write_archive({"a.tsv": "a\tb\n" * 100_000}))


def test_member_count_is_limited(write_archive, read_pairs, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBER_COUNT", 4)
    with pytest.raises(InputError, match="has 5 members, and the limit is 4"):
        read_pairs(write_archive(OPUS_MEMBERS))


def test_method_with_unbounded_memory_use_is_rejected(write_archive, read_pairs):
    with pytest.raises(InputError, match="other than Deflate"):
        read_pairs(write_archive(OPUS_MEMBERS, zipfile.ZIP_BZIP2))


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-30], lambda data: data.replace(b"Oui", b"Non")]
)
def test_corrupt_archive_error_names_file(write_archive, read_pairs, corrupt):
    path = Path(write_archive(OPUS_MEMBERS, zipfile.ZIP_STORED))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=r"txt\.zip is truncated, corrupt"):
        read_pairs(path)
