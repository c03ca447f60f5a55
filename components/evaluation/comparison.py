"""Formats several evaluations as Markdown tables, for `backwords compare`."""

from collections.abc import Mapping

from tabulate import tabulate

from backwords.components.evaluation.gate import Evaluation
from backwords.components.report.breakdown import compute_bleu_by_bucket, count_words
from backwords.components.report.metrics import select_reported_split
from backwords.serving.evaluation.metrics import (
    EvaluationResult,
    compute_bleu_p_value,
    compute_perplexity,
    compute_perplexity_p_value,
)

LENGTH_BUCKET_COUNT = 4

TableRow = dict[str, str]  # cells by column header


def format_comparison_tables(setting_name: str, evaluations: Mapping[str, Evaluation]) -> str:
    """Return tables that compare each of `evaluations` with the first, for each language pair.

    `evaluations` is keyed by the value of the setting `setting_name`.
    """
    baseline = next(iter(evaluations.values()))
    sections = []
    for language_pair, baseline_results in baseline.results.items():
        split = select_reported_split(baseline_results)
        score_rows = []
        length_rows = []
        for setting_value, evaluation in evaluations.items():
            results = evaluation.results[language_pair]
            label = {setting_name: setting_value}
            validation_cell = {"valid BLEU": _format_score(results["valid"].scores.bleu)}
            score_cells = _format_score_cells(results[split], baseline_results[split])
            score_rows.append(label | validation_cell | score_cells)
            length_rows.append(label | _format_length_cells(results[split]))
        sections += [
            f"{language_pair}, {split} set. Each p is for the difference from the first row.",
            _format_table(score_rows),
            "BLEU / perplexity by the source's length:",
            _format_table(length_rows),
        ]
    return "\n\n".join(sections)


def _format_score_cells(result: EvaluationResult, baseline: EvaluationResult) -> TableRow:
    cells = {
        "BLEU": _format_score(result.scores.bleu),
        "p (BLEU)": "",
        "chrF": _format_score(result.scores.chrf),
        "perplexity": _format_score(result.scores.perplexity),
        "p (perplexity)": "",
    }
    # A paired test needs two different runs on the same sentences.
    if result is not baseline and result.references == baseline.references:
        bleu_p_value = compute_bleu_p_value(
            baseline.translations, result.translations, result.references, result.language
        )
        perplexity_p_value = compute_perplexity_p_value(baseline.losses, result.losses)
        cells["p (BLEU)"] = f"{bleu_p_value:.3f}"
        cells["p (perplexity)"] = f"{perplexity_p_value:.3f}"
    return cells


def _format_length_cells(result: EvaluationResult) -> TableRow:
    source_lengths = count_words(result.sources)
    buckets = compute_bleu_by_bucket(
        source_lengths,
        translations=result.translations,
        references=result.references,
        language=result.language,
        max_bucket_count=LENGTH_BUCKET_COUNT,
    )
    cells = {}
    for bucket in buckets:
        losses = [
            loss
            for length, loss in zip(source_lengths, result.losses, strict=True)
            if bucket.min_key <= length <= bucket.max_key
        ]
        header = f"{bucket.min_key}-{bucket.max_key} words"
        cells[header] = f"{bucket.bleu:.2f} / {_format_score(compute_perplexity(losses))}"
    return cells


def _format_score(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _format_table(rows: list[TableRow]) -> str:
    return tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)
