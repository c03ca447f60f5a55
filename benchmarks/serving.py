"""`backwords serve` on loopback: throughput, latency, version changes and memory."""

import http.client
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np
import psutil
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from backwords.pipeline.startup import redirect_stderr_descriptor
from backwords.serving.protocol import NamedTensors, write_tensor
from backwords.serving.repository.versions import find_version_path
from backwords.serving.server.version_manager import LoadedModel
from backwords.serving.settings import DEFAULT_SIGNATURE
from benchmarks.context import BenchmarkContext
from benchmarks.decoding import CAPTIONS_PATH

MODEL_NAME = "benchmark"
CLIENT_COUNT = 16
REQUEST_COUNT = 500  # for one client; concurrent clients send four times as many in total
MEMORY_REQUEST_COUNT = 10_000
NEW_VERSION_COUNT = 5
TIMEOUT_SECONDS = 120
REQUEST_ERRORS = (grpc.RpcError, OSError, http.client.HTTPException)

# Sends one request with these inputs. It raises one of `REQUEST_ERRORS` on failure.
Client = Callable[[NamedTensors], object]


class Server(NamedTuple):
    """A running `backwords serve` process."""

    base_path: Path
    process: psutil.Process
    port: int
    rest_port: int

    def create_grpc_client(
        self, signature: str = DEFAULT_SIGNATURE, timeout: float = TIMEOUT_SECONDS
    ) -> Client:
        """Return a gRPC client for `signature`, with a deadline of `timeout` seconds."""
        # Without a local subchannel pool, all channels would share one connection.
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.max_receive_message_length", -1),
        ]
        stub = PredictionServiceStub(grpc.insecure_channel(f"127.0.0.1:{self.port}", options))

        def send_request(inputs: NamedTensors) -> object:
            request = PredictRequest(model_spec={"name": MODEL_NAME, "signature_name": signature})
            for name, tensor in inputs.items():
                write_tensor(tensor, request.inputs[name])
            return stub.Predict(request, timeout=timeout)

        return send_request

    def create_rest_client(
        self, signature: str = DEFAULT_SIGNATURE, timeout: float = TIMEOUT_SECONDS
    ) -> Client:
        """Return a REST client for `signature`, which disconnects after `timeout` seconds."""
        connection = http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=timeout)

        def send_request(inputs: NamedTensors) -> object:
            columns = {name: tensor.tolist() for name, tensor in inputs.items()}
            document = {"signature_name": signature, "inputs": columns}
            body = json.dumps(document, default=bytes.decode).encode()
            try:
                connection.request("POST", f"/v1/models/{MODEL_NAME}:predict", body)
                response = connection.getresponse()
            except OSError:
                connection.close()
                raise
            if response.status != 200:
                raise http.client.HTTPException(response.status, response.read())
            return json.load(response)

        return send_request

    def publish_version(self, version: int) -> None:
        """Publish a copy of version 1 as `version`, and wait until it is served."""
        staging_directory = self.base_path / "staging"
        shutil.copytree(self.base_path / "1", staging_directory, copy_function=os.link)
        staging_directory.rename(self.base_path / str(version))
        connection = http.client.HTTPConnection("127.0.0.1", self.rest_port, TIMEOUT_SECONDS)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            connection.request("GET", f"/v1/models/{MODEL_NAME}/versions/{version}")
            if b"AVAILABLE" in connection.getresponse().read():
                return
            time.sleep(0.2)
        raise TimeoutError(f"Version {version} was not served within {TIMEOUT_SECONDS} seconds.")

    def get_resident_mb(self) -> float:
        """Return the resident memory of the process, in megabytes."""
        return self.process.memory_info().rss / 1e6


class LoadResult(NamedTuple):
    """What the clients of one load test observed."""

    latencies_ms: list[float]  # of the successful requests
    failure_count: int
    requests_per_second: float

    def get_figures(self, prefix: str) -> dict[str, float]:
        """Return the figures to report, with names that start with `prefix`."""
        p50, p99 = np.percentile(self.latencies_ms, [50, 99]).tolist()
        return {
            f"{prefix}_answered": len(self.latencies_ms),
            f"{prefix}_failures": self.failure_count,
            f"{prefix}_per_second": self.requests_per_second,
            f"{prefix}_p50_ms": p50,
            f"{prefix}_p99_ms": p99,
        }


def measure_serving(context: BenchmarkContext, name: str) -> None:
    """Record in `context` the figures of the row `name`. Each request has one sentence."""
    model_directory = find_version_path(context.get_trained_model())
    with redirect_stderr_descriptor():
        figures = _measure_model(model_directory, context.read_lines(CAPTIONS_PATH, 1000))
    for figure, value in figures.items():
        context.record_metric(f"{name} {figure}", value)


