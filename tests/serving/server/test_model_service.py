"""Chunked execution, compared with one call of the same SavedModel."""

import asyncio
import re
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from grpc import StatusCode
from tensorflow_serving.apis.model_pb2 import ModelSpec

from backwords.serving import Translator
from backwords.serving.export.exporter import export_model
from backwords.serving.inference.local_model import LocalModel
from backwords.serving.protocol import MAX_REQUEST_BYTES
from backwords.serving.server.chunking import MAX_CHUNK_SENTENCES, MAX_CHUNK_WORK
from backwords.serving.server.errors import RequestError
from backwords.serving.server.model_service import DecodedRequest, ModelService
from backwords.serving.server.scheduling import MAX_QUEUED_BYTES
from backwords.serving.settings import MAX_LINE_BYTES, LineStatus, SearchSettings

STORED_ARCHIVES = sorted((Path(__file__).parents[2] / "stored").glob("format-*.tar.xz"))
PARAGRAPH = b"A dog runs.  Mr. Dog runs a cat! A cat? " * 50
LINES = [b"a dog " * (index % 7) + b"cat" for index in range(70)]
LINES += [b"", b"\xff", b"a" * (MAX_LINE_BYTES + 1), b"dog " * 300]


def load_service(model_path):
    service = ModelService(str(model_path))
    asyncio.run(service.version_manager.load_initial_version())
    return service


@pytest.fixture(scope="module")
def service(make_random_model, attention_settings, tmp_path_factory):
    """Serves a model with subwords, attention and two target languages."""
    directory = str(tmp_path_factory.mktemp("model") / "1")
    member = make_random_model(languages=("de", "fr"), subwords=True, **attention_settings)
    export_model(
        [member], ["en-de", "en-fr"], SearchSettings(beam=3, precision="float32"), directory
    )
    return load_service(directory)


@pytest.fixture
def model_calls(service, monkeypatch):
    """The inputs of every call of the served model."""
    model = service.version_manager.current.model
    calls = []

    def record_call(signature, inputs):
        calls.append(inputs)
        return LocalModel.call(model, signature, inputs)

    monkeypatch.setattr(model, "call", record_call)
    return calls


def make_inputs(service, signature, lines, **integers):
    names = service.version_manager.current.model.signatures[signature].inputs
    columns = {
        "text": np.array(lines, object),
        "source": np.array(lines, object),
        "target": np.array(lines[::-1], object),
        "language": np.resize(np.array([b"de", b"fr"], object), len(lines)),
    }
    for name, values in integers.items():
        columns[name] = np.resize(np.int32(values), len(lines))
    return {name: columns[name] for name in names}


async def predict(service, signature, inputs, byte_count=0):
    request = DecodedRequest(signature, inputs, encode_response=lambda spec, outputs: outputs)
    return await service.predict(ModelSpec(name=service.name), byte_count, lambda _: request)


def assert_matches_single_call(service, signature, inputs):
    expected = LocalModel.call(service.version_manager.current.model, signature, inputs)
    actual = asyncio.run(predict(service, signature, inputs))
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype
        if tensor.dtype == np.float32:
            np.testing.assert_allclose(actual[name], tensor, rtol=1e-4, atol=1e-4)
        else:
            assert actual[name].tolist() == tensor.tolist()
    return actual


@pytest.mark.parametrize(
    "signature", ["serving_default", "translate", "nbest", "score", "align", "embed", "about"]
)
def test_chunked_outputs_match_single_call(service, model_calls, signature):
    inputs = make_inputs(service, signature, LINES, beam=[0, 2, 4, 101, -1], count=[1, 2, 4])
    assert_matches_single_call(service, signature, inputs)
    assert len(model_calls) > 1


def test_split_paragraphs_match_single_call(service, model_calls):
    lines = [PARAGRAPH, b"A cat.", PARAGRAPH + b"A" + b" dog" * 300, PARAGRAPH, PARAGRAPH]
    inputs = make_inputs(service, "translate", lines, beam=[2, 2, 2, 101, 3])
    outputs = assert_matches_single_call(service, "translate", inputs)
    expected_statuses = [
        LineStatus.OK,
        LineStatus.OK,
        LineStatus.TOO_LONG,
        LineStatus.BAD_BEAM,
        LineStatus.OK,
    ]
    assert outputs["status"].tolist() == expected_statuses
    for call in model_calls:
        sentence_counts = [len(re.findall(rb"A |Mr", line)) for line in call["text"]]
        stops = np.minimum(call["stop"], sentence_counts)
        assert (stops - call["start"]).sum() <= MAX_CHUNK_SENTENCES


@pytest.mark.parametrize("signature", ["serving_default", "translate", "nbest"])
def test_paragraphs_with_layout_match_single_call(service, model_calls, signature):
    # Alone, some of these segments would be split differently than in their line.
    block = (
        "<p><b>A dog runs. A cat runs 1,000.5 dogs.</b> 3 cats run.</p>\n\n- a dog\truns a\ncat. "
        f"2. A dog {'x' * 40}. 狗在跑。猫在跑。 42 "
    )
    lines = [f"  {block * 12}\n".encode(), b" - ", (block * 9).encode()]
    inputs = make_inputs(service, signature, lines, beam=2, count=2)
    outputs = assert_matches_single_call(service, signature, inputs)
    assert outputs["flags"].any()
    if signature != "nbest":
        assert sum(len(call["text"]) for call in model_calls) > len(lines)


