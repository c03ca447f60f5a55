import asyncio
import threading

import numpy as np

from backwords.serving.server.batching import Batcher
from backwords.serving.server.chunking import MAX_CHUNK_WORK, Chunk, ChunkShape


class EchoModel:
    """Blocks until released. Its lists are as wide as the largest count, like those of `nbest`."""

    def __init__(self):
        self.calls = []
        self.release_event = threading.Event()

    def call(self, signature, inputs):
        self.release_event.wait(60)
        self.calls.append(inputs["text"].tolist())
        if b"invalid" in self.calls[-1]:
            raise ValueError("invalid input")
        return {"text": np.repeat(inputs["text"][:, None], inputs["count"].max(initial=1), 1)}


def make_chunk(*lines, count=1, token_count=1):
    inputs = {"text": np.array(lines, object), "count": np.full(len(lines), count, np.int32)}
    return Chunk(inputs, ChunkShape(len(lines), token_count, beam_size=1))


def run_behind_busy_worker(*chunks, cancelled_indices=()):
    """Return the model's calls and the chunks' results, when all the chunks had to queue."""

    async def run_scenario():
        model = EchoModel()
        batcher = Batcher(worker_count=1, on_batch=lambda sentence_count: None)
        busy_task, *tasks = [
            asyncio.create_task(batcher.run_chunk(model, "nbest", chunk))
            for chunk in (make_chunk(b"busy"), *chunks)
        ]
        await asyncio.sleep(0)
        assert batcher.is_running(model)
        for index in cancelled_indices:
            tasks[index].cancel()
        await asyncio.sleep(0)
        model.release_event.set()
        *results, _ = await asyncio.gather(*tasks, busy_task, return_exceptions=True)
        assert model.calls[0] == [b"busy"]  # it did not wait for a batch to fill
        return model.calls[1:], results

    return asyncio.run(run_scenario())


def test_queued_chunks_share_one_call_and_receive_their_rows():
    calls, results = run_behind_busy_worker(make_chunk(b"a"), make_chunk(b"b", b"c"), make_chunk())
    assert calls[0] == [b"a", b"b", b"c"]
    assert [result["text"].ravel().tolist() for result in results] == [[b"a"], [b"b", b"c"], []]


def test_chunks_with_different_counts_are_not_merged():
    calls, results = run_behind_busy_worker(
        make_chunk(b"a"), make_chunk(b"b", count=3), make_chunk(b"c")
    )
    assert calls == [[b"a", b"c"], [b"b"]]
    assert [result["text"].shape for result in results] == [(1, 1), (1, 3), (1, 1)]


def test_merged_batch_stays_within_chunk_work_including_padding():
    long_chunk = make_chunk(b"long", token_count=MAX_CHUNK_WORK // 2)
    calls, _ = run_behind_busy_worker(long_chunk, make_chunk(b"a"), make_chunk(b"b"))
    assert calls == [[b"long", b"a"], [b"b"]]


def test_model_error_fails_only_offending_chunk():
    _, (result, error) = run_behind_busy_worker(make_chunk(b"a"), make_chunk(b"invalid"))
    assert result["text"].tolist() == [[b"a"]]
    assert isinstance(error, ValueError)


def test_chunk_cancelled_in_queue_is_not_computed():
    calls, _ = run_behind_busy_worker(make_chunk(b"a"), make_chunk(b"b"), cancelled_indices=[0])
    assert calls == [[b"b"]]
