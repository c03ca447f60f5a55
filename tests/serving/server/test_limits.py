import asyncio
import gzip
import http.client
import json
import resource
from contextlib import closing

import grpc
import psutil
import pytest
from aiohttp import test_utils

from backwords.serving.protocol import MAX_REQUEST_LINES
from backwords.serving.server import rest_api
from backwords.serving.server.model_service import ModelService
from backwords.serving.translator import Translator

MIB = 1 << 20
HEADROOM_BYTES = 128 * MIB
HUGE_REQUEST_BYTES = 256 * MIB
# Within the work limit, and hundreds of chunks.
COSTLY_SENTENCE_COUNT = 512 * 80
COSTLY_INPUTS = {"text": ["A dog runs. " * 80] * 512, "beam": [9] * 512}


@pytest.fixture(scope="module")
def memory_limited_server(start_server, workdir):
    """A server that may allocate only a little more memory than it needs for one sentence."""
    with start_server(workdir) as server:
        server.predict(text=["a cat"])
        limit = psutil.Process(server.process.pid).memory_info().data + HEADROOM_BYTES
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))
        yield server


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_huge_rest_request_is_rejected_and_next_succeeds(memory_limited_server, encoding):
    body = bytes(HUGE_REQUEST_BYTES)
    if encoding == "gzip":
        body = gzip.compress(body)
    status, response = memory_limited_server.call_rest(
        ":predict", body, {"Content-Encoding": encoding}
    )
    assert status == 413
    assert "exceeds the limit of 4194304" in response["error"]
    assert memory_limited_server.call_rest(":predict", {"inputs": ["a cat"]})[0] == 200


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_huge_grpc_request_is_rejected_and_next_succeeds(memory_limited_server, compression):
    request = memory_limited_server.create_request(text=["a"])
    request.inputs["text"].string_val[0] = bytes(HUGE_REQUEST_BYTES)
    with pytest.raises(grpc.RpcError) as error:
        memory_limited_server.prediction_stub.Predict(request, timeout=180, compression=compression)
    assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert memory_limited_server.predict(text=["a cat"]).outputs["status"].int_val == [0]


def test_work_limit_applies_to_both_protocols_and_client_splits_its_input(embedded_server):
    # The model rejects each long line without searching, which keeps the test fast.
    lines = ["dog " * 390] * (MAX_REQUEST_LINES - 1) + ["dog"]
    inputs = {"text": lines, "beam": [100] * len(lines), "count": [2] * len(lines)}
    with pytest.raises(grpc.RpcError, match="work limit") as error:
        embedded_server.predict({"signature_name": "nbest"}, **inputs)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    status, body = embedded_server.call_rest(
        ":predict", {"signature_name": "nbest", "inputs": inputs}
    )
    assert status == 400
    assert "Send at most 51 of these lines" in body["error"]

    results = Translator.load(embedded_server.address).nbest(lines, count=2, beam=100)
    assert [len(result.hypotheses) for result in results] == [0] * (len(lines) - 1) + [2]


@pytest.mark.parametrize("cause", ["grpc deadline", "grpc cancellation", "rest disconnection"])
def test_costly_request_does_not_block_small_one_and_stops_when_abandoned(embedded_server, cause):
    server = embedded_server

    def count_computed_sentences():
        return server.get_metric("backwords_batch_sentences_sum")

    def count_cancelled_requests():
        labels = 'model_name="en-fr",status="CANCELLED"'
        return server.get_metric(f":tensorflow:serving:request_count{{{labels}}}")

    initial_sentence_count = count_computed_sentences()
    initial_cancelled_count = count_cancelled_requests()
    request = server.create_request({"signature_name": "translate"}, **COSTLY_INPUTS)
    if cause == "grpc deadline":
        # Whether the deadline passes before or during the first chunks, the rest must not run.
        while count_cancelled_requests() == initial_cancelled_count:
            with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
                server.prediction_stub.Predict(request, timeout=0.5)
            server.wait_until(lambda: server.get_metric("backwords_queued_sentences") == 0)
    else:
        with closing(http.client.HTTPConnection("127.0.0.1", server.rest_port)) as connection:
            if cause == "grpc cancellation":
                abandon_request = server.prediction_stub.Predict.future(request).cancel
            else:
                body = json.dumps({"signature_name": "translate", "inputs": COSTLY_INPUTS})
                connection.request("POST", "/v1/models/en-fr:predict", body)
                abandon_request = connection.close
            server.wait_until(lambda: count_computed_sentences() > initial_sentence_count)
            assert server.predict(text=["a cat"]).outputs["status"].int_val == [0]
            abandon_request()

    server.wait_until(lambda: count_cancelled_requests() > initial_cancelled_count)
    sentence_count = count_computed_sentences()
    assert sentence_count - initial_sentence_count < COSTLY_SENTENCE_COUNT
    # This request needs the same workers, so any leftover chunk would be counted with it.
    server.predict(text=["a cat"] * 200)
    assert count_computed_sentences() == sentence_count + 200


def test_rest_request_past_its_deadline_is_rejected_and_next_succeeds(workdir, monkeypatch):
    async def collect_statuses():
        service = ModelService(str(workdir))
        await service.version_manager.load_initial_version()
        application = rest_api.RestApi(service, allowed_hosts=set()).create_application()
        async with test_utils.TestClient(test_utils.TestServer(application)) as client:
            statuses = []
            for timeout in (0, 180):
                monkeypatch.setattr(rest_api, "REST_TIMEOUT_SECONDS", timeout)
                response = await client.post("/v1/models/en-fr:predict", json={"inputs": ["a cat"]})
                statuses.append(response.status)
            return statuses

    assert asyncio.run(collect_statuses()) == [504, 200]
