import random

import numpy as np
import pytest
import tensorflow as tf

from backwords.components.ingestion.corpus_tokens import count_tokens
from backwords.components.ingestion.examples import ExampleColumns
from backwords.components.ingestion.filters import normalize_lines, normalize_target_lines
from backwords.components.ingestion.whitespace_tokens import tokenize_pairs
from backwords.pipeline.config.loader import load_config
from backwords.pipeline.config.presets import PRESETS
from backwords.trainer.settings import ModelSettings, VocabularySettings
from backwords.trainer.text.constants import SpanClass
from backwords.trainer.tokenizers.constants import JOINER, TARGET_PLACEHOLDERS
from backwords.trainer.tokenizers.factory import create_tokenizer
from backwords.trainer.tokenizers.placeholders import describe_target_ids, get_placeholder_ids
from backwords.trainer.tokenizers.subword_training import train_subword_vocabulary
from backwords.trainer.tokenizers.vocabulary import Vocabulary

SOURCE = "a dog runs 2 km, or more: fast"
TARGET = "un chien court deux km, ou 7\u00a0: vite"
FRAGMENTS = [
    *"a1 .,-'`{}&_*(犬\u00a0\u00ad",
    *(" ", " ", "dog", "DOG", "Dog", "quick", "%s", "<b>", "</b>", "<a b=c>", "1 000", "&amp;"),
]


def build_vocabulary(subwords, protect_spans=True, source=SOURCE, target=TARGET):
    settings = VocabularySettings(subwords=subwords, min_count=1, protect_spans=protect_spans)
    examples = ExampleColumns(*(tf.constant([text]) for text in (source, target, "en-fr")))
    counts = count_tokens(examples, ["fr", "ja"], settings)
    if subwords:
        return train_subword_vocabulary(*counts, ["fr", "ja"], subwords, protect_spans)
    return Vocabulary.from_counts(*counts, ["fr", "ja"], settings)


@pytest.fixture(scope="module", params=[None, 500], ids=["words", "subwords"])
def vocabulary(request):
    return build_vocabulary(request.param)


@pytest.fixture(scope="module")
def tokenizer(vocabulary):
    return create_tokenizer(vocabulary, ModelSettings(reverse_source=False), ["en"])


def list_placeholders(entries, ids):
    tokens = [entries[token_id] for token_id in ids.values.numpy()[:-1]]
    return [token.strip("<>") for token in tokens if token.startswith("<") and token[1:2].islower()]


def test_each_span_is_one_placeholder_of_its_class(vocabulary, tokenizer):
    batch = tokenizer.encode_source(["a <b>1 dog</b> runs 3,400.5 km or 12 %s {x} www.a.org"])
    assert list_placeholders(vocabulary.source, batch.ids) == [
        *("opening_tag", "one", "closing_tag", "localizable_number", "number"),
        *("variable", "variable", "span"),
    ]
    is_span = batch.span_classes.values.numpy() != SpanClass.NONE
    assert batch.span_texts.values.numpy()[is_span][3] == b"3,400.5"
    assert not batch.copy_mask.values.numpy()[is_span].any()


@pytest.mark.parametrize("reverse_source", [False, True])
def test_partner_index_is_id_index_of_matching_tag(vocabulary, reverse_source):
    tokenizer = create_tokenizer(vocabulary, ModelSettings(reverse_source=reverse_source))
    batch = tokenizer.encode_source(["dogma runs", "zebras <b>runners <i>quiz</i></b> or"])
    texts = [text.decode().strip(JOINER) for text in batch.span_texts.to_list()[1]]
    partners = batch.partner_indices.to_list()[1]
    matched = {texts[index]: texts[other] for index, other in enumerate(partners) if other >= 0}
    assert matched == {"<b>": "</b>", "</b>": "<b>", "<i>": "</i>", "</i>": "<i>"}


