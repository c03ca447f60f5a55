import base64
from collections import Counter
from itertools import product

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from backwords.components.ingestion.whitespace_tokens import tokenize_pairs
from backwords.trainer.settings import VocabularySettings
from backwords.trainer.tokenizers.constants import EOS_ID, JOINER, SPECIAL_TOKENS, UNK_ID
from backwords.trainer.tokenizers.pretokenizer import normalize_text, split_tokens
from backwords.trainer.tokenizers.subword_tokenizer import SubwordTokenizer
from backwords.trainer.tokenizers.subword_training import train_subword_vocabulary
from backwords.trainer.tokenizers.vocabulary import Vocabulary
from backwords.trainer.tokenizers.word_tokenizer import WordTokenizer
from backwords.trainer.utils.errors import InputError

TEXT_FRAGMENTS = st.sampled_from([*"a1 .▁￭😀", JOINER, "dog", "%s", "{{ e }}", "<0x41>"])


def count_tokens(text):
    return Counter(token.decode() for token in split_tokens(normalize_text([text])).values.numpy())


def train_vocabulary(source_text, target_text, language, protect_spans=True):
    return train_subword_vocabulary(
        count_tokens(source_text), count_tokens(target_text), [language], 500, protect_spans
    )


def detokenize_ids(tokenizer, ids):
    lines = tokenizer.detokenize(tf.gather(tokenizer.id_to_token, ids.to_tensor()))
    return [line.decode() for line in lines.numpy()]


def detokenize_batch(tokenizer, batch):
    return detokenize_ids(tokenizer, batch.ids)


def encode_for_training(tokenizer, sources, targets):
    """Return the decoded training ids of the lines `sources` and `targets`."""
    pairs = tokenize_pairs(
        tokenizer.masker,
        tf.constant(sources),
        tf.constant(targets),
        language_indices=np.zeros(len(sources), np.int32),
        training=True,
    )
    return [detokenize_ids(tokenizer, ids) for ids in tokenizer.encode_corpus(pairs, training=True)]


def find_copied_tokens(tokenizer, line):
    """Return the tokens of the source `line` that `tokenizer` replaces with UNK."""
    batch = tokenizer.encode_source(normalize_text([line]))
    token_indices = batch.token_indices.values.numpy()[batch.copy_mask.values.numpy() > 0]
    return [token.decode() for token in batch.tokens.values.numpy()[token_indices]]


@pytest.fixture(scope="module")
def subword_vocabulary():
    return train_vocabulary(
        "The dog and the cats saw a table. " * 200 + "Ann saw Bo in London, 2 or 17.",
        "Le chien et les chats voient une table. " * 200 + "Ann Bo à Londres, deux 17.",
        "fr",
    )


@pytest.fixture(scope="module")
def subword_tokenizer(subword_vocabulary):
    return SubwordTokenizer(subword_vocabulary, reverse_source=False)


@pytest.fixture(scope="module")
def unprotected_tokenizer():
    vocabulary = train_vocabulary("The dog saw Ann.", "Le chien voit Ann.", "fr", False)
    return SubwordTokenizer(vocabulary, reverse_source=False)


def test_source_is_reversed_per_line_before_eos():
    entries = [*SPECIAL_TOKENS, "a", "b"]
    tokenizer = WordTokenizer(Vocabulary(entries, entries, []), reverse_source=True)
    source = tokenizer.encode_source(normalize_text(["a b c", "", "b"]))
    assert source.ids.to_list() == [[UNK_ID, 3, 2, EOS_ID], [EOS_ID], [3, EOS_ID]]
    assert source.token_indices.to_list() == [[2, 1, 0, -1], [-1], [0, -1]]


def test_special_tokens_in_input_are_encoded_as_ordinary_text(subword_tokenizer):
    line = "a </s> <unk> <2fr> <number> <0x41> ￭ ▁ b"
    word_vocabulary = Vocabulary.from_counts(
        count_tokens(""), count_tokens(f"{line} 2 fr 0 x"), ["fr"], VocabularySettings(min_count=1)
    )
    for tokenizer in (WordTokenizer(word_vocabulary, reverse_source=False), subword_tokenizer):
        _, target = tokenizer.encode_pair(normalize_text([""]), normalize_text([line]))
        assert min(target.ids.values[:-1]) >= word_vocabulary.language_token_ids.stop
        assert detokenize_batch(tokenizer, target) == [line]


def test_vocabulary_size_includes_placeholders():
    counts = Counter({f"w{count}": count for count in range(1, 30)} | {JOINER: 99})
    settings = VocabularySettings(source_size=16, target_size=20)
    vocabulary = Vocabulary.from_counts(counts, counts, ["fr"], settings)
    assert (len(set(vocabulary.source)), len(set(vocabulary.target))) == (16, 20)
    assert vocabulary.protects_spans
    words = Counter({"".join(letters): 9 for letters in product("abcdefgh", repeat=4)})
    assert len(train_subword_vocabulary(words, words, ["fr"], 500).target) == 500


