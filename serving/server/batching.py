"""Runs chunks on worker threads, and merges those that queued while the workers were busy."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from backwords.serving.protocol import (
    Model,
    NamedTensors,
    concatenate_rows,
    count_rows,
    select_rows,
)
from backwords.serving.server.chunking import Chunk


class QueuedChunk:
    """A `chunk` that waits for `signature` of `model`."""

    def __init__(self, model: Model, signature: str, chunk: Chunk) -> None:
        self.model = model
        self.signature = signature
        self.chunk = chunk
        self.result: asyncio.Future[NamedTensors] = asyncio.get_running_loop().create_future()
        # The beams and counts in a call set the width of its n-best lists, so only chunks with
        # the same values are merged. A wide beam then does not slow a narrow one, either.
        integer_inputs = [
            tensor.tolist() for _, tensor in sorted(chunk.inputs.items()) if tensor.dtype != object
        ]
        self.batch_key = (model, signature, frozenset(zip(*integer_inputs, strict=True)))


class Batcher:
    """A FIFO queue in front of `worker_count` threads. A chunk never waits for a batch to fill.

    `on_batch` receives the sentence count of each model call. Use a batcher from one event loop.
    """

    def __init__(self, worker_count: int, on_batch: Callable[[int], None]) -> None:
        self.worker_count = worker_count
        self._on_batch = on_batch
        self._executor = ThreadPoolExecutor(worker_count)
        self._queue: list[QueuedChunk] = []
        self._running: dict[asyncio.Task[None], Model] = {}

    async def run_chunk(self, model: Model, signature: str, chunk: Chunk) -> NamedTensors:
        """Return the outputs of `signature` of `model` for `chunk`.

        If this is cancelled while the chunk is queued, the model is not called.
        """
        queued = QueuedChunk(model, signature, chunk)
        self._queue.append(queued)
        self._dispatch_batches()
        try:
            return await queued.result
        finally:
            if queued in self._queue:
                self._queue.remove(queued)

    def is_running(self, model: Model) -> bool:
        """Return whether a worker is calling `model`, even if for a cancelled request."""
        return model in self._running.values()

    def _dispatch_batches(self) -> None:
        while self._queue and len(self._running) < self.worker_count:
            batch = self._take_batch()
            task = asyncio.create_task(self._run_batch(batch))
            self._running[task] = batch[0].model
            task.add_done_callback(self._release_worker)

    def _release_worker(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        self._dispatch_batches()

    def _take_batch(self) -> list[QueuedChunk]:
        """Dequeue the oldest chunk, and those with the same batch key that fit with it."""
        oldest, *candidates = self._queue
        batch = [oldest]
        shape = oldest.chunk.shape
        self._queue = []
        for queued in candidates:
            merged_shape = shape.merge_with(queued.chunk.shape)
            if queued.batch_key == oldest.batch_key and merged_shape.fits_in_chunk:
                batch.append(queued)
                shape = merged_shape
            else:
                self._queue.append(queued)
        return batch

    async def _run_batch(self, batch: list[QueuedChunk]) -> None:
        batch = [queued for queued in batch if not queued.result.cancelled()]
        if not batch:
            return
        first = batch[0]
        inputs = concatenate_rows([queued.chunk.inputs for queued in batch])
        self._on_batch(sum(queued.chunk.shape.sentence_count for queued in batch))
        try:
            outputs = await asyncio.get_running_loop().run_in_executor(
                self._executor, first.model.call, first.signature, inputs
            )
        except Exception as error:
            if len(batch) > 1:  # retry separately, so that only the offending request fails
                for queued in batch:
                    await self._run_batch([queued])
            elif not first.result.done():
                first.result.set_exception(error)
            return
        start = 0
        for queued in batch:
            end = start + count_rows(queued.chunk.inputs)
            if not queued.result.done():
                queued.result.set_result(select_rows(outputs, slice(start, end)))
            start = end
