"""Behavior that the embedded server and TF Serving share."""

import base64
import math
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from backwords.serving.inference.remote_model import RemoteModel
from backwords.serving.protocol import MAX_REQUEST_LINES
from backwords.serving.settings import MAX_BEAM_SIZE, LineStatus
from backwords.serving.translator import Translator
from backwords.trainer.utils.errors import InputError

LINES = ["A dog runs.", "cat", "a cat runs a dog", "", "dog dog é"]
INVALID = StatusCode.INVALID_ARGUMENT
NOT_FOUND = StatusCode.NOT_FOUND
TEXT = {"text": ["dog"]}
NBEST = {"signature_name": "nbest"}


@pytest.fixture(scope="module")
def local_translator(saved_model_directory):
    return Translator.load(saved_model_directory)


@pytest.fixture(scope="module")
def expected(local_translator):
    return local_translator.translations(LINES)


def get_rpc_error(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as error:
        call(*arguments, **options)
    return error.value.code(), error.value.details()


def test_predict_returns_model_outputs_in_typed_fields(server, expected):
    response = server.predict(text=LINES)
    spec = response.model_spec
    outputs = response.outputs
    assert (spec.name, spec.version.value, spec.signature_name) == ("en-fr", 7, "serving_default")
    assert outputs["translation"].string_val == [result.text.encode() for result in expected]
    assert outputs["score"].float_val == pytest.approx(
        [result.score for result in expected], abs=1e-4
    )
    assert outputs["status"].int_val == [0] * len(LINES)


def test_concurrent_clients_receive_their_results(server, expected):
    with ThreadPoolExecutor(16) as pool:
        responses = pool.map(lambda line: server.predict(text=[line]), LINES * 8)
    scores = [response.outputs["score"].float_val[0] for response in responses]
    assert scores == pytest.approx([result.score for result in expected] * 8, abs=1e-4)


def test_request_selects_version_and_outputs(server):
    assert list(server.predict({"version": {"value": 7}}, ["score"], **TEXT).outputs) == ["score"]


def test_rejected_line_does_not_affect_other_lines(server):
    text = [b"dog", b"dog " * 300, b"\xff", b"dog"]
    response = server.predict(
        {"signature_name": "translate"}, text=text, beam=[2, 2, 2, MAX_BEAM_SIZE + 1]
    )
    statuses = [LineStatus.OK, LineStatus.TOO_LONG, LineStatus.NOT_UTF8, LineStatus.BAD_BEAM]
    assert response.outputs["status"].int_val == statuses
    assert [bool(text) for text in response.outputs["translation"].string_val] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("spec", "inputs", "code", "message"),
    [
        ({"name": "de"}, TEXT, NOT_FOUND, "Servable not found for request: Latest(de)"),
        ({"version": {"value": 6}}, TEXT, NOT_FOUND, "Specific(en-fr, 6)"),
        ({"name": ""}, TEXT, INVALID, "ModelSpec has no name specified."),
        ({"version_label": "new"}, TEXT, INVALID, "Unrecognized servable version label: new"),
        ({"signature_name": "x"}, TEXT, StatusCode.FAILED_PRECONDITION, 'key "x" not found.'),
        ({}, {}, INVALID, "Missing but required: {text}."),
        ({}, TEXT | {"beam": [1]}, INVALID, "Sent extra: {beam}."),
        ({}, {"txt": ["dog"]}, INVALID, "txt"),
        ({}, {"text": [1]}, INVALID, "to be string but int32 is provided"),
        ({}, {"text": "dog"}, INVALID, "one dimension"),
        (
            {},
            {"text": [""] * (MAX_REQUEST_LINES + 1)},
            INVALID,
            "larger than maximum input batch size",
        ),
        (NBEST, TEXT | {"beam": [2, 2], "count": [1]}, INVALID, "equal 0th-dimension size"),
        ({}, TEXT | {"output_filter": ["x"]}, INVALID, "output tensor alias not found"),
        ({}, TEXT | {"output_filter": ["score"] * 2}, INVALID, "duplicate output tensor alias"),
    ],
)
def test_invalid_predict_returns_tf_serving_code_and_message(server, spec, inputs, code, message):
    actual_code, details = get_rpc_error(server.predict, spec, **inputs)
    assert actual_code == code
    assert message in details


