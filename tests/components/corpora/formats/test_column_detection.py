import pytest

from backwords.trainer.utils.errors import InputError
from tests.components.corpora.formats.table_builders import EXPECTED_PAIRS, format_table


@pytest.mark.parametrize(
    "header",
    [
        "",
        "en\tfr\n",
        " EN \t FR \n",
        "en-GB\tfr_CA\n",
        "eng\tfra\n",
        "English\tFrench\n",
        "Anglais\tFrançais\n",
        "English (UK)\tFrench (Canada)\n",
        "Source\tTarget\n",
        "source_en\ttarget_fr\n",
        "English\tTranslation\n",
        "\ufeffMy phrases\n\n\t\nMarch\t2024\nen\tfr\n\n",
        "My phrases\n",
    ],
)
def test_header_and_title_rows_are_not_read_as_pairs(write_file, read_pairs, header):
    assert read_pairs(write_file("a.tsv", format_table("{en}\t{fr}", header))) == EXPECTED_PAIRS


@pytest.mark.parametrize(("label", "language"), [("No", "no"), ("No", "nb"), ("id", "id")])
def test_key_column_named_like_language_code_is_ignored(write_file, read_pairs, label, language):
    numbered = format_table("{n}\t{en}\t{fr}", f"{label}\tEnglish\tTranslation\n")
    assert read_pairs(write_file("a.tsv", numbered), ("en", language)) == EXPECTED_PAIRS
    keyed = format_table("doc:{n}\t{en}\t{fr}", f"{label}\tEnglish\tTranslation\n")
    assert read_pairs(write_file("c.tsv", keyed), ("en", language)) == EXPECTED_PAIRS
    plain = format_table("{fr}\t{en}", f"{label}\ten\n")
    assert read_pairs(write_file("b.tsv", plain), ("en", language)) == EXPECTED_PAIRS


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.tsv", "fr\ten\n", "{fr}\t{en}"),
        ("a.tsv", "target\tsource\n", "{fr}\t{en}"),
        ("a.fr-en.tsv", "", "{fr}\t{en}"),
        ("a.fr-en.tsv", "Source\tTarget\n", "{fr}\t{en}"),
        ("a.tsv", "French phrase\tEnglish phrase\n", "{fr}\t{en}"),
        ("a.tsv", "FR string\tEN string\n", "{fr}\t{en}"),
        ("a.tsv", "Caption in French\tCaption in English\n", "{fr}\t{en}"),
        ("a.tsv", "Französisch\tEnglisch\n", "{fr}\t{en}"),
        ("a.tsv", "", "target\t{fr}\tsource\t{en}"),
        ("a.tsv", "source\ttarget\tsource_lang\ttarget_lang\n", "{en}\t{fr}\tauto\tfr"),
        ("a.tsv", "source\ttarget\tlanguage\n", "{en}\t{fr}\ten"),
        ("a.tsv", "id\tde\tfr\tnotes\ten\n", "{n}\tJa\t{fr}\t\t{en}"),
        ("a.tsv", "en_id\ten\tfr_id\tfr\n", "{n}\t{en}\t{n}\t{fr}"),
        ("a.tsv", "", "{en}\t{fr}\tCC-BY 2.0 (France) Attribution: tatoeba.org #{n} (CM)"),
        ("a.tsv", "", "{n}\t{en}\tdoc:{n}\t{fr}\t0.9{n}"),
        ("a.tsv", "", "fra\teng\t{fr}\t{en}"),
        ("a.tsv", "", "\t{en}\t{fr}\t\r"),
        ("a.tsv", "", '"{en}"\t"{fr}"'),
        ("a.csv", "", '"{en}","{fr}"'),
        ("a.csv", "en, fr\n", '"{en}", "{fr}"'),
        ("a.csv", "", "{en};{fr}"),
        ("a.csv", "Phrases, all;;\n;;\nen;fr;\n", "{en};{fr};"),
        ("a.csv.gz", "sep=;\r\nen;fr\r\n", "{en};{fr}\r"),
        ("a.csv", "", "{en}\t{fr}"),
    ],
)
def test_pairs_are_independent_of_table_layout(write_file, read_pairs, name, header, row):
    assert read_pairs(write_file(name, format_table(row, header))) == EXPECTED_PAIRS


