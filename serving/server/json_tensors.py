"""TF Serving's JSON for tensors, in row format ("instances") or column format ("inputs")."""

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow_serving.apis.model_pb2 import ModelSpec

from backwords.serving.protocol import NamedTensors, count_rows
from backwords.serving.server.errors import RequestError
from backwords.serving.server.model_service import DecodedRequest, validate_line_count
from backwords.serving.settings import DEFAULT_SIGNATURE

ROWS_KEY = "instances"
COLUMNS_KEY = "inputs"
MAX_EXCERPT_LENGTH = 256
# Writes bare infinities, as TF Serving does, although JSON has no such values.
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=bytes.decode)


def decode_request(body: bytes, signatures: Mapping[str, SignatureDef]) -> DecodedRequest[str]:
    """Return the request in the JSON `body`, validated against one of `signatures`."""
    document = _parse_document(body)
    signature_name = document.get("signature_name", "")
    if not isinstance(signature_name, str):
        reason = "not formatted correctly. 'signature_name' key must be a string value."
        raise _create_value_error(signature_name, reason)
    signature_name = signature_name or DEFAULT_SIGNATURE
    if signature_name not in signatures:
        raise RequestError(f'Serving signature name: "{signature_name}" not found in signature def')
    input_specs = signatures[signature_name].inputs

    if ROWS_KEY in document and COLUMNS_KEY in document:
        raise RequestError(
            f"Not formatted correctly expecting only one of '{COLUMNS_KEY}' or '{ROWS_KEY}' "
            "keys to exist"
        )
    if ROWS_KEY in document:
        values = _read_rows(document[ROWS_KEY], set(input_specs))
        encode_response = _encode_rows
    elif COLUMNS_KEY in document:
        values = _read_columns(document[COLUMNS_KEY], set(input_specs))
        encode_response = _encode_columns
    else:
        raise RequestError(f"Missing '{COLUMNS_KEY}' or '{ROWS_KEY}' key")
    inputs = {
        name: _convert_to_array(values[name], tf.as_dtype(spec.dtype))
        for name, spec in input_specs.items()
    }
    return DecodedRequest(signature_name, inputs, encode_response)


def _encode_rows(spec: ModelSpec, outputs: NamedTensors) -> str:
    columns = {name: _encode_tensor_rows(tensor) for name, tensor in outputs.items()}
    rows = [
        _join_outputs({name: column[index] for name, column in columns.items()})
        for index in range(count_rows(outputs))
    ]
    return f'{{"predictions": {_join_list(rows)}}}'


def _encode_columns(spec: ModelSpec, outputs: NamedTensors) -> str:
    columns = {name: _join_list(_encode_tensor_rows(tensor)) for name, tensor in outputs.items()}
    return f'{{"outputs": {_join_outputs(columns)}}}'


def _encode_tensor_rows(tensor: np.ndarray) -> list[str]:
    """Encode each row separately: one call for a large tensor would hold the GIL for seconds."""
    return [_ENCODER.encode(row) for row in tensor.tolist()]


def _join_list(encoded_values: Iterable[str]) -> str:
    return "[" + ", ".join(encoded_values) + "]"


def _join_outputs(encoded_outputs: dict[str, str]) -> str:
    """Return a JSON object of `encoded_outputs`, or the bare value of a single output."""
    if len(encoded_outputs) == 1:
        return next(iter(encoded_outputs.values()))
    return "{" + ", ".join(f'"{name}": {value}' for name, value in encoded_outputs.items()) + "}"


def _parse_document(body: bytes) -> dict[str, Any]:
    try:
        # Invalid UTF-8 is passed to the model, which rejects only the line that contains it.
        document = json.loads(body.decode(errors="surrogateescape"))
    except (ValueError, RecursionError) as error:
        reason = error if body else "The document is empty"
        raise RequestError(f"JSON Parse error: {reason}") from error
    if not isinstance(document, dict):
        raise _create_value_error(document, "Is not object")
    return document


def _read_rows(rows: Any, input_names: set[str]) -> dict[str, Any]:
    if not isinstance(rows, list):
        raise _create_value_error(rows, f"Expecting '{ROWS_KEY}' to be an list/array")
    if not rows:
        raise _create_value_error(rows, f"No values in '{ROWS_KEY}' array")
    validate_line_count(len(rows))
    if not _has_named_inputs(rows[0]):
        reason = f"{ROWS_KEY} is a plain list, but expecting list of objects"
        return _read_unnamed_input(rows, input_names, reason)
    for index, row in enumerate(rows):
        if not _has_named_inputs(row) or set(row) != input_names:
            raise RequestError(
                f"Failed to process element: {index} of '{ROWS_KEY}' list. JSON object: "
                f"{_format_excerpt(row)} keys must be equal to: {','.join(sorted(input_names))}"
            )
    return {name: [row[name] for row in rows] for name in input_names}


def _read_columns(columns: Any, input_names: set[str]) -> dict[str, Any]:
    if not _has_named_inputs(columns):
        reason = f"{COLUMNS_KEY} is a plain value/list, but expecting an object"
        return _read_unnamed_input(columns, input_names, reason)
    if missing_names := input_names - set(columns):
        raise RequestError(f"Missing named input: {min(missing_names)} in '{COLUMNS_KEY}' object.")
    return columns


def _read_unnamed_input(values: Any, input_names: set[str], reason: str) -> dict[str, Any]:
    if len(input_names) > 1:
        names = ",".join(sorted(input_names))
        raise RequestError(f"{reason} as multiple input tensors required: {names}")
    return dict.fromkeys(input_names, values)


def _convert_to_array(values: Any, dtype: tf.DType) -> np.ndarray:
    if not isinstance(values, list):
        raise _create_value_error(values, "must be a list, with one value per line")
    validate_line_count(len(values))
    if dtype == tf.string:
        return np.array([_convert_to_bytes(value) for value in values], object)
    for value in values:
        if type(value) is not int or not -(2**31) <= value < 2**31:
            raise _create_value_error(value, "is not of expected type: int32")
    return np.array(values, np.int32)


def _convert_to_bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if not _is_base64(value):
        raise _create_value_error(value, "is not of expected type: string")
    padding = "=" * (-len(value["b64"]) % 4)
    try:
        return base64.b64decode(value["b64"] + padding, validate=True)
    except ValueError as error:
        raise RequestError("Unable to base64 decode") from error


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def _has_named_inputs(value: Any) -> bool:
    return isinstance(value, dict) and not _is_base64(value)


def _format_excerpt(value: Any) -> str:
    try:
        return json.dumps(value)[:MAX_EXCERPT_LENGTH]
    except RecursionError:
        return "..."


def _create_value_error(value: Any, reason: str) -> RequestError:
    return RequestError(f"JSON Value: {_format_excerpt(value)} {reason}")
