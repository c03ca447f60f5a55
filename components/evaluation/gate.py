"""The quality gate, which decides whether a candidate may replace the baseline.

The baseline is the highest version in the TF Serving base path, which is the one being served.
"""

from pydantic import BaseModel, ConfigDict, Field

from backwords.components.evaluation.scores import SetResult, SetScorer, score_gate_set
from backwords.components.evaluation.sets import EvaluationData
from backwords.components.ingestion.manifest import TestSet
from backwords.components.settings import GateSettings, split_language_pair
from backwords.serving.evaluation.metrics import EvaluationResult, compute_bleu_p_value
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.push_record import read_push_record
from backwords.serving.translator import Translator
from backwords.trainer.utils.file_io import read_bytes, write_atomically

EVALUATION_FILE = "evaluation.json"


class Evaluation(BaseModel):
    """The contents of EVALUATION_FILE. The aliases are the stored keys."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    results: dict[str, dict[str, EvaluationResult]]  # by language pair, then by split
    rejection_reasons: list[str] = Field(
        validation_alias="objections", serialization_alias="objections"
    )
    blessed: bool
    baseline_directory: str | None = Field(
        default=None, validation_alias="rival", serialization_alias="rival"
    )
    set_results: list[SetResult] = []
    notes: list[str] = []  # on what was excluded, or could not be checked
    requires_approval: bool = False

    def save(self, directory: str) -> None:
        """Write the evaluation into `directory`."""
        write_atomically(f"{directory}/{EVALUATION_FILE}", self.model_dump_json())

    @classmethod
    def load(cls, directory: str) -> "Evaluation":
        """Return the evaluation in `directory`."""
        return cls.model_validate_json(read_bytes(f"{directory}/{EVALUATION_FILE}"))


def evaluate_candidate(
    *,
    model_directory: str,
    baseline_directory: str | None,
    data: EvaluationData,
    settings: GateSettings,
) -> Evaluation:
    """Score the SavedModels in `model_directory` and `baseline_directory` on `data`.

    Return the scores, and the decision that the gate's `settings` lead to.
    """
    candidate = SetScorer(Translator.load(model_directory))
    baseline = SetScorer(Translator.load(baseline_directory)) if baseline_directory else None
    results = {
        language_pair: {
            split: _score_split(
                test_set, language_pair=language_pair, candidate=candidate, baseline=baseline
            )
            for split, test_set in splits.items()
        }
        for language_pair, splits in data.splits.items()
    }
    set_results = [score_gate_set(gate_set, candidate, baseline) for gate_set in data.gate_sets]

    rejection_reasons = []
    for language_pair, split_results in results.items():
        if reason := _check_thresholds(split_results["valid"], settings):
            rejection_reasons.append(f"{language_pair}: {reason}")
    withdrawal_reason = None
    identity = ModelMetadata.read(model_directory).identity
    if baseline_directory and ModelMetadata.read(baseline_directory).identity != identity:
        for set_result in set_results:
            if reason := _check_gate_set(set_result, settings):
                rejection_reasons.append(f"{set_result.pair}: {reason}")
        rejection_reasons += _check_validation_data(data, settings)
        withdrawal_reason = _check_withdrawals(identity, data.parent_identity, baseline_directory)

    blessed = not rejection_reasons or not settings.enabled
    if withdrawal_reason:  # applies even if the gate is disabled
        rejection_reasons.append(withdrawal_reason)
        blessed = False
    return Evaluation(
        results=results,
        rejection_reasons=rejection_reasons,
        blessed=blessed,
        baseline_directory=baseline_directory,
        set_results=set_results,
        notes=_describe_caveats(data, has_baseline=baseline is not None),
        requires_approval=settings.require_approval,
    )


def _score_split(
    test_set: TestSet, *, language_pair: str, candidate: SetScorer, baseline: SetScorer | None
) -> EvaluationResult:
    _, language = split_language_pair(language_pair)
    result = candidate.evaluate_split(test_set, language)
    if baseline and baseline.supports_language(language):
        baseline_result = baseline.evaluate_split(test_set, language)
        result.baseline_scores = baseline_result.scores
        result.baseline_translations = baseline_result.translations
        result.p_value = compute_bleu_p_value(
            baseline_result.translations, result.translations, test_set.references, language
        )
    return result


def _check_thresholds(result: EvaluationResult, settings: GateSettings) -> str | None:
    """Return a rejection reason if the validation `result` is below a threshold of `settings`."""
    bleu = result.scores.bleu
    if bleu < settings.min_bleu:
        return f"validation BLEU {bleu:.2f} is below gate.min_bleu ({settings.min_bleu:g})"
    baseline_scores = result.baseline_scores
    if baseline_scores and bleu < baseline_scores.bleu - settings.tolerance:
        return (
            f"validation BLEU {bleu:.2f} is below the served version's {baseline_scores.bleu:.2f} "
            f"(p = {result.p_value:.3f})"
        )
    return None


def _check_gate_set(result: SetResult, settings: GateSettings) -> str | None:
    """Return a rejection reason if `result` keeps the candidate from replacing the baseline."""
    if not result.is_decisive:
        return None
    if result.sentence_count < min(settings.min_sentences, result.excluded_count):
        total_count = result.sentence_count + result.excluded_count
        remedy = "Set data.valid"
        if result.kind == "regression":
            remedy = "Replace it in gate.regression_sets"
        return (
            f"the {result.name} cannot be used: this model or the served version trained on "
            f"{result.excluded_count:,} of its {total_count:,} sentences. {remedy}"
        )
    if result.baseline_bleu is None:
        return None
    if result.bleu is None:
        return (
            "the served version translates this language pair, and this model does not. Add it to "
            "`pair`, or set data.valid"
        )
    if result.bleu < result.baseline_bleu - settings.tolerance:
        return (
            f"BLEU {result.bleu:.2f} on the {result.name} is below the served version's "
            f"{result.baseline_bleu:.2f} (p = {result.p_value:.3f})"
        )
    return None


def _check_validation_data(data: EvaluationData, settings: GateSettings) -> list[str]:
    """Return the reasons why `data` is insufficient for a comparison with the baseline."""
    reasons = [
        f"{language_pair}: {sentence_count:,} validation sentences that neither model trained on "
        "are too few to replace the served version (gate.min_sentences is "
        f"{settings.min_sentences:,}). Set data.valid to a larger set, add training data, or lower "
        "gate.min_sentences"
        for language_pair, sentence_count in data.sentence_counts.items()
        if sentence_count < settings.min_sentences
    ]
    lacks_baseline_set = data.baseline_record is None and data.manifest.is_validation_held_out
    if lacks_baseline_set and not settings.require_approval:
        reasons.append(
            "the served version's validation set is unknown, so a regression on its domain cannot "
            "be detected. Set data.valid, or set gate.require_approval and review the model"
        )
    return reasons


def _check_withdrawals(identity: str, parent_identity: str, baseline_directory: str) -> str | None:
    """Return a rejection reason if a rollback withdrew the model `identity` or `parent_identity`.

    The push record in `baseline_directory` lists the withdrawn models.
    """
    withdrawn_identities = set(read_push_record(baseline_directory).get("withdrawn", []))
    withdrawn_identities.discard(ModelMetadata.read(baseline_directory).identity)
    if identity in withdrawn_identities:
        return "this model was withdrawn by a rollback"
    if parent_identity in withdrawn_identities:  # the rollback happened during training
        return (
            f"training continued from model {parent_identity}, which a rollback has withdrawn. "
            "Run the pipeline again"
        )
    return None


def _describe_caveats(data: EvaluationData, has_baseline: bool) -> list[str]:
    """Return notes on what was excluded from `data`, and on what could not be checked."""
    notes = []
    for language_pair, excluded_count in data.excluded_counts.items():
        if not excluded_count:
            continue
        if data.sentence_counts[language_pair]:
            notes.append(
                f"{language_pair}: {excluded_count:,} validation sentences were excluded, because "
                "this model or the served version trained on them"
            )
        else:
            notes.append(
                f"{language_pair}: the validation scores are inflated, because this model or the "
                "served version trained on every sentence"
            )
    record = data.baseline_record
    if has_baseline and record is None:
        notes.append(
            "the served version has no gate record, so it may have trained on validation sentences"
        )
    elif not data.is_lineage_complete or (record and not record.is_complete):
        notes.append(
            "training continued from a version whose data is unknown, and that data may have "
            "included validation sentences"
        )
    return notes
