from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import ttest_rel

from backwords.pipeline.runners.summary import format_scores
from backwords.serving.evaluation.bleu import (
    compute_bleu,
    compute_bleu_statistics,
    create_bleu_metric,
)
from backwords.serving.evaluation.metrics import (
    EvaluationResult,
    compute_bleu_p_value,
    compute_perplexity_p_value,
    compute_tokenized_bleu,
    score_translations,
)
from backwords.serving.settings import LineStatus
from backwords.serving.translator import Translation

GLOSSARY_TRANSLATIONS = ["vis à bois", "clé plate", "écrou"]
REFERENCES = [f"this is sentence number {number} of all" for number in range(50)]
DEGRADED_TRANSLATIONS = [line.replace("number", "no") for line in REFERENCES]


def compute_corpus_bleu(translations, references, language):
    return create_bleu_metric(references, language).corpus_score(translations, [references]).score


def test_tokenized_bleu_counts_moses_tokens():
    # Moses tokenizes these as "L&apos; eau est très froide ." and "L&apos; eau est très chaude .".
    actual = compute_tokenized_bleu(["L'eau est très froide."], ["L'eau est très chaude."], "fr")
    assert actual == pytest.approx(100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)


def test_tokenized_bleu_is_not_smoothed():
    assert compute_tokenized_bleu(["a b c x d"], ["a b c y d"], "fr") == 0


@pytest.mark.parametrize("language", ["zh_CN", "ja"])
def test_unspaced_language_is_scored_by_character(language):
    score = compute_corpus_bleu(["一二三四五七"], ["一二三四五六"], language)
    assert score == pytest.approx(100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)


@pytest.mark.parametrize(
    ("language", "text", "expected_suffix"),
    [
        ("zh_CN", "一只狗在雪地里跑。", ""),
        ("ja", "犬が雪の中を走る。", ""),
        ("th", "สุนัขวิ่งในหิมะ", ""),
        ("fr", "Un chien court vite.", "  tokenized BLEU 100.00"),
    ],
)
def test_scores_include_tokenized_bleu_only_for_language_with_spaces(
    language, text, expected_suffix
):
    result = score_translations(
        SimpleNamespace(metadata=SimpleNamespace(format=3), score=lambda *_: []),
        sources=["A dog runs."],
        references=[text],
        results=[Translation(text, -1.0, LineStatus.OK)],
        language=language,
    )
    assert format_scores(result.scores) == f"BLEU 100.00  chrF 100.00{expected_suffix}"


def test_baseline_scores_keep_their_stored_key():
    scores = {"sentences": 1, "refused": 0, "signature": "", "perplexity": None}
    scores |= {"bleu": 7, "chrf": 8, "tokenised_bleu": 9}
    stored = {"language": "fr", "sources": ["a"], "references": ["b"], "translations": ["c"]}
    stored |= {"scores": scores, "in_service": scores | {"bleu": 5}}
    result = EvaluationResult.model_validate(stored)
    assert result.baseline_scores.bleu == 5
    assert result.baseline_scores.fault_counts is None
    assert result.model_dump()["in_service"].items() >= stored["in_service"].items()


def test_bleu_uses_effective_order_when_all_references_are_short():
    references = ["vis à bois", "clé anglaise", "écrou"]
    score = compute_corpus_bleu(GLOSSARY_TRANSLATIONS, references, "fr")
    assert score == pytest.approx(100 * (5 / 6 * 2 / 3 * 1) ** (1 / 3))
    statistics = compute_bleu_statistics(GLOSSARY_TRANSLATIONS, references, "fr")
    assert compute_bleu(statistics) == pytest.approx(score)


def test_bleu_uses_all_orders_when_one_reference_has_four_tokens():
    references = ["vis à bois", "clé anglaise", "écrou à six pans"]
    assert compute_corpus_bleu(GLOSSARY_TRANSLATIONS, references, "fr") == 0
    assert compute_bleu(compute_bleu_statistics(GLOSSARY_TRANSLATIONS, references, "fr")) == 0


def test_consistent_bleu_difference_is_significant():
    assert compute_bleu_p_value(DEGRADED_TRANSLATIONS, REFERENCES, REFERENCES, "fr") < 0.01


def test_systems_of_equal_quality_do_not_differ_significantly():
    first_translations = DEGRADED_TRANSLATIONS[:25] + REFERENCES[25:]
    second_translations = REFERENCES[:25] + DEGRADED_TRANSLATIONS[25:]
    assert compute_bleu_p_value(first_translations, second_translations, REFERENCES, "fr") > 0.1


def test_identical_translations_have_p_value_one():
    assert compute_bleu_p_value(DEGRADED_TRANSLATIONS, DEGRADED_TRANSLATIONS, REFERENCES, "fr") == 1


@pytest.mark.parametrize("shift", [0.0, 0.08, 0.3])
def test_perplexity_p_value_approximates_paired_t_test(shift):
    first_losses, second_losses = np.random.default_rng(1).normal(20, 1, (2, 500))
    second_losses += shift
    p_value = compute_perplexity_p_value(
        [(loss, 9) for loss in first_losses], [(loss, 9) for loss in second_losses]
    )
    assert p_value == pytest.approx(ttest_rel(first_losses, second_losses).pvalue, abs=0.05)