@pytest.mark.parametrize(
    ("target", "language_index", "expected"),
    [
        ("%s court 3,5 km", 0, ["variable", "localized_number"]),
        ("3.5 km %s", 0, ["number", "variable"]),
        ("3.5 km", 1, ["number"]),
        ("7 km %s %s", 0, ["variable"]),
    ],
)
def test_only_copied_target_spans_are_placeholders(
    vocabulary, tokenizer, target, language_index, expected
):
    _, batch = tokenizer.encode_pair(["%s runs 3.5 km"], [target], tf.constant([language_index]))
    actual = list_placeholders(vocabulary.target, batch.ids)
    assert [token for token in actual if token != "unk"] == expected


def test_span_on_one_side_is_literal_in_training(tokenizer):
    pairs = tokenize_pairs(
        tokenizer.masker,
        tf.constant(["2 dogs run 5 km </s>"]),
        tf.constant(["deux chiens 5 km 7"]),
        language_indices=np.zeros(1, np.int32),
        training=True,
    )
    source, target = (b" ".join(side.values.numpy()).decode() for side in pairs[:2])
    assert source.replace(JOINER, "") == "2 dogs run <number> km < / s >"
    assert target == "deux chiens <number> km 7"


def test_target_no_break_space_round_trips(tokenizer):
    (normalized,) = normalize_target_lines([f"\u00a0{TARGET}\t\u202f"]).to_pylist()
    _, batch = tokenizer.encode_pair([""], [normalized])
    text = b"".join(tf.gather(tokenizer.id_to_piece, batch.ids.values).numpy()).decode()
    assert text.replace(f" {JOINER}", "").strip() == TARGET


def test_characters_are_word_tokens_of_unspaced_script():
    vocabulary = build_vocabulary(None, source="我有苹果", target="りんご")
    assert {"苹", "果"} <= {word.strip(JOINER) for word in vocabulary.source}
    assert "ん" in {word.strip(JOINER) for word in vocabulary.target}


def test_unprotected_vocabulary_has_only_words():
    vocabulary = build_vocabulary(None, False, source="3.5 %s 3", target="3\u00a0a")
    words = {"3", "5", "s", f"%{JOINER}", f"{JOINER}.{JOINER}"}
    assert set(vocabulary.source) == {"</s>", "<unk>", *words}
    assert vocabulary.target[4:] == ["3", "a"]
    assert get_placeholder_ids(vocabulary) == {}


def test_source_only_placeholders_are_never_generated(vocabulary):
    properties = describe_target_ids(vocabulary)
    entries = np.array(vocabulary.target)
    expected = {"<2fr>", "<2ja>"}
    if vocabulary.subwords:
        expected |= {"<one>", "<localizable_number>"}
    assert set(entries[~properties.is_generated]) == expected
    assert set(entries[properties.is_placeholder]) == set(TARGET_PLACEHOLDERS)


@pytest.mark.parametrize("protect_spans", [False, True])
def test_corpus_encoding_matches_inference_encoding(vocabulary, protect_spans):
    if not protect_spans:
        vocabulary = build_vocabulary(500 if vocabulary.subwords else None, False)
    tokenizer = create_tokenizer(vocabulary, ModelSettings(), ["en"])
    generator = random.Random(0)
    lines = ["".join(generator.choices(FRAGMENTS, k=index % 9)) for index in range(5000)]
    # Most pairs have a blank side, because a span on either side would select the slow path.
    source = tf.constant(normalize_lines(lines + [""] * len(lines) + lines).to_pylist())
    target = tf.constant(normalize_target_lines([""] * len(lines) + lines * 2).to_pylist())
    pairs = tokenize_pairs(
        tokenizer.masker,
        source,
        target,
        language_indices=np.zeros(len(source), np.int32),
        training=False,
    )
    actual = [ids.to_list() for ids in tokenizer.encode_corpus(pairs, training=False)]
    assert actual == [batch.ids.to_list() for batch in tokenizer.encode_pair(source, target)]
    assert actual[0] == tokenizer.encode_source(source).ids.to_list()


@pytest.mark.parametrize("preset", PRESETS)
def test_only_paper_preset_disables_protection(preset):
    assert load_config(None, {"preset": preset}).vocabulary.protect_spans == (preset != "paper")
