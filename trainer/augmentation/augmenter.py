"""Selects the pairs of a shard to augment, and applies the modifiers to them."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from backwords.trainer.augmentation.modifiers import MODIFIER_RATES, PairContext
from backwords.trainer.augmentation.pair_editor import PairEditor, join_text
from backwords.trainer.augmentation.word_alignment import Sentences, align_words
from backwords.trainer.text.constants import CaseStyle
from backwords.trainer.tokenizers.constants import ALL_PLACEHOLDERS, JOINER
from backwords.trainer.tokenizers.tokenizer import TokenPairs

# Fewer pairs give no reliable alignment.
MIN_ALIGNED_PAIRS = 1000
MAX_SENTENCE_TOKENS = 40
# The cost of alignment is the sum of source length times target length. A large corpus needs no
# more examples than a small one, so its shards share the first budget, down to the second.
CORPUS_CELL_BUDGET = 8_000_000
MIN_SHARD_CELL_BUDGET = 1_500_000
# A rarer word is not edited, because the model needs each of its occurrences.
MIN_WORD_COUNT = 8
# Articles and prepositions almost never end a sentence, and other words sometimes do.
MIN_SENTENCE_FINAL_SHARE = 0.01


class AugmentedPairs(NamedTuple):
    """The new text of M pairs."""

    rows: np.ndarray  # [M] the indices of the pairs
    sources: list[str]
    targets: list[str]


def augment_pairs(
    pairs: TokenPairs, languages: Sequence[Sequence[str]], *, seed: str, shard_count: int = 1
) -> AugmentedPairs:
    """Return modified text for some of `pairs`. It depends on the arguments alone.

    Args:
        pairs: The B shuffled training pairs of one shard.
        languages: The source and target language of each pair.
        seed: Seeds the random choices.
        shard_count: The number of shards in the corpus.
    """
    cell_budget = max(CORPUS_CELL_BUDGET // shard_count, MIN_SHARD_CELL_BUDGET)
    rows = _select_rows(pairs, cell_budget)
    if len(rows) < MIN_ALIGNED_PAIRS:
        return AugmentedPairs(rows[:0], [], [])
    source = tf.gather(pairs.source, rows)
    target = tf.gather(pairs.target, rows)
    source_words, source_sentences = _index_words(source)
    _, target_sentences = _index_words(target)
    links = align_words(source_sentences, target_sentences)
    content_words = _find_content_words(source_words, source_sentences)

    source_tokens = source.values.numpy()
    target_tokens = target.values.numpy()
    generator = random.Random(seed)
    augmented_rows = []
    sources = []
    targets = []
    for index, row in enumerate(rows):
        modifiers = [edit for edit, rate in MODIFIER_RATES.items() if generator.random() < rate]
        if not modifiers:
            continue
        source_slice = slice(*source_sentences.row_splits[index : index + 2])
        target_slice = slice(*target_sentences.row_splits[index : index + 2])
        original_source = [token.decode() for token in source_tokens[source_slice]]
        editor = PairEditor(
            source=list(original_source),
            target=[token.decode() for token in target_tokens[target_slice]],
            links=links[source_slice].tolist(),
        )
        source_language, target_language = languages[row]
        context = PairContext(source_language, target_language, content_words, generator)
        for modifier in modifiers:
            modifier(editor, context)
        if editor.source != original_source:
            augmented_rows.append(row)
            sources.append(join_text(editor.source))
            targets.append(join_text(editor.target))
    return AugmentedPairs(np.array(augmented_rows, np.int64), sources, targets)


def _select_rows(pairs: TokenPairs, cell_budget: int) -> np.ndarray:
    """Return the indices of the first short pairs that are in plain case and have no span."""
    lengths = np.array([pairs.source.row_lengths(), pairs.target.row_lengths()])
    is_eligible = (lengths.min(0) > 1) & (lengths.max(0) <= MAX_SENTENCE_TOKENS)
    is_eligible &= pairs.case_styles.numpy() == CaseStyle.PLAIN
    is_placeholder = tf.strings.regex_full_match(pairs.source.values, "|".join(ALL_PLACEHOLDERS))
    is_eligible[pairs.source.value_rowids().numpy()[is_placeholder.numpy()]] = False
    rows = np.flatnonzero(is_eligible)
    return rows[np.cumsum(lengths.prod(0)[rows]) <= cell_budget]


def _index_words(tokens: tf.RaggedTensor) -> tuple[list[str], Sentences]:
    """Return the distinct lowercased words of `tokens`, and the sentences as their indices."""
    distinct, token_indices = tf.unique(tokens.values)
    lowercased = [token.decode().lower() for token in distinct.numpy()]
    word_ids = {word: index for index, word in enumerate(dict.fromkeys(lowercased))}
    ids = np.array([word_ids[word] for word in lowercased])[token_indices.numpy()]
    return list(word_ids), Sentences(ids, tokens.row_splits.numpy())


def _find_content_words(words: list[str], sentences: Sentences) -> set[str]:
    """Return the frequent `words` that are the last word of some of `sentences`."""
    is_word = np.array([word.strip(JOINER)[:1].isalpha() for word in words])
    word_indices = np.flatnonzero(is_word[sentences.word_ids])
    last_words = np.unique(np.searchsorted(word_indices, sentences.row_splits[1:])) - 1
    final_ids = sentences.word_ids[word_indices[last_words[last_words >= 0]]]
    final_counts = np.bincount(final_ids, minlength=len(words))
    counts = np.bincount(sentences.word_ids, minlength=len(words))
    is_content = (counts >= MIN_WORD_COUNT) & (final_counts >= MIN_SENTENCE_FINAL_SHARE * counts)
    return {words[index] for index in np.flatnonzero(is_content)}
