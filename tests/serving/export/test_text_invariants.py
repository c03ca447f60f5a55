"""The invariants of the text pipeline, on exported models with random weights.

The tests generate every span and separator, so no expected value comes from the pipeline.
"""

import random
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from backwords.serving import TranslationFlag, Translator
from backwords.serving.export.exporter import export_model
from backwords.serving.settings import LineStatus, SearchSettings
from backwords.trainer.tokenizers.constants import EOS_ID, JOINER

WORDS = ["un", "chien", "chat", "court", "kedi"]
# Tokens that would alter a span, or invent one, if the search allowed them everywhere.
HOSTILE_TOKENS = [
    JOINER,
    *("7", "000", "s", "d"),
    *(f"{JOINER}{symbol}{JOINER}" for symbol in "-,./%{<&"),
    *(f"{symbol}{JOINER}" for symbol in "-%{<&$"),
    *(f"{JOINER}{symbol}" for symbol in ".,}>"),
]
SOURCE_WORDS = ["a", "dog", "cat", "runs"]
ARGUMENTS = ["%s", "%d", "%5.2f", "%lu", "%'d", "{}"]
VARIABLES = ["%1$@", "%(name)s", "{count}", "{{ count | number }}", "${HOME}", "$user", "__n__"]
OTHER_SPANS = [
    *("https://example.org/a?b=c", "josé@example.org", "dog.jpg", "/usr/src", "MAX_SIZE"),
    *("--max-size", "`make clean`", "👍🏽", "🇫🇷", "<img src='a. B'/>"),
]
# Each number, and its French form.
NUMBERS = {
    "3,400,118": "3\u202f400\u202f118",
    "1,250.75": "1\u202f250,75",
    "2.5": "2,5",
    **{number: number for number in ("-8", "64", "300", "2024-03-09", "10:45", "555-0142-7788")},
}
TAGS = [("<b>", "</b>"), ("<i>", "</i>"), ('<a href="x">', "</a>"), ("<em>", "</em>")]
ALL_TAGS = [tag for pair in TAGS for tag in pair]
KNOWN_SPANS = [*ARGUMENTS, *VARIABLES, *OTHER_SPANS, *NUMBERS, *NUMBERS.values(), *ALL_TAGS]
SPAN_PATTERN = "|".join(map(re.escape, sorted(KNOWN_SPANS, key=len, reverse=True)))
ENGLISH_NUMBERS = {french: english for english, french in NUMBERS.items()}
PREFIXES = ["", "", " ", "\t ", "- ", "1. ", "## ", "> ", "<p>"]
SEPARATORS = ["\n\n", "\t", "\r\n\r\n", "<br>", "\n- "]
SUFFIXES = ["", "", " ", "\n", " \t"]


class Sentence(NamedTuple):
    text: str
    spans: list[str]


def generate_sentence(rng):
    """Return a sentence that starts and ends with a word, and whose spans stand alone."""
    choices = [*ARGUMENTS, *ARGUMENTS, *VARIABLES, *OTHER_SPANS, *NUMBERS, *NUMBERS]
    items = []
    for span in rng.choices(choices, k=rng.randrange(5)):
        # Two numbers need a word between them, or they would be one.
        has_word = span in NUMBERS or rng.random() < 0.6
        items.append(f"{rng.choice(SOURCE_WORDS)} {span}" if has_word else span)
    items.append("cat")
    for opening, closing in rng.sample(TAGS, rng.randrange(4)):
        start = rng.randrange(len(items))
        stop = rng.randrange(start, len(items)) + 1
        items[start:stop] = [opening + " ".join(items[start:stop]) + closing]
    text = " ".join(["a", *items, "runs"])
    return Sentence(text, re.findall(SPAN_PATTERN, text))


def generate_sentences(seed, count):
    rng = random.Random(seed)
    return [generate_sentence(rng) for _ in range(count)]


