"""Loads and unloads the versions under a base path. The highest that loads is served."""

import asyncio
import gc
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.protobuf import error_codes_pb2
from tensorflow_serving.apis.get_model_status_pb2 import ModelVersionStatus

from backwords.serving.export.warmup import read_warmup_requests
from backwords.serving.inference.local_model import LocalModel
from backwords.serving.protocol import TRANSLATION_SIGNATURES
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.versions import find_version_path, list_versions
from backwords.serving.server.token_counter import TokenCounter
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.system import release_freed_memory

POLL_INTERVAL_SECONDS = 1.0  # TF Serving's default
UNLOAD_POLL_INTERVAL_SECONDS = 0.02
DirectorySnapshot = list[tuple[str, int, int]]  # each file's path, size and modification time


class LoadedModel(LocalModel):
    """The SavedModel in `model_directory` and its token counter, both warmed up."""

    def __init__(self, model_directory: str) -> None:
        super().__init__(model_directory)
        with ExitStack() as on_failure:
            on_failure.callback(self.session.close)
            self.token_counter = TokenCounter(model_directory)
            on_failure.callback(self.token_counter.close)
            for signature, inputs in read_warmup_requests(model_directory):
                self.token_counter.measure_rows(inputs, split=signature in TRANSLATION_SIGNATURES)
                self.call(signature, inputs)
            on_failure.pop_all()

    def close(self) -> None:
        """Release the model's memory, and abort any running call."""
        super().close()
        self.token_counter.close()


class Version(NamedTuple):
    """A loaded version."""

    number: int
    model: LoadedModel


class VersionManager:
    """Tracks `model_path`: a work directory, a base path, or one version, which is then pinned.

    A replaced model is closed once `is_in_use` returns false for it. `load_model` loads a
    version's directory.
    """

    current: Version  # set by `load_initial_version`

    def __init__(
        self,
        model_path: str,
        is_in_use: Callable[[LoadedModel], bool],
        load_model: Callable[[str], LoadedModel] = LoadedModel,
    ) -> None:
        if model_path.startswith("grpc://"):
            raise InputError(
                f"{model_path} is a server's address. Give a work directory or a model directory."
            )
        self._is_in_use = is_in_use
        self._load_model = load_model
        directory = find_version_path(model_path)
        self.pinned_directory = directory if directory == model_path else None
        self.base_path = os.path.dirname(directory)
        if self.pinned_directory:
            self.name = "_".join(ModelMetadata.read(directory).pairs)
        else:
            self.name = _get_basename(self.base_path)
        self.statuses: dict[int, ModelVersionStatus] = {}
        self.unload_tasks: set[asyncio.Task[None]] = set()
        self._failed_snapshots: dict[int, DirectorySnapshot] = {}

    async def load_initial_version(self) -> None:
        """Serve the highest version that loads. Raise `InputError` if none does."""
        version = await self._load_latest_version(current_number=None)
        if version is None:
            reasons = (status.status.error_message for status in self.statuses.values())
            raise InputError(f"No version of {self.name} can be served. {' '.join(reasons)}")
        self._set_current_version(version)

    async def poll_versions(self) -> None:
        """Update the current version periodically until cancelled, unless it is pinned."""
        while not self.pinned_directory:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            await self.update_version()

    async def update_version(self) -> None:
        """Switch to the highest version that loads, and unload the previous one once it is idle."""
        previous = self.current
        try:
            latest = await self._load_latest_version(current_number=previous.number)
        except (tf.errors.OpError, OSError):
            return  # a directory was deleted or a bucket is unreachable: the next poll retries
        if latest is None:
            return
        self._set_current_version(latest)
        print(f"Serving version {latest.number} of {self.name}.", file=sys.stderr)
        self._set_status(previous.number, ModelVersionStatus.UNLOADING)
        # In a task, because a long request to the previous version must not delay a rollback.
        task = asyncio.create_task(self._unload_version(previous))
        self.unload_tasks.add(task)
        task.add_done_callback(self._release_memory)

    async def _unload_version(self, version: Version) -> None:
        while self._is_in_use(version.model):
            await asyncio.sleep(UNLOAD_POLL_INTERVAL_SECONDS)
        version.model.close()
        if self.statuses[version.number].state == ModelVersionStatus.UNLOADING:  # not reloaded
            self._set_status(version.number, ModelVersionStatus.END)

    def _release_memory(self, unload_task: asyncio.Task[None]) -> None:
        self.unload_tasks.remove(unload_task)
        gc.collect()  # a graph has reference cycles, which keep its weights allocated
        release_freed_memory()

    async def _load_latest_version(self, current_number: int | None) -> Version | None:
        for number, directory in await asyncio.to_thread(self._list_versions_descending):
            if number == current_number:
                break
            # A version that failed, perhaps during a copy, is retried when its files change.
            snapshot = await asyncio.to_thread(_take_snapshot, directory)
            if self._failed_snapshots.get(number) == snapshot:
                continue
            self._set_status(number, ModelVersionStatus.LOADING)
            try:
                return Version(number, await asyncio.to_thread(self._load_model, directory))
            except Exception as error:  # no load failure may stop the current version
                self._failed_snapshots[number] = snapshot
                self._set_status(number, ModelVersionStatus.END, str(error) or repr(error))
                print(f"Version {number} of {self.name} failed to load: {error}", file=sys.stderr)
        return None

    def _list_versions_descending(self) -> list[tuple[int, str]]:
        if self.pinned_directory:
            name = _get_basename(self.pinned_directory)
            return [(int(name) if name.isdecimal() else 1, self.pinned_directory)]
        numbers = reversed(list_versions(self.base_path))
        return [(number, f"{self.base_path}/{number}") for number in numbers]

    def _set_current_version(self, version: Version) -> None:
        self.current = version
        self._set_status(version.number, ModelVersionStatus.AVAILABLE)

    def _set_status(self, number: int, state: int, error_message: str = "") -> None:
        error_code = error_codes_pb2.UNKNOWN if error_message else error_codes_pb2.OK
        status = {"error_code": error_code, "error_message": error_message}
        self.statuses[number] = ModelVersionStatus(version=number, state=state, status=status)


def _get_basename(directory: str) -> str:
    return os.path.basename(os.path.abspath(directory))


def _take_snapshot(directory: str) -> DirectorySnapshot:
    paths = [f"{root}/{name}" for root, _, names in tf.io.gfile.walk(directory) for name in names]
    stats = {path: tf.io.gfile.stat(path) for path in sorted(paths)}
    return [(path, stat.length, stat.mtime_nsec) for path, stat in stats.items()]
