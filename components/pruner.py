"""The Pruner component, which deletes old versions, gate records, checkpoints and artifacts.

It deletes a directory only if Backwords wrote everything in it.
"""

import json
import os
from collections import defaultdict
from typing import Any

import tensorflow as tf
from ml_metadata import MetadataStore
from ml_metadata.proto import Event, Execution
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import ModelRun

from backwords.components.driver import ArtifactDict, ExternalStateDriver
from backwords.components.evaluation.records import find_stale_records
from backwords.components.training.launcher import PROGRESS_LOGGER
from backwords.serving.repository.metadata import GRAPH_FILE
from backwords.serving.repository.publishing import lock_versions
from backwords.serving.repository.push_record import is_published_version
from backwords.serving.repository.versions import list_versions
from backwords.trainer.training.checkpoint_files import is_checkpoint_directory
from backwords.trainer.training.checkpoints import LAST_CHECKPOINT_FILE
from backwords.trainer.utils.base_settings import BaseSettings
from backwords.trainer.utils.directories import contains_link, list_tree, scratch_directory
from backwords.trainer.utils.file_io import (
    is_remote_path,
    list_directory,
    remove_path,
    write_atomically,
)

CLOCK_TOLERANCE_MS = 500  # between this machine and a file server


class PrunerSettings(BaseSettings):
    """Where the Pruner looks, and how much it retains."""

    keep: int  # the number of versions, and of each component's outputs, to retain
    ensemble_size: int
    base_path: str
    pipeline_root: str
    checkpoint_root: str


@component
def Pruner(
    report: InputArtifact[ModelRun],
    pruned: OutputArtifact[ModelRun],
    settings: Parameter[str],
    code: Parameter[str],
    observed: Parameter[str] = "",
    stale_artifact_uris: Parameter[str] = "{}",
) -> None:
    """Delete what `settings` does not retain, and list the deleted paths in `pruned`.

    `report` only makes this component run last. The driver sets `stale_artifact_uris` to the JSON
    of `find_old_artifacts`, because an executor has no access to ML Metadata.
    """
    deleted_paths = prune_outputs(
        PrunerSettings.model_validate_json(settings), json.loads(stale_artifact_uris)
    )
    write_atomically(f"{pruned.uri}/pruned.json", json.dumps(deleted_paths))


class PrunerDriver(ExternalStateDriver):
    """Finds the stale artifacts, and adds every path that may be pruned to the cache key."""

    def get_external_state(self, properties: dict[str, Any], inputs: ArtifactDict) -> str:
        settings = PrunerSettings.model_validate_json(properties["settings"])
        stale_paths = {
            "versions": list_old_versions(settings),
            "records": find_stale_records(settings.base_path),
            "checkpoints": list_old_checkpoints(settings),
        }
        return json.dumps(stale_paths, sort_keys=True)

    def get_driver_properties(
        self, properties: dict[str, Any], inputs: ArtifactDict
    ) -> dict[str, str]:
        settings = PrunerSettings.model_validate_json(properties["settings"])
        stale_artifacts = json.dumps(find_old_artifacts(self.store, settings), sort_keys=True)
        driver_properties = super().get_driver_properties(properties, inputs)
        return driver_properties | {"stale_artifact_uris": stale_artifacts}


Pruner.DRIVER_CLASS = PrunerDriver  # undocumented TFX member: BaseComponent.DRIVER_CLASS


def prune_outputs(settings: PrunerSettings, old_artifacts: dict[str, int]) -> list[str]:
    """Delete what `settings.keep` does not retain, and return the deleted paths.

    `old_artifacts` is the result of `find_old_artifacts`. A directory that contains anything that
    Backwords did not write is left intact.
    """
    deleted_paths = []

    def delete_if_owned(path: str, is_owned: bool) -> None:
        if not is_owned:
            PROGRESS_LOGGER.info("Not pruned, since Backwords did not write all of it: %s", path)
            return
        _delete_directory(path)
        deleted_paths.append(path)

    with lock_versions(settings.base_path):
        for path in list_old_versions(settings):
            delete_if_owned(path, is_published_version(path))
        for path in find_stale_records(settings.base_path):
            delete_if_owned(path, not contains_link(path))
    for path in list_old_checkpoints(settings):
        delete_if_owned(path, is_checkpoint_directory(path))
    for path, finish_time_ms in old_artifacts.items():
        delete_if_owned(path, is_unmodified_since(path, finish_time_ms))
    return deleted_paths


