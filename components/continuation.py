"""The part of Vocabulary's cache key that names the version from which training continues."""

import json
import os
from typing import Any

import tensorflow as tf
from ml_metadata import MetadataStore
from ml_metadata.proto import Artifact

from backwords.components.artifact_properties import MODEL_IDENTITY
from backwords.components.driver import EXTERNAL_STATE_PROPERTY, ArtifactDict, ExternalStateDriver
from backwords.components.lineage import find_parent_ids, get_string_property
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.push_record import read_push_record
from backwords.serving.repository.versions import get_latest_version_path
from backwords.trainer.utils.serialization import compute_fingerprint


class ContinuationDriver(ExternalStateDriver):
    """Adds the current version to the cache key, unless this configuration and data produced it.

    Without that exception, each push would invalidate the key of the run that made it.
    """

    def get_external_state(self, properties: dict[str, Any], inputs: ArtifactDict) -> str:
        base_path = json.loads(properties["settings"])["continue_from"]
        if base_path is None:
            return ""
        input_uris = {key: [artifact.uri for artifact in inputs[key]] for key in inputs}
        request_key = compute_fingerprint(properties["settings"], properties["code"], input_uris)
        version_directory = get_latest_version_path(base_path)
        if version_directory is None:
            return f"{request_key} from scratch"
        identity = ModelMetadata.read(version_directory).identity
        # The weights from which a restored version was trained may have been withdrawn since.
        if "copy_of" not in read_push_record(version_directory):
            for artifact in _find_trainer_inputs(self.store, identity):
                external_state = get_string_property(artifact, EXTERNAL_STATE_PROPERTY)
                if external_state.startswith(request_key) and tf.io.gfile.exists(artifact.uri):
                    return external_state
        return f"{request_key} from {identity} as {os.path.basename(version_directory)}"


def _find_trainer_inputs(store: MetadataStore, identity: str) -> list[Artifact]:
    """Return the inputs of the Trainers whose outputs were exported as the model `identity`.

    They are read from `store`, newest first, and include the `start` outputs of Vocabulary.
    """
    exported_model_ids = [
        model.id
        for model in store.get_artifacts_by_type("Model")
        if get_string_property(model, MODEL_IDENTITY) == identity
    ]
    trained_model_ids = find_parent_ids(store, exported_model_ids)
    artifacts = store.get_artifacts_by_id(find_parent_ids(store, trained_model_ids))
    return sorted(artifacts, key=lambda artifact: artifact.id, reverse=True)
