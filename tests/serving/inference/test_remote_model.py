"""RemoteModel with a fake server. The protocol tests use it with real servers."""

import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from backwords.serving.inference.remote_model import RemoteModel
from backwords.serving.protocol import MAX_REQUEST_BYTES, MAX_REQUEST_LINES, MAX_REQUEST_WORK
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.settings import MAX_LINE_BYTES, SearchSettings
from backwords.trainer.utils.errors import InputError

METADATA = ModelMetadata(
    identity="x",
    pairs=["en-fr"],
    languages=["fr"],
    search=SearchSettings(),
    parameters=1,
    members=[],
)


class EchoServicer(prediction_service_pb2_grpc.PredictionServiceServicer):
    """Each list repeats its line up to the largest count, which may be another client's."""

    other_client_count = 1
    error_message = None

    def Predict(self, request, context):
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        assert len(inputs["text"]) <= MAX_REQUEST_LINES
        outputs = {"card": [METADATA.model_dump_json()]}
        if request.model_spec.signature_name == "nbest":
            if self.error_message:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, self.error_message)
            beams = np.where(inputs["beam"] == 0, METADATA.search.beam, inputs["beam"])
            token_bounds = [min(len(line), MAX_LINE_BYTES) for line in inputs["text"]]
            assert np.dot(token_bounds, beams) <= MAX_REQUEST_WORK
            width = inputs["count"].max(initial=self.other_client_count)
            lists = np.repeat(inputs["text"][:, None], width, 1)
            outputs = {"translations": lists, "scores": np.zeros(lists.shape, np.float32)}
        tensors = {name: tf.make_tensor_proto(value) for name, value in outputs.items()}
        return predict_pb2.PredictResponse(outputs=tensors)


@pytest.fixture
def servicer():
    options = [("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]
    servicer = EchoServicer()
    server = grpc.server(ThreadPoolExecutor(1), options=options)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
    servicer.address = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}/en-fr"
    server.start()
    yield servicer
    server.stop(None)


@pytest.fixture
def closed_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def call_nbest(servicer, lines, counts, beam=0):
    inputs = {
        "text": np.array(lines, object),
        "count": np.array(counts, np.int32),
        "beam": np.full(len(lines), beam, np.int32),
    }
    return RemoteModel(servicer.address).call("nbest", inputs)


@pytest.mark.parametrize("beam", [0, 1, 100])
@pytest.mark.parametrize(
    ("line_count", "length"), [(0, 1), (1100, 4), (300, MAX_LINE_BYTES), (3, MAX_LINE_BYTES + 1)]
)
def test_call_of_any_size_is_split_within_limits_and_keeps_order(
    servicer, line_count, length, beam
):
    text = [str(index).zfill(length).encode() for index in range(line_count)]
    assert call_nbest(servicer, text, [1] * line_count, beam)["translations"][:, 0].tolist() == text


def test_narrow_responses_are_padded_like_model_outputs(servicer):
    outputs = call_nbest(servicer, [b"a"] * (MAX_REQUEST_LINES + 1), [1] * MAX_REQUEST_LINES + [2])
    assert outputs["translations"][[0, -1]].tolist() == [[b"a", b""], [b"a", b"a"]]
    assert outputs["scores"][[0, -1]].tolist() == [[0, -np.inf], [0, 0]]


def test_padding_for_other_clients_count_is_removed(servicer):
    servicer.other_client_count = 9
    assert call_nbest(servicer, [b"a"], [2])["scores"].shape == (1, 2)


def test_loopback_connection_bypasses_proxy(servicer, closed_port, monkeypatch):
    monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{closed_port}")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert RemoteModel(servicer.address).metadata == METADATA


def test_unreachable_server_is_named_in_error(closed_port):
    with pytest.raises(InputError, match=f"No server answers at 127.0.0.1:{closed_port}"):
        RemoteModel(f"grpc://127.0.0.1:{closed_port}/en-fr")


@pytest.mark.parametrize(
    "suffix", ["localhost/en-fr", "localhost:1", "localhost:x/a", ":1/a", "[/a"]
)
def test_invalid_address_error_shows_expected_format(suffix):
    with pytest.raises(InputError, match="grpc://HOST:PORT/NAME"):
        RemoteModel(f"grpc://{suffix}")


def test_rejected_line_is_reported_with_server_message(servicer):
    servicer.error_message = "The line that starts with 'dog' exceeds the work limit."
    with pytest.raises(InputError, match=f"rejected the request: {servicer.error_message}"):
        call_nbest(servicer, [b"dog"], [1])
