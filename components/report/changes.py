"""Selects the translations that changed most against the baseline, by sentence chrF."""

from collections.abc import Iterable
from typing import NamedTuple

from sacrebleu.metrics import CHRF

from backwords.serving.evaluation.metrics import EvaluationResult

CHANGES_PER_CATEGORY = 5


class ChangedTranslation(NamedTuple):
    """A sentence that the candidate and the baseline translate differently."""

    source: str
    reference: str
    baseline_translation: str
    translation: str
    chrf_change: float  # positive if the candidate is closer to the reference


class TranslationChanges(NamedTuple):
    """The differences between two models' translations of one language pair."""

    sentence_count: int
    changed_count: int
    regressions: list[ChangedTranslation]  # the largest first
    improvements: list[ChangedTranslation]  # the largest first


def select_changes(results: Iterable[EvaluationResult]) -> TranslationChanges | None:
    """Return the largest changes in `results`, or None if they have no baseline translations.

    A repeated sentence counts every time, and is listed once.
    """
    rows: list[tuple[str, str, str, str]] = []
    for result in results:
        if result.baseline_translations is not None:
            rows += zip(
                result.sources,
                result.references,
                result.baseline_translations,
                result.translations,
                strict=True,
            )
    if not rows:
        return None
    metric = CHRF()
    changed_count = 0
    changes = set()
    for source, reference, baseline_translation, translation in rows:
        if translation == baseline_translation:
            continue
        changed_count += 1
        chrf = metric.sentence_score(translation, [reference]).score
        baseline_chrf = metric.sentence_score(baseline_translation, [reference]).score
        changes.add(
            ChangedTranslation(
                source=source,
                reference=reference,
                baseline_translation=baseline_translation,
                translation=translation,
                chrf_change=chrf - baseline_chrf,
            )
        )
    ranked = sorted(changes, key=lambda change: (-abs(change.chrf_change), change))
    regressions = [change for change in ranked if change.chrf_change < 0]
    improvements = [change for change in ranked if change.chrf_change > 0]
    return TranslationChanges(
        sentence_count=len(rows),
        changed_count=changed_count,
        regressions=regressions[:CHANGES_PER_CATEGORY],
        improvements=improvements[:CHANGES_PER_CATEGORY],
    )
