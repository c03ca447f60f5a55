"""The Evaluator component, which blesses a candidate that is no worse than the baseline."""

import json
import os
from typing import Any

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing, ModelEvaluation
from tfx.utils.path_utils import serving_model_dir

from backwords.components import artifact_properties
from backwords.components.driver import EXTERNAL_STATE_PROPERTY, ArtifactDict, ExternalStateDriver
from backwords.components.evaluation.gate import Evaluation, evaluate_candidate
from backwords.components.evaluation.records import load_baseline_record
from backwords.components.evaluation.sets import load_evaluation_data
from backwords.components.settings import GateSettings
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.push_record import read_push_record
from backwords.serving.repository.versions import get_latest_version_path
from backwords.trainer.utils.file_io import write_atomically
from backwords.trainer.utils.serialization import compute_fingerprint


@component
def Evaluator(
    model: InputArtifact[Model],
    examples: InputArtifact[Examples],
    start: InputArtifact[Model],
    evaluation: OutputArtifact[ModelEvaluation],
    blessing: OutputArtifact[ModelBlessing],
    base: Parameter[str],
    has_baseline: Parameter[int],
    settings: Parameter[str],
    code: Parameter[str],
    observed: Parameter[str] = "",
) -> None:
    """Score `model` on `examples`, apply `settings`, and write `evaluation` and `blessing`.

    If `has_baseline`, the baseline is the current version in the TF Serving base path `base`.
    `start` names the model from which training continued, if any.
    """
    model_directory = serving_model_dir(model.uri)
    baseline_directory = get_latest_version_path(base) if has_baseline else None
    data = load_evaluation_data(
        examples.uri,
        base_path=base,
        parent_identity=start.get_string_custom_property(artifact_properties.PARENT_IDENTITY),
        has_baseline=bool(has_baseline),
    )
    result = evaluate_candidate(
        model_directory=model_directory,
        baseline_directory=baseline_directory,
        data=data,
        settings=GateSettings.model_validate_json(settings),
    )
    if result.blessed and has_baseline:
        # The Pusher copies the record to the work directory.
        data.save_record(blessing.uri, ModelMetadata.read(model_directory).identity)
    result.save(evaluation.uri)
    _write_blessing(blessing, result)
    blessing.set_string_custom_property(EXTERNAL_STATE_PROPERTY, observed)


class EvaluatorDriver(ExternalStateDriver):
    """Keeps an evaluation cached while the current version is its baseline or its candidate."""

    def get_external_state(self, properties: dict[str, Any], inputs: ArtifactDict) -> str:
        base_path = properties["base"]
        record = load_baseline_record(base_path)
        record_key = compute_fingerprint(record.model_dump() if record else None)
        if not properties["has_baseline"]:
            # The record then matters only as that of the model from which training continued.
            (start,) = inputs["start"]
            has_parent = bool(start.get_string_custom_property(artifact_properties.PARENT_IDENTITY))
            return record_key if has_parent else "no baseline"

        version_directory = get_latest_version_path(base_path)
        if version_directory is None:
            # The count distinguishes a deleted base path from one that has never had a version.
            push_count = sum(
                bool(push.custom_properties["pushed"].int_value)
                for push in self.store.get_artifacts_by_type("PushedModel")
            )
            return f"nothing, after {push_count} pushes"

        identity = ModelMetadata.read(version_directory).identity
        # The key includes the version number, because a rollback publishes a model again.
        current_key = (
            f"{identity} as {os.path.basename(version_directory)} with record {record_key}"
        )
        (model,) = inputs["model"]
        if identity == ModelMetadata.read(serving_model_dir(model.uri)).identity:
            return read_push_record(version_directory).get("observed", current_key)
        return current_key


Evaluator.DRIVER_CLASS = EvaluatorDriver  # undocumented TFX member: BaseComponent.DRIVER_CLASS


def _write_blessing(blessing: ModelBlessing, evaluation: Evaluation) -> None:
    file_name = "BLESSED" if evaluation.blessed else "NOT_BLESSED"
    write_atomically(f"{blessing.uri}/{file_name}", "")
    blessing.set_int_custom_property(artifact_properties.BLESSED, int(evaluation.blessed))
    blessing.set_int_custom_property(
        artifact_properties.REQUIRES_APPROVAL, int(evaluation.requires_approval)
    )
    baseline_identity = ""
    if evaluation.baseline_directory:
        baseline_identity = ModelMetadata.read(evaluation.baseline_directory).identity
    blessing.set_string_custom_property(artifact_properties.BASELINE_IDENTITY, baseline_identity)

    # ML Metadata has a copy of these, so that the history outlives pruned artifacts.
    bleu_scores = {
        language_pair: {split: result.scores.bleu for split, result in results.items()}
        for language_pair, results in evaluation.results.items()
    }
    blessing.set_string_custom_property(artifact_properties.BLEU_SCORES, json.dumps(bleu_scores))
    blessing.set_string_custom_property(
        artifact_properties.REJECTION_REASONS, json.dumps(evaluation.rejection_reasons)
    )
