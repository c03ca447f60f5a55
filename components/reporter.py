"""The Reporter component, which writes the report to its artifact and to the work directory."""

import json
import os
import uuid
from typing import Any

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import (
    Examples,
    InfraBlessing,
    Model,
    ModelEvaluation,
    ModelRun,
    PushedModel,
)
from tfx.utils.path_utils import serving_model_dir

from backwords.components.artifact_properties import REJECTION_REASONS
from backwords.components.driver import ArtifactDict, ExternalStateDriver
from backwords.components.evaluation.gate import Evaluation
from backwords.components.ingestion.dropped_pairs import DROPPED_PAIRS_FILE
from backwords.components.ingestion.examples import CLEANING_SUMMARY_FILE
from backwords.components.report.metrics import ReportOrigin, collect_metrics
from backwords.serving.repository.publishing import add_serving_version, lock_versions
from backwords.serving.repository.report_files import (
    METRICS_FILE,
    REPORT_FILE,
    check_report_files,
    format_metrics,
    format_page,
    read_report,
)
from backwords.trainer.utils.file_io import read_bytes, write_atomically


@component
def Reporter(
    examples: InputArtifact[Examples],
    model: InputArtifact[Model],
    evaluation: InputArtifact[ModelEvaluation],
    servable: InputArtifact[InfraBlessing],
    pushed: InputArtifact[PushedModel],
    report: OutputArtifact[ModelRun],
    workdir: Parameter[str],
    base: Parameter[str],
    code: Parameter[str],
    observed: Parameter[str] = "",
) -> None:
    """Write report.html and metrics.json for `model` to `report` and to `workdir`.

    `base` is the base path of the model's versions. `code` is the code fingerprint, and
    `observed` is the external state from ReporterDriver; both are part of the cache key.
    """
    # Imported here, so that a cached run does not load Matplotlib and scikit-learn.
    from backwords.components.report.html_report import render_page

    model_directory = serving_model_dir(model.uri)
    evaluation_record = Evaluation.load(evaluation.uri)
    pushed_version = int(pushed.get_string_custom_property("pushed_version") or 0)
    metrics = collect_metrics(
        model_directory=model_directory,
        evaluation=evaluation_record,
        cleaning=json.loads(read_bytes(f"{examples.uri}/{CLEANING_SUMMARY_FILE}")),
        serving_errors=json.loads(servable.get_string_custom_property(REJECTION_REASONS)),
        version=pushed_version or None,
    )
    metrics.dropped_pairs_path = f"{examples.uri}/{DROPPED_PAIRS_FILE}"
    metrics.origin = ReportOrigin(
        push_uri=pushed.uri,
        code_fingerprint=code,
        external_state=observed,
        model_name=os.path.basename(base),
    )
    page = render_page(metrics, evaluation_record, model_directory)
    with lock_versions(base):
        metrics_json = add_serving_version(metrics.to_json_object(), base)
        for directory in (report.uri, workdir):
            check_report_files(directory)
            write_atomically(f"{directory}/{REPORT_FILE}", format_page(page, metrics_json))
            write_atomically(f"{directory}/{METRICS_FILE}", format_metrics(metrics_json))


class ReporterDriver(ExternalStateDriver):
    """Keeps the Reporter cached only while the work directory holds its up-to-date report."""

    def get_external_state(self, properties: dict[str, Any], inputs: ArtifactDict) -> str:
        """Return the state stored in the report if it matches `properties` and `inputs`.

        Otherwise return a random value, which forces a cache miss.
        """
        page, metrics_json = read_report(properties["workdir"])
        if page and metrics_json:
            origin = ReportOrigin.model_validate(metrics_json["origin"])
            if (
                origin.push_uri == inputs["pushed"][0].uri
                and origin.code_fingerprint == properties["code"]
                and metrics_json == add_serving_version(metrics_json, properties["base"])
            ):
                return origin.external_state
        return uuid.uuid4().hex


Reporter.DRIVER_CLASS = ReporterDriver