def assert_invariants(sentence, translation):
    context = f"{sentence.text!r} -> {translation!r}"
    spans = [ENGLISH_NUMBERS.get(span, span) for span in re.findall(SPAN_PATTERN, translation)]
    assert Counter(spans) == Counter(sentence.spans), context
    arguments = [span for span in spans if span in ARGUMENTS]
    assert arguments == [span for span in sentence.spans if span in ARGUMENTS], context

    expected_closing_tags = []
    for span in spans:
        if span in dict(TAGS):
            expected_closing_tags.append(dict(TAGS)[span])
        elif span in ALL_TAGS:
            assert expected_closing_tags[-1:] == [span], context
            expected_closing_tags.pop()

    def mask_span(match):
        if match[0] in ALL_TAGS:
            return "⟦" if match[0] in dict(TAGS) else "⟧"
        return "①" if match[0] in ENGLISH_NUMBERS | NUMBERS else "◆"

    masked = re.sub(SPAN_PATTERN, mask_span, translation)
    assert not re.search(r"[0-9%{}<>&$]", masked), context
    # Only the inner side of a tag touches a letter or a span.
    assert not re.search("[a-zA-Z①◆⟧][①◆⟦]|[①◆⟧][a-zA-Z]|⟦ | ⟧", masked), context
    assert not re.search("①[-.,:/]①|(^|[ ①◆])[-+.,]①", masked), context
    assert not re.search(r"\d 300", translation), context


def create_member(make_random_model, seed, **options):
    member = make_random_model(
        seed, ("fr", "tr"), target_words=[*WORDS, *HOSTILE_TOKENS], **options
    )
    # Otherwise hundreds of byte pieces would take nearly all the probability.
    for token_id, token in enumerate(member.vocabulary.target):
        if re.fullmatch("<0x..>", token):
            member.weights["output_bias"][token_id] -= 2.5
    member.weights["output_bias"][EOS_ID] += 1.5
    return member


def export_and_load(members, directory, **search_options):
    settings = SearchSettings(precision="float32", beam=3, max_words=600, **search_options)
    export_model(members, ["en-fr", "en-tr"], settings, str(directory))
    return Translator.load(directory)


@pytest.fixture(scope="module")
def word_translator(make_random_model, tmp_path_factory):
    """Words, reversed sources and no attention, as in the preset `small`."""
    return export_and_load([create_member(make_random_model, 1)], tmp_path_factory.mktemp("words"))


@pytest.fixture(scope="module")
def attention_translator(make_random_model, attention_settings, tmp_path_factory):
    """Words with attention, so that UNK can copy any source token."""
    member = create_member(make_random_model, 2, **attention_settings | {"layers": 1})
    return export_and_load([member], tmp_path_factory.mktemp("attention"), coverage_penalty=0.2)


@pytest.fixture(scope="module")
def subword_translator(make_random_model, attention_settings, tmp_path_factory):
    """An ensemble with subwords and attention."""
    options = attention_settings | {"layers": 1, "subwords": True}
    members = [create_member(make_random_model, seed, **options) for seed in (3, 4)]
    return export_and_load(members, tmp_path_factory.mktemp("subwords"), bar_loops=True)


