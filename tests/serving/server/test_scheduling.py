import asyncio
import threading

import numpy as np
import pytest
from grpc import StatusCode

from backwords.serving.protocol import MAX_QUEUED_LINES
from backwords.serving.server import scheduling
from backwords.serving.server.chunking import Chunk, ChunkShape
from backwords.serving.server.errors import RequestError
from backwords.serving.server.scheduling import MAX_INLINE_BYTES, PayloadExecutor, Scheduler

TIMEOUT_SECONDS = 60
SMALL_SHAPE = ChunkShape(sentence_count=1, token_count=20, beam_size=12)
LONG_GREEDY_SHAPE = ChunkShape(sentence_count=1, token_count=390, beam_size=1)
FULL_SHAPE = ChunkShape(sentence_count=64, token_count=12, beam_size=5)
OVERSIZED_SHAPE = ChunkShape(sentence_count=1, token_count=390, beam_size=100)


class BlockingModel:
    """Records its calls. Those for the signature `blocking` do not return until released."""

    def __init__(self):
        self.calls = []
        self.release_event = threading.Event()

    def call(self, signature, inputs):
        self.calls += inputs["text"].tolist()
        if signature == "blocking":
            self.release_event.wait(2 * TIMEOUT_SECONDS)
        if signature == "failing":
            raise ValueError("model error")
        return inputs


@pytest.fixture
def model():
    model = BlockingModel()
    yield model
    model.release_event.set()


@pytest.fixture
def scheduler(monkeypatch):
    monkeypatch.setattr(scheduling, "get_cpu_count", lambda: 1)
    return Scheduler(on_batch=lambda sentence_count: None)


@pytest.fixture
def submit_request(scheduler, model):
    def create_task(name, shapes, signature="blocking", line_count=1):
        chunks = [
            Chunk({"text": np.array([f"{name}{index}"], object)}, shape)
            for index, shape in enumerate(shapes)
        ]
        request = scheduler.run_request(model, signature, chunks, line_count=line_count)
        return asyncio.create_task(request)

    return create_task


def run_with_timeout(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT_SECONDS))


async def wait_until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    ("blocked_shapes", "shapes"),
    [
        ([FULL_SHAPE, OVERSIZED_SHAPE], [SMALL_SHAPE]),
        ([LONG_GREEDY_SHAPE], [SMALL_SHAPE]),
        ([OVERSIZED_SHAPE], [FULL_SHAPE] * 3),
    ],
)
def test_request_completes_while_costlier_requests_block_their_workers(
    submit_request, model, blocked_shapes, shapes
):
    async def run_scenario():
        blocked_tasks = [submit_request("large", blocked_shapes) for _ in range(20)]
        await wait_until(lambda: len(model.calls) >= len(blocked_shapes))
        outputs = await submit_request("small", shapes, signature="immediate")
        assert len(outputs) == len(shapes)
        assert not any(task.done() for task in blocked_tasks)

    run_with_timeout(run_scenario())


@pytest.mark.parametrize("shape", [FULL_SHAPE, OVERSIZED_SHAPE])
def test_large_requests_run_round_robin(submit_request, model, shape):
    async def run_scenario():
        model.release_event.set()
        return await asyncio.gather(
            submit_request("a", [shape] * 4), submit_request("b", [shape] * 2)
        )

    _, outputs = run_with_timeout(run_scenario())
    assert model.calls == ["a0", "b0", "a1", "b1", "a2", "a3"]
    assert [output["text"][0] for output in outputs] == ["b0", "b1"]


def test_cancelled_request_starts_no_further_chunk(submit_request, scheduler, model):
    async def run_scenario():
        task = submit_request("a", [FULL_SHAPE] * 5)
        await wait_until(lambda: model.calls)
        task.cancel()
        await asyncio.wait([task])
        assert scheduler.queued_line_count == 0
        assert scheduler.is_running(model)
        model.release_event.set()
        await submit_request("b", [FULL_SHAPE] * 2)

    run_with_timeout(run_scenario())
    assert model.calls == ["a0", "b0", "b1"]


def test_model_error_is_raised_and_stops_request(submit_request, model):
    async def run_scenario():
        await submit_request("a", [FULL_SHAPE] * 5, signature="failing")

    with pytest.raises(ValueError, match="model error"):
        run_with_timeout(run_scenario())
    assert model.calls == ["a0"]


@pytest.mark.parametrize(
    ("shape", "other_shape"), [(FULL_SHAPE, SMALL_SHAPE), (SMALL_SHAPE, FULL_SHAPE)]
)
def test_full_queue_rejects_only_requests_of_its_size(submit_request, model, shape, other_shape):
    async def run_scenario():
        admitted_task = submit_request("a", [shape], line_count=MAX_QUEUED_LINES)
        with pytest.raises(RequestError) as error:
            await submit_request("b", [shape])
        assert error.value.code == StatusCode.UNAVAILABLE
        await submit_request("c", [other_shape], signature="immediate")
        model.release_event.set()
        await admitted_task

    run_with_timeout(run_scenario())
    assert sorted(model.calls) == ["a0", "c0"]


def test_small_payload_is_processed_while_large_payload_blocks():
    async def run_scenario():
        executor = PayloadExecutor()
        release_event = threading.Event()
        large_task = asyncio.create_task(
            executor.run(MAX_INLINE_BYTES + 1, release_event.wait, TIMEOUT_SECONDS)
        )
        await asyncio.sleep(0)
        await executor.run(MAX_INLINE_BYTES, release_event.set)
        assert await large_task

    run_with_timeout(run_scenario())
