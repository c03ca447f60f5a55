import http.client
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import grpc
import pytest
import tensorflow as tf
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from backwords.serving.repository.tf_serving_config import write_tf_serving_configs

TIMEOUT_SECONDS = 180


class Client:
    """TF Serving's gRPC stubs and plain HTTP, connected to one server."""

    def __init__(self, process, port, rest_port, name):
        self.process = process
        self.rest_port = int(rest_port)
        self.name = name
        self.address = f"grpc://127.0.0.1:{port}/{name}"
        self.channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self.prediction_stub = PredictionServiceStub(self.channel)
        self.model_stub = ModelServiceStub(self.channel)

    def create_request(self, spec=(), output_filter=(), **inputs):
        spec = {"name": self.name, **dict(spec)}
        tensors = {name: tf.make_tensor_proto(value) for name, value in inputs.items()}
        return PredictRequest(model_spec=spec, inputs=tensors, output_filter=output_filter)

    def predict(self, *arguments, **inputs):
        request = self.create_request(*arguments, **inputs)
        return self.prediction_stub.Predict(request, timeout=TIMEOUT_SECONDS)

    def send_http(self, path, body=None, headers=()):
        connection = http.client.HTTPConnection("127.0.0.1", self.rest_port, TIMEOUT_SECONDS)
        with closing(connection):
            connection.request("GET" if body is None else "POST", path, body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read().decode()

    def call_rest(self, path_suffix, body=None, headers=()):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        status, text = self.send_http(f"/v1/models/{self.name}{path_suffix}", body, headers)
        return status, json.loads(text)

    def get_metric(self, series):
        _, text = self.send_http("/monitoring/prometheus/metrics")
        return float(text.partition(f"\n{series} ")[2].partition("\n")[0] or 0)

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            assert self.process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return result


@contextmanager
def start_process(command, log_path):
    with log_path.open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="session")
def start_server(tmp_path_factory):
    @contextmanager
    def start_embedded_server(model_path, *options):
        log_path = tmp_path_factory.mktemp("server") / "log"
        command = [sys.executable, "-m", "backwords.pipeline", "serve", str(model_path), *options]
        with start_process([*command, "--port", "0", "--rest-port", "0"], log_path) as process:
            pattern = (
                r"grpc://127.0.0.1:(?P<port>\d+)/(?P<name>\S+) and "
                r"http://127.0.0.1:(?P<rest_port>\d+)/"
            )
            while not (match := re.search(pattern, log_path.read_text())):
                assert process.poll() is None, log_path.read_text()
                time.sleep(0.05)
            yield Client(process, **match.groupdict())

    return start_embedded_server


@pytest.fixture(scope="session")
def workdir(saved_model_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("work")
    shutil.copytree(saved_model_directory, directory / "serving" / "en-fr" / "7")
    write_tf_serving_configs(str(directory / "serving"), "en-fr")
    return directory


@pytest.fixture(scope="session")
def embedded_server(start_server, workdir):
    options = ["--allowed-host", "MT.example.org", "--allowed-host", "proxy.example.org:8443"]
    with start_server(workdir, *options) as client:
        yield client


@pytest.fixture(scope="session")
def tf_serving_server(workdir):
    if not shutil.which("tensorflow_model_server"):
        pytest.skip("tensorflow_model_server is not on PATH")
    with (
        socket.create_server(("127.0.0.1", 0)) as grpc_socket,
        socket.create_server(("127.0.0.1", 0)) as rest_socket,
    ):
        port = grpc_socket.getsockname()[1]
        rest_port = rest_socket.getsockname()[1]
    flags = {
        "port": port,
        "rest_api_port": rest_port,
        "model_name": "en-fr",
        "model_base_path": workdir / "serving" / "en-fr",
        "enable_batching": "true",
        "batching_parameters_file": workdir / "serving" / "batching.config",
        "enable_grpc_healthcheck_service": "true",
    }
    command = ["tensorflow_model_server", *(f"--{key}={value}" for key, value in flags.items())]
    log_path = workdir / "log"
    with start_process(command, log_path) as process:
        client = Client(process, port=port, rest_port=rest_port, name="en-fr")
        client.wait_until(lambda: "Exporting HTTP/REST API" in log_path.read_text())
        yield client


@pytest.fixture(params=["embedded_server", "tf_serving_server"])
def server(request):
    return request.getfixturevalue(request.param)
