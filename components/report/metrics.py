"""The typed contents of metrics.json, the machine-readable result of a run.

This module imports TensorFlow. A module that must not can import it under `TYPE_CHECKING`.
"""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from backwords.components.evaluation.gate import Evaluation
from backwords.components.evaluation.scores import SetResult
from backwords.serving.evaluation.metrics import CorpusScores, EvaluationResult
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.report_files import METRICS_FILE
from backwords.trainer.utils.file_io import read_bytes

SAMPLE_COUNT = 3

# The keys of metrics.json that differ from the field names. Users' scripts depend on the keys.
JSON_KEYS = {
    "model_fingerprint": "identity",
    "rejection_reasons": "objections",
    "baseline_path": "judged_against",
    "parameter_count": "parameters",
    "serving_fingerprint": "serving_identity",
    "baseline_scores": "in_service",
    "read_count": "read",
    "kept_count": "kept",
    "push_uri": "push",
    "code_fingerprint": "code",
    "external_state": "observed",
}
JSON_CONFIG = ConfigDict(
    alias_generator=lambda field_name: JSON_KEYS.get(field_name, field_name),
    populate_by_name=True,
    protected_namespaces=(),
)


class TranslationSample(BaseModel):
    """A source sentence with the model's translation and the reference."""

    source: str
    translation: str
    reference: str


class SplitMetrics(CorpusScores):
    """The candidate's scores on one split, and the baseline's on the same sentences."""

    model_config = JSON_CONFIG

    baseline_scores: CorpusScores | None = None
    p_value: float | None = None  # of the BLEU difference from the baseline
    samples: list[TranslationSample]


class CleaningSummary(BaseModel):
    """The filter statistics of one language pair's training data."""

    model_config = JSON_CONFIG

    dropped: dict[str, int]  # pair counts by reason
    examples: dict[str, list[list[str]]]  # a few dropped [source, target] pairs by reason
    kept_count: int
    read_count: int
    skipped: dict[str, int]  # counts by reason of the entries that were not sentence pairs


class ReportOrigin(BaseModel):
    """The Reporter execution that wrote a report; the next run's driver reads it."""

    model_config = JSON_CONFIG

    push_uri: str
    code_fingerprint: str
    external_state: str
    model_name: str | None = None  # absent up to 0.3.3


class RunMetrics(BaseModel):
    """The contents of metrics.json. Fields that earlier releases lack have defaults."""

    model_config = JSON_CONFIG

    model_fingerprint: str
    version: int | None  # None unless the model was pushed
    blessed: bool
    rejection_reasons: list[str]
    held_for_approval: bool = False
    gate_sets: list[SetResult] = []
    notes: list[str] = []
    baseline_path: str | None
    pairs: dict[str, dict[str, SplitMetrics]]  # by language pair, then by split
    parameter_count: int
    search: dict[str, Any]  # the exported search settings
    members: list[dict[str, Any]]  # the stored header of each model of the ensemble
    cleaning: dict[str, CleaningSummary]  # by language pair
    dropped_pairs_path: str | None = None
    origin: ReportOrigin | None = None
    serving_version: int | None = None
    serving_fingerprint: str | None = None

    @classmethod
    def load(cls, directory: str) -> Self:
        """Return the metrics.json that this or an earlier release wrote to `directory`."""
        return cls.model_validate_json(read_bytes(f"{directory}/{METRICS_FILE}"))

    def to_json_object(self) -> dict[str, Any]:
        """Return the metrics as a dictionary with the keys of metrics.json."""
        return self.model_dump(by_alias=True)

    def get_reported_scores(self, pair: str) -> SplitMetrics:
        """Return the scores of the language pair `pair` on its test split, else on validation."""
        splits = self.pairs[pair]
        return splits[select_reported_split(splits)]


def select_reported_split(splits: Mapping[str, object]) -> str:
    """Return "test" if `splits` has that key, and "valid" otherwise."""
    return "test" if "test" in splits else "valid"


def collect_metrics(
    *,
    model_directory: str,
    evaluation: Evaluation,
    cleaning: Mapping[str, Mapping[str, Any]],
    serving_errors: list[str],
    version: int | None,
) -> RunMetrics:
    """Return the metrics of the SavedModel in `model_directory`.

    `evaluation` is the Evaluator's result, `cleaning` is CorpusGen's summary by language pair,
    and `serving_errors` are the failures of ServingCheck. `version` is the pushed version, if any.
    """
    metadata = ModelMetadata.read(model_directory)
    blessed = evaluation.blessed and not serving_errors
    serving_reasons = [f"not servable: {error}" for error in serving_errors]
    return RunMetrics(
        model_fingerprint=metadata.identity,
        version=version,
        blessed=blessed,
        rejection_reasons=evaluation.rejection_reasons + serving_reasons,
        held_for_approval=evaluation.requires_approval and blessed and version is None,
        gate_sets=evaluation.set_results,
        notes=evaluation.notes,
        baseline_path=evaluation.baseline_directory,
        pairs={
            pair: {split: _summarize_split(result) for split, result in splits.items()}
            for pair, splits in evaluation.results.items()
        },
        parameter_count=metadata.parameters,
        search=metadata.search.model_dump(),
        members=metadata.members,
        cleaning={
            pair: CleaningSummary.model_validate(summary) for pair, summary in cleaning.items()
        },
    )


def _summarize_split(result: EvaluationResult) -> SplitMetrics:
    rows = list(zip(result.sources, result.translations, result.references, strict=True))
    samples = [
        TranslationSample(source=source, translation=translation, reference=reference)
        for source, translation, reference in rows[:SAMPLE_COUNT]
    ]
    return SplitMetrics(
        **result.scores.model_dump(),
        baseline_scores=result.baseline_scores,
        p_value=result.p_value,
        samples=samples,
    )