def test_vocabulary_keeps_most_frequent_words_within_limits():
    counts = Counter({f"w{count}": count for count in range(1, 30)})
    settings = VocabularySettings(
        source_size=16, target_size=100, min_count=20, protect_spans=False
    )
    vocabulary = Vocabulary.from_counts(counts + counts, counts, ["fr"], settings)
    assert vocabulary.source == [*SPECIAL_TOKENS, *(f"w{count}" for count in range(29, 15, -1))]
    assert vocabulary.target[3:] == [f"w{count}" for count in range(29, 19, -1)]


@given(st.lists(st.text() | st.lists(TEXT_FRAGMENTS).map("".join), min_size=1, max_size=10))
def test_subwords_round_trip_arbitrary_text(unprotected_tokenizer, lines):
    text = normalize_text(lines)
    _, target = unprotected_tokenizer.encode_pair(normalize_text([""] * len(lines)), text)
    assert UNK_ID not in target.ids.values.numpy()
    assert detokenize_batch(unprotected_tokenizer, target) == [
        line.decode() for line in text.numpy()
    ]


def test_subword_ids_match_sentencepiece(subword_vocabulary, subword_tokenizer):
    model_proto = base64.b64decode(subword_vocabulary.subwords.model)
    processor = sentencepiece.SentencePieceProcessor(model_proto=model_proto)
    line = "the dogs and quizzical chatons"
    source = subword_tokenizer.encode_source(normalize_text([line]))
    assert source.ids.to_list() == [[*processor.encode(line), EOS_ID]]


def test_untranslated_names_are_copied_by_unk(subword_tokenizer):
    line = "Dog saw Ann, Zoë and zebras in London 犬 at %s or 2 or 17 or 4732."
    expected = ["Ann", "Zoë", "犬"]
    assert find_copied_tokens(subword_tokenizer, line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("the CATS saw a DOG", "the cats saw a DOG"),
        ("THE DOG SAW ZOË.", "The dog saw <unk>."),
        ("the DOG 犬", "the DOG <unk>"),
    ],
)
def test_known_uppercase_words_are_lowercased_except_abbreviations(
    subword_tokenizer, line, expected
):
    source = subword_tokenizer.encode_source(normalize_text([line]))
    assert detokenize_batch(subword_tokenizer, source) == [expected]


def test_only_number_becomes_placeholder_in_unspaced_script():
    vocabulary = train_vocabulary("我有苹果 个", "I have apples", "en")
    tokenizer = SubwordTokenizer(vocabulary, reverse_source=False)
    source = tokenizer.encode_source(["我有4732个苹果"])
    assert detokenize_batch(tokenizer, source) == ["我有<number>个苹果"]


def test_capitalized_word_is_not_copied_when_corpus_translates_such_words():
    vocabulary = train_vocabulary("Hund Katze Maus Haus Ann", "dog cat Ann", "en")
    tokenizer = SubwordTokenizer(vocabulary, reverse_source=False)
    assert find_copied_tokens(tokenizer, "das Hundehaus 犬") == ["犬"]


def test_subwords_without_protection_copy_numbers_by_unk(unprotected_tokenizer):
    source, target = unprotected_tokenizer.encode_pair(["dog 4732"], ["4732 chien"])
    assert detokenize_batch(unprotected_tokenizer, source) == ["dog <number>"]
    assert detokenize_batch(unprotected_tokenizer, target) == ["<unk> chien"]


def test_training_uses_placeholders_only_for_tokens_copied_within_pair(subword_tokenizer):
    sources, targets = encode_for_training(
        subword_tokenizer, ["Zoë saw Yan", "Yan"], ["Zoë voit Jean", "Zoë"]
    )
    assert sources == ["<unk> saw Yan", "Yan"]
    assert targets == ["<unk> voit Jean", "Zoë"]


def test_copy_augmentation_replaces_shared_words_in_few_pairs(subword_tokenizer):
    sources = [f"the table {'a' * length}" for length in range(1, 200)]
    _, targets = encode_for_training(subword_tokenizer, sources, ["une table"] * 199)
    line_counts = Counter(targets)
    assert set(line_counts) == {"une table", "une <unk>"}
    assert line_counts["une <unk>"] < 30


def test_subword_vocabulary_round_trips_through_file(subword_vocabulary, tmp_path):
    subword_vocabulary.save(str(tmp_path))
    assert Vocabulary.load(str(tmp_path)) == subword_vocabulary


def test_subword_training_rejects_vocab_size_below_character_count():
    character_counts = Counter(chr(0x4E00 + offset) for offset in range(600))
    with pytest.raises(InputError, match=r"Raise vocabulary\.subwords"):
        train_subword_vocabulary(character_counts, character_counts, ["zh"], vocab_size=500)
