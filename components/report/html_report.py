"""Renders report.html from the templates, and selects the translations that it quotes."""

import os
from pathlib import Path
from typing import NamedTuple

import jinja2

from backwords.components.evaluation.gate import Evaluation
from backwords.components.report.breakdown import (
    Bucket,
    compute_bleu_by_bucket,
    compute_mean_ranks,
    count_words,
)
from backwords.components.report.changes import TranslationChanges, select_changes
from backwords.components.report.metrics import RunMetrics, select_reported_split
from backwords.components.report.plots import render_learning_curves, render_projection
from backwords.components.report.projection import project_sentences
from backwords.components.report.svg import SERIES_COLOR_COUNT
from backwords.serving.evaluation.bleu import compute_bleu, compute_bleu_statistics
from backwords.serving.evaluation.faults import FaultCounts
from backwords.serving.evaluation.metrics import EvaluationResult
from backwords.serving.repository.metadata import EXTRA_ASSETS_DIRECTORY
from backwords.serving.translator import Translator
from backwords.trainer.tokenizers.vocabulary import Vocabulary

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
SAMPLES_PER_CATEGORY = 3
SPLIT_NAMES = {"valid": "validation", "test": "test"}  # in the order of the score table


class ScoredSample(NamedTuple):
    """A translation with its source, its reference and its sentence BLEU."""

    source: str
    translation: str
    reference: str
    bleu: float


class PairAnalysis(NamedTuple):
    """The BLEU breakdowns and the sample translations of one language pair's reported split."""

    split: str
    length_buckets: list[Bucket]
    rarity_buckets: list[Bucket]
    samples: dict[str, list[ScoredSample]]  # by category
    changes: TranslationChanges | None  # over all splits


class FaultRow(NamedTuple):
    """The fault counts of the candidate and of the baseline on one set."""

    set_name: str
    sentence_count: int
    counts: FaultCounts
    baseline_counts: FaultCounts | None


def render_page(metrics: RunMetrics, evaluation: Evaluation, model_directory: str) -> str:
    """Return the self-contained HTML report of the SavedModel in `model_directory`.

    `metrics` supplies the scores and settings, and `evaluation` the translated sentences.
    """
    vocabulary = Vocabulary.load(f"{model_directory}/{EXTRA_ASSETS_DIRECTORY}")
    analyses = {
        pair: _analyze_pair(splits, vocabulary) for pair, splits in evaluation.results.items()
    }
    sources = []
    for splits in evaluation.results.values():
        for result in splits.values():
            sources += result.sources
    projection = project_sentences(Translator.load(model_directory), sources)
    training_summaries = [member["training"] for member in metrics.members]
    template = _create_environment().get_template("page.html")
    return template.render(
        metrics=metrics,
        baseline_version=os.path.basename((metrics.baseline_path or "").rstrip("/")),
        all_scores=[scores for splits in metrics.pairs.values() for scores in splits.values()],
        fault_rows=_list_fault_rows(metrics),
        analyses=analyses,
        vocabulary=vocabulary,
        training_summaries=training_summaries,
        perplexity_plot=render_learning_curves(training_summaries, "perplexity"),
        loss_plot=render_learning_curves(training_summaries, "loss"),
        projection=projection,
        projection_plot=projection and render_projection(projection, numbered=False),
        numbered_projection_plot=projection and render_projection(projection, numbered=True),
    )


def select_samples(result: EvaluationResult) -> dict[str, list[ScoredSample]]:
    """Return the best, median and worst translations in `result` by sentence BLEU.

    The keys are "Best", "Typical" and "Worst", or only "All" for fewer than three distinct
    sentences. No sample appears twice.
    """
    statistics = compute_bleu_statistics(result.translations, result.references, result.language)
    bleu_scores = [compute_bleu(row) for row in statistics]
    rows = zip(result.sources, result.translations, result.references, bleu_scores, strict=True)
    samples = {ScoredSample(*row) for row in rows}
    # Ties go to the longer source, because a perfect "Thank you." is uninformative.
    ranked = sorted(samples, key=lambda sample: (-sample.bleu, -len(sample.source), sample))
    sample_count = min(SAMPLES_PER_CATEGORY, len(ranked) // 3)
    if sample_count == 0:
        return {"All": ranked}
    median_start = (len(ranked) - sample_count) // 2
    return {
        "Best": ranked[:sample_count],
        "Typical": ranked[median_start : median_start + sample_count],
        "Worst": ranked[-sample_count:],
    }


def _analyze_pair(splits: dict[str, EvaluationResult], vocabulary: Vocabulary) -> PairAnalysis:
    split = select_reported_split(splits)
    result = splits[split]

    def compute_buckets(keys: list[int] | list[float]) -> list[Bucket]:
        return compute_bleu_by_bucket(
            keys,
            translations=result.translations,
            references=result.references,
            language=result.language,
        )

    return PairAnalysis(
        split=split,
        length_buckets=compute_buckets(count_words(result.sources)),
        rarity_buckets=compute_buckets(compute_mean_ranks(result.sources, vocabulary.source_words)),
        samples=select_samples(result),
        changes=select_changes(splits.values()),
    )


def _list_fault_rows(metrics: RunMetrics) -> list[FaultRow]:
    """Return a row for each split and gate set in `metrics` that has the candidate's counts."""
    rows = []
    for pair, splits in metrics.pairs.items():
        for split, split_name in SPLIT_NAMES.items():
            scores = splits.get(split)
            if scores and scores.fault_counts:
                baseline_scores = scores.baseline_scores
                row = FaultRow(
                    set_name=f"{pair} {split_name}",
                    sentence_count=scores.sentences,
                    counts=scores.fault_counts,
                    baseline_counts=baseline_scores.fault_counts if baseline_scores else None,
                )
                rows.append(row)
    for result in metrics.gate_sets:
        if result.fault_counts:
            row = FaultRow(
                set_name=f"{result.pair} {result.name}",
                sentence_count=result.sentence_count,
                counts=result.fault_counts,
                baseline_counts=result.baseline_fault_counts,
            )
            rows.append(row)
    return rows


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _format_number
    environment.filters["duration"] = _format_duration
    environment.globals["SPLIT_NAMES"] = SPLIT_NAMES
    environment.globals["SERIES_COLOR_COUNT"] = SERIES_COLOR_COUNT
    return environment


def _format_number(value: float | None, precision: int = 0) -> str:
    return "–" if value is None else f"{value:,.{precision}f}"


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"
