"""Queries that follow artifacts upstream through ML Metadata."""

from collections.abc import Sequence

from ml_metadata import MetadataStore
from ml_metadata.proto import Artifact, Event, Execution


def get_string_property(node: Artifact | Execution, name: str) -> str:
    """Return the string property `name` of `node`, or "" if it has none."""
    # The local launcher writes custom properties, and Airflow's writes declared ones.
    for properties in (node.custom_properties, node.properties):
        if name in properties:
            return properties[name].string_value
    return ""


def get_producer_id(store: MetadataStore, artifact: Artifact) -> int:
    """Return the id of the execution in `store` that wrote `artifact`."""
    events = store.get_events_by_artifact_ids([artifact.id])
    # Later executions with an output event are cache hits.
    return min(event.execution_id for event in events if event.type == Event.OUTPUT)


def trace_inputs(store: MetadataStore, artifact: Artifact, input_keys: Sequence[str]) -> Artifact:
    """Return the artifact in `store` that is reached by following `input_keys` from `artifact`.

    Each key names an input of the execution that produced the previous artifact.
    """
    for key in input_keys:
        events = store.get_events_by_execution_ids([get_producer_id(store, artifact)])
        artifact_id = next(
            event.artifact_id
            for event in events
            if event.type == Event.INPUT and any(step.key == key for step in event.path.steps)
        )
        (artifact,) = store.get_artifacts_by_id([artifact_id])
    return artifact


def find_parent_ids(store: MetadataStore, artifact_ids: Sequence[int]) -> list[int]:
    """Return the ids of the inputs of all executions in `store` that output `artifact_ids`."""
    artifact_events = store.get_events_by_artifact_ids(artifact_ids)
    producer_ids = {event.execution_id for event in artifact_events if event.type == Event.OUTPUT}
    producer_events = store.get_events_by_execution_ids(sorted(producer_ids))
    return sorted({event.artifact_id for event in producer_events if event.type == Event.INPUT})
