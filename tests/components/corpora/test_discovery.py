import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from backwords.components.corpora import (
    list_corpus_files,
    list_unread_files,
    read_slice,
    slice_corpus,
)
from backwords.components.ingestion.dropped_pairs import open_user_file
from backwords.trainer.utils.errors import InputError

EN_FR = ("en", "fr")
STORED_WORKDIR = Path(__file__).parents[2] / "stored/workdir-0.3.3.tar.xz"


@pytest.fixture
def corpus_directory(write_file, tmp_path):
    directory_name = "mes données [2024]"
    for name, text in {
        "a.en": "one",
        "a.fr.gz": "un",
        "a.de": "eins",
        "b[1].en": "two",
        "b[1].fr": "deux",
        "c.TSV.xz": "three\ttrois",
        "._c.tsv": b"\xff",
        "README.md": "Notes",
    }.items():
        write_file(f"{directory_name}/{name}", text)
    return tmp_path / directory_name


@pytest.mark.parametrize(
    ("corpus", "sources"),
    [
        ("a", "one"),
        ("a.en", "one"),
        ("b[1]", "two"),
        ("c.TSV.xz", "three"),
        ("*", "one two three"),
        ("", "one two three"),
        ("*.en", "one two"),
        ("?", "one"),
        ("*.xz", "three"),
        ("../mes*/a", "one"),
    ],
)
def test_corpus_resolves_from_prefix_file_or_glob(corpus_directory, read_pairs, corpus, sources):
    assert [source for source, _ in read_pairs(corpus_directory / corpus)] == sources.split()


def test_relative_glob_lists_files_in_sorted_order(corpus_directory, monkeypatch):
    monkeypatch.chdir(corpus_directory)
    assert list_corpus_files("*", ("fr", "en")) == [
        "a.en",
        "a.fr.gz",
        "b[1].en",
        "b[1].fr",
        "c.TSV.xz",
    ]


def test_compressed_corpus_is_one_slice(corpus_directory):
    assert len(slice_corpus(str(corpus_directory / "[ac]*"), EN_FR, slice_bytes=1)) == 2


def test_corpus_is_read_from_remote_file_system(read_pairs):
    import tensorflow as tf

    tf.io.gfile.makedirs("ram://bucket")
    for language, text in {"en": "one\n", "fr": "un\n"}.items():
        with tf.io.gfile.GFile(f"ram://bucket/train.{language}", "w") as file:
            file.write(text)
    assert read_pairs("ram://bucket/train") == read_pairs("ram://bucket/*") == [("one", "un")]


