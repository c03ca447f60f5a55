import re

import pytest

from backwords.pipeline.commands.demo_corpus import (
    PRONOUNS,
    build_copular_pair,
    build_noun_phrase,
    build_transitive_pair,
    write_demo_corpus,
)

ME = PRONOUNS["I"]
HE = PRONOUNS["he"]
SHE = PRONOUNS["she"]
WE = PRONOUNS["we"]
YOU = PRONOUNS["you"]
MEN = build_noun_phrase("the", "man", plural=True)

# Maps the expected "English|French" to the generated pair.
GENERATED_PAIRS = {
    "I have a red car.|J'ai une voiture rouge.": build_transitive_pair(
        ME, "have", build_noun_phrase("a", "car", "red")
    ),
    "She wants a small house.|Elle veut une petite maison.": build_transitive_pair(
        SHE, "want", build_noun_phrase("a", "house", "small")
    ),
    "I do not have a plate.|Je n'ai pas d'assiette.": build_transitive_pair(
        ME, "have", build_noun_phrase("a", "plate"), negative=True
    ),
    "He does not sell boats.|Il ne vend pas de bateaux.": build_transitive_pair(
        HE, "sell", build_noun_phrase("a", "boat", plural=True), negative=True
    ),
    "We buy pretty hats.|Nous achetons de jolis chapeaux.": build_transitive_pair(
        WE, "buy", build_noun_phrase("a", "hat", "pretty", plural=True)
    ),
    "You see an old computer.|Vous voyez un vieil ordinateur.": build_transitive_pair(
        YOU, "see", build_noun_phrase("a", "computer", "old")
    ),
    "The men have three white shirts.|Les hommes ont trois chemises blanches.": (
        build_transitive_pair(MEN, "have", build_noun_phrase("three", "shirt", "white"))
    ),
    "The actress does not like my scarf.|L'actrice n'aime pas mon écharpe.": build_transitive_pair(
        build_noun_phrase("the", "actress"), "like", build_noun_phrase("my", "scarf"), negative=True
    ),
    "This man likes my big scarf.|Cet homme aime ma grande écharpe.": build_transitive_pair(
        build_noun_phrase("this", "man"), "like", build_noun_phrase("my", "scarf", "big")
    ),
    "These tables are not green.|Ces tables ne sont pas vertes.": build_copular_pair(
        build_noun_phrase("this", "table", plural=True), "green", negative=True
    ),
    "The man is not happy.|L'homme n'est pas heureux.": build_copular_pair(
        build_noun_phrase("the", "man"), "happy", negative=True
    ),
}


def read_lines(directory, pattern):
    files = sorted(directory.glob(pattern))
    return [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]


def read_translations(directory):
    return dict(zip(read_lines(directory, "*.en"), read_lines(directory, "*.fr"), strict=True))


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo") / "corpus"
    write_demo_corpus(directory)
    return directory


@pytest.mark.parametrize("expected", GENERATED_PAIRS)
def test_grammar_generates_expected_translation(expected):
    assert "|".join(GENERATED_PAIRS[expected]) == expected


def test_splits_have_requested_sizes_and_unique_sources(corpus_directory):
    for split, line_count in {"train": 12000, "valid": 300, "test": 300}.items():
        assert len(read_lines(corpus_directory, f"{split}.en")) == line_count
        assert len(read_lines(corpus_directory, f"{split}.fr")) == line_count
    assert len(set(read_lines(corpus_directory, "*.en"))) == 12600


def test_sentences_are_short_cased_and_elided(corpus_directory):
    assert all(3 <= len(line.split()) <= 9 for line in read_lines(corpus_directory, "*.en"))
    for line in read_lines(corpus_directory, "*.fr"):
        assert re.fullmatch(r"[A-Z][\w' ]+\.", line)
        assert not re.search(r"\b(je|ne|le|la|de|ce|ma) [aeiouéh]|pas (une?|des) ", line.lower())


@pytest.mark.parametrize("language", ["en", "fr"])
def test_held_out_sentences_use_only_training_words(corpus_directory, language):
    def read_words(pattern):
        return set(" ".join(read_lines(corpus_directory, f"{pattern}.{language}")).split())

    assert read_words("*") == read_words("train")


def test_seed_determines_sentences(tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        write_demo_corpus(tmp_path / name, pair_count=500, seed=seed)
    assert (
        read_lines(tmp_path / "a", "*")
        == read_lines(tmp_path / "b", "*")
        != read_lines(tmp_path / "c", "*")
    )


def test_translation_of_source_is_independent_of_seed(corpus_directory, tmp_path):
    write_demo_corpus(tmp_path, pair_count=500, seed=2)
    expected = read_translations(corpus_directory)
    actual = read_translations(tmp_path)
    shared_sources = expected.keys() & actual.keys()
    assert shared_sources
    assert all(actual[source] == expected[source] for source in shared_sources)


def test_pair_count_above_limit_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="at most"):
        write_demo_corpus(tmp_path, pair_count=10**7)


def test_truncated_file_is_rewritten(tmp_path):
    write_demo_corpus(tmp_path, pair_count=50)
    path = tmp_path / "train.en"
    expected = path.read_bytes()
    path.write_bytes(expected[:100])
    write_demo_corpus(tmp_path, pair_count=50)
    assert path.read_bytes() == expected