@pytest.mark.parametrize("first_pair", [("No", "Non"), ("English", "Anglais"), ("Go.", "Va !")])
def test_first_pair_that_resembles_header_is_kept(write_file, read_pairs, first_pair):
    assert read_pairs(
        write_file(
            "a.tsv", format_table("{en}\t{fr}", sentence_pairs=[first_pair, *EXPECTED_PAIRS])
        )
    ) == [first_pair, *EXPECTED_PAIRS]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", format_table("{en};{fr}"), "only one column"),
        ("a.tsv", format_table("{en}\t{fr}", "en\tde\n"), "lacks a column for fr"),
        ("a.tsv", format_table("{en}\t{fr}", "German\tSpanish\n"), "lacks a column for en and fr"),
        ("a.tsv", format_table("{en}\t{fr}", "Deutsch\tEnglisch\n"), "lacks a column for fr"),
        ("a.tsv", format_table("{en}\t{fr}", "Source\tGerman\n"), "lacks a column for en and fr"),
        ("a.tsv", format_table("en\tde\t{en}\t{fr}"), "no row in en and fr"),
        ("a.tsv", format_table("{en}\t{en}\t{fr}", "en-GB\ten-US\tfr\n"), "several columns"),
        ("a.tsv", format_table("{en}\t{fr}\tnote {n}"), "text in 3 of its columns"),
        ("a.tsv", format_table("{n}\t{fr}", "id\tFrench\n"), "text in 1 of its columns"),
        ("a.csv", format_table("{en},{fr}", "en,fr\n"), "line 3, has 4 cells where 2"),
        ("a.csv", 'en,fr\nHi,Salut\n"Wait,Attends\nNo,Non\n', "line 3, has a quote"),
    ],
)
def test_ambiguous_table_error_states_cause(write_file, read_pairs, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_pairs(write_file(name, text))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{0}\t{1}\t{2}\t{3}\n"),
        ("", "{0}\t{2}\t{1}\t{3}\n"),
        ("source_lang\ttarget_lang\tsource\ttarget\n", "{0}\t{1}\t{2}\t{3}\n"),
        ("tgt_lang\tsrc_lang\tsource\ttarget\n", "{1}\t{0}\t{2}\t{3}\n"),
        ("from\tto\tsource\ttarget\n", "{0}\t{1}\t{2}\t{3}\n"),
    ],
)
def test_row_tags_set_direction_of_each_row(write_file, read_pairs, count_skipped, header, row):
    rows = [("en", "fr", *pair) for pair in EXPECTED_PAIRS * 80]
    rows += [("en", "de", "Night", "Nacht"), ("fr-CA", "en", "Nuit", "Night")]
    path = write_file("a.tsv", header + "".join(row.format(*cells) for cells in rows))
    assert read_pairs(path) == [*EXPECTED_PAIRS * 80, ("Night", "Nuit")]
    assert count_skipped(path) == {"other languages": 1}


@pytest.mark.parametrize("header", ["source,target,locale", "English,Translation,Language"])
def test_single_language_column_filters_rows(write_file, read_pairs, header):
    path = write_file("a.csv", f"{header}\nNight,Nacht,de\nNight,Nuit,fr\n")
    assert read_pairs(path) == [("Night", "Nuit")]


def test_parenthesized_header_qualifier_selects_variant(write_file, read_pairs):
    path = write_file("a.csv", "en,Chinese (Traditional),Chinese (Simplified)\nOpen,開啟,打开\n")
    assert read_pairs(path, ("en", "zh_CN")) == [("Open", "打开")]
    assert read_pairs(path, ("en", "zh_TW")) == [("Open", "開啟")]


def test_header_with_other_variant_is_rejected(write_file, read_pairs):
    with pytest.raises(InputError, match="lacks a column for zh_CN"):
        read_pairs(write_file("b.csv", "en,Chinese (Traditional)\nOpen,開啟\n"), ("en", "zh_CN"))


def test_chinese_sentence_with_digit_is_not_detected_as_key(write_file, read_pairs):
    rows = "".join(f"文档{index}\tI have {index} cats.\t我有{index}只猫。\n" for index in range(4))
    assert read_pairs(write_file("a.tsv", rows), ("en", "zh"))[3] == (
        "I have 3 cats.",
        "我有3只猫。",
    )


def test_language_switch_row_that_would_reverse_pairs_is_named(write_file, read_pairs):
    text = format_table("{en}\t{fr}", "Skip to content\tPasser au contenu\n\nFrançais\tEnglish\n")
    with pytest.raises(InputError, match=r"line 3 \(Français, English\), is either a header"):
        read_pairs(write_file("a.tsv", text))
    assert read_pairs(write_file("a.tsv", "en\tfr\n" + text))[1:] == [
        ("Français", "English"),
        *EXPECTED_PAIRS,
    ]


def test_pairs_above_language_switch_row_are_not_titles(write_file, read_pairs):
    expected = [*EXPECTED_PAIRS, ("English", "Français"), *EXPECTED_PAIRS]
    text = format_table("{en}\t{fr}", sentence_pairs=expected)
    assert read_pairs(write_file("a.tsv", text)) == expected
