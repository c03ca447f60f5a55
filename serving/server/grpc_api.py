"""The gRPC port: TF Serving's PredictionService and ModelService."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from grpc import StatusCode
from grpc.aio import ServicerContext
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow_serving.apis.get_model_metadata_pb2 import (
    GetModelMetadataRequest,
    GetModelMetadataResponse,
)
from tensorflow_serving.apis.get_model_status_pb2 import (
    GetModelStatusRequest,
    GetModelStatusResponse,
)
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceServicer
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceServicer

from backwords.serving.protocol import NamedTensors, write_tensor
from backwords.serving.server.errors import RequestError
from backwords.serving.server.model_service import DecodedRequest, ModelService, validate_line_count
from backwords.serving.settings import DEFAULT_SIGNATURE

SIGNATURE_FIELD = "signature_def"


class GrpcApi(PredictionServiceServicer, ModelServiceServicer):
    """Serves `service` over gRPC. gRPC cancels a handler at its deadline or on a disconnection."""

    def __init__(self, service: ModelService) -> None:
        self._service = service

    async def Predict(self, request: PredictRequest, context: ServicerContext) -> PredictResponse:
        """Return the outputs of the signature that `request` names."""
        async with _abort_on_error(context):
            with self._service.metrics.record_request("GRPC"):
                return await self._service.predict(
                    _get_model_spec(request), request.ByteSize(), partial(_decode_request, request)
                )

    async def GetModelMetadata(
        self, request: GetModelMetadataRequest, context: ServicerContext
    ) -> GetModelMetadataResponse:
        """Return the signatures of the version that `request` names."""
        async with _abort_on_error(context):
            requested_spec = _get_model_spec(request)
            if not request.metadata_field:
                message = "GetModelMetadataRequest must specify at least one metadata_field"
                raise RequestError(message)
            for field in request.metadata_field:
                if field != SIGNATURE_FIELD:
                    raise RequestError(f"Metadata field {field} is not supported")
            spec, signatures = self._service.get_metadata(requested_spec)
            response = GetModelMetadataResponse(model_spec=spec)
            response.metadata[SIGNATURE_FIELD].Pack(signatures)
            return response

    async def GetModelStatus(
        self, request: GetModelStatusRequest, context: ServicerContext
    ) -> GetModelStatusResponse:
        """Return the states of the versions that `request` names."""
        async with _abort_on_error(context):
            return self._service.get_status(_get_model_spec(request))

    async def _reject_method(self, request: Any, context: ServicerContext) -> None:
        # The inherited methods would also log a traceback for each call.
        await context.abort(StatusCode.UNIMPLEMENTED, "This method is not implemented.")

    Classify = Regress = MultiInference = HandleReloadConfigRequest = _reject_method


@asynccontextmanager
async def _abort_on_error(context: ServicerContext) -> AsyncIterator[None]:
    try:
        yield
    except RequestError as error:
        await context.abort(error.code, str(error))


def _get_model_spec(request: Any) -> ModelSpec:
    if not request.HasField("model_spec"):
        raise RequestError("Missing ModelSpec")
    return request.model_spec


def _decode_request(
    request: PredictRequest, signatures: Mapping[str, SignatureDef]
) -> DecodedRequest[PredictResponse]:
    signature_name = request.model_spec.signature_name or DEFAULT_SIGNATURE
    if signature_name not in signatures:
        message = f'Serving signature key "{signature_name}" not found.'
        raise RequestError(message, StatusCode.FAILED_PRECONDITION)
    signature = signatures[signature_name]
    _validate_input_names(set(request.inputs), set(signature.inputs))
    inputs = {
        name: _read_tensor(name, request.inputs[name], signature.inputs[name].dtype)
        for name in sorted(signature.inputs)
    }
    output_names = _get_output_names(request, signature)
    return DecodedRequest(signature_name, inputs, partial(_encode_response, output_names))


def _encode_response(
    output_names: list[str], spec: ModelSpec, outputs: NamedTensors
) -> PredictResponse:
    response = PredictResponse(model_spec=spec)
    for name in output_names:
        write_tensor(outputs[name], response.outputs[name])
    return response


def _validate_input_names(actual: set[str], expected: set[str]) -> None:
    if len(actual) != len(expected):
        raise RequestError(
            f"input size does not match signature: {len(actual)}!={len(expected)} "
            f"len({_format_set(actual)}) != len({_format_set(expected)}). "
            f"Sent extra: {_format_set(actual - expected)}. "
            f"Missing but required: {_format_set(expected - actual)}."
        )
    if actual != expected:
        raise RequestError(
            f"input tensor alias not found in signature: {min(actual - expected)}. "
            f"Inputs expected to be in the set {_format_set(expected)}."
        )


def _get_output_names(request: PredictRequest, signature: SignatureDef) -> list[str]:
    names: list[str] = []
    for name in request.output_filter:
        if name not in signature.outputs:
            raise RequestError(
                f"output tensor alias not found in signature: {name} "
                f"Outputs expected to be in the set {_format_set(signature.outputs)}."
            )
        if name in names:
            raise RequestError(f"duplicate output tensor alias: {name}")
        names.append(name)
    return names or sorted(signature.outputs)


def _read_tensor(name: str, tensor: TensorProto, expected_dtype: int) -> np.ndarray:
    if tensor.dtype != expected_dtype:
        raise RequestError(
            f"Expects {name} to be {_get_dtype_name(expected_dtype)} "
            f"but {_get_dtype_name(tensor.dtype)} is provided"
        )
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    if len(shape) != 1 or shape[0] < 0:
        raise RequestError(f"{name} must have one dimension, the batch, but its shape is {shape}.")
    validate_line_count(shape[0])
    try:
        return tf.make_ndarray(tensor)
    except ValueError as error:
        raise RequestError(f"tensor parsing error: {name}") from error


def _get_dtype_name(dtype: int) -> str:
    try:
        return tf.as_dtype(dtype).name
    except TypeError:
        return "INVALID"


def _format_set(names: Iterable[str]) -> str:
    return "{" + ",".join(sorted(names)) + "}"
