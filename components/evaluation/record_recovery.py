"""Rebuilds the baseline's missing gate record from its lineage in ML Metadata."""

import json
import posixpath
from typing import Any

import tensorflow as tf
from ml_metadata import MetadataStore
from ml_metadata.proto import Artifact
from tfx.utils.path_utils import serving_model_dir

from backwords.components.driver import EXTERNAL_STATE_PROPERTY
from backwords.components.evaluation.records import GateRecord, get_record_directory
from backwords.components.ingestion.examples import (
    CLEANING_SUMMARY_FILE,
    list_split_files,
    read_examples,
)
from backwords.components.ingestion.manifest import read_split
from backwords.components.ingestion.source_hashes import hash_sources, merge_hashes
from backwords.components.lineage import get_producer_id, get_string_property, trace_inputs
from backwords.serving.repository.metadata import METADATA_FILE, ModelMetadata
from backwords.serving.repository.push_record import read_push_record
from backwords.serving.repository.versions import get_latest_version_path


def recover_baseline_record(store: MetadataStore, base_path: str) -> None:
    """Write a record for the current version in `base_path` from `store`, if it has none.

    Versions pushed by Backwords 0.3.3 and earlier have none. Nothing is written if the Examples
    artifact that the version was trained on has been pruned.
    """
    version_directory = get_latest_version_path(base_path)
    if version_directory is None:
        return
    identity = ModelMetadata.read(version_directory).identity
    record_directory = get_record_directory(base_path, identity)
    if GateRecord.load(record_directory):
        return
    pushes = _list_pushes(store, base_path)
    matches = (push for push in reversed(pushes) if _is_push_of(store, push, version_directory))
    baseline_push = next(matches, None)
    if baseline_push is None:
        return
    examples = _find_examples(store, baseline_push)
    if not _has_examples(examples.uri):
        return

    example_uris = {examples.uri}
    warm_start = trace_inputs(store, baseline_push, ["model", "member1", "base_model"])
    if _read_producer_settings(store, warm_start)["continue_from"]:
        # The lineage does not name the parent version, so every earlier one counts as an ancestor.
        example_uris |= {
            _find_examples(store, push).uri for push in pushes if push.id < baseline_push.id
        }
    trained_hashes = merge_hashes([])
    for uri in filter(_has_examples, example_uris):
        shard_hashes = [
            hash_sources(read_examples(path).source) for path in list_split_files(uri, "train")
        ]
        trained_hashes = merge_hashes([trained_hashes, *shard_hashes])

    validation_sets = read_split(examples.uri, "valid")
    held_out_hashes = merge_hashes(
        hash_sources(test_set.sources) for test_set in validation_sets.values()
    )
    is_held_out = not _read_producer_settings(store, examples)["data"]["valid"]
    record = GateRecord(
        identity=identity,
        validation_sets=validation_sets,
        held_out_hashes=held_out_hashes.tolist() if is_held_out else [],
        is_complete=all(map(_has_examples, example_uris)),
    )
    record.save(record_directory, trained_hashes)


def _list_pushes(store: MetadataStore, base_path: str) -> list[Artifact]:
    """Return the PushedModel artifacts that put a version in `base_path`, oldest first."""
    pushes = [
        push
        for push in store.get_artifacts_by_type("PushedModel")
        if posixpath.dirname(get_string_property(push, "pushed_destination")) == base_path
    ]
    return sorted(pushes, key=lambda push: push.id)


def _is_push_of(store: MetadataStore, push: Artifact, version_directory: str) -> bool:
    """Return whether `push` published the model that is in `version_directory`."""
    model_directory = serving_model_dir(trace_inputs(store, push, ["model"]).uri)
    if tf.io.gfile.exists(f"{model_directory}/{METADATA_FILE}"):
        identity = ModelMetadata.read(version_directory).identity
        return ModelMetadata.read(model_directory).identity == identity
    # The model artifact was pruned. Version numbers can be reused, so the key must match too.
    push_record = read_push_record(version_directory)
    version = str(push_record.get("copy_of", posixpath.basename(version_directory)))
    blessing = trace_inputs(store, push, ["model_blessing"])
    evaluator_key = get_string_property(blessing, EXTERNAL_STATE_PROPERTY)
    has_same_version = get_string_property(push, "pushed_version") == version
    return has_same_version and push_record.get("observed") == evaluator_key


def _find_examples(store: MetadataStore, push: Artifact) -> Artifact:
    return trace_inputs(store, push, ["model_blessing", "examples"])


def _has_examples(uri: str) -> bool:
    return tf.io.gfile.exists(f"{uri}/{CLEANING_SUMMARY_FILE}")


def _read_producer_settings(store: MetadataStore, artifact: Artifact) -> dict[str, Any]:
    (execution,) = store.get_executions_by_id([get_producer_id(store, artifact)])
    return json.loads(get_string_property(execution, "settings"))
