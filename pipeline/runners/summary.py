"""Formats the summary of a run: scores, samples, the gate's decision and suggested commands."""

import os
import shlex
import shutil
import sys
from typing import TYPE_CHECKING

from backwords.pipeline.config.schema import Config
from backwords.serving.repository.report_files import REPORT_FILE

if TYPE_CHECKING:
    from backwords.components.evaluation.scores import SetResult
    from backwords.components.report.metrics import CleaningSummary, RunMetrics
    from backwords.serving.evaluation.metrics import CorpusScores


def format_summary(config: Config, metrics: "RunMetrics") -> str:
    """Return the text that is printed after a run of `config` that reported `metrics`."""
    lines = []
    for pair in metrics.pairs:
        lines += ["", *_describe_pair(metrics, pair)]
    lines.append("")
    if metrics.dropped_pairs_path and any(summary.dropped for summary in metrics.cleaning.values()):
        lines.append(f"Dropped pairs: {_shorten_path(metrics.dropped_pairs_path)}")
    lines += [f"Note: {note}." for note in metrics.notes]
    if metrics.held_for_approval:
        lines += _describe_pending_approval(config)
    else:
        if not metrics.blessed:
            lines += [f"Not pushed: {reason}." for reason in metrics.rejection_reasons]
        lines += _describe_served_version(config, metrics)
    return "\n".join(lines)


def format_scores(scores: "CorpusScores") -> str:
    """Return the BLEU, chrF and perplexity in `scores` as one line."""
    text = f"BLEU {scores.bleu:.2f}  chrF {scores.chrf:.2f}"
    if scores.tokenised_bleu is not None:
        text += f"  tokenized BLEU {scores.tokenised_bleu:.2f}"
    if scores.perplexity:
        text += f"  perplexity {scores.perplexity:.2f}"
    if scores.refused:
        text += f"  ({scores.refused} sentences that exceed the limits count as blank)"
    return text


def _describe_pair(metrics: "RunMetrics", pair: str) -> list[str]:
    lines = [f"{pair}: {_describe_cleaning(metrics.cleaning[pair])}"]
    for split, scores in metrics.pairs[pair].items():
        line = f"  {split:<5}  {format_scores(scores)}"
        if scores.baseline_scores and scores.p_value is not None:
            line += _format_baseline(scores.baseline_scores.bleu, scores.p_value)
        lines.append(line)
    lines += [_describe_gate_set(result) for result in metrics.gate_sets if result.pair == pair]
    reported_scores = metrics.get_reported_scores(pair)
    lines += [f"  {reported_scores.signature}", ""]
    for sample in reported_scores.samples:
        lines += [f"  {sample.source}", f"  → {sample.translation}"]
    return lines


def _describe_cleaning(cleaning: "CleaningSummary") -> str:
    text = f"trained on {cleaning.kept_count:,} of {cleaning.read_count:,} pairs"
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in cleaning.dropped.items())
    return f"{text} ({dropped})" if dropped else text


def _describe_gate_set(result: "SetResult") -> str:
    text = f"  {result.name}: {result.sentence_count:,} sentences"
    if result.bleu is not None:
        text += f", BLEU {result.bleu:.2f}"
    if result.baseline_bleu is not None and result.p_value is not None:
        text += _format_baseline(result.baseline_bleu, result.p_value)
    if result.excluded_count:
        text += f"  ({result.excluded_count:,} more excluded: a model trained on them)"
    return text


def _format_baseline(baseline_bleu: float, p_value: float) -> str:
    return f"  (was {baseline_bleu:.2f}, p = {p_value:.3f})"


def _describe_pending_approval(config: Config) -> list[str]:
    from backwords.components.evaluation.records import get_gate_directory
    from backwords.trainer.utils.file_io import list_directory

    model_count = len(list_directory(os.path.dirname(get_gate_directory(config.base_path))))
    return [
        "This model passed the gate, and awaits approval (gate.require_approval).",
        _format_report_line(config),
        "To push it:",
        f"  {_get_program_path()} promote {_format_model_argument(config, model_count)}",
    ]


def _describe_served_version(config: Config, metrics: "RunMetrics") -> list[str]:
    from backwords.serving.repository.metadata import ModelMetadata
    from backwords.serving.repository.versions import get_latest_version_path, list_base_paths

    # `metrics` may come from the cache, so read the served version from the base path.
    version_path = get_latest_version_path(config.base_path)
    if version_path is None:
        return ["No model is served.", _format_report_line(config)]
    is_served = ModelMetadata.read(version_path).identity == metrics.model_fingerprint
    subject = "This model" if is_served else "Another model"

    program = _get_program_path()
    model = _format_model_argument(config, model_count=len(list_base_paths(config.workdir)))
    languages = config.target_languages
    language_option = f" --to {languages[0]}" if len(languages) > 1 else ""
    example_source = next(iter(metrics.pairs.values()))["valid"].samples[0].source
    return [
        f"{subject} is served as version {os.path.basename(version_path)}.",
        _format_report_line(config),
        "Next:",
        f"  echo {shlex.quote(example_source)} | {program} translate {model}{language_option}",
        f"  {program} serve {model}",
    ]


def _format_report_line(config: Config) -> str:
    return f"Report: {_shorten_path(config.workdir)}/{REPORT_FILE}"


def _format_model_argument(config: Config, model_count: int) -> str:
    """Return the quoted work directory, or the base path if it has `model_count` > 1 models."""
    return shlex.quote(_shorten_path(config.workdir if model_count == 1 else config.base_path))


def _get_program_path() -> str:
    """Return how to invoke `backwords` from a shell in which its virtualenv may not be active."""
    if shutil.which("backwords"):
        return "backwords"
    return shlex.quote(_shorten_path(os.path.join(os.path.dirname(sys.executable), "backwords")))


def _shorten_path(path: str) -> str:
    return min(path, os.path.relpath(path), key=len)
