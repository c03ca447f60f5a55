"""An atomic executor and a driver for TFX's Pusher, which would copy into the live directory."""

import json
import os
import uuid
from typing import Any

import tensorflow as tf
from tfx.components.pusher import executor
from tfx.types import Artifact
from tfx.utils.path_utils import serving_model_dir

from backwords.components.artifact_properties import BASELINE_IDENTITY, BLESSED, REQUIRES_APPROVAL
from backwords.components.driver import EXTERNAL_STATE_PROPERTY, ArtifactDict, ExternalStateDriver
from backwords.components.evaluation.approval import (
    PendingApproval,
    discard_pending_approval,
    find_pending_approval,
    get_current_version,
    hold_for_approval,
    push_version,
)
from backwords.components.evaluation.records import copy_record, load_baseline_record
from backwords.serving.repository.config_files import BATCHING_CONFIG, MODELS_CONFIG
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.tf_serving_config import write_tf_serving_configs
from backwords.trainer.utils.errors import InputError


class AtomicPusherExecutor(executor.Executor):
    """Publishes a blessed model so that a server never sees an incomplete version."""

    def Do(self, inputs: ArtifactDict, outputs: ArtifactDict, properties: dict[str, Any]) -> None:
        """Push the model in `inputs` to the destination in `properties`, and mark `outputs`."""
        # Protected TFX members: Executor._MarkPushed and Executor._MarkNotPushed.
        (pushed_model,) = outputs["pushed_model"]
        if not self.CheckBlessing(inputs):
            self._MarkNotPushed(pushed_model)
            return
        base_path = _get_base_path(properties)
        (blessing,) = inputs["model_blessing"]
        version = push_model(
            self.GetModelPath(inputs),
            base_path=base_path,
            blessing=blessing,
            pusher_key=properties.get(EXTERNAL_STATE_PROPERTY, ""),
        )
        if version is None:
            self._MarkNotPushed(pushed_model)
            pushed_model.set_int_custom_property("awaiting_approval", 1)
        else:
            self._MarkPushed(pushed_model, f"{base_path}/{version}", str(version))


class PusherDriver(ExternalStateDriver):
    """Keeps the Pusher cached only while the files that it wrote are in the work directory."""

    def get_external_state(self, properties: dict[str, Any], inputs: ArtifactDict) -> str:
        (blessing,) = inputs["model_blessing"]
        blessings = [blessing, *inputs["infra_blessing"]]
        if not all(artifact.get_int_custom_property(BLESSED) for artifact in blessings):
            return "rejected"
        base_path = _get_base_path(properties)
        (model,) = inputs["model"]
        identity = ModelMetadata.read(serving_model_dir(model.uri)).identity
        current_version = get_current_version(base_path)
        cache_miss_key = uuid.uuid4().hex
        if current_version and current_version.identity == identity:
            return "pushed" if _has_config_files(os.path.dirname(base_path)) else cache_miss_key
        if not blessing.get_int_custom_property(REQUIRES_APPROVAL):
            return "pushed"
        approval = find_pending_approval(base_path)
        if approval and approval.identity == identity and approval.baseline == current_version:
            return approval.pusher_key
        return cache_miss_key


def push_model(
    model_directory: str, *, base_path: str, blessing: Artifact, pusher_key: str
) -> int | None:
    """Push `model_directory` and its gate record to `base_path`, as `blessing` allows.

    Return the number of the version that has the model, or None if the model is held for approval
    under the cache key `pusher_key`.
    """
    identity = ModelMetadata.read(model_directory).identity
    current_version = get_current_version(base_path)
    if current_version and current_version.identity == identity:
        if load_baseline_record(base_path) is None:
            copy_record(blessing.uri, base_path)
        write_tf_serving_configs(*os.path.split(base_path))
        return current_version.number

    current_identity = current_version.identity if current_version else ""
    baseline_identity = blessing.get_string_custom_property(BASELINE_IDENTITY)
    if baseline_identity != current_identity:
        raise InputError(
            f"The model in {base_path} changed after the candidate was evaluated: it was "
            f"{baseline_identity or 'none'}, and is now {current_identity or 'none'}. Run the "
            "pipeline again."
        )
    evaluator_key = blessing.get_string_custom_property(EXTERNAL_STATE_PROPERTY)
    copy_record(blessing.uri, base_path)  # first, so that no version is ever without its record
    if blessing.get_int_custom_property(REQUIRES_APPROVAL):
        approval = PendingApproval(
            identity=identity,
            baseline=current_version,
            evaluator_key=evaluator_key,
            pusher_key=pusher_key,
        )
        hold_for_approval(model_directory, base_path, approval)
        return None
    version = push_version(model_directory, base_path, evaluator_key)
    pending_approval = find_pending_approval(base_path)
    if pending_approval and pending_approval.identity == identity:
        discard_pending_approval(base_path)
    return version


def _get_base_path(properties: dict[str, Any]) -> str:
    return json.loads(properties["push_destination"])["filesystem"]["base_directory"]


def _has_config_files(serving_directory: str) -> bool:
    file_names = (MODELS_CONFIG, BATCHING_CONFIG)
    return all(tf.io.gfile.exists(f"{serving_directory}/{name}") for name in file_names)
