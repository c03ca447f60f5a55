"""Gate records, which hold each pushed model's validation set and training source hashes.

A record is the directory WORKDIR/gate/NAME/IDENTITY. It is outside the SavedModel, which is shipped
to servers, and is keyed by the model's identity, which a rollback preserves.
"""

import posixpath
from typing import Self

import numpy as np
import tensorflow as tf
from pydantic import BaseModel, ValidationError

from backwords.components.ingestion.manifest import TestSet
from backwords.components.ingestion.source_hashes import HASH_DTYPE, read_hashes, write_hashes
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.versions import get_latest_version_path, list_versions
from backwords.trainer.utils.errors import InputError, check_format_version
from backwords.trainer.utils.file_io import list_directory, read_bytes, write_atomically
from backwords.trainer.utils.serialization import compute_fingerprint

RECORD_FORMAT = 1
RECORD_FILE = "record.json"
HASHES_FILE = "trained_sources.bin"
APPROVAL_FILE = "approval.json"


class _FormatHeader(BaseModel):
    format: int


class GateRecord(BaseModel):
    """The contents of RECORD_FILE."""

    format: int = RECORD_FORMAT
    identity: str
    validation_sets: dict[str, TestSet]  # by language pair
    held_out_hashes: list[int]  # of the sources that stay out of later training
    ingestion_key: str = ""  # the external state of the CorpusGen execution behind the model
    trained_count: int = 0  # of the hashes in HASHES_FILE
    trained_digest: str = ""  # their fingerprint
    is_complete: bool = True  # false if the training sources of an ancestor are unknown

    def save(self, directory: str, trained_hashes: np.ndarray) -> None:
        """Write the record and the sorted `trained_hashes` into `directory`."""
        summary = {
            "trained_count": len(trained_hashes),
            "trained_digest": compute_fingerprint(trained_hashes),
        }
        write_hashes(f"{directory}/{HASHES_FILE}", trained_hashes)
        # Written last: a directory without it is not a record.
        content = self.model_copy(update=summary).model_dump_json()
        write_atomically(f"{directory}/{RECORD_FILE}", content)

    @classmethod
    def load(cls, directory: str) -> Self | None:
        """Return the record in `directory`, or None if it has none."""
        path = f"{directory}/{RECORD_FILE}"
        if not tf.io.gfile.exists(path):
            return None
        content = read_bytes(path)
        try:
            check_format_version(
                path, _FormatHeader.model_validate_json(content).format, RECORD_FORMAT
            )
            record = cls.model_validate_json(content)
        except ValidationError:
            raise _make_corruption_error(path) from None
        hashes_path = f"{directory}/{HASHES_FILE}"
        expected_size = record.trained_count * HASH_DTYPE.itemsize
        if (
            not tf.io.gfile.exists(hashes_path)
            or tf.io.gfile.stat(hashes_path).length != expected_size
        ):
            raise _make_corruption_error(hashes_path)
        return record


def _make_corruption_error(path: str) -> InputError:
    return InputError(
        f"{path} is missing, truncated or not a gate record. Restore it from a backup, or move "
        f"{posixpath.dirname(path)} elsewhere, and the next run rebuilds what it can."
    )


def get_gate_directory(base_path: str) -> str:
    """Return WORKDIR/gate/NAME for the TF Serving `base_path` WORKDIR/serving/NAME."""
    serving_directory, name = posixpath.split(base_path)
    return posixpath.join(posixpath.dirname(serving_directory), "gate", name)


def get_record_directory(base_path: str, identity: str) -> str:
    """Return the record directory of the model `identity` in `base_path`."""
    return f"{get_gate_directory(base_path)}/{identity}"


def load_baseline_record(base_path: str) -> GateRecord | None:
    """Return the record of the current version in `base_path`, or None if either is missing."""
    version_directory = get_latest_version_path(base_path)
    if version_directory is None:
        return None
    identity = ModelMetadata.read(version_directory).identity
    return GateRecord.load(get_record_directory(base_path, identity))


def get_hashes_path(base_path: str, record: GateRecord) -> str:
    """Return the path of the training source hashes of `record`, for a model in `base_path`."""
    return f"{get_record_directory(base_path, record.identity)}/{HASHES_FILE}"


def read_trained_hashes(base_path: str, record: GateRecord) -> np.ndarray:
    """Return the sorted training source hashes of `record`, for a model in `base_path`."""
    return read_hashes(get_hashes_path(base_path, record))


def copy_record(source_directory: str, base_path: str) -> None:
    """Copy the record in `source_directory` to the gate directory of `base_path`."""
    record = GateRecord.load(source_directory)
    if record is None:
        raise InputError(f"{source_directory} has no {RECORD_FILE}. Delete it, and run again.")
    directory = get_record_directory(base_path, record.identity)
    GateRecord.load(directory)  # raises rather than overwrite a file that is not a record
    record.save(directory, read_hashes(f"{source_directory}/{HASHES_FILE}"))


def find_stale_records(base_path: str) -> list[str]:
    """Return the record directories that no version in `base_path` and no pending approval needs.

    A directory that holds anything but a valid record of its own name is never returned.
    """
    try:
        identities = {
            ModelMetadata.read(f"{base_path}/{version}").identity
            for version in list_versions(base_path)
        }
    except (InputError, ValueError):
        return []  # any record may belong to the version whose metadata is unreadable
    stale_directories = []
    for name in list_directory(get_gate_directory(base_path)):
        directory = get_record_directory(base_path, name)
        if name in identities or set(list_directory(directory)) != {RECORD_FILE, HASHES_FILE}:
            continue
        try:
            record = GateRecord.load(directory)
        except InputError:
            continue
        if record and record.identity == name:
            stale_directories.append(directory)
    return stale_directories
