"""Pushes a candidate that passed the gate, or holds it until `backwords promote`.

A held candidate is copied to its record directory, so that pruning the artifacts cannot delete it.
"""

import os
from typing import NamedTuple

import tensorflow as tf
from pydantic import BaseModel, ValidationError

from backwords.components.evaluation.records import (
    APPROVAL_FILE,
    get_gate_directory,
    get_record_directory,
)
from backwords.serving.repository.config_files import check_configs
from backwords.serving.repository.metadata import GRAPH_FILE, ModelMetadata
from backwords.serving.repository.publishing import publish_version
from backwords.serving.repository.push_record import read_push_record
from backwords.serving.repository.tf_serving_config import write_tf_serving_configs
from backwords.serving.repository.versions import get_latest_version_path
from backwords.trainer.utils.errors import InputError, check_format_version
from backwords.trainer.utils.file_io import (
    copy_directory,
    list_directory,
    read_bytes,
    remove_path,
    write_atomically,
)

APPROVAL_FORMAT = 1
CANDIDATE_DIRECTORY = "candidate"


class ModelVersion(NamedTuple):
    """A version's number and its model's identity. A rollback or a push changes the number."""

    number: int
    identity: str


class PendingApproval(BaseModel):
    """The contents of APPROVAL_FILE."""

    format: int = APPROVAL_FORMAT
    identity: str
    baseline: ModelVersion | None  # what the candidate was evaluated against
    evaluator_key: str  # the Evaluator's external state, for the push record
    pusher_key: str  # the Pusher's external state


def get_current_version(base_path: str) -> ModelVersion | None:
    """Return the highest version in `base_path`, which TF Serving serves, or None."""
    directory = get_latest_version_path(base_path)
    if directory is None:
        return None
    return ModelVersion(int(os.path.basename(directory)), ModelMetadata.read(directory).identity)


def find_pending_approval(base_path: str) -> PendingApproval | None:
    """Return the candidate for `base_path` that awaits approval, if any."""
    for name in list_directory(get_gate_directory(base_path)):
        directory = get_record_directory(base_path, name)
        if APPROVAL_FILE not in list_directory(directory):
            continue
        path = f"{directory}/{APPROVAL_FILE}"
        try:
            approval = PendingApproval.model_validate_json(read_bytes(path))
        except ValidationError:
            continue  # not written by Backwords
        if approval.identity == name:
            check_format_version(path, approval.format, APPROVAL_FORMAT)
            return approval
    return None


def hold_for_approval(model_directory: str, base_path: str, approval: PendingApproval) -> None:
    """Store `model_directory` and its `approval` as the only candidate for `base_path`."""
    discard_pending_approval(base_path)
    directory = get_record_directory(base_path, approval.identity)
    copy_directory(model_directory, f"{directory}/{CANDIDATE_DIRECTORY}", excluded_name="")
    write_atomically(f"{directory}/{APPROVAL_FILE}", approval.model_dump_json())


def discard_pending_approval(base_path: str) -> None:
    """Delete the candidate for `base_path` that awaits approval, if any. Its record stays."""
    if approval := find_pending_approval(base_path):
        directory = get_record_directory(base_path, approval.identity)
        # The approval goes first, so that a partly deleted copy is never promoted.
        remove_path(f"{directory}/{APPROVAL_FILE}")
        remove_path(f"{directory}/{CANDIDATE_DIRECTORY}")


def promote_candidate(base_path: str) -> tuple[str, int]:
    """Push the candidate for `base_path` that awaits approval. Return its identity and version."""
    approval = find_pending_approval(base_path)
    if approval is None:
        raise InputError(
            f"No candidate for {base_path} awaits approval. A run with gate.require_approval set "
            "to true leaves one, if the model passes the gate."
        )
    current_version = get_current_version(base_path)
    if current_version != approval.baseline:
        raise InputError(
            f"The served version changed after candidate {approval.identity} was evaluated: it was "
            f"{_describe_version(approval.baseline)}, and is now "
            f"{_describe_version(current_version)}. Run the pipeline again to evaluate the "
            "candidate against the new baseline."
        )
    model_directory = f"{get_record_directory(base_path, approval.identity)}/{CANDIDATE_DIRECTORY}"
    if not tf.io.gfile.exists(f"{model_directory}/{GRAPH_FILE}"):
        raise InputError(
            f"{model_directory} has no {GRAPH_FILE}. Delete the {APPROVAL_FILE} beside it, and "
            "run the pipeline again."
        )
    version = push_version(model_directory, base_path, approval.evaluator_key)
    discard_pending_approval(base_path)
    return approval.identity, version


def push_version(model_directory: str, base_path: str, evaluator_key: str) -> int:
    """Publish `model_directory` under `base_path`, and return its version number.

    The push record keeps `evaluator_key`, so that the next run finds the evaluation in the cache.
    """
    withdrawn_identities = []
    if current_directory := get_latest_version_path(base_path):
        withdrawn_identities = read_push_record(current_directory).get("withdrawn", [])
    check_configs(os.path.dirname(base_path))
    push_record = {"observed": evaluator_key, "withdrawn": withdrawn_identities}
    version = publish_version(model_directory, base_path, push_record)
    write_tf_serving_configs(*os.path.split(base_path))
    return version


def _describe_version(version: ModelVersion | None) -> str:
    return f"version {version.number} ({version.identity})" if version else "none"
