import random

import numpy as np
import pyarrow as pa
import pytest

from backwords.components.corpora import read_corpus
from backwords.components.ingestion.filters import FilterStatistics, read_pairs
from backwords.components.ingestion.swap_detection import MAX_SAMPLE_PAIRS, fit_direction_classifier


def make_table(pairs):
    return pa.table(list(zip(*pairs, strict=True)), ["source", "target"])


@pytest.mark.parametrize("swapped_fraction", [0, 0.05, 0.45])
def test_swapped_pairs_are_detected_in_fitting_sample(phrases, swapped_fraction):
    expected_mask = np.random.default_rng(0).random(len(phrases)) < swapped_fraction
    pairs = make_table(
        pair[::-1] if is_swapped else pair
        for pair, is_swapped in zip(phrases, expected_mask, strict=True)
    )
    actual_mask = fit_direction_classifier(pairs).find_swapped_pairs(pairs)
    assert not actual_mask[~expected_mask].any()
    assert actual_mask.sum() >= 0.95 * expected_mask.sum()


def test_classification_is_independent_of_batch(phrases):
    classifier = fit_direction_classifier(make_table(phrases))
    pairs = make_table((fr[:length], en[:length]) for length, (en, fr) in enumerate(phrases[:40]))
    single_results = [
        classifier.find_swapped_pairs(pairs[index : index + 1])[0] for index in range(40)
    ]
    assert classifier.find_swapped_pairs(pairs).tolist() == single_results
    assert set(single_results) == {True, False}


def test_pair_with_same_language_on_both_sides_is_not_swapped(phrases):
    english, french = zip(*phrases[:100], strict=True)
    pairs = make_table(
        [*zip(french, french[::-1], strict=True), *zip(english, english, strict=True)]
    )
    assert not fit_direction_classifier(make_table(phrases)).find_swapped_pairs(pairs).any()


@pytest.mark.parametrize("pair_count", [40, 100, 1000])
def test_no_swaps_are_detected_between_similar_languages(phrases, pair_count):
    lines = [en for en, _ in phrases[:pair_count]]
    targets = [line.replace("the", "da") for line in random.Random(0).sample(lines, pair_count)]
    pairs = make_table(zip(lines, targets, strict=True))
    assert not fit_direction_classifier(pairs).find_swapped_pairs(pairs).any()


def test_lines_without_trigrams_do_not_disable_classifier(phrases):
    classifier = fit_direction_classifier(make_table([("a", "b"), *phrases]))
    assert classifier.find_swapped_pairs(make_table([phrases[0][::-1], ("b", "a")])).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("corpus", "min_recall"),
    [
        ("multi30k/train", 0.98),
        ("tatoeba/en-fr.tsv.xz", 0.7),
        ("newstest/newstest2014", 0.95),
        ("formats/tico19.en-fr.tmx.xz", 0.95),
        ("formats/python-tutorial-controlflow.po.gz", 0.8),
    ],
)
def test_real_corpora_are_flagged_only_when_swapped(shared_data, corpus, min_recall):
    blocks = read_corpus(str(shared_data / corpus), ("en", "fr"))
    pairs = pa.concat_tables(read_pairs(block, FilterStatistics()) for block in blocks)
    classifier = fit_direction_classifier(pairs[:MAX_SAMPLE_PAIRS])
    assert not classifier.find_swapped_pairs(pairs).any()
    assert (
        classifier.find_swapped_pairs(pairs[::10].rename_columns(["target", "source"])).mean()
        > min_recall
    )
