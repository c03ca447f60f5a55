"""Reads past runs from ML Metadata, and describes them for `backwords history`."""

import json
import os
from datetime import datetime
from typing import Any, NamedTuple

from ml_metadata import MetadataStore
from ml_metadata.proto import Artifact, Context, Event, Execution

from backwords.components.artifact_properties import (
    BLEU_SCORES,
    PARENT_IDENTITY,
    PARENT_VERSION,
    REJECTION_REASONS,
)
from backwords.components.settings import Corpora
from backwords.pipeline.config.schema import MetadataSettings
from backwords.pipeline.metadata_store import open_store
from backwords.pipeline.runners.workdir import SQLITE_FILE, check_metadata_file
from backwords.trainer.settings import ModelSettings, TrainingSettings
from backwords.trainer.utils.errors import InputError

RUN_CONTEXT_TYPES = ("pipeline_run", "run")  # written by the local runner and by Airflow's


class Run(NamedTuple):
    """One pipeline run, as ML Metadata records it."""

    start_time: datetime
    executions: list[Execution]
    outputs: dict[str, Artifact]  # by "COMPONENT_ID/OUTPUT_KEY"

    def find_json_parameter(self, name: str, required_key: str) -> dict[str, Any] | None:
        """Return the first execution parameter `name` whose JSON object has `required_key`."""
        for execution in self.executions:
            parameter = json.loads(_get_property(execution, name) or "{}")
            if required_key in parameter:
                return parameter
        return None

    def get_output_property(self, output_name: str, property_name: str) -> Any:
        """Return `property_name` of the artifact `output_name`, or None if either is absent."""
        if output_name not in self.outputs:
            return None
        return _get_property(self.outputs[output_name], property_name)


class RunDescription(NamedTuple):
    """The text that `backwords history` prints for one run."""

    start_time: str
    outcome: str
    details: dict[str, str]  # by label; a value is empty if it does not apply


def read_runs(workdir: str, metadata: MetadataSettings) -> list[Run]:
    """Return the runs in the store that `workdir` and `metadata` select, oldest first."""
    store = _open_existing_store(workdir, metadata)
    return [_read_run(store, context) for context in _list_run_contexts(store)]


def read_last_run(workdir: str, metadata: MetadataSettings) -> Run:
    """Return the newest run in the store that `workdir` and `metadata` select."""
    store = _open_existing_store(workdir, metadata)
    return _read_run(store, _list_run_contexts(store)[-1])


def describe_run(run: Run) -> RunDescription:
    """Return the start time, outcome, data, settings and scores of `run` as text."""
    return RunDescription(
        start_time=f"{run.start_time:%Y-%m-%d %H:%M}",
        outcome=_describe_outcome(run),
        details={
            "data": _describe_data(run),
            "settings": _describe_changed_settings(run),
            "continued": _describe_continuation(run),
            "BLEU": _describe_scores(run),
        },
    )


def _open_existing_store(workdir: str, metadata: MetadataSettings) -> MetadataStore:
    if not metadata.url:
        if not os.path.exists(f"{workdir}/{SQLITE_FILE}"):
            raise InputError(
                f"{workdir} contains no {SQLITE_FILE}. Pass a work directory, or --metadata URL."
            )
        check_metadata_file(workdir)  # ML Metadata would add its tables to any database
    return open_store(workdir, metadata)


def _list_run_contexts(store: MetadataStore) -> list[Context]:
    contexts = []
    for type_name in RUN_CONTEXT_TYPES:
        contexts += store.get_contexts_by_type(type_name)
    return sorted(contexts, key=lambda context: context.id)


def _read_run(store: MetadataStore, context: Context) -> Run:
    executions = store.get_executions_by_context(context.id)
    events = store.get_events_by_execution_ids([execution.id for execution in executions])
    output_ids = [event.artifact_id for event in events if event.type == Event.OUTPUT]
    outputs = {}
    for artifact in store.get_artifacts_by_id(output_ids):
        *_, component_id, output_key, _execution_id = artifact.uri.split("/")
        outputs[f"{component_id}/{output_key}"] = artifact
    return Run(
        start_time=datetime.fromtimestamp(context.create_time_since_epoch / 1000),
        executions=sorted(executions, key=lambda execution: execution.id),
        outputs=outputs,
    )


def _describe_outcome(run: Run) -> str:
    if "Pusher/pushed_model" not in run.outputs:
        return "compared only" if "Evaluator/blessing" in run.outputs else "unfinished"
    is_cached = all(execution.last_known_state == Execution.CACHED for execution in run.executions)
    prefix = "nothing new; was " if is_cached else ""
    if version := run.get_output_property("Pusher/pushed_model", "pushed_version"):
        return f"{prefix}pushed as version {version}"
    if run.get_output_property("Pusher/pushed_model", "awaiting_approval"):
        return f"{prefix}passed the gate, held for approval"
    rejection_reasons = []
    for output_name in ("Evaluator/blessing", "ServingCheck/blessing"):
        rejection_reasons += json.loads(run.get_output_property(output_name, REJECTION_REASONS))
    return f"{prefix}rejected: {'; '.join(rejection_reasons)}"


def _describe_data(run: Run) -> str:
    corpus_settings = run.find_json_parameter("settings", required_key="data")
    text = " ".join(Corpora(**corpus_settings).data.train) if corpus_settings else ""
    pair_count = run.get_output_property("CorpusGen/examples", "pairs")
    return f"{text} ({pair_count:,} pairs)" if pair_count else text


def _describe_changed_settings(run: Run) -> str:
    trainer_config = run.find_json_parameter("custom_config", required_key="training")
    if trainer_config is None:
        return ""
    section_defaults = {"model": ModelSettings(), "training": TrainingSettings()}
    assignments = [
        f"{section}.{key}={value}"
        for section, defaults in section_defaults.items()
        for key, value in trainer_config[section].items()
        if value != getattr(defaults, key, None)
    ]
    return " ".join(assignments) or "the defaults"


def _describe_continuation(run: Run) -> str:
    version = run.get_output_property("Vocabulary/start", PARENT_VERSION)
    fingerprint = run.get_output_property("Vocabulary/start", PARENT_IDENTITY)
    return f"from version {version} (model {fingerprint})" if version else ""


def _describe_scores(run: Run) -> str:
    bleu_by_pair = json.loads(run.get_output_property("Evaluator/blessing", BLEU_SCORES) or "{}")
    descriptions = []
    for pair, bleu_by_split in bleu_by_pair.items():
        scores = [f"{split} {bleu:.2f}" for split, bleu in bleu_by_split.items()]
        descriptions.append(" ".join([pair, *scores]))
    return "; ".join(descriptions)


def _get_property(record: Artifact | Execution, name: str) -> Any:
    for properties in (record.custom_properties, record.properties):
        if name in properties:
            value = properties[name]
            return getattr(value, value.WhichOneof("value"))
    return None
