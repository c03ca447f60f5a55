import pytest

from backwords.components.corpora.language_tags import score_language_match
from backwords.trainer.utils.errors import InputError

UNTAGGED_CONTENT = {
    "po": 'msgid ""\nmsgstr "Language: \\n"\n\nmsgid "Yes"\nmsgstr "Oui"\n',
    "xlf": '<xliff><file source-language="en"><trans-unit>'
    "<source>Yes</source><target>Oui</target></trans-unit></file></xliff>",
    "tsv": "Yes\tOui\n",
    "csv": "Source,Target\nYes,Oui\n",
}


@pytest.fixture
def write_untagged_file(write_file):
    """A function that writes a file whose content does not specify its target language."""
    return lambda name: write_file(
        name, UNTAGGED_CONTENT[name.removesuffix(".gz").rpartition(".")[2]]
    )


@pytest.mark.parametrize(
    "tags",
    ["en-GB en", "pt-PT pt_PT", "zh-CN zh_Hans", "zh-HK zh_Hant", "zh-TW zh", "sr@latin sr_Latn"],
)
def test_specific_and_general_tags_match(tags):
    first_tag, second_tag = tags.split()
    assert score_language_match(first_tag, second_tag)
    assert score_language_match(second_tag, first_tag)


def test_norwegian_matches_bokmal_but_not_nynorsk():
    assert score_language_match("nb", "nb") > score_language_match("no-NO", "nb") > 0
    assert score_language_match("no", "no") > score_language_match("nb", "no") > 0
    assert not score_language_match("no", "nn")


@pytest.mark.parametrize("tags", ["pt_BR pt_PT", "fr-FR fr_CA", "zh-TW zh_Hans", "zh-TW zh_CN"])
def test_different_variants_of_one_language_do_not_match(tags):
    first_tag, second_tag = tags.split()
    assert not score_language_match(first_tag, second_tag)
    assert not score_language_match(second_tag, first_tag)


@pytest.mark.parametrize(
    "name",
    [
        *("locale/de/LC_MESSAGES/django.po", "locale/ast/LC_MESSAGES/a.po", "de.po", "pt_BR.po.gz"),
        *("a.de.xlf", "a.en-de.xlf", "x.en-de.tsv", "news-en-it.tsv", "de-es_train.tsv"),
        "a.en-pt_BR.csv",
    ],
)
def test_untagged_file_named_for_other_languages_is_rejected(write_untagged_file, read_pairs, name):
    with pytest.raises(InputError, match="Check the language pair"):
        read_pairs(write_untagged_file(name))


@pytest.mark.parametrize(
    "name",
    [
        *("locale/fr_CA/LC_MESSAGES/de.po", "fr.po", "app.po", "ui.po", "my.po", "a.fr-en.po"),
        *("a.fr.xlf", "a.en.xlf", "a.new.xlf", "it/a.xlf", "en-de/a.tsv", "my-en-fr.tsv"),
        *("to-do.tsv", "how-to-be.tsv", "it-hr.tsv", "no-id.tsv", "en_no_header.tsv", "fr-ca.tsv"),
        *("my-fr.csv", "en-GB.csv", "en-to-fr.tsv", "en-US_fr-FR.tsv", "mise-en-page.tsv"),
    ],
)
def test_ordinary_file_name_is_not_parsed_as_other_language(write_untagged_file, read_pairs, name):
    assert read_pairs(write_untagged_file(name)) == [("Yes", "Oui")]


@pytest.mark.parametrize("name", ["a.en-fr.csv", "eng-fra.tsv", "a.en2fr.tsv", "en-GB_fr-FR.tsv"])
def test_table_named_for_reverse_pair_is_reversed(write_untagged_file, read_pairs, name):
    assert read_pairs(write_untagged_file(name), ("fr", "en")) == [("Oui", "Yes")]


def test_language_in_content_overrides_file_name(write_file, read_pairs):
    assert read_pairs(write_file("a.de-en.tsv", "en\tfr\nYes\tOui\n")) == [("Yes", "Oui")]
    assert read_pairs(write_file("de.po", UNTAGGED_CONTENT["po"].replace(": ", ": fr"))) == [
        ("Yes", "Oui")
    ]
