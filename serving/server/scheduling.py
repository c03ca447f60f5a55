"""Shares the server's threads and memory among requests, so that large ones delay no small one."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from grpc import StatusCode

from backwords.serving.protocol import (
    MAX_QUEUED_LINES,
    MAX_REQUEST_BYTES,
    Model,
    NamedTensors,
)
from backwords.serving.server.batching import Batcher
from backwords.serving.server.chunking import Chunk
from backwords.serving.server.errors import RequestError
from backwords.trainer.utils.system import get_cpu_count

MAX_QUEUED_BYTES = 16 * MAX_REQUEST_BYTES
# Up to this size, a payload is processed on the event loop and needs no byte quota.
MAX_INLINE_BYTES = 4096
MAX_SMALL_REQUEST_WORK = 1024
# Decoding steps are sequential, so a long sentence is slow even with a beam of 1.
MAX_SMALL_REQUEST_TOKENS = 128

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Quota:
    """A `capacity` that requests share."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.reserved = 0

    @contextmanager
    def reserve(self, amount: int) -> Iterator[None]:
        """Hold `amount` during the context. Raise `RequestError` if that much is not free."""
        if self.reserved + amount > self.capacity:
            raise RequestError(
                "The batch scheduling queue to which this task was submitted is full. Try later.",
                StatusCode.UNAVAILABLE,
            )
        self.reserved += amount
        try:
            yield
        finally:
            self.reserved -= amount


class PayloadExecutor:
    """Parses, tokenizes and serializes large payloads off the event loop, one at a time."""

    def __init__(self) -> None:
        # More threads would only compete with the event loop for the GIL.
        self._executor = ThreadPoolExecutor(1)

    async def run(
        self,
        byte_count: int,
        function: Callable[Parameters, Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Return the result of `function`, which processes about `byte_count` bytes."""
        if byte_count <= MAX_INLINE_BYTES:
            return function(*args, **kwargs)
        return await asyncio.wrap_future(self._executor.submit(function, *args, **kwargs))


class Scheduler:
    """Runs the chunks of all requests. `on_batch` receives the sentence count of each model call.

    A model call cannot be preempted, so there are three queues, each with its own workers: for
    small requests, for the chunks of large requests, and for sentences that exceed a chunk.
    """

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        cpu_count = get_cpu_count()
        # Few workers, so that concurrent small requests still merge into batches.
        self._small_batcher = Batcher(min(max(cpu_count, 2), 4), on_batch)
        self._chunk_batcher = Batcher(min(cpu_count, 16), on_batch)
        self._oversized_batcher = Batcher(min(max(cpu_count // 2, 1), 4), on_batch)
        self._batchers = (self._small_batcher, self._chunk_batcher, self._oversized_batcher)
        # Separate, so that large requests cannot fill the queue of small ones.
        self._small_quota = Quota(MAX_QUEUED_LINES)
        self._large_quota = Quota(MAX_QUEUED_LINES)

    @property
    def worker_count(self) -> int:
        """The maximum number of concurrent model calls."""
        return sum(batcher.worker_count for batcher in self._batchers)

    @property
    def queued_line_count(self) -> int:
        """The number of lines in the requests that are queued or running."""
        return self._small_quota.reserved + self._large_quota.reserved

    def is_running(self, model: Model) -> bool:
        """Return whether a worker is calling `model`."""
        return any(batcher.is_running(model) for batcher in self._batchers)

    async def run_request(
        self, model: Model, signature: str, chunks: Sequence[Chunk], line_count: int
    ) -> list[NamedTensors]:
        """Return the outputs of `signature` of `model` for each of a request's `chunks`.

        `line_count` is the number of lines in the request. After a cancellation or an error, no
        further chunk is started.
        """
        quota_amount = max(line_count, 1)  # an empty request also occupies the queue
        if _is_small_request(chunks):
            with self._small_quota.reserve(quota_amount):
                return [await self._small_batcher.run_chunk(model, signature, chunks[0])]
        with self._large_quota.reserve(quota_amount):
            return await self._run_round_robin(model, signature, chunks)

    async def _run_round_robin(
        self, model: Model, signature: str, chunks: Sequence[Chunk]
    ) -> list[NamedTensors]:
        """Queue one chunk per worker at a time, so that each goes behind other requests' chunks."""
        outputs: dict[int, NamedTensors] = {}

        async def run_chunks(batcher: Batcher, indices: Iterator[int]) -> None:
            for index in indices:
                outputs[index] = await batcher.run_chunk(model, signature, chunks[index])

        indices_by_batcher: dict[Batcher, list[int]] = {}
        for index, chunk in enumerate(chunks):
            batcher = self._chunk_batcher if chunk.shape.fits_in_chunk else self._oversized_batcher
            indices_by_batcher.setdefault(batcher, []).append(index)
        try:
            async with asyncio.TaskGroup() as tasks:
                for batcher, indices in indices_by_batcher.items():
                    shared_indices = iter(indices)
                    for _ in range(batcher.worker_count):
                        tasks.create_task(run_chunks(batcher, shared_indices))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [outputs[index] for index in range(len(chunks))]


def _is_small_request(chunks: Sequence[Chunk]) -> bool:
    shape = chunks[0].shape
    return (
        len(chunks) == 1
        and shape.work <= MAX_SMALL_REQUEST_WORK
        and shape.token_count <= MAX_SMALL_REQUEST_TOKENS
    )
