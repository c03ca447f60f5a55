"""Serves an earlier version again. TF Serving loads the highest, so it is republished."""

from collections.abc import Callable

from backwords.serving.export.servability import check_servable
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.publishing import (
    lock_versions,
    publish_version_under_lock,
    read_identity,
)
from backwords.serving.repository.push_record import (
    read_push_record,
)
from backwords.serving.repository.versions import (
    list_version_numbers,
    list_versions,
)
from backwords.trainer.utils.errors import InputError


def roll_back(
    base_path: str,
    version: int | None = None,
    on_skip: Callable[[str], None] = lambda message: None,
) -> tuple[int, int]:
    """Publish `version` of `base_path` again as the highest, and return its old and new numbers.

    The default is the latest version that loads, was not withdrawn, and precedes the current one.
    If the current one is itself a rollback, its original counts, so a second rollback goes further
    back. `on_skip` receives a message for each version that is skipped because it does not load.
    """
    if not list_versions(base_path):
        raise InputError(f"{base_path} contains no pushed model, so there is nothing to roll back.")
    with lock_versions(base_path):
        # A published version that has lost its graph still counts: it is the one to replace.
        published_versions = [
            number
            for number in list_version_numbers(base_path)
            if read_push_record(f"{base_path}/{number}")
        ]
        current_version = max(published_versions + list_versions(base_path))
        withdrawn_identities = _read_withdrawn_identities(base_path)
        if version is None:
            version = _select_version(
                base_path,
                current_version=current_version,
                withdrawn_identities=withdrawn_identities,
                on_skip=on_skip,
            )
        else:
            _validate_version(base_path, version, current_version)

        version_directory = f"{base_path}/{version}"
        restored_identity = ModelMetadata.read(version_directory).identity
        withdrawn_identities.append(read_identity(f"{base_path}/{current_version}"))
        push_record = read_push_record(version_directory)
        push_record["copy_of"] = _get_original_version(base_path, version)
        push_record["withdrawn"] = [
            identity
            for identity in withdrawn_identities
            if identity not in (restored_identity, None)
        ]
        return version, publish_version_under_lock(version_directory, base_path, push_record)


def describe_versions(base_path: str) -> str:
    """Return one line that lists the versions in `base_path`, and marks the rollbacks."""
    labels = []
    for version in list_versions(base_path):
        original = _get_original_version(base_path, version)
        labels.append(
            f"{version} (rollback to {original})" if original != version else f"{version}"
        )
    return f"versions {', '.join(labels)}; the last is served"


def _select_version(
    base_path: str,
    *,
    current_version: int,
    withdrawn_identities: list[str | None],
    on_skip: Callable[[str], None],
) -> int:
    """Return the default target of a rollback from `current_version`."""
    versions = list_versions(base_path)
    original = _get_original_version(base_path, current_version)
    candidates = [version for version in versions if version < original]
    if original != current_version and _find_load_error(f"{base_path}/{current_version}"):
        # Only the copy is damaged, so its model need not be withdrawn.
        candidates += [
            version
            for version in versions
            if version < current_version and _get_original_version(base_path, version) == original
        ]
    for version in reversed(candidates):
        if read_identity(f"{base_path}/{version}") in withdrawn_identities:
            continue
        error = _find_load_error(f"{base_path}/{version}")
        if error is None:
            return version
        on_skip(f"Skipped version {version}, which cannot be loaded. {error}")
    raise InputError(
        f"{base_path} has no version earlier than the current one ({current_version}) that loads "
        "and was not withdrawn. Specify a version, or train a new model."
    )


def _validate_version(base_path: str, version: int, current_version: int) -> None:
    """Raise InputError unless `version` can replace `current_version`."""
    versions = list_versions(base_path)
    if version not in versions:
        raise InputError(
            f"{base_path} has no version {version}. It has {', '.join(map(str, versions))}."
        )
    if error := _find_load_error(f"{base_path}/{version}"):
        raise InputError(
            f"{base_path}/{version} cannot be loaded, so specify another version. {error}"
        )
    current_original = _get_original_version(base_path, current_version)
    is_same_model = _get_original_version(base_path, version) == current_original
    if version == current_version or (
        is_same_model and not _find_load_error(f"{base_path}/{current_version}")
    ):
        raise InputError(f"Version {version} is already served. Specify another version.")


def _get_original_version(base_path: str, version: int) -> int:
    """Return the version of which `version` is a copy, or `version` itself."""
    return read_push_record(f"{base_path}/{version}").get("copy_of", version)


def _read_withdrawn_identities(base_path: str) -> list[str | None]:
    """Return the withdrawn identities in the latest push record that can be read."""
    for version in reversed(list_version_numbers(base_path)):
        if push_record := read_push_record(f"{base_path}/{version}"):
            return push_record.get("withdrawn", [])
    return []


def _find_load_error(version_directory: str) -> str | None:
    """Return why the version in `version_directory` cannot be served, or None if it can."""
    try:
        ModelMetadata.read(version_directory)
    except InputError as error:
        return str(error)
    return " ".join(check_servable(version_directory)) or None
