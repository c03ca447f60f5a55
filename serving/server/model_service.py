"""Predict, metadata and status with request validation, independent of gRPC and REST."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import tensorflow as tf
from grpc import StatusCode
from more_itertools import constrained_batches
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow_serving.apis.get_model_metadata_pb2 import SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse
from tensorflow_serving.apis.model_pb2 import ModelSpec

from backwords.serving.protocol import (
    MAX_REQUEST_BYTES,
    MAX_REQUEST_LINES,
    MAX_REQUEST_WORK,
    RANGE_SIGNATURES,
    TRANSLATION_SIGNATURES,
    Model,
    NamedTensors,
    count_row_bytes,
    count_rows,
    get_beam_sizes,
    select_rows,
)
from backwords.serving.server.chunking import (
    ChunkPlan,
    Segment,
    select_searched_sentences,
    split_row,
    validate_row_work,
)
from backwords.serving.server.errors import RequestError
from backwords.serving.server.metrics import Metrics
from backwords.serving.server.scheduling import (
    MAX_INLINE_BYTES,
    MAX_QUEUED_BYTES,
    PayloadExecutor,
    Quota,
    Scheduler,
)
from backwords.serving.server.version_manager import LoadedModel, Version, VersionManager
from backwords.serving.settings import MAX_LINE_BYTES, RANGE_SIGNATURE

REQUEST_TOO_LARGE_MESSAGE = (
    f"The request exceeds the limit of {MAX_REQUEST_BYTES} bytes. Split it into smaller requests."
)
# Tokenization yields to other requests, and can be cancelled, after this much text.
TOKENIZATION_BATCH_BYTES = 2**15
# An estimate of the serialized size of an output value, or of the time to convert it.
BYTES_PER_OUTPUT_VALUE = 4
STATUS_CODES_BY_NUMBER = {code.value[0]: code for code in StatusCode}

Response = TypeVar("Response")


class DecodedRequest(NamedTuple, Generic[Response]):
    """A Predict request whose inputs have the names, types and rank of its signature."""

    signature: str
    inputs: NamedTensors
    # Converts the spec of the model that ran, and its outputs, to the protocol's response.
    encode_response: Callable[[ModelSpec, NamedTensors], Response]


class ModelService:
    """Serves `model_path`: a work directory, a base path or a version's directory."""

    def __init__(self, model_path: str) -> None:
        self.version_manager = VersionManager(model_path, self._is_in_use)
        self.name = self.version_manager.name
        self.metrics = Metrics(self.name)
        self.scheduler = Scheduler(self.metrics.batch_size.observe)
        self.metrics.queued_lines.set_function(lambda: self.scheduler.queued_line_count)
        self.metrics.version.set_function(lambda: self.version_manager.current.number)
        self._payload_executor = PayloadExecutor()
        self._byte_quota = Quota(MAX_QUEUED_BYTES)
        self._request_counts: Counter[Model] = Counter()

    async def predict(
        self,
        spec: ModelSpec,
        byte_count: int,
        decode_request: Callable[[Mapping[str, SignatureDef]], DecodedRequest[Response]],
    ) -> Response:
        """Run a request of `byte_count` bytes on the version in `spec`, and return its response.

        `decode_request` converts the request, given that version's signatures. It and the
        `encode_response` that it returns run off the event loop if their payload is large.
        """
        run_payload_task = self._payload_executor.run
        with self._acquire_version(spec) as version, self._reserve_bytes(byte_count):
            model = version.model
            request = await run_payload_task(byte_count, decode_request, model.signatures)
            text_byte_count = _validate_inputs(request.inputs)
            with self._reserve_bytes(text_byte_count - byte_count):
                plan = await self._plan_chunks(model, request)
                try:
                    chunk_outputs = await self.scheduler.run_request(
                        model=model,
                        signature=plan.signature,
                        chunks=plan.chunks,
                        line_count=count_rows(request.inputs),
                    )
                except tf.errors.OpError as error:
                    code = STATUS_CODES_BY_NUMBER[error.error_code]
                    raise RequestError(error.message, code) from error

            response_spec = self._create_spec(version)
            response_spec.signature_name = request.signature
            value_count = sum(array.size for part in chunk_outputs for array in part.values())
            return await run_payload_task(
                max(text_byte_count, BYTES_PER_OUTPUT_VALUE * value_count),
                lambda: request.encode_response(
                    response_spec, plan.assemble_outputs(chunk_outputs)
                ),
            )

    def get_metadata(self, spec: ModelSpec) -> tuple[ModelSpec, SignatureDefMap]:
        """Return the resolved spec and the signatures of the version that `spec` names."""
        version = self._find_version(spec)
        return self._create_spec(version), SignatureDefMap(signature_def=version.model.signatures)

    def get_status(self, spec: ModelSpec) -> GetModelStatusResponse:
        """Return the state of the version that `spec` names, or of all versions, newest first."""
        statuses = self.version_manager.statuses if spec.name == self.name else {}
        numbers = sorted(statuses, reverse=True)
        description = "any versions"
        if spec.HasField("version"):
            numbers = [number for number in numbers if number == spec.version.value]
            description = f"version {spec.version.value}"
        if not numbers:
            message = f"Could not find {description} of model {spec.name}"
            raise RequestError(message, StatusCode.NOT_FOUND)
        return GetModelStatusResponse(model_version_status=[statuses[number] for number in numbers])

    def _find_version(self, spec: ModelSpec) -> Version:
        if not spec.name:
            raise RequestError("ModelSpec has no name specified.")
        if spec.HasField("version_label"):
            raise RequestError(f"Unrecognized servable version label: {spec.version_label}")
        current = self.version_manager.current
        if spec.HasField("version"):
            if spec.name == self.name and spec.version.value == current.number:
                return current
            servable = f"Specific({spec.name}, {spec.version.value})"
        else:
            if spec.name == self.name:
                return current
            servable = f"Latest({spec.name})"
        raise RequestError(f"Servable not found for request: {servable}", StatusCode.NOT_FOUND)

    @contextmanager
    def _acquire_version(self, spec: ModelSpec) -> Iterator[Version]:
        """Keep the version loaded during the context, so that one version computes all chunks."""
        version = self._find_version(spec)
        self._request_counts += Counter([version.model])
        try:
            yield version
        finally:
            self._request_counts -= Counter([version.model])  # also drops a count of zero

    def _is_in_use(self, model: Model) -> bool:
        return model in self._request_counts or self.scheduler.is_running(model)

    def _reserve_bytes(self, byte_count: int) -> AbstractContextManager[None]:
        return self._byte_quota.reserve(byte_count if byte_count > MAX_INLINE_BYTES else 0)

    def _create_spec(self, version: Version) -> ModelSpec:
        return ModelSpec(name=self.name, version={"value": version.number})

    async def _plan_chunks(self, model: LoadedModel, request: DecodedRequest) -> ChunkPlan:
        """Divide `request` into chunks. Raise `RequestError` as soon as its work is too large."""
        search = model.metadata.search
        split = search.split_sentences and request.signature in TRANSLATION_SIGNATURES
        beam_sizes = get_beam_sizes(request.signature, request.inputs, search.beam).tolist()
        row_bytes = count_row_bytes(request.inputs).tolist()
        is_divisible = request.signature in RANGE_SIGNATURES
        # Without a search, the limit on a line's bytes already bounds the work of its row.
        is_indivisible_search = "beam" in request.inputs and not is_divisible
        segments: list[Segment] = []
        total_work = 0

        def add_rows(rows: tuple[int, ...]) -> None:
            nonlocal total_work
            inputs = select_rows(request.inputs, list(rows))
            sentences_by_row = model.token_counter.measure_rows(inputs, split)
            for row, sentences in zip(rows, sentences_by_row, strict=True):
                searched = select_searched_sentences(request.inputs, row, sentences)
                if is_indivisible_search:
                    line = request.inputs["text"][row]
                    validate_row_work(
                        line, searched, beam_size=beam_sizes[row], max_words=search.max_words
                    )
                token_count = sum(sentence.token_count for sentence in searched)
                total_work += min(token_count, row_bytes[row], MAX_LINE_BYTES) * beam_sizes[row]
                if total_work > MAX_REQUEST_WORK:
                    raise RequestError(
                        f"The request exceeds the work limit of {MAX_REQUEST_WORK} (tokens times "
                        f"beam): its first {row + 1} lines need {total_work}. "
                        f"Send at most {row} of these lines at a time, or lower the beam."
                    )
                # A range is scheduled by all its line's sentences, because the model reads them.
                segments.extend(
                    split_row(row, sentences, beam_size=beam_sizes[row], is_divisible=is_divisible)
                )

        for rows in constrained_batches(
            range(len(row_bytes)),
            TOKENIZATION_BATCH_BYTES,
            get_len=row_bytes.__getitem__,
            strict=False,
        ):
            await self._payload_executor.run(sum(row_bytes[row] for row in rows), add_rows, rows)
        create_plan = partial(ChunkPlan, has_range_signature=RANGE_SIGNATURE in model.signatures)
        return await self._payload_executor.run(
            sum(row_bytes), create_plan, request.signature, request.inputs, segments
        )


def validate_line_count(line_count: int) -> None:
    """Raise `RequestError` if `line_count` exceeds the limit. Call it before converting lines."""
    if line_count > MAX_REQUEST_LINES:
        raise RequestError(
            f"Task size {line_count} is larger than maximum input batch size {MAX_REQUEST_LINES}. "
            "Split the lines into smaller requests."
        )


def _validate_inputs(inputs: NamedTensors) -> int:
    """Check the lengths and the total size of `inputs`, and return that size in bytes."""
    if len({len(tensor) for tensor in inputs.values()}) > 1:
        sizes = ", ".join(f"{name} has {len(inputs[name])}" for name in sorted(inputs))
        raise RequestError(f"Input tensors must have equal 0th-dimension size, but {sizes}.")
    # A TensorProto's last value is repeated to fill its shape, so it can expand to much more text.
    byte_count = int(count_row_bytes(inputs).sum())
    if byte_count > MAX_REQUEST_BYTES:
        raise RequestError(REQUEST_TOO_LARGE_MESSAGE, StatusCode.RESOURCE_EXHAUSTED)
    return byte_count
