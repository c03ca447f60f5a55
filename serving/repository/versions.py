"""Finds model versions. A TF Serving base path has one numbered directory for each version."""

import tensorflow as tf

from backwords.serving.repository.metadata import GRAPH_FILE
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import list_directory


def list_version_numbers(base_path: str) -> list[int]:
    """Return the numbers in use in `base_path`, ascending, including incomplete versions."""
    return sorted(int(name) for name in list_directory(base_path) if name.isdecimal())


def list_versions(base_path: str) -> list[int]:
    """Return the numbers of the complete versions in `base_path`, ascending."""
    names = [name for name in list_directory(base_path) if name.isdecimal()]
    return sorted(
        int(name) for name in names if tf.io.gfile.exists(f"{base_path}/{name}/{GRAPH_FILE}")
    )


def get_latest_version_path(base_path: str) -> str | None:
    """Return the directory of the highest complete version in `base_path`, or None."""
    versions = list_versions(base_path) if base_path else []
    return f"{base_path}/{versions[-1]}" if versions else None


def list_base_paths(workdir: str) -> list[str]:
    """Return the base paths in `workdir` that have at least one version."""
    paths = [f"{workdir}/serving/{name}" for name in list_directory(f"{workdir}/serving")]
    return [path for path in paths if list_versions(path)]


def find_base_path(path: str) -> str:
    """Return the only base path in the work directory `path`, or `path` itself if it has none."""
    base_paths = list_base_paths(path)
    if len(base_paths) > 1:
        raise InputError(f"{path} contains several models. Specify one: {', '.join(base_paths)}.")
    return base_paths[0] if base_paths else path


def find_version_path(path: str) -> str:
    """Return the SavedModel directory for `path`: a work directory, a base path or a version."""
    if tf.io.gfile.exists(f"{path}/{GRAPH_FILE}"):
        return path
    if version_directory := get_latest_version_path(find_base_path(path)):
        return version_directory
    cause = "contains no pushed model" if tf.io.gfile.exists(path) else "does not exist"
    raise InputError(f"{path} {cause}. Specify the work directory of a finished `backwords run`.")