def test_chunks_are_bounded_by_subwords_not_by_spaces(service, model_calls):
    line = b"dogcat" * 20
    pair = make_inputs(service, "score", [line])
    (token_count,) = asyncio.run(predict(service, "score", pair))["length"]
    assert token_count > 30
    model_calls.clear()
    asyncio.run(
        predict(service, "translate", make_inputs(service, "translate", [line] * 9, beam=20))
    )
    max_line_count = max(len(call["text"]) for call in model_calls)
    assert max_line_count == MAX_CHUNK_WORK // (20 * token_count)


@pytest.mark.parametrize(
    ("signature", "lines"),
    [
        ("nbest", [b"dog " * 390] * 512),
        ("serving_default", [b"A dog runs a cat. " * 1000] * 209),
        ("translate", [b"dogcat" * 60] * 512),
        ("nbest", [b"https://example.org/" + b"a" * 19_000] * 200),
    ],
    ids=["long lines", "paragraphs", "no spaces", "long tokens"],
)
def test_request_over_work_limit_is_rejected_before_model_runs(
    service, model_calls, signature, lines
):
    inputs = make_inputs(service, signature, lines, beam=100, count=100)
    with pytest.raises(RequestError, match=r"work limit of 2000000 .*Send at most \d+ of these"):
        asyncio.run(predict(service, signature, inputs))
    assert not model_calls


@pytest.mark.parametrize("signature", ["nbest", "translate_range"])
@pytest.mark.parametrize("segment_count", [32, 10_000])
def test_indivisible_row_over_work_limit_is_rejected_before_model_runs(
    service, model_calls, signature, segment_count
):
    lines = [b"dog", b"a\t" * segment_count]
    inputs = make_inputs(service, signature, lines, beam=100, count=2, start=-1, stop=10_000)
    pattern = rf"starts with 'a\\ta.* limit of 25100 .* {segment_count} segments .* at beam 100"
    with pytest.raises(RequestError, match=pattern):
        asyncio.run(predict(service, signature, inputs))
    assert not model_calls


@pytest.mark.parametrize(
    ("signature", "line", "integers", "expected_status"),
    [
        ("nbest", b"a\t" * 31, {"beam": 100}, LineStatus.OK),
        ("nbest", b"a\t" * 32, {"beam": 2}, LineStatus.OK),
        ("nbest", b" " * 100 + b"dog " * 300, {"beam": 100}, LineStatus.TOO_LONG),
        ("embed", b"a\t" * 4000, {}, LineStatus.TOO_LONG),
        ("translate_range", b"a\t" * 400, {"beam": 100, "start": 7, "stop": 9}, LineStatus.OK),
        ("translate_range", b"a\t" * 400, {"beam": 100, "start": 0, "stop": -1}, LineStatus.OK),
    ],
    ids=["at limit", "small beam", "long sentence", "no search", "short range", "empty range"],
)
def test_indivisible_row_within_work_limit_gets_status(
    service, signature, line, integers, expected_status
):
    inputs = make_inputs(service, signature, [line], count=2, **integers)
    assert asyncio.run(predict(service, signature, inputs))["status"].tolist() == [expected_status]


def test_single_line_with_more_subwords_than_bytes_is_within_work_limit(service):
    inputs = make_inputs(service, "translate", [b"q." * (MAX_LINE_BYTES // 2)], beam=100)
    token_counter = service.version_manager.current.model.token_counter
    ((sentence,),) = token_counter.measure_rows(inputs, split=True)
    assert sentence.token_count > MAX_LINE_BYTES
    outputs = asyncio.run(predict(service, "translate", inputs))
    assert outputs["status"].tolist() == [LineStatus.TOO_LONG]


def test_large_requests_are_decoded_off_event_loop_within_byte_quota(service):
    inputs = make_inputs(service, "embed", [b"dog"])
    release_event = threading.Event()

    def decode_when_released(signatures):
        assert release_event.wait(60)
        return DecodedRequest("embed", inputs, encode_response=lambda spec, outputs: outputs)

    async def run_scenario():
        spec = ModelSpec(name=service.name)
        tasks = [
            asyncio.create_task(service.predict(spec, MAX_REQUEST_BYTES, decode_when_released))
            for _ in range(MAX_QUEUED_BYTES // MAX_REQUEST_BYTES + 1)
        ]
        await asyncio.sleep(0)
        await predict(service, "embed", inputs, byte_count=100)
        release_event.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    *results, error = asyncio.run(run_scenario())
    assert [result["status"].tolist() for result in results] == [[LineStatus.OK]] * 16
    assert error.code == StatusCode.UNAVAILABLE


@pytest.mark.parametrize("archive_path", STORED_ARCHIVES, ids=lambda path: path.name)
def test_models_of_earlier_releases_are_served_in_chunks(archive_path, tmp_path):
    with tarfile.open(archive_path) as archive:
        archive.extractall(tmp_path, filter="data")
    (graph_path,) = tmp_path.glob("**/serving/*/*/saved_model.pb")
    service = load_service(graph_path.parent)
    model = service.version_manager.current.model
    model.uses_bfloat16 = False  # bfloat16 depends on the batch
    (translation,) = Translator(model).translations(["A dog runs."])
    (nbest,) = Translator(model).nbest(["A dog runs."], 2)
    assert {translation.flags, *(hypothesis.flags for hypothesis in nbest.hypotheses)} == {0}
    for signature in ("serving_default", "score"):
        inputs = make_inputs(service, signature, [*LINES, PARAGRAPH])
        assert_matches_single_call(service, signature, inputs)