def list_old_versions(settings: PrunerSettings) -> list[str]:
    """Return the directories of all versions except the `settings.keep` highest."""
    old_versions = list_versions(settings.base_path)[: -settings.keep]
    return [f"{settings.base_path}/{version}" for version in old_versions]


def list_old_checkpoints(settings: PrunerSettings) -> list[str]:
    """Return the checkpoint directories, except those of the latest `settings.keep` ensembles."""
    root = settings.checkpoint_root
    paths = [f"{root}/{name}" for name in list_directory(root)]
    directories = sorted(filter(is_checkpoint_directory, paths), key=_get_checkpoint_time_ns)
    return directories[: -settings.keep * settings.ensemble_size]


def find_old_artifacts(store: MetadataStore, settings: PrunerSettings) -> dict[str, int]:
    """Return all but the `settings.keep` most recently used artifacts of each output in `store`.

    Each URI maps to the time, in milliseconds, at which the execution that wrote it finished.
    """
    uris_by_id = {
        artifact.id: artifact.uri
        for artifact in store.get_artifacts()
        if artifact.uri.startswith(f"{settings.pipeline_root}/") and tf.io.gfile.isdir(artifact.uri)
    }
    events = store.get_events_by_artifact_ids(list(uris_by_id))
    executions = {execution.id: execution for execution in store.get_executions()}
    finish_times: dict[str, int] = defaultdict(int)
    for event in events:
        execution = executions[event.execution_id]
        if event.type == Event.OUTPUT and execution.last_known_state != Execution.CACHED:
            uri = uris_by_id[event.artifact_id]
            finish_times[uri] = max(finish_times[uri], execution.last_update_time_since_epoch)

    uris_by_output = defaultdict(list)  # most recently used first
    events = sorted(events, key=lambda event: -event.execution_id)
    for uri in dict.fromkeys(uris_by_id[event.artifact_id] for event in events):
        uris_by_output[os.path.dirname(uri)].append(uri)
    return {
        uri: finish_times[uri] for uris in uris_by_output.values() for uri in uris[settings.keep :]
    }


def is_unmodified_since(directory: str, time_ms: int) -> bool:
    """Return whether nothing in `directory` was added or modified after `time_ms`."""
    if contains_link(directory):
        return False
    paths = [directory, *(f"{directory}/{entry}" for entry in list_tree(directory))]
    return all(_get_mtime_ms(path) <= time_ms + CLOCK_TOLERANCE_MS for path in paths)


def _delete_directory(path: str) -> None:
    if is_remote_path(path):
        # The graph goes first, so that an interrupted deletion leaves no loadable version.
        remove_path(f"{path}/{GRAPH_FILE}")
        remove_path(path)
        return
    # Renamed first, because TFX's cache would treat a partly deleted artifact as complete.
    with scratch_directory(os.path.dirname(path), "trash") as trash_path:
        os.rename(path, trash_path)


def _get_checkpoint_time_ns(checkpoint_directory: str) -> int:
    # A directory in a bucket has no modification time, so that of a file is used.
    path = f"{checkpoint_directory}/{LAST_CHECKPOINT_FILE}"
    return tf.io.gfile.stat(path).mtime_nsec if tf.io.gfile.exists(path) else 0


def _get_mtime_ms(path: str) -> int:
    # TensorFlow truncates a local file's time to seconds.
    mtime_ns = (
        tf.io.gfile.stat(path).mtime_nsec if is_remote_path(path) else os.stat(path).st_mtime_ns
    )
    return mtime_ns // 1_000_000
