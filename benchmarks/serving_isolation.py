"""The latency of one sentence, and peak memory, while the server runs worst-case requests."""

import itertools
import json
import random
import resource
import string
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
import numpy as np

from backwords.pipeline.startup import redirect_stderr_descriptor
from backwords.serving.export.exporter import export_model
from backwords.serving.protocol import (
    MAX_REQUEST_BYTES,
    MAX_REQUEST_LINES,
    MAX_REQUEST_WORK,
    TRANSLATION_SIGNATURES,
    NamedTensors,
    get_beam_sizes,
)
from backwords.serving.server.chunking import (
    MIN_SENTENCE_TOKENS,
    get_max_row_work,
    select_searched_sentences,
)
from backwords.serving.server.token_counter import TokenCounter
from backwords.serving.settings import (
    BFLOAT16_RANGE_SIGNATURE,
    BFLOAT16_SIGNATURE,
    DEFAULT_SIGNATURE,
    MAX_BEAM_SIZE,
    MAX_LINE_BYTES,
    RANGE_SIGNATURE,
    SearchSettings,
)
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.settings import ModelSettings
from backwords.trainer.tokenizers.constants import EOS_ID
from backwords.trainer.tokenizers.subword_training import train_subword_vocabulary
from backwords.trainer.tokenizers.vocabulary import Vocabulary
from backwords.trainer.utils.system import has_bfloat16
from benchmarks.baselines.environment import get_peak_memory_mb
from benchmarks.context import BenchmarkContext
from benchmarks.serving import REQUEST_ERRORS, Client, LoadResult, Server, run_load, start_server

TARGET_LATENCY_MS = 2000
MEMORY_CAP_MB = 4096  # RLIMIT_DATA, which also counts thread stacks and untouched pages
PHASE_SECONDS = 4  # leaves time for model calls after three large requests are tokenized
IDLE_CPU_PERCENT = 5
PROBE_WORD_COUNT = 20
PROBE_INTERVAL_SECONDS = 0.05


class CostlyRequest(NamedTuple):
    """A request with as many lines as the limits allow."""

    signature: str
    inputs: NamedTensors


def measure_serving_isolation(context: BenchmarkContext, name: str) -> None:
    """Record in `context` the figures of the row `name`, for a random model of preset `attention`.

    In each phase, two gRPC clients and one REST client repeat one costly request, while another
    client sends one-sentence requests. In the last phase, all the costly requests run together.
    """
    config = context.create_config("multi30k-tok")
    assert config.vocabulary.subwords is not None
    with tempfile.TemporaryDirectory() as model_directory:
        with redirect_stderr_descriptor():
            member = _create_random_model(config.model, config.vocabulary.subwords)
            export_model([member], ["en-fr"], config.search, model_directory)
            words = _select_single_token_words(member.vocabulary)
            requests = _create_requests(TokenCounter(model_directory), words, config.search)
        probe = {"text": np.array([" ".join(words[:PROBE_WORD_COUNT]).encode()], object)}
        phases: dict[str, list[CostlyRequest]] = {"idle": []}
        phases |= {label: [request] * 3 for label, request in requests.items()}
        phases["all"] = list(requests.values())

        with start_server(model_directory) as server:
            server.process.rlimit(resource.RLIMIT_DATA, (MEMORY_CAP_MB * 2**20,) * 2)
            latencies_ms = []
            failure_count = 0
            for label, costly_requests in phases.items():
                result = _run_phase(server, probe, costly_requests)
                context.record_metric(f"{name} {label} max ms", max(result.latencies_ms))
                if label != "all":
                    context.record_metric(
                        f"{name} {label} seconds to stop", _wait_until_idle(server)
                    )
                latencies_ms += result.latencies_ms
                failure_count += result.failure_count
            context.record_metric(f"{name} requests", len(latencies_ms))
            context.record_metric(f"{name} failures", failure_count)
            context.record_metric(f"{name} max ms (target {TARGET_LATENCY_MS})", max(latencies_ms))
            context.record_metric(
                f"{name} peak MB (cap {MEMORY_CAP_MB})", get_peak_memory_mb(server.process.pid)
            )


def _create_random_model(settings: ModelSettings, vocab_size: int) -> TrainedModel:
    """Return a model whose search prunes no hypothesis and runs to the length limit."""
    text_rng = random.Random(0)
    word_counts = Counter(
        "".join(text_rng.choices(string.ascii_lowercase, k=text_rng.randint(2, 6)))
        for _ in range(10 * vocab_size)
    )
    vocabulary = train_subword_vocabulary(
        word_counts, word_counts, ["fr"], vocab_size, protect_spans=True
    )
    weight_rng = np.random.default_rng(0)
    weights = {
        name: weight_rng.normal(0, 0.05, weight.shape).astype("float32")
        for name, weight in Seq2SeqModel(settings, *vocabulary.embedding_sizes, 0)
        .named_weights()
        .items()
    }
    weights["output_bias"][EOS_ID] = -30
    return TrainedModel(weights, settings, vocabulary, training_fingerprint="random", training={})


def _select_single_token_words(vocabulary: Vocabulary) -> list[str]:
    return [word for word in vocabulary.source_words if len(word) == 2 and word.isalpha()]


