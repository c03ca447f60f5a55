"""Scores models on sets that overlap, and translates each sentence only once."""

from pydantic import BaseModel, ConfigDict, Field

from backwords.components.evaluation.sets import GateSet, SetKind
from backwords.components.ingestion.manifest import TestSet
from backwords.components.settings import split_language_pair
from backwords.serving.evaluation.bleu import create_bleu_metric
from backwords.serving.evaluation.faults import FaultCounts, count_faults
from backwords.serving.evaluation.metrics import (
    EvaluationResult,
    compute_bleu_p_value,
    score_translations,
)
from backwords.serving.translator import Translation, Translator


class SetResult(BaseModel):
    """The scores on a GateSet. A score is None for an empty set or an unsupported language."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    pair: str
    kind: SetKind
    name: str
    is_decisive: bool
    sentence_count: int
    excluded_count: int
    bleu: float | None = None
    baseline_bleu: float | None = Field(  # the alias is the stored key
        default=None, validation_alias="served_bleu", serialization_alias="served_bleu"
    )
    p_value: float | None = None  # of the difference between the two scores
    fault_counts: FaultCounts | None = None
    baseline_fault_counts: FaultCounts | None = None


class SetScorer:
    """Scores one model, and caches its translations."""

    def __init__(self, translator: Translator) -> None:
        self._translator = translator
        self._translations: dict[str, dict[str, Translation]] = {  # by target language and source
            language: {} for language in translator.metadata.languages
        }

    def supports_language(self, language: str) -> bool:
        """Return whether the model translates into `language`."""
        return language in self._translations

    def evaluate_split(self, test_set: TestSet, language: str) -> EvaluationResult:
        """Return all scores of the model on `test_set`, translated into `language`."""
        return score_translations(
            self._translator,
            sources=test_set.sources,
            references=test_set.references,
            results=self._translate_cached(test_set.sources, language),
            language=language,
        )

    def translate_sources(self, sources: list[str], language: str) -> list[str]:
        """Return the translations of `sources` into `language`."""
        return [result.text for result in self._translate_cached(sources, language)]

    def count_faults(self, sources: list[str], language: str) -> FaultCounts:
        """Return the fault counts of the translations of `sources` into `language`."""
        results = self._translate_cached(sources, language)
        return count_faults(sources, results, self._translator.metadata)

    def _translate_cached(self, sources: list[str], language: str) -> list[Translation]:
        cache = self._translations[language]
        uncached_sources = [source for source in dict.fromkeys(sources) if source not in cache]
        if uncached_sources:
            results = self._translator.translations(uncached_sources, None, language)
            cache.update(zip(uncached_sources, results, strict=True))
        return [cache[source] for source in sources]


def score_gate_set(
    gate_set: GateSet, candidate: SetScorer, baseline: SetScorer | None
) -> SetResult:
    """Return the BLEU and the fault counts of `candidate` and of `baseline` on `gate_set`."""
    sources, references = gate_set.sentences
    _, language = split_language_pair(gate_set.language_pair)
    result = SetResult(
        pair=gate_set.language_pair,
        kind=gate_set.kind,
        name=gate_set.name,
        is_decisive=gate_set.is_decisive,
        sentence_count=len(sources),
        excluded_count=gate_set.excluded_count,
    )
    if not sources:
        return result
    metric = create_bleu_metric(references, language)
    translations = None
    if candidate.supports_language(language):
        translations = candidate.translate_sources(sources, language)
        result.bleu = metric.corpus_score(translations, [references]).score
        result.fault_counts = candidate.count_faults(sources, language)
    if baseline and baseline.supports_language(language):
        baseline_translations = baseline.translate_sources(sources, language)
        result.baseline_bleu = metric.corpus_score(baseline_translations, [references]).score
        result.baseline_fault_counts = baseline.count_faults(sources, language)
        if translations:
            result.p_value = compute_bleu_p_value(
                baseline_translations, translations, references, language
            )
    return result
