import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backwords.trainer.utils.errors import InputError

TEXT = st.text(st.sampled_from([*'aé #~"\\\n\t\u2028\x85']), min_size=1)
YES_ENTRY = 'msgid "Yes"\nmsgstr "Oui"\n'
ENTRIES = r"""
#: menu.c:1
msgctxt "verb"
msgid "Open"
msgstr "Ouvrir"

#, c-format, fuzzy
#| msgid "Close"
msgid "Close all"
msgstr "Fermer"

#, fuzzy
#~| msgid "Older"
#~ msgid "Old"
#~ msgstr "Vieux"

msgid ""
"Say "
"\"hi\""
msgstr "Dis « salut »"
msgid "Later"
msgstr ""

msgid "a file"
msgid_plural "files"
msgstr[0] "un fichier"
msgstr[1] "des fichiers"

msgid "a day"
msgid_plural "days"
msgstr[0] "un jour"
msgstr[1] ""
"""


def format_header(*fields):
    return '#, fuzzy\nmsgid ""\nmsgstr ""\n' + "".join(f'"{field}\\n"\n' for field in fields)


def test_fuzzy_obsolete_and_untranslated_entries_are_skipped(write_file, read_pairs, count_skipped):
    path = write_file("a.po", format_header("Language: fr", "PO-Revision-Date: some day") + ENTRIES)
    assert read_pairs(path) == [
        ("Open", "Ouvrir"),
        ('Say "hi"', "Dis « salut »"),
        ("a file", "un fichier"),
        ("files", "des fichiers"),
    ]
    assert count_skipped(path) == {"fuzzy": 1, "obsolete": 1, "untranslated": 2}


@pytest.mark.parametrize(
    ("rule", "forms", "expected"),
    [
        ("nplurals=1; plural=0;", ["%d x"], [("%d files", "%d x")]),
        (
            "nplurals=3; plural=n < 2 ? 0 : n % 1000000 == 0 ? 1 : 2;",
            ["un", "%d de", "%d des"],
            [("One file", "un"), ("%d files", "%d des")],
        ),
        (
            "nplurals=3; plural=n % 10 == 1 ? 0 : n < 5 ? 1 : 2;",
            ["%d a", "%d b", "%d c"],
            [("%d files", "%d c")],
        ),
        ("nplurals=3; plural=EXPRESSION;", ["a", "%d b", "%d c"], []),
    ],
)
def test_plural_form_is_paired_only_with_matching_original(
    write_file, read_pairs, rule, forms, expected
):
    entry = 'msgid "One file"\nmsgid_plural "%d files"\n'
    entry += "".join(f'msgstr[{index}] "{form}"\n' for index, form in enumerate(forms))
    assert (
        read_pairs(write_file("a.po", format_header(f"Plural-Forms: {rule}") + entry)) == expected
    )


@pytest.mark.parametrize(
    ("declared_charset", "file_encoding", "configured_encoding"),
    [
        ("ISO-8859-1", "latin-1", "utf-8"),
        ("UTF-8", "utf-8", "cp1252"),
        ("ISO-8859-1", "utf-8", "utf-8"),
        ("UTF-8", "latin-1", "latin-1"),
        ("CHARSET", "cp1252", "cp1252"),
        ("UTF-8", "utf-16", "utf-16"),
    ],
)
def test_declared_charset_is_used_unless_content_contradicts_it(
    write_file, read_pairs, declared_charset, file_encoding, configured_encoding
):
    text = (
        format_header(f"Content-Type: text/plain; charset={declared_charset}")
        + 'msgid "a"\nmsgstr "Été"\n'
    )
    assert read_pairs(write_file("a.po", text, file_encoding), encoding=configured_encoding) == [
        ("a", "Été")
    ]


def test_byte_escapes_are_decoded(write_file, read_pairs):
    entry = r'msgid "\\303 \042"' + "\n" + r'msgstr "\303\211t\xc3"' + "\n" + r'"\251"'
    assert read_pairs(write_file("a.po", entry)) == [('\\303 "', "Été")]


