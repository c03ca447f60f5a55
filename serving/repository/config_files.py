"""Distinguishes the TF Serving config files that Backwords wrote from a user's files.

It is separate from `tf_serving_config`, so that a work directory can be checked without TensorFlow.
"""

import hashlib
import re

from backwords.trainer.utils.ownership import check_replaceable, has_valid_checksum

MODELS_CONFIG = "models.config"
BATCHING_CONFIG = "batching.config"

# What 0.3.3 and earlier wrote, without a checksum.
_LEGACY_MODELS_PATTERN = re.compile(
    rb'model_config_list \{\n(  config \{\n    name: "(.+)"\n    base_path: "/models/\2"\n'
    rb'    model_platform: "tensorflow"\n  \}\n)+\}\n'
)
_LEGACY_BATCHING_SHA256 = "d12c2f608724bb125725e86d6bd574f2fcb4136d211ec1be2d30290f5e1f98eb"


def check_configs(serving_directory: str) -> None:
    """Raise InputError if writing the configs to `serving_directory` would overwrite a user's."""
    check_replaceable(f"{serving_directory}/{MODELS_CONFIG}", _is_generated_models_config)
    check_replaceable(f"{serving_directory}/{BATCHING_CONFIG}", _is_generated_batching_config)


def _is_generated_models_config(content: bytes) -> bool:
    return has_valid_checksum(content) or _LEGACY_MODELS_PATTERN.fullmatch(content) is not None


def _is_generated_batching_config(content: bytes) -> bool:
    is_legacy = hashlib.sha256(content).hexdigest() == _LEGACY_BATCHING_SHA256
    return is_legacy or has_valid_checksum(content)
