"""Publishes a version, so that a server never sees an incomplete one."""

import hashlib
import json
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow as tf

from backwords.serving.repository import report_files
from backwords.serving.repository.metadata import GRAPH_FILE, ModelMetadata
from backwords.serving.repository.push_record import (
    PUSH_RECORD_FILE,
    hash_model_files,
    read_push_record,
)
from backwords.serving.repository.versions import (
    get_latest_version_path,
    list_version_numbers,
)
from backwords.trainer.utils.directories import scratch_directory
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import (
    copy_directory,
    is_remote_path,
    read_bytes,
    remove_path,
    write_atomically,
)
from backwords.trainer.utils.file_lock import hold_file_lock
from backwords.trainer.utils.interruption import raise_if_interrupted


def lock_versions(base_path: str) -> AbstractContextManager[None]:
    """Return the lock on the versions in `base_path`, since a rollback may happen during a run.

    The lock is not reentrant, and a bucket has none.
    """
    if is_remote_path(base_path):
        return nullcontext()
    return hold_file_lock(f"{os.path.dirname(os.path.abspath(base_path))}/.lock")


def publish_version(model_directory: str, base_path: str, push_record: dict[str, Any]) -> int:
    """Copy `model_directory` to `base_path` as the highest version, and return its number.

    `push_record` is stored in the version, with its number, identity and file checksums added.
    """
    with lock_versions(base_path):
        return publish_version_under_lock(model_directory, base_path, push_record)


def read_identity(version_directory: str) -> str | None:
    """Return the identity of the possibly damaged `version_directory`, or None if it is lost."""
    try:
        return ModelMetadata.read(version_directory).identity
    except InputError:
        return read_push_record(version_directory).get("identity")


def add_serving_version(metrics: dict[str, Any], base_path: str) -> dict[str, Any]:
    """Return a copy of `metrics` that names the current version in `base_path`."""
    version_directory = get_latest_version_path(base_path)
    if version_directory is None:
        return report_files.set_serving_version(metrics, None, None)
    version = int(os.path.basename(version_directory))
    return report_files.set_serving_version(metrics, version, read_identity(version_directory))


def publish_version_under_lock(
    model_directory: str, base_path: str, push_record: dict[str, Any]
) -> int:
    """Do the work of `publish_version`. The caller must hold `lock_versions(base_path)`."""
    is_remote = is_remote_path(base_path)
    if not is_remote:
        base_path = os.path.abspath(base_path)
    version = max(list_version_numbers(base_path), default=0) + 1
    destination = f"{base_path}/{version}"
    identity = ModelMetadata.read(model_directory).identity
    push_record = push_record | {"version": version, "identity": identity}
    if is_remote:
        # A bucket has no atomic rename, but a version is ignored until its graph is written.
        try:
            _copy_version(model_directory, destination, push_record)
        except BaseException:
            remove_path(destination)
            raise
    else:
        serving_directory, model_name = os.path.split(base_path)
        with scratch_directory(serving_directory, f"staging-{model_name}") as staging_directory:
            _copy_version(model_directory, staging_directory, push_record)
            tf.io.gfile.makedirs(base_path)
            raise_if_interrupted()
            tf.io.gfile.rename(staging_directory, destination)
    _update_report(base_path)
    return version


def _copy_version(model_directory: str, destination: str, push_record: dict[str, Any]) -> None:
    """Copy `model_directory` to `destination` with `push_record`, and write the graph last."""
    graph = read_bytes(f"{model_directory}/{GRAPH_FILE}")
    copy_directory(model_directory, destination, excluded_name=GRAPH_FILE)
    checksums = hash_model_files(destination) | {GRAPH_FILE: hashlib.sha256(graph).hexdigest()}
    content = json.dumps(push_record | {"files": checksums})
    write_atomically(f"{destination}/{PUSH_RECORD_FILE}", content)
    raise_if_interrupted()
    write_atomically(f"{destination}/{GRAPH_FILE}", graph)


def _update_report(base_path: str) -> None:
    """Make the work directory's report name the current version, if it describes this model."""
    serving_directory, model_name = os.path.split(base_path)
    workdir = os.path.dirname(serving_directory)
    if os.path.basename(serving_directory) != "serving":
        return
    page, metrics = report_files.read_report(workdir)
    if metrics is None or report_files.get_model_name(metrics) != model_name:
        return
    metrics = add_serving_version(metrics, base_path)
    if page is not None:
        page_content = report_files.format_page(page, metrics)
        write_atomically(f"{workdir}/{report_files.REPORT_FILE}", page_content)
    metrics_content = report_files.format_metrics(metrics)
    write_atomically(f"{workdir}/{report_files.METRICS_FILE}", metrics_content)