def _create_requests(
    token_counter: TokenCounter, words: list[str], search: SearchSettings
) -> dict[str, CostlyRequest]:
    def create_sentence(word_count: int) -> str:
        return " ".join(itertools.islice(itertools.cycle(words), word_count))

    def create_row(values: dict[str, str | int]) -> NamedTensors:
        return {
            name: np.array([value.encode()], object)
            if isinstance(value, str)
            else np.array([value], np.int32)
            for name, value in values.items()
        }

    def count_tokens(row: NamedTensors, split: bool = False) -> int:
        (sentences,) = token_counter.measure_rows(row, split)
        return sum(
            sentence.token_count for sentence in select_searched_sentences(row, 0, sentences)
        )

    def fill_request(signature: str, **values: str | int) -> CostlyRequest:
        row = create_row(values)
        token_count = count_tokens(row, split=signature in TRANSLATION_SIGNATURES)
        line_count = min(
            MAX_REQUEST_LINES,
            MAX_REQUEST_WORK // (token_count * get_beam_sizes(signature, row, search.beam)[0]),
            MAX_REQUEST_BYTES // len(json.dumps(values)),  # REST is the larger encoding
        )
        return CostlyRequest(signature, {name: row[name].repeat(line_count) for name in row})

    sentence = create_sentence(search.max_words)
    target = create_sentence(2 * search.max_words)
    paragraph = (f"Ab {create_sentence(8)}. " * MAX_LINE_BYTES)[:MAX_LINE_BYTES]
    # A token that may be copied is stored for every hypothesis, so a long one takes most memory.
    sentence_end = create_sentence(search.max_words - 1)
    url = "https://example.org/".ljust(MAX_LINE_BYTES - len(sentence_end) - 1, "a")
    sentence_with_url = f"{url} {sentence_end}"
    unspaced = create_sentence(2 * search.max_words).replace(" ", "")
    while count_tokens(create_row({"text": unspaced})) > search.max_words:
        unspaced = unspaced[:-4]
    # The shortest segments that count in full take the most search steps per unit of work.
    segment = f"{create_sentence(MIN_SENTENCE_TOKENS - 1)}\t"
    segment_count = get_max_row_work(search.max_words) // (MIN_SENTENCE_TOKENS * MAX_BEAM_SIZE)
    table_row = (segment * MAX_LINE_BYTES)[:MAX_LINE_BYTES]
    requests = {
        DEFAULT_SIGNATURE: fill_request(DEFAULT_SIGNATURE, text=sentence),
        f"{DEFAULT_SIGNATURE} paragraphs": fill_request(DEFAULT_SIGNATURE, text=paragraph),
        f"{DEFAULT_SIGNATURE} unspaced": fill_request(DEFAULT_SIGNATURE, text=unspaced),
        "score": fill_request("score", source=sentence, target=target),
        "score segments": fill_request("score", source=table_row, target=table_row),
        "align": fill_request("align", source=sentence, target=target),
        "embed": fill_request("embed", text=sentence),
        "about": fill_request("about", text=paragraph),
        "translate paragraphs": fill_request("translate", text=paragraph, beam=MAX_BEAM_SIZE),
        "translate": fill_request("translate", text=sentence, beam=MAX_BEAM_SIZE),
        "nbest": fill_request(
            "nbest", text=sentence_with_url, beam=MAX_BEAM_SIZE, count=MAX_BEAM_SIZE
        ),
        "nbest segments": fill_request(
            "nbest", text=segment * segment_count, beam=MAX_BEAM_SIZE, count=MAX_BEAM_SIZE
        ),
        RANGE_SIGNATURE: fill_request(
            RANGE_SIGNATURE, text=table_row, beam=MAX_BEAM_SIZE, start=0, stop=segment_count
        ),
    }
    if has_bfloat16():
        # The longest bfloat16 calls are above: `translate` and `translate_range` then use it.
        requests[BFLOAT16_SIGNATURE] = fill_request(
            BFLOAT16_SIGNATURE, text=paragraph, beam=MAX_BEAM_SIZE
        )
        requests[BFLOAT16_RANGE_SIGNATURE] = fill_request(
            BFLOAT16_RANGE_SIGNATURE, text=segment * 2, beam=MAX_BEAM_SIZE, start=0, stop=1
        )
    return requests


def _run_phase(
    server: Server, probe: NamedTensors, costly_requests: Sequence[CostlyRequest]
) -> LoadResult:
    """Repeat `probe` for one phase, over both protocols, while `costly_requests` run."""
    end_time = time.monotonic() + PHASE_SECONDS

    def repeat_costly_request(index: int, request: CostlyRequest) -> None:
        create_client = server.create_rest_client if index % 3 == 2 else server.create_grpc_client
        while (timeout := end_time - time.monotonic()) > 0:
            try:
                create_client(request.signature, timeout)(request.inputs)
            except REQUEST_ERRORS as error:
                if not _is_timeout(error):
                    raise  # a rejected request would put no load on the server

    def generate_probes() -> Iterator[NamedTensors]:
        while time.monotonic() < end_time:
            yield probe
            time.sleep(PROBE_INTERVAL_SECONDS)

    def create_probe_client() -> Client:
        clients = itertools.cycle([server.create_grpc_client(), server.create_rest_client()])
        return lambda inputs: next(clients)(inputs)

    with ThreadPoolExecutor(len(costly_requests) + 1) as pool:
        completions = pool.map(repeat_costly_request, itertools.count(), costly_requests)
        result = run_load(create_probe_client, 1, generate_probes())
        list(completions)
    return result


def _wait_until_idle(server: Server) -> float:
    """Return the seconds until the running chunks end, so that the next phase has every worker."""
    start_time = time.monotonic()
    while server.process.cpu_percent(interval=0.3) > IDLE_CPU_PERCENT:
        pass
    return time.monotonic() - start_time


def _is_timeout(error: Exception) -> bool:
    if isinstance(error, grpc.RpcError):
        return error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    return isinstance(error, TimeoutError)
