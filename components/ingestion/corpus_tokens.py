"""Turns a file of examples into tokens, for the Vocabulary and Tokenizer components."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from backwords.components.ingestion.examples import ExampleColumns
from backwords.components.ingestion.whitespace_tokens import replace_rows, tokenize_pairs
from backwords.components.settings import split_language_pair
from backwords.trainer.augmentation.augmenter import augment_pairs
from backwords.trainer.settings import ModelSettings, VocabularySettings
from backwords.trainer.tokenizers.constants import ALL_PLACEHOLDERS
from backwords.trainer.tokenizers.factory import create_tokenizer
from backwords.trainer.tokenizers.span_masking import SpanMasker
from backwords.trainer.tokenizers.vocabulary import Vocabulary

TokenCounts = tuple[Counter[str], Counter[str]]  # of source tokens and of target tokens


class EncodedExamples(NamedTuple):
    """B examples as ids."""

    source: tf.RaggedTensor  # [B, (ids)]
    target: tf.RaggedTensor  # [B, (ids)]
    language_token_ids: tf.Tensor  # [B]


class _Languages(NamedTuple):
    """The languages of B examples."""

    pairs: list[tuple[str, str]]  # the source and target language of each example
    sources: list[str]  # distinct
    target_indices: np.ndarray  # [B] into the model's target languages


def count_tokens(
    examples: ExampleColumns, target_languages: list[str], settings: VocabularySettings
) -> TokenCounts:
    """Return how often each token other than a placeholder occurs in the training `examples`."""
    languages = _read_languages(examples, target_languages)
    masker = SpanMasker(
        protects_spans=settings.protect_spans,
        has_subwords=settings.subwords is not None,
        source_languages=languages.sources,
        target_languages=target_languages,
    )
    pairs = tokenize_pairs(
        masker,
        examples.source,
        examples.target,
        language_indices=languages.target_indices,
        training=True,
    )
    return _count_values(pairs.source.values), _count_values(pairs.target.values)


def encode_examples(
    examples: ExampleColumns,
    vocabulary: Vocabulary,
    *,
    reverse_source: bool,
    training: bool,
    shard_count: int = 1,
) -> EncodedExamples:
    """Return the ids of `examples` in `vocabulary`, with each source reversed if `reverse_source`.

    If `training`, and the vocabulary has placeholders, some examples are augmented. The result
    depends only on the arguments, of which `shard_count` is the number of files in the split.
    """
    languages = _read_languages(examples, vocabulary.languages)
    model_settings = ModelSettings(reverse_source=reverse_source)
    tokenizer = create_tokenizer(vocabulary, model_settings, languages.sources)
    pairs = tokenize_pairs(
        tokenizer.masker,
        examples.source,
        examples.target,
        language_indices=languages.target_indices,
        training=training,
    )
    if training and vocabulary.protects_spans:
        # The first source gives each shard its own random sequence.
        seed = b"".join(examples.source[:1].numpy()).decode()
        augmented = augment_pairs(pairs, languages.pairs, seed=seed, shard_count=shard_count)
        replacements = tokenize_pairs(
            tokenizer.masker,
            tf.constant(augmented.sources, tf.string),
            tf.constant(augmented.targets, tf.string),
            language_indices=languages.target_indices[augmented.rows],
            training=True,
        )
        pairs = replace_rows(pairs, augmented.rows, replacements)
    source_ids, target_ids = tokenizer.encode_corpus(pairs, training)
    language_token_ids = tf.constant(vocabulary.language_token_ids.start + languages.target_indices)
    return EncodedExamples(source_ids, target_ids, language_token_ids)


def _read_languages(examples: ExampleColumns, target_languages: list[str]) -> _Languages:
    names, name_indices = tf.unique(examples.pair)
    distinct = [split_language_pair(name.decode()) for name in names.numpy()]
    target_indices = np.array([target_languages.index(target) for _, target in distinct], np.int32)
    return _Languages(
        pairs=[distinct[index] for index in name_indices.numpy()],
        sources=sorted({source for source, _ in distinct}),
        target_indices=target_indices[name_indices.numpy()],
    )


def _count_values(tokens: tf.Tensor) -> Counter[str]:
    distinct, _, counts = tf.unique_with_counts(tokens)
    words = map(bytes.decode, distinct.numpy())
    entries = zip(words, counts.numpy().tolist(), strict=True)
    return Counter({word: count for word, count in entries if word not in ALL_PLACEHOLDERS})
