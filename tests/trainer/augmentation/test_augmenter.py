import random
import re

import numpy as np
import pytest
import tensorflow as tf

from backwords.components.ingestion.corpus_tokens import count_tokens, encode_examples
from backwords.components.ingestion.examples import ExampleColumns
from backwords.trainer.augmentation.pair_editor import PairEditor, join_text
from backwords.trainer.augmentation.word_alignment import Sentences, align_words
from backwords.trainer.settings import VocabularySettings
from backwords.trainer.tokenizers.constants import JOINER
from backwords.trainer.tokenizers.vocabulary import Vocabulary

NUMERALS = {"two": "deux", "three": "trois", "four": "quatre"}
COLORS = {"red": "rouges", "blue": "bleus", "black": "noirs", "green": "verts"}
NOUNS = {"dogs": "chiens", "cats": "chats", "birds": "oiseaux", "wolves": "loups"}
VERBS = {"chase": "chassent", "watch": "regardent", "follow": "suivent"}
LEXICON = NUMERALS | COLORS | NOUNS | VERBS
PAIR_COUNT = 2000


@pytest.fixture(scope="module")
def corpus():
    """Pairs such as "two red dogs chase cats .", whose adjective follows its noun in French."""
    generator = random.Random(0)
    sources = []
    targets = []
    for _ in range(PAIR_COUNT):
        tables = (NUMERALS, COLORS, NOUNS, VERBS)
        words = [generator.choice(list(table)) for table in tables]
        words.append(generator.choice([noun for noun in NOUNS if noun != words[2]]))
        sources.append([*words, "."])
        targets.append([*(LEXICON[words[index]] for index in (0, 2, 1, 3, 4)), "."])
    return sources, targets


def encode_corpus(corpus, training=True, protect_spans=True):
    """Return the decoded sources and targets that the Tokenizer component makes of `corpus`."""
    sides = ([" ".join(words) for words in side] for side in corpus)
    examples = ExampleColumns(*map(tf.constant, (*sides, ["en-fr"] * PAIR_COUNT)))
    settings = VocabularySettings(protect_spans=protect_spans)
    vocabulary = Vocabulary.from_counts(*count_tokens(examples, ["fr"], settings), ["fr"], settings)
    encoded = encode_examples(examples, vocabulary, reverse_source=False, training=training)
    return tuple(
        [[entries[token_id] for token_id in row[:-1]] for row in ids.to_list()]
        for entries, ids in zip(vocabulary[:2], encoded[:2], strict=True)
    )


@pytest.fixture(scope="module")
def augmented(corpus):
    return encode_corpus(corpus)


def test_alignment_recovers_known_word_order(corpus):
    def index_words(sentences):
        _, word_ids = np.unique(np.ravel(sentences), return_inverse=True)
        return Sentences(word_ids, np.arange(PAIR_COUNT + 1) * 6)

    links = align_words(*map(index_words, corpus)).reshape(-1, 6)
    assert (links[:, :5] == [0, 2, 1, 3, 4]).mean() > 0.99


def test_augmentation_is_reproducible(corpus, augmented):
    assert encode_corpus(corpus) == augmented


@pytest.mark.parametrize("options", [{"training": False}, {"protect_spans": False}])
def test_validation_and_unprotected_data_are_not_augmented(corpus, options):
    assert encode_corpus(corpus, **options) == corpus


def test_every_placeholder_is_copied(augmented):
    def list_placeholders(tokens):
        return sorted(re.sub("localiz[a-z]+", "localized", t) for t in tokens if t[0] == "<")

    seen = set()
    for source, target in zip(*augmented, strict=True):
        assert list_placeholders(source) == list_placeholders(target)
        seen.update(list_placeholders(target))
    names = ("number", "localized_number", "variable", "span", "opening_tag", "closing_tag")
    assert seen == {f"<{name}>" for name in names}


def test_tags_enclose_translations_and_words_keep_their_translations(augmented):
    def list_tagged_words(tokens):
        depths = np.cumsum([(t == "<opening_tag>") - (t == "<closing_tag>") for t in tokens])
        pairs = zip(tokens, depths, strict=True)
        return sorted(
            (LEXICON.get(token, token), depth) for token, depth in pairs if token[0] != "<"
        )

    for source, target in zip(*augmented, strict=True):
        assert list_tagged_words(source) == list_tagged_words(target)


def test_augmentation_adds_few_tokens(corpus, augmented):
    assert sum(map(len, augmented[1])) < 1.05 * sum(map(len, corpus[1]))


def test_tag_follows_elision_but_never_splits_compound():
    editor = PairEditor(
        source=["the", "man", "t", f"{JOINER}-{JOINER}", "shirt"],
        target=["l", f"{JOINER}'{JOINER}", "homme", "maillot"],
        links=[0, 2, -1, -1, 3],
    )
    assert editor.find_phrase(range(4, 5)) is None
    editor.wrap_phrase(editor.find_phrase(range(1, 2)), "<b>", "</b>")
    assert join_text(editor.source) == "the <b>man</b> t-shirt"
    assert join_text(editor.target) == "l'<b>homme</b> maillot"