@contextmanager
def start_server(model_directory: str) -> Iterator[Server]:
    """Serve a copy of the SavedModel in `model_directory` during the context."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        base_path = Path(temporary_directory, MODEL_NAME)
        log_path = Path(temporary_directory, "log")
        shutil.copytree(model_directory, base_path / "1")
        command = [sys.executable, "-m", "backwords.pipeline", "serve", str(base_path)]
        with log_path.open("w") as log:
            process = subprocess.Popen([*command, "--port", "0", "--rest-port", "0"], stderr=log)
        try:
            pattern = r"grpc://.*:(?P<port>\d+)/.*http://.*:(?P<rest_port>\d+)/"
            while not (match := re.search(pattern, log_path.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"The server did not start: {log_path.read_text()}")
                time.sleep(0.1)
            yield Server(
                base_path=base_path,
                process=psutil.Process(process.pid),
                port=int(match["port"]),
                rest_port=int(match["rest_port"]),
            )
        finally:
            process.terminate()
            process.wait()


def run_load(
    create_client: Callable[[], Client], client_count: int, requests: Iterator[NamedTensors]
) -> LoadResult:
    """Send `requests` from `client_count` closed-loop clients that `create_client` makes."""
    latencies_ms: list[float] = []
    failures: list[Exception] = []

    def send_requests(client: Client) -> None:
        for inputs in requests:
            try:
                latencies_ms.append(_time_request(client, inputs))
            except REQUEST_ERRORS as error:
                failures.append(error)

    clients = [create_client() for _ in range(client_count)]
    start_time = time.perf_counter()
    with ThreadPoolExecutor(client_count) as pool:
        list(pool.map(send_requests, clients))
    elapsed_seconds = time.perf_counter() - start_time
    return LoadResult(latencies_ms, len(failures), len(latencies_ms) / elapsed_seconds)


def _measure_model(model_directory: str, sentences: list[str]) -> dict[str, float]:
    local_model = LoadedModel(model_directory)
    languages = local_model.metadata.languages
    requests = [{"text": np.array([sentence.encode()], object)} for sentence in sentences]
    if len(languages) > 1:
        for inputs in requests:
            inputs["language"] = np.array([languages[0].encode()], object)

    def repeat_requests(request_count: int) -> Iterator[NamedTensors]:
        return itertools.islice(itertools.cycle(requests), request_count)

    figures: dict[str, float] = {}
    local_client = partial(local_model.call, DEFAULT_SIGNATURE)
    with start_server(model_directory) as server:
        # Warms up the allocator.
        run_load(server.create_grpc_client, CLIENT_COUNT, repeat_requests(REQUEST_COUNT))
        client_factories = {"grpc": server.create_grpc_client, "rest": server.create_rest_client}
        for protocol, create_client in client_factories.items():
            figures["in_process_p50_ms"], figures[f"{protocol}_overhead_ms"] = _measure_overhead(
                local_client, create_client(), repeat_requests(REQUEST_COUNT)
            )
            serial = run_load(create_client, 1, repeat_requests(REQUEST_COUNT))
            parallel = run_load(create_client, CLIENT_COUNT, repeat_requests(4 * REQUEST_COUNT))
            figures |= serial.get_figures(f"{protocol}_1")
            figures |= parallel.get_figures(f"{protocol}_{CLIENT_COUNT}")
            speedup = parallel.requests_per_second / serial.requests_per_second
            figures[f"{protocol}_speedup"] = speedup
        figures["memory_before_mb"] = server.get_resident_mb()
        figures["memory_failures"] = run_load(
            server.create_grpc_client, CLIENT_COUNT, repeat_requests(MEMORY_REQUEST_COUNT)
        ).failure_count
        figures["memory_after_mb"] = server.get_resident_mb()
        figures |= _run_load_during_version_changes(server, requests).get_figures("new_versions")
        figures["memory_after_new_versions_mb"] = server.get_resident_mb()
    local_model.close()
    return figures


def _time_request(client: Client, inputs: NamedTensors) -> float:
    start_time = time.perf_counter()
    client(inputs)
    return 1000 * (time.perf_counter() - start_time)


def _measure_overhead(
    local_client: Client, remote_client: Client, requests: Iterator[NamedTensors]
) -> tuple[float, float]:
    """Return the medians, in ms, of the in-process latency and of what the server adds to it."""
    latencies_ms = [
        (_time_request(local_client, inputs), _time_request(remote_client, inputs))
        for inputs in requests
    ]
    local_ms, remote_ms = np.array(latencies_ms).T
    return float(np.median(local_ms)), float(np.median(remote_ms - local_ms))


def _run_load_during_version_changes(server: Server, requests: list[NamedTensors]) -> LoadResult:
    def publish_versions() -> None:
        for version in range(2, 2 + NEW_VERSION_COUNT):
            server.publish_version(version)

    client_factories = itertools.cycle([server.create_grpc_client, server.create_rest_client])
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish_versions)
        stream = itertools.takewhile(lambda _: not publishing.done(), itertools.cycle(requests))
        result = run_load(lambda: next(client_factories)(), CLIENT_COUNT, stream)
        publishing.result()
    return result
