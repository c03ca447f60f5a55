"""A gRPC client for a model behind TF Serving or `backwords serve`."""

from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

import grpc
import numpy as np
import tensorflow as tf
from more_itertools import constrained_batches
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from backwords.serving.protocol import (
    MAX_REQUEST_LINES,
    MAX_REQUEST_WORK,
    NamedTensors,
    concatenate_rows,
    count_row_bytes,
    get_beam_sizes,
    is_loopback_host,
    select_rows,
    write_tensor,
)
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.settings import truncate_line
from backwords.trainer.utils.errors import InputError

CONNECT_TIMEOUT_SECONDS = 20


class RemoteModel:
    """The model at `address`, which has the form grpc://HOST:PORT/NAME. It is thread-safe."""

    def __init__(self, address: str) -> None:
        self.address = address
        host, self.target, self.name = _parse_address(address)
        options = [("grpc.max_receive_message_length", -1)]
        if is_loopback_host(host):
            options.append(("grpc.enable_http_proxy", 0))
        self.stub = PredictionServiceStub(grpc.insecure_channel(self.target, options))
        about = self._predict("about", {"text": np.array([b""], object)}, CONNECT_TIMEOUT_SECONDS)
        self.metadata = ModelMetadata.parse(about["card"][0], address)

    def call(self, signature: str, inputs: Mapping[str, np.ndarray]) -> NamedTensors:
        """Return the outputs of `signature` for `inputs`, split into requests within the limits."""
        tensors = {name: _truncate_lines(tensor) for name, tensor in inputs.items()}
        responses = [
            self._predict(signature, select_rows(tensors, rows))
            for rows in self._partition_rows(signature, tensors)
        ]
        outputs = concatenate_rows(responses)
        if signature == "nbest":
            # TF Serving pads to the largest count in its batch, which may be another client's.
            max_count = int(inputs["count"].max(initial=1))
            for name, tensor in outputs.items():
                if tensor.ndim > 1:
                    outputs[name] = tensor[:, :max_count]
        return outputs

    def _partition_rows(self, signature: str, inputs: NamedTensors) -> list[list[int]]:
        """Return the row indices of each request. Without rows, there is one empty request."""
        # The server counts at most one token per byte. This also satisfies the limit on bytes,
        # which is larger than the limit on work.
        beam_sizes = get_beam_sizes(signature, inputs, self.metadata.search.beam)
        work_bounds = (count_row_bytes(inputs) * beam_sizes).tolist()
        batches = constrained_batches(
            range(len(work_bounds)),
            max_size=MAX_REQUEST_WORK,
            max_count=MAX_REQUEST_LINES,
            get_len=work_bounds.__getitem__,
            strict=False,
        )
        return [list(batch) for batch in batches] or [[]]

    def _predict(
        self, signature: str, inputs: NamedTensors, timeout: float | None = None
    ) -> NamedTensors:
        request = PredictRequest(model_spec={"name": self.name, "signature_name": signature})
        for name, tensor in inputs.items():
            write_tensor(tensor, request.inputs[name])
        try:
            response = self.stub.Predict(request, timeout=timeout)
        except grpc.RpcError as error:
            raise InputError(self._describe_error(error)) from error
        return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}

    def _describe_error(self, error: grpc.RpcError) -> str:
        code = error.code()
        details = error.details() or ""
        if code == grpc.StatusCode.NOT_FOUND:
            return f"{self.target} serves no model named {self.name}. Check NAME in the address."
        if code == grpc.StatusCode.FAILED_PRECONDITION:
            return f"{self.address} is not a Backwords model: {details}"
        is_unreachable = code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
        if is_unreachable and "queue" not in details:
            return (
                f"No server answers at {self.target}. Start one with `backwords serve`, "
                "and give its gRPC port, not its REST port."
            )
        return f"{self.address} rejected the request: {details}"


def _parse_address(address: str) -> tuple[str, str, str]:
    """Return the host, HOST:PORT and the model name in `address`."""
    try:
        url = urlsplit(address)
        name = unquote(url.path.strip("/"))
        if url.scheme == "grpc" and url.hostname and url.port and name:
            return url.hostname, url.netloc, name
    except ValueError:
        pass
    raise InputError(f"{address} is not of the form grpc://HOST:PORT/NAME.")


def _truncate_lines(tensor: np.ndarray) -> np.ndarray:
    """Cut overlong lines one byte past the limit: the line is still rejected, not its request."""
    if tensor.dtype != object:
        return tensor
    return np.array([truncate_line(line) for line in tensor], object)