@pytest.fixture(
    scope="module", params=["word_translator", "attention_translator", "subword_translator"]
)
def translator(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("beam", [1, 2, 7])
def test_translations_keep_span_invariants(translator, beam):
    sentences = generate_sentences(beam, 150)
    results = translator.translations([sentence.text for sentence in sentences], beam, "fr")
    for sentence, result in zip(sentences, results, strict=True):
        assert_invariants(sentence, result.text)
        # A copy of the source, which stands in when the search fails, would pass trivially.
        assert np.isfinite(result.score), sentence.text


def test_nbest_lists_keep_span_invariants(translator):
    sentences = generate_sentences(0, 40)
    lists = translator.nbest([sentence.text for sentence in sentences], 12, to="fr")
    assert sum(len(nbest.hypotheses) for nbest in lists) > 6 * len(sentences)
    for sentence, nbest in zip(sentences, lists, strict=True):
        for hypothesis in nbest.hypotheses:
            assert_invariants(sentence, hypothesis.text)


def test_constrained_translation_is_independent_of_batch(translator):
    lines = [sentence.text for sentence in generate_sentences(9, 12)] + ["a dog", "a cat & a dog"]
    unbatched = [translator.translate([line], to="fr")[0] for line in lines]
    assert translator.translate(lines, to="fr") == unbatched


def test_separators_are_copied_around_translated_segments(translator):
    rng = random.Random(0)
    sentences = [sentence.text for sentence in generate_sentences(1, 90)]
    translations = dict(zip(sentences, translator.translate(sentences, to="fr"), strict=True))
    lines = []
    expected = []
    for first, second in zip(sentences[::2], sentences[1::2], strict=True):
        parts = [rng.choice(PREFIXES), first, rng.choice(SEPARATORS), second, rng.choice(SUFFIXES)]
        lines.append("".join(parts))
        expected.append("".join(translations.get(part, part) for part in parts))
    assert translator.translate(lines, to="fr") == expected


def test_nbest_lists_keep_edges_and_line_breaks(translator):
    (nbest,) = translator.nbest(["  - a %s runs\n\n<b>a cat</b>\n"], 6, to="fr")
    assert len({hypothesis.text for hypothesis in nbest.hypotheses}) == len(nbest.hypotheses) > 1
    for hypothesis in nbest.hypotheses:
        assert re.fullmatch("  - .*%s.*\n\n<b>.+</b>\n", hypothesis.text)
    totals = [hypothesis.total for hypothesis in nbest.hypotheses]
    assert totals == sorted(totals, reverse=True)


@pytest.fixture(scope="module")
def unambiguous_translator(make_random_model, tmp_path_factory):
    """A model without punctuation, so that each translation has only one tokenization."""
    member = make_random_model(5, ("fr", "tr"), target_words=WORDS)
    for weights in member.weights.values():
        weights *= 0.4  # Flatter distributions bring every token into the n-best lists.
    # Runs of joiners would fill the lists with duplicates.
    member.weights["output_bias"][member.vocabulary.target.index(JOINER)] -= 1
    return export_and_load([member], tmp_path_factory.mktemp("unambiguous"))


def test_score_matches_search(unambiguous_translator):
    lines = [sentence.text for sentence in generate_sentences(2, 30)]
    lines += [f"- {lines[0]}\n", "<p>a dog</p>\ta cat ", "42", "a &dog"]
    lists = unambiguous_translator.nbest(lines, 5, to="fr")
    pairs = [
        (line, hypothesis)
        for line, nbest in zip(lines, lists, strict=True)
        for hypothesis in nbest.hypotheses
    ]
    assert any("\u202f" in hypothesis.text for _, hypothesis in pairs)
    sources = [line for line, _ in pairs]
    targets = [hypothesis.text for _, hypothesis in pairs]
    scores = unambiguous_translator.score(sources, targets, "fr")
    for (line, hypothesis), score in zip(pairs, scores, strict=True):
        assert score.log_prob == pytest.approx(hypothesis.score, abs=2e-3), (line, hypothesis.text)


def test_span_may_touch_word_only_where_source_does(unambiguous_translator):
    lines = ["a 64dog cat", "a 64 dog cat"]
    touching, detached = unambiguous_translator.nbest(lines, 100, to="fr")
    assert any(re.search("64[a-z]", hypothesis.text) for hypothesis in touching.hypotheses)
    assert not any(re.search("[a-z]64", hypothesis.text) for hypothesis in touching.hypotheses)
    assert not any(re.search("64[a-z]", hypothesis.text) for hypothesis in detached.hypotheses)


def test_syntax_character_is_generated_only_if_source_has_it(word_translator):
    with_percent, without = word_translator.nbest(["a dog % runs", "a dog runs"], 100, to="fr")
    assert any("%" in hypothesis.text for hypothesis in with_percent.hypotheses)
    assert not any(re.search("%[a-z]|[{<&]", each.text) for each in with_percent.hypotheses)
    assert not any("%" in hypothesis.text for hypothesis in without.hypotheses)


@pytest.mark.parametrize(
    "line", ["a " + "%s %d " * 250 + "runs", "a <b>%s</b> 64 runs. " * 900], ids=["one", "many"]
)
def test_line_with_hundreds_of_spans_is_translated(word_translator, line):
    (result,) = word_translator.translations([line], 2, "fr")
    assert result.status == LineStatus.OK
    assert np.isfinite(result.score)
    assert_invariants(Sentence(line, re.findall(SPAN_PATTERN, line)), result.text)


def test_long_url_is_copied_into_every_hypothesis(word_translator):
    url = "https://example.org/" + "a" * 19_000
    (nbest,) = word_translator.nbest(["a dog " * 20 + url], 100, to="fr")
    assert {hypothesis.text.count(url) for hypothesis in nbest.hypotheses} == {1}


@pytest.mark.parametrize(
    "parts",
    [
        ["A dog runs.", " ", "3 women sit."],
        ["A dog runs.", " ", "😀 Two women sit."],
        ["a dog runs.", " ", "two women sit."],
        ["The boy is 12.", "  ", "Two women sit."],
        ["A man rides at 40 km/h.", " ", "{name} sits."],
        ["<p>", "A dog runs.", "</p> <p>", "Two women sit.", "</p>"],
        ["<b>", "A dog runs.", "</b>"],
        ["{count, plural, one {", "just # dog runs", "} other {", "all # dogs run", "}}"],
        ["A dog runs", "\n", "Two women sit"],
    ],
    ids="".join,
)
def test_each_segment_is_translated_separately(translator, parts):
    is_segment = [re.search("dog|sit|boy|man", part) is not None for part in parts]
    translations = translator.translate(parts, to="fr")
    expected = np.where(is_segment, np.array(translations, object), np.array(parts, object))
    assert translator.translate(["".join(parts)], to="fr") == ["".join(expected)]


def test_chinese_paragraph_is_translated_sentence_by_sentence(word_translator):
    sentences = ["狗在花园里跑步。", "猫在家里睡觉。"]
    expected = " ".join(word_translator.translate(sentences, to="fr"))
    assert word_translator.translate(["".join(sentences)], to="fr") == [expected]


def test_abbreviation_and_attribute_do_not_split_sentence(word_translator):
    lines = ["A dog on Fifth Ave. North runs.", 'A <a title="Big dog. Small cat">dog</a> runs.']
    results = word_translator.translations(lines, 4, "fr")
    for result, nbest in zip(results, word_translator.nbest(lines, 1, 4, "fr"), strict=True):
        assert result.text == nbest.hypotheses[0].text


def test_wrapping_line_break_is_kept_without_splitting_sentence(unambiguous_translator):
    lines = ["a dog runs a\ncat %s %d", "a dog runs a cat %s %d"]
    wrapped, plain = unambiguous_translator.translate(lines, to="fr")
    assert wrapped.count("\n") == 1
    assert wrapped.replace("\n", " ") == plain


def test_line_without_letters_is_copied(translator):
    lines = ["-", "---", "...", "7", "3.14", " \t", "%s", "https://example.org/a"]
    assert translator.translations(lines, to="fr") == [(line, 0, LineStatus.OK) for line in lines]
    lists = translator.nbest(lines, 3, to="fr")
    assert [nbest.hypotheses for nbest in lists] == [[(line, 0, 0)] for line in lines]


@pytest.mark.parametrize(
    "variant", ["A d\xadog runs a cat", "\u200eA dog runs\xa0a cat\u200f", "A Dog Runs A Cat"]
)
def test_character_variant_translates_as_plain_form(word_translator, variant):
    actual, expected = word_translator.translations([variant, "A dog runs a cat"], to="fr")
    assert actual.text.strip("\u200e\u200f") == expected.text
    assert actual.score == pytest.approx(expected.score, abs=1e-4)


def test_capitals_follow_target_language_and_skip_spans(unambiguous_translator):
    lines = ["A dog runs %s cat", "A DOG RUNS %s CAT"]
    plain, upper = unambiguous_translator.nbest(lines, 50, to="tr")
    assert any("kedi" in hypothesis.text for hypothesis in plain.hypotheses)
    expected = [
        hypothesis.text.replace("i", "İ").upper().replace("%S", "%s")
        for hypothesis in plain.hypotheses
    ]
    assert [hypothesis.text for hypothesis in upper.hypotheses] == expected


@pytest.mark.parametrize("mark", "&_")
def test_accelerator_is_moved_to_translation(unambiguous_translator, mark):
    marked, plain = unambiguous_translator.translate([f"A {mark}dog", "A dog"], to="fr")
    assert marked.count(mark) == 1
    assert marked.replace(mark, "") == plain


def test_omission_in_one_segment_flags_only_its_line(unambiguous_translator):
    lines = ["a dog", "-", f"a dog\ta dog {'x' * 400}\ta cat"]
    expected = [False, False, True]
    results = unambiguous_translator.translations(lines, to="fr")
    assert [TranslationFlag.OMISSION in result.flags for result in results] == expected
    lists = unambiguous_translator.nbest(lines, 2, to="fr")
    assert [TranslationFlag.OMISSION in result.hypotheses[-1].flags for result in lists] == expected