def test_every_method_requires_model_spec(server):
    calls = [
        (server.prediction_stub.Predict, PredictRequest()),
        (server.prediction_stub.GetModelMetadata, GetModelMetadataRequest()),
        (server.model_stub.GetModelStatus, GetModelStatusRequest()),
    ]
    assert {get_rpc_error(*call) for call in calls} == {(INVALID, "Missing ModelSpec")}


def test_metadata_describes_the_signatures(server):
    request = GetModelMetadataRequest(model_spec={"name": "en-fr"})
    assert get_rpc_error(server.prediction_stub.GetModelMetadata, request)[0] == INVALID
    request.metadata_field.append("signature_def")
    response = server.prediction_stub.GetModelMetadata(request)
    signatures = SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(signatures)
    assert response.model_spec.version.value == 7
    assert set(signatures.signature_def["nbest"].inputs) == {"text", "beam", "count"}

    _, body = server.call_rest("/metadata")
    assert body["model_spec"] == {"name": "en-fr", "signature_name": "", "version": "7"}
    text = body["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["text"]
    assert text["dtype"] == "DT_STRING"
    assert text["tensor_shape"] == {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}


def test_status_reports_current_version(server):
    request = GetModelStatusRequest(model_spec={"name": "en-fr"})
    (status,) = server.model_stub.GetModelStatus(request).model_version_status
    assert (status.version, status.state) == (7, ModelVersionStatus.AVAILABLE)
    health = {"error_code": "OK", "error_message": ""}
    body = {"model_version_status": [{"version": "7", "state": "AVAILABLE", "status": health}]}
    assert server.call_rest("") == server.call_rest("/versions/7") == (200, body)
    assert server.call_rest("/versions/6") == (
        404,
        {"error": "Could not find version 6 of model en-fr"},
    )
    assert server.call_rest("x") == (404, {"error": "Could not find any versions of model en-frx"})


@pytest.mark.parametrize("service", ["", "ModelService", "PredictionService"])
def test_health_check_reports_serving(server, service):
    check = health_pb2_grpc.HealthStub(server.channel).Check
    response = check(health_pb2.HealthCheckRequest(service=service))
    assert response.status == health_pb2.HealthCheckResponse.SERVING


def test_rest_supports_row_and_column_formats(server, expected):
    texts = [result.text for result in expected]
    encoded = [{"b64": base64.b64encode(line.encode()).decode()} for line in LINES]
    for instances in (LINES, encoded, [{"text": line} for line in LINES]):
        _, body = server.call_rest(":predict", {"instances": instances})
        assert [row["translation"] for row in body["predictions"]] == texts
    for inputs in (LINES, {"text": LINES}):
        _, body = server.call_rest("/versions/7:predict", {"inputs": inputs})
        assert body["outputs"]["translation"] == texts


def test_rest_omits_name_of_single_output(server, local_translator):
    _, body = server.call_rest(":predict", {"signature_name": "about", "instances": [""]})
    assert local_translator.metadata.identity in body["predictions"][0]


def test_rest_writes_minus_infinity_for_a_missing_hypothesis(server):
    _, body = server.call_rest(
        ":predict", NBEST | {"instances": [{"text": "", "beam": 2, "count": 2}]}
    )
    assert body["predictions"][0]["scores"] == [-math.inf, -math.inf]


@pytest.mark.parametrize(
    ("path_suffix", "body", "status", "message"),
    [
        (":predict", b"", 400, "JSON Parse error: The document is empty"),
        (":predict", b"{", 400, "JSON Parse error"),
        (":predict", b"[" * 100_000, 400, "JSON Parse error"),
        (":predict", b"[]", 400, "Is not object"),
        (":predict", {}, 400, "Missing 'inputs' or 'instances' key"),
        (":predict", {"inputs": [""], "instances": [""]}, 400, "expecting only one of"),
        (":predict", {"instances": []}, 400, "No values in 'instances' array"),
        (":predict", {"instances": "dog"}, 400, "to be an list/array"),
        (":predict", {"instances": [1]}, 400, "is not of expected type: string"),
        (":predict", {"instances": [{"txt": ""}]}, 400, "Failed to process element: 0"),
        (":predict", {"inputs": {"txt": [""]}}, 400, "Missing named input: text"),
        (":predict", {"inputs": [{"b64": "?"}]}, 400, "Unable to base64 decode"),
        (":predict", {"signature_name": 1}, 400, "must be a string value"),
        (":predict", {"signature_name": "x"}, 400, "not found in signature def"),
        (":predict", NBEST | {"instances": [""]}, 400, "instances is a plain list"),
        (":predict", NBEST | {"inputs": TEXT | {"beam": [2**31], "count": [1]}}, 400, "int32"),
        (":translate", {}, 400, "Malformed request: POST /v1/models/en-fr:translate"),
        ("/versions/6:predict", {"inputs": [""]}, 404, "Specific(en-fr, 6)"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_rest_request_returns_tf_serving_status_and_message(
    server, path_suffix, body, status, message
):
    actual_status, response = server.call_rest(path_suffix, body)
    assert actual_status == status
    assert message in response["error"]


def test_remote_translator_matches_local_translator(server, local_translator):
    remote_translator = Translator(RemoteModel(server.address))
    assert remote_translator.metadata.identity == local_translator.metadata.identity
    lines = [*LINES, *[""] * MAX_REQUEST_LINES, "dog " * 2_000_000, "cat runs"]
    actual = [(result.text, result.status) for result in remote_translator.translations(lines)]
    assert actual == [
        (result.text, result.status) for result in local_translator.translations(lines)
    ]
    np.testing.assert_allclose(
        remote_translator.embed(LINES), local_translator.embed(LINES), atol=1e-5
    )


def test_unknown_remote_model_is_named_in_error(server):
    with pytest.raises(InputError, match="serves no model named en-frx"):
        RemoteModel(server.address + "x")


# TF Serving has no such limits, or leaves these cases to its batching or to the graph.


def test_empty_request_returns_empty_outputs(embedded_server):
    response = embedded_server.predict(text=np.array([], object))
    assert tf.make_ndarray(response.outputs["translation"]).shape == (0,)
    assert embedded_server.call_rest(":predict", {"inputs": []})[1]["outputs"]["score"] == []


def test_rank_two_input_is_rejected(embedded_server):
    assert get_rpc_error(embedded_server.predict, text=[["dog"]])[0] == INVALID
    assert embedded_server.call_rest(":predict", {"instances": [["dog"]]})[0] == 400


def test_byte_limit_applies_to_every_encoding(embedded_server):
    assert (
        get_rpc_error(embedded_server.predict, text=["a" * 5_000_000])[0]
        == StatusCode.RESOURCE_EXHAUSTED
    )
    assert embedded_server.call_rest(":predict", {"inputs": ["a" * 5_000_000]})[0] == 413
    repeated = embedded_server.create_request(text=["a" * 100_000])
    repeated.inputs["text"].tensor_shape.dim[0].size = 100
    assert (
        get_rpc_error(embedded_server.prediction_stub.Predict, repeated)[0]
        == StatusCode.RESOURCE_EXHAUSTED
    )


def test_long_error_message_keeps_status_code(embedded_server):
    assert get_rpc_error(embedded_server.predict, {"name": "é" * 50_000}, **TEXT)[0] == NOT_FOUND


def test_metrics_count_requests_by_status(embedded_server):
    def count_requests(status):
        labels = f'model_name="en-fr",status="{status}"'
        return embedded_server.get_metric(f":tensorflow:serving:request_count{{{labels}}}")

    initial_ok_count = count_requests("OK")
    initial_not_found_count = count_requests("NOT_FOUND")
    embedded_server.predict(**TEXT)
    embedded_server.call_rest(":predict", {"inputs": TEXT})
    get_rpc_error(embedded_server.predict, {"name": "de"}, **TEXT)
    assert count_requests("OK") == initial_ok_count + 2
    assert count_requests("NOT_FOUND") == initial_not_found_count + 1


def test_unsupported_method_is_unimplemented(embedded_server):
    code, _ = get_rpc_error(embedded_server.prediction_stub.Classify, ClassificationRequest())
    assert code == StatusCode.UNIMPLEMENTED


def test_rest_rejects_too_many_lines_and_unequal_columns(embedded_server):
    unequal_columns = NBEST | {"inputs": TEXT | {"beam": [2, 2], "count": [1]}}
    for body, message in (
        ({"instances": [""] * (MAX_REQUEST_LINES + 1)}, "maximum input batch size"),
        ({"inputs": [""] * (MAX_REQUEST_LINES + 1)}, "maximum input batch size"),
        (unequal_columns, "equal 0th-dimension size"),
    ):
        status, response = embedded_server.call_rest(":predict", body)
        assert status == 400
        assert message in response["error"]
