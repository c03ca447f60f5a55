"""The push record in each published version, which is a JSON object with these keys.

- `version` and `identity`: the version's number and its model's fingerprint.
- `files`: the SHA-256 of each other file.
- `observed`: the Evaluator's external state when it blessed the model.
- `withdrawn`: the identities of the models that rollbacks have replaced.
- `copy_of`: the version that a rollback copied, if any.
"""

import os
import re
from typing import Any

import tensorflow as tf

from backwords.serving.repository.metadata import EXTRA_ASSETS_DIRECTORY, GRAPH_FILE, METADATA_FILE
from backwords.trainer.utils.directories import contains_link, hash_files, list_files
from backwords.trainer.utils.file_io import read_bytes
from backwords.trainer.utils.ownership import parse_json_object

PUSH_RECORD_FILE = f"{EXTRA_ASSETS_DIRECTORY}/push.json"
# The push records of 0.3.3 and earlier have no `files`. Those releases wrote only these files.
_LEGACY_FILE_PATTERN = re.compile(
    r"saved_model\.pb|fingerprint\.pb|variables/variables\.(index|data-\d{5}-of-\d{5})"
    r"|assets\.extra/(backwords\.json|push\.json|vocabulary\.json|tf_serving_warmup_requests)"
)


def read_push_record(directory: str) -> dict[str, Any]:
    """Return the push record of the version in `directory`, or {} if missing or corrupt."""
    path = f"{directory}/{PUSH_RECORD_FILE}"
    return parse_json_object(read_bytes(path)) if tf.io.gfile.exists(path) else {}


def hash_model_files(directory: str) -> dict[str, str]:
    """Return the SHA-256 of each file of the version in `directory`, except its push record."""
    checksums = hash_files(directory)
    checksums.pop(PUSH_RECORD_FILE, None)
    return checksums


def is_published_version(directory: str) -> bool:
    """Return whether Backwords published `directory` under its number, and it is unmodified."""
    if contains_link(directory):
        return False
    push_record = read_push_record(directory)
    if "files" in push_record:
        has_same_number = str(push_record.get("version")) == os.path.basename(directory)
        return has_same_number and push_record["files"] == hash_model_files(directory)
    names = set(list_files(directory))
    return (
        bool(push_record.keys() & {"observed", "copy_of"})
        and {METADATA_FILE, GRAPH_FILE} <= names
        and all(_LEGACY_FILE_PATTERN.fullmatch(name) for name in names)
    )
