"""Corpus-level quality metrics, and significance tests between two systems.

The field names of `CorpusScores` and `EvaluationResult`, or their aliases, are stored JSON keys.
"""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest
from sacremoses import MosesTokenizer

from backwords.serving.evaluation.bleu import TOKENIZER_BY_LANGUAGE, create_bleu_metric
from backwords.serving.evaluation.faults import FaultCounts, count_faults
from backwords.serving.settings import LineStatus
from backwords.serving.translator import Translation, Translator
from backwords.trainer.text.locales import get_base_language

BOOTSTRAP_SAMPLES = 1000
# The negative log probability and the token count of each reference.
SentenceLosses = Sequence[tuple[float, int]]


class CorpusScores(BaseModel):
    """The scores of one model on one evaluation set."""

    sentences: int
    refused: int  # the number of rejected sentences, each scored as an empty translation
    bleu: float  # case-sensitive sacreBLEU on detokenized text
    signature: str  # sacreBLEU's description of its settings
    chrf: float
    tokenised_bleu: float | None  # the paper's metric; see `compute_tokenized_bleu`
    perplexity: float | None  # per target token, including EOS
    fault_counts: FaultCounts | None = None  # absent up to 0.3.3


class EvaluationResult(BaseModel):
    """The translations of an evaluation set, with their scores."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    language: str  # the target language
    sources: list[str]
    references: list[str]
    translations: list[str]
    losses: list[tuple[float, int]] = []  # see `SentenceLosses`
    scores: CorpusScores
    baseline_scores: CorpusScores | None = Field(  # on the same sentences
        default=None, validation_alias="in_service", serialization_alias="in_service"
    )
    baseline_translations: list[str] | None = None  # absent up to 0.3.3
    p_value: float | None = None  # of the BLEU difference from the baseline


def evaluate_translator(
    translator: Translator,
    sources: list[str],
    references: list[str],
    language: str,
    beam: int | None = None,
) -> EvaluationResult:
    """Translate `sources` with `translator`, and return the scores against `references`.

    `language` is the target language. `beam` is the beam size, or None for the model's default.
    """
    return score_translations(
        translator,
        sources=sources,
        references=references,
        results=translator.translations(sources, beam, language),
        language=language,
    )


def score_translations(
    translator: Translator,
    *,
    sources: list[str],
    references: list[str],
    results: Sequence[Translation],
    language: str,
) -> EvaluationResult:
    """Return the scores against `references` of `results`, in the target `language`.

    `results` are the translations of `sources` by `translator`.
    """
    translations = [result.text for result in results]
    losses = [
        (-score.log_prob if score.status == LineStatus.OK else 0.0, score.length)
        for score in translator.score(sources, references, language)
    ]
    bleu_metric = create_bleu_metric(references, language)
    scores = CorpusScores(
        sentences=len(sources),
        refused=sum(result.status != LineStatus.OK for result in results),
        bleu=bleu_metric.corpus_score(translations, [references]).score,
        signature=bleu_metric.get_signature().format(),
        chrf=CHRF().corpus_score(translations, [references]).score,
        tokenised_bleu=compute_tokenized_bleu(translations, references, language),
        perplexity=compute_perplexity(losses),
        fault_counts=count_faults(sources, results, translator.metadata),
    )
    return EvaluationResult(
        language=language,
        sources=sources,
        references=references,
        translations=translations,
        losses=losses,
        scores=scores,
    )


def compute_perplexity(losses: SentenceLosses) -> float | None:
    """Return the per-token perplexity of `losses`, or None if they cover no tokens."""
    token_count = sum(length for _, length in losses)
    if not token_count:
        return None
    return math.exp(sum(loss for loss, _ in losses) / token_count)


def compute_tokenized_bleu(
    translations: Sequence[str], references: Sequence[str], language: str
) -> float | None:
    """Return the multi-bleu of `translations` against `references`, on Moses' `language` tokens.

    The result is None for a language without spaces, which Moses cannot split into words.
    """
    base_language = get_base_language(language)
    if base_language in TOKENIZER_BY_LANGUAGE:
        return None
    tokenizer = MosesTokenizer(base_language)
    tokenized_translations = [tokenizer.tokenize(line, return_str=True) for line in translations]
    tokenized_references = [tokenizer.tokenize(line, return_str=True) for line in references]
    multi_bleu = BLEU(tokenize="none", smooth_method="none", force=True)
    return multi_bleu.corpus_score(tokenized_translations, [tokenized_references]).score


def compute_bleu_p_value(
    first_translations: Sequence[str],
    second_translations: Sequence[str],
    references: Sequence[str],
    language: str,
) -> float:
    """Return the p-value of the BLEU difference of two systems, by paired bootstrap resampling.

    `first_translations`, `second_translations` and `references` are parallel lines in `language`.
    """
    if list(first_translations) == list(second_translations):
        # sacreBLEU counts only strictly larger differences, so it would call zero significant.
        return 1.0
    paired_test = PairedTest(
        named_systems=[("first", first_translations), ("second", second_translations)],
        metrics={"BLEU": create_bleu_metric(references, language)},
        references=[references],
        test_type="bs",
        n_samples=BOOTSTRAP_SAMPLES,
    )
    _, results = paired_test()
    return float(results["BLEU"][1].p_value)  # type: ignore[union-attr, arg-type]


def compute_perplexity_p_value(
    first_losses: SentenceLosses, second_losses: SentenceLosses
) -> float:
    """Return the p-value of the perplexity difference of two systems, by a paired bootstrap.

    `first_losses` and `second_losses` are those of the same references.
    """
    differences = np.array(first_losses)[:, 0] - np.array(second_losses)[:, 0]
    observed_mean = differences.mean()
    rng = np.random.default_rng(0)
    sample_means = np.array(
        [rng.choice(differences, len(differences)).mean() for _ in range(BOOTSTRAP_SAMPLES)]
    )
    extreme_count = (np.abs(sample_means - observed_mean) >= abs(observed_mean)).sum()
    return float(extreme_count + 1) / (BOOTSTRAP_SAMPLES + 1)
