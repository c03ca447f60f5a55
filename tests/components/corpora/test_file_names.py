import pytest

from backwords.components.corpora import list_unread_files
from backwords.trainer.utils.errors import InputError


@pytest.mark.parametrize(
    ("english_name", "french_name"),
    [
        ("src-train.txt", "tgt-train.txt"),
        ("train.src", "train.trg.gz"),
        ("train.source", "train.target"),
        ("train.en.txt", "train.fr.txt"),
        ("train_en.txt", "train_fr.txt"),
        ("en.txt", "fr.txt"),
        ("test.src.en", "test.ref.fr"),
        ("test.ref.en", "test.src.fr"),
        ("train.fr-en.tgt", "train.fr-en.src"),
    ],
)
def test_aligned_pair_is_read_from_either_file_or_directory(
    write_file, read_pairs, tmp_path, english_name, french_name
):
    paths = [write_file(english_name, "Yes\tsir\n"), write_file(french_name, "Oui\n")]
    for corpus in (*paths, tmp_path):
        assert read_pairs(corpus) == [("Yes\tsir", "Oui")]
    assert list_unread_files(str(tmp_path), ("en", "fr")) == []


@pytest.mark.parametrize("suffixes", [("src", "tgt"), ("en.txt", "fr.txt")])
def test_prefix_finds_role_and_text_suffixes(write_file, read_pairs, tmp_path, suffixes):
    write_file(f"train.{suffixes[0]}", "Yes")
    write_file(f"train.{suffixes[1]}", "Oui")
    assert read_pairs(tmp_path / "train") == [("Yes", "Oui")]


def test_tables_of_two_language_pairs_are_not_aligned_files(write_file, read_pairs):
    write_file("de-fr.txt", "Ja\tOui\n")
    with pytest.raises(InputError, match="specifies de and en"):
        read_pairs(write_file("de-en.txt", "Ja\tYes\n"))


def test_source_file_without_target_error_names_convention(write_file, read_pairs):
    with pytest.raises(InputError, match=r"only one column.*tgt-train\.txt"):
        read_pairs(write_file("src-train.txt", "Yes, sir.\nNo, sir.\n"))


def test_sgml_source_is_paired_with_reference(write_file, read_pairs):
    def write_sgml(name, text):
        segment = f'<seg id="1">{text}</seg>'
        return write_file(
            name, f'<srcset>\n<doc docid="a">\n<p>\n{segment}\n</p>\n</doc>\n</srcset>'
        )

    write_sgml("news-src.fr.sgm", "Another text")
    write_sgml("news-ref.fr.sgm", "R&D en hausse")
    assert read_pairs(write_sgml("news-src.en.sgm", "R&D is up")) == [
        ("R&D is up", "R&D en hausse")
    ]