def test_invalid_byte_escape_is_rejected(write_file, read_pairs):
    with pytest.raises(InputError, match="escaped bytes that are not utf-8"):
        read_pairs(write_file("a.po", r'msgid "a"' + "\n" + r'msgstr "\351"'))


def test_entry_with_context_and_empty_msgid_is_not_header(write_file, read_pairs):
    entries = 'msgctxt "k"\nmsgid ""\nmsgstr "x"\n\nmsgid "Oui"\nmsgstr "Yes"\n'
    assert read_pairs(write_file("a.po", format_header("Language: en") + entries)) == [
        ("Yes", "Oui")
    ]


def test_c_locale_is_english(write_file, read_pairs):
    path = write_file("a.po", format_header("Language: fr", "X-Source-Language: C") + YES_ENTRY)
    assert read_pairs(path) == [("Yes", "Oui")]


def test_british_english_catalog_is_not_read_as_translation_from_french(write_file, read_pairs):
    path = write_file("a.po", format_header("Language: en_GB") + 'msgid "Color"\nmsgstr "Colour"\n')
    with pytest.raises(InputError, match="translates en to en_GB"):
        read_pairs(path)


@pytest.mark.parametrize(
    "header", ["", format_header("Language: fr_FR"), format_header("Language: French")]
)
def test_requested_language_pair_sets_direction(write_file, read_pairs, header):
    path = write_file("a.po", header + YES_ENTRY)
    assert read_pairs(path) == [("Yes", "Oui")]
    assert read_pairs(path, ("fr", "en")) == [("Oui", "Yes")]


def test_x_source_language_sets_language_of_originals(write_file, read_pairs):
    entry = 'msgid "Oui"\nmsgstr "Ja"\n'
    path = write_file("a.po", format_header("Language: de", "X-Source-Language: fr") + entry)
    assert read_pairs(path, ("de", "fr")) == [("Ja", "Oui")]


@pytest.mark.parametrize("languages", [("en", "de"), ("de", "fr")])
def test_catalog_in_other_languages_is_rejected(write_file, read_pairs, languages):
    with pytest.raises(InputError, match="translates en to fr, not between"):
        read_pairs(write_file("a.po", format_header("Language: fr") + YES_ENTRY), languages)


@pytest.mark.parametrize(
    "invalid_entry", ['msgid "No"\nmsgstr "No', '\nmsgid "No"\n', "\n<<<<<<< HEAD\n"]
)
def test_syntax_error_reports_line_number(write_file, read_pairs, invalid_entry):
    with pytest.raises(InputError, match=r"a\.po, line 4,"):
        read_pairs(write_file("a.po", YES_ENTRY + invalid_entry))


@given(st.lists(st.tuples(TEXT, TEXT), max_size=5))
def test_arbitrary_text_round_trips(example_directory, read_pairs, expected):
    quoted = [[json.dumps(side, ensure_ascii=False) for side in pair] for pair in expected]
    text = "".join(f"msgid {source}\nmsgstr {target}\n" for source, target in quoted)
    (example_directory / "a.po").write_bytes(text.encode())
    assert read_pairs(example_directory / "a.po") == expected


def test_published_catalog_is_read_completely(shared_data, read_pairs):
    actual = read_pairs(shared_data / "formats/python-tutorial-controlflow.po.gz")
    assert actual[0] == ("More Control Flow Tools", "D'autres outils de contrôle de flux")
    assert len(actual) == 151


def test_keyword_may_be_alone_on_its_line(write_file, read_pairs):
    entries = 'msgctxt\n"menu"\nmsgid\n"No"\nmsgstr\n"N"\n"on"\n'
    assert read_pairs(write_file("a.po", entries + YES_ENTRY)) == [("No", "Non"), ("Yes", "Oui")]