def test_random_access_formats_are_read_from_remote_file_system(read_pairs, tmp_path):
    import tensorflow as tf

    pq.write_table(pa.table({"en": ["one"], "fr": ["un"]}), tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b.tsv", "two\tdeux\n")
    tf.io.gfile.makedirs("ram://binary/data")
    for path in tmp_path.iterdir():
        with tf.io.gfile.GFile(f"ram://binary/data/{path.name}", "wb") as file:
            file.write(path.read_bytes())
    assert read_pairs("ram://binary/data") == [("one", "un"), ("two", "deux")]


@pytest.mark.parametrize(
    ("corpus", "languages", "message"),
    [
        ("a", ("en", "it"), r"a\.it is missing"),
        ("*", ("en", "de"), r"b\[1\]\.de is missing"),
        ("a", ("es", "it"), r"No es-it corpus.*similar names: a\.de, a\.en"),
        ("*.tmx", EN_FR, "No en-fr corpus"),
        ("nowhere/train", EN_FR, "No en-fr corpus"),
        ("README.md", EN_FR, "does not have a supported file extension"),
        ("*.md", EN_FR, r"unsupported files: .*README\.md"),
    ],
)
def test_missing_corpus_error_states_cause(corpus_directory, corpus, languages, message):
    with pytest.raises(InputError, match=message):
        list_corpus_files(str(corpus_directory / corpus), languages)


def test_importing_discovery_imports_no_slow_library():
    program = "import sys, backwords.components.corpora.discovery; print(*sys.modules)"
    imported_modules = subprocess.check_output(
        [sys.executable, "-I", "-c", program], text=True
    ).split()
    assert not {"tensorflow", "lxml", "babel", "platformdirs", "requests"} & set(imported_modules)


def test_reading_local_corpus_does_not_import_tensorflow(corpus_directory):
    program = (
        "import sys; from backwords.components.corpora import read_corpus; "
        "assert list(read_corpus(sys.argv[1], ('en', 'fr'))); print(*sys.modules)"
    )
    command = [sys.executable, "-I", "-c", program, str(corpus_directory / "*")]
    assert "tensorflow" not in subprocess.check_output(command, text=True).split()


def format_catalog(language, translation):
    return f'msgid ""\nmsgstr "Language: {language}\\n"\n\nmsgid "Yes"\nmsgstr "{translation}"\n'


@pytest.fixture
def source_tree(write_file, tmp_path):
    for name, content in {
        "fr.po": format_catalog("fr", "Oui"),
        "fr.mo": b"compiled from fr.po",
        "app/locale/de.po": format_catalog("de", "Ja"),
        "app/locale/fr.po": format_catalog("fr", "Si"),
        "app/main.ts": "export const answer = 1 < 2;",
        "app/pom.xml": "<project/>",
        "app/package.json": '{\n"name": "app"\n}',
        "app/README.txt": "Install it, then run it.\nCommands:\n\trun\nName\tValue\n",
        "app/glossary.docx": b"PK",
        "app/news.en-de.en": "Yes",
        ".git/fr.po": format_catalog("fr", "Hidden"),
    }.items():
        write_file(f"src/{name}", content)
    (tmp_path / "src/app/parent").symlink_to(tmp_path / "src")
    return tmp_path / "src"


@pytest.mark.parametrize("pattern", ["", "/", "/**", "/**/*.po", "/**/fr.po", "/../s*/"])
def test_directory_and_double_star_are_read_recursively(source_tree, read_pairs, pattern):
    assert read_pairs(f"{source_tree}{pattern}") == [("Yes", "Si"), ("Yes", "Oui")]


def test_slices_of_directory_skip_unrelated_files(source_tree):
    slices = slice_corpus(str(source_tree), EN_FR, slice_bytes=1)
    assert [block.targets for part in slices for block in read_slice(part)] == [["Si"], ["Oui"]]


def test_each_unread_file_is_named_with_reason(source_tree):
    expected_reasons = {
        "README.txt": "only one column",
        "de.po": "translates en to de",
        "main.ts": "cannot be read as XML",
        "package.json": "not a valid JSON object",
        "pom.xml": "root element <project>",
        "glossary.docx": "not that of a corpus",
        "news.en-de.en": "another language pair",
        "fr.mo": "compiled from",
    }
    messages = list_unread_files(str(source_tree), EN_FR)
    for message, (name, reason) in zip(messages, expected_reasons.items(), strict=True):
        assert name in message
        assert reason in message


def test_directory_matched_by_single_star_is_named(source_tree):
    assert "src/app/: it is a directory" in list_unread_files(f"{source_tree}/*", EN_FR)[0]


def test_long_list_of_unread_files_ends_with_counts(write_file, tmp_path):
    write_file("a.tsv", "Yes\tOui\n")
    for index in range(53):
        write_file(f"{index}.png", b"")
    messages = list_unread_files(str(tmp_path), EN_FR)
    assert messages[50:] == [f"Not read: 3 more files in {tmp_path} (3 .png)."]


def test_glob_of_only_other_languages_is_rejected(source_tree, read_pairs):
    with pytest.raises(InputError, match="not between en and it"):
        read_pairs(f"{source_tree}/**/*.po", ("en", "it"))


def test_corrupt_corpus_in_directory_is_not_skipped(source_tree, read_pairs):
    (source_tree / "memory.tmx").write_text("<tmx><body>")
    with pytest.raises(InputError, match=r"memory\.tmx cannot be read as XML"):
        read_pairs(source_tree)


def test_corpus_files_exclude_matches_that_are_not_read(source_tree):
    expected = [f"{source_tree}/app/locale/fr.po", f"{source_tree}/fr.po"]
    assert list_corpus_files(str(source_tree), EN_FR) == expected


def test_corpus_files_are_probed_in_given_encoding(write_file, tmp_path):
    path = write_file("seasons.txt", "Summer\tÉté\n", "cp1252")
    assert list_corpus_files(str(tmp_path), EN_FR, "cp1252") == [path]


@pytest.mark.parametrize("deleted_name", ["artifacts", "metrics.json"])
def test_outputs_of_work_directory_are_not_corpus_files(
    write_file, tmp_path, monkeypatch, deleted_name
):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(STORED_WORKDIR) as archive:
        members = [member for member in archive if member.name.startswith("work/")]
        archive.extractall(members=members, filter="data")
    for name in ["artifacts", "checkpoints", "gate", "serving", "tensorboard"]:
        write_file(f"work/{name}/en-fr/output.tsv", "No\tNon\n")
    shutil.move(f"work/{deleted_name}", ".deleted")
    expected = ["other/artifacts/a.tsv", "work/b.tsv", "work/phrasebook/c.tsv"]
    for name in expected:
        write_file(name, "Yes\tOui\n")

    assert list_corpus_files(".", EN_FR) == [f"./{name}" for name in expected]
    assert list_corpus_files("**/*.tsv", EN_FR) == expected
    assert list_corpus_files("work/*/**", EN_FR) == ["work/phrasebook/c.tsv"]
    message = "Not read: work/serving/: it contains the outputs of a work directory."
    assert message in list_unread_files("work", EN_FR)


@pytest.mark.parametrize("name", ["dropped.tsv", "review.txt", "review.xlsx"])
def test_dropped_pairs_are_not_discovered(write_file, read_pairs, tmp_path, name):
    write_file("a.tsv", "Yes\tOui\n")
    with open_user_file(str(tmp_path / name), "en-fr") as write_rows:
        write_rows("duplicate", [("No", "Non")])
    assert read_pairs(tmp_path) == read_pairs(tmp_path / "*") == [("Yes", "Oui")]
    assert list_unread_files(str(tmp_path), EN_FR) == [
        f"Not read: {tmp_path / name}: it lists the pairs that Backwords dropped."
    ]


def test_dropped_pairs_are_read_if_named(read_pairs, tmp_path):
    with open_user_file(str(tmp_path / "dropped.tsv"), "en-fr") as write_rows:
        write_rows("duplicate", [("No", "Non")])
    assert read_pairs(tmp_path / "dropped.tsv") == [("No", "Non")]
