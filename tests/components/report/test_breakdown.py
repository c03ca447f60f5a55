from itertools import pairwise

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from backwords.components.report.breakdown import (
    compute_bleu_by_bucket,
    compute_mean_ranks,
    count_words,
)


def test_bucket_bleu_matches_sacrebleu(make_corpus):
    translations, references = make_corpus(200)
    keys = count_words(references)
    buckets = compute_bleu_by_bucket(
        keys, translations=translations, references=references, language="fr"
    )
    assert len(buckets) == 6
    for bucket in buckets:
        indices = [
            index for index, key in enumerate(keys) if bucket.min_key <= key <= bucket.max_key
        ]
        expected = sacrebleu.corpus_bleu(
            [translations[index] for index in indices], [[references[index] for index in indices]]
        )
        assert bucket.sentence_count == len(indices)
        assert bucket.bleu == pytest.approx(expected.score)


@given(st.lists(st.integers(0, 9), max_size=40))
def test_buckets_partition_sentences_into_ranges_of_minimum_size(keys):
    lines = ["a"] * len(keys)
    buckets = compute_bleu_by_bucket(
        keys,
        translations=lines,
        references=lines,
        language="fr",
        max_bucket_count=4,
        min_bucket_size=3,
    )
    assert sum(bucket.sentence_count for bucket in buckets) == len(keys)
    assert all(lower.max_key < upper.min_key for lower, upper in pairwise(buckets))
    assert all(bucket.sentence_count >= min(3, len(keys)) for bucket in buckets)


def test_mean_rank_ignores_punctuation_and_ranks_unknown_words_last():
    vocabulary = ["</s>", "<unk>", "a", "\x1f.", "dog", "runs"]
    mean_ranks = compute_mean_ranks(["a dog runs.", "a zebra!", "..."], vocabulary)
    assert mean_ranks == [2, (1 + 4) / 2, 0]
