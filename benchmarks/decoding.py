"""Times translation: Backwords from text to text, and Eole from tokens to tokens."""

import statistics
import time
from typing import NamedTuple

from backwords.trainer.utils.system import get_cpu_count
from benchmarks.baselines.environment import get_peak_memory_mb
from benchmarks.baselines.eole import Eole
from benchmarks.baselines.eole_config import create_predict_config
from benchmarks.baselines.records import DecodingResult, ModelShape
from benchmarks.context import PRECISIONS, BenchmarkContext, run_in_subprocess
from benchmarks.corpora import get_baseline_corpus, get_prepared_corpus, tokenize_lines

BATCH_SIZE = 64
CAPTIONS_PATH = "multi30k/test2016.en.gz"
TOKENIZED_CAPTIONS_PATH = "multi30k/tok/test2016.en.gz"
NEWS_PATH = "newstest/newstest2014.en.gz"


class DecodingWorkload(NamedTuple):
    """The sentences to translate, and how they are requested."""

    source_path: str  # relative to the data directory
    sentence_count: int
    beam_size: int
    single_sentence_requests: bool = False
    repeat_count: int = 1  # both sides keep their fastest, since a timing under a second is noisy
    corpus_name: str = "multi30k"  # on which the models were trained

    def create_requests(self, lines: list[str]) -> list[list[str]]:
        """Return `lines` grouped into requests."""
        return [[line] for line in lines] if self.single_sentence_requests else [lines]


WORKLOADS = {
    "decode_beam12": DecodingWorkload(CAPTIONS_PATH, 1000, beam_size=12),
    "decode_beam1": DecodingWorkload(CAPTIONS_PATH, 1000, beam_size=1, repeat_count=3),
    "latency": DecodingWorkload(CAPTIONS_PATH, 100, beam_size=12, single_sentence_requests=True),
    "decode_long": DecodingWorkload(NEWS_PATH, 300, beam_size=12),
    "decode_attention": DecodingWorkload(
        TOKENIZED_CAPTIONS_PATH, 1000, beam_size=12, corpus_name="multi30k-tok"
    ),
    "decode_attention_beam1": DecodingWorkload(
        TOKENIZED_CAPTIONS_PATH, 1000, beam_size=1, repeat_count=3, corpus_name="multi30k-tok"
    ),
}


def measure_decoding(context: BenchmarkContext, name: str) -> None:
    """Record in `context` the decoding speed of both toolkits on the workload `name`."""
    workload = WORKLOADS[name]
    shards_directory = get_prepared_corpus(
        context.create_config(workload.corpus_name)
    ).shards_directory
    lines = context.read_lines(workload.source_path, workload.sentence_count)
    tokenized_lines = run_in_subprocess(tokenize_lines, lines, shards_directory)

    eole_seconds = {}
    for precision in PRECISIONS:
        result = _time_eole(context, workload, lines=tokenized_lines, precision=precision)
        _record_result(context, f"{name} Eole {precision}", result)
        eole_seconds[precision] = result.seconds
    baseline_seconds = min(eole_seconds.values())

    result = _time_backwords(context, workload, lines=lines, search_overrides={})
    tokenized_output = run_in_subprocess(tokenize_lines, result.translations, shards_directory)
    _record_result(context, f"{name} Backwords", result._replace(translations=tokenized_output))
    context.ratios[name] = baseline_seconds / result.seconds

    overrides: dict[str, object] = {"precision": "float32"}
    result = _time_backwords(context, workload, lines=lines, search_overrides=overrides)
    context.record_metric(f"{name} ratio in float32", eole_seconds["float32"] / result.seconds)
    if name in ("decode_beam12", "decode_attention"):
        result = _time_backwords(context, workload, lines=lines, search_overrides={"margin": None})
        ratio = baseline_seconds / result.seconds
        context.record_metric(f"{name} ratio with search.margin off", ratio)


def time_translation(model_path: str, requests: list[list[str]], beam_size: int) -> DecodingResult:
    """Time `requests` of lines on the model at `model_path` with `beam_size`, after a warm-up."""
    from backwords.serving import Translator

    translator = Translator.load(model_path)
    lines = [line for request in requests for line in request]
    translator.translate(lines[:BATCH_SIZE], beam_size)
    seconds = []
    translations = []
    for request in requests:
        start_time = time.perf_counter()
        translations += translator.translate(request, beam_size)
        seconds.append(time.perf_counter() - start_time)
    return DecodingResult(statistics.median(seconds), get_peak_memory_mb(), translations)


def _time_eole(
    context: BenchmarkContext, workload: DecodingWorkload, *, lines: list[str], precision: str
) -> DecodingResult:
    config = context.create_config(workload.corpus_name)
    eole = Eole(context.cache_directory)
    shape = ModelShape(config.model.layers, config.model.units, config.model.attention)
    predict_config = create_predict_config(
        model_directory=eole.train_model(shape, get_baseline_corpus(config), workload.corpus_name),
        beam_size=workload.beam_size,
        batch_size=1 if workload.single_sentence_requests else BATCH_SIZE,
        precision=precision,
    )
    thread_counts = {get_cpu_count()}
    if workload.single_sentence_requests:
        thread_counts.add(1)  # products this small can be slower on several threads
    return min(
        eole.time_decoding(predict_config, workload.create_requests(lines), thread_count)
        for thread_count in thread_counts
        for _ in range(workload.repeat_count)
    )


def _time_backwords(
    context: BenchmarkContext,
    workload: DecodingWorkload,
    *,
    lines: list[str],
    search_overrides: dict[str, object],
) -> DecodingResult:
    model_path = context.get_trained_model(workload.corpus_name)
    if search_overrides:
        output_directory = str(context.cache_directory / "reexported")
        run_in_subprocess(_reexport_model, model_path, search_overrides, output_directory)
        model_path = output_directory
    requests = workload.create_requests(lines)
    return min(
        run_in_subprocess(time_translation, model_path, requests, workload.beam_size)
        for _ in range(workload.repeat_count)
    )


def _record_result(context: BenchmarkContext, label: str, result: DecodingResult) -> None:
    context.record_metric(f"{label} seconds", result.seconds)
    context.record_metric(f"{label} peak MB", result.peak_mb)
    context.record_metric(f"{label} output tokens", len(" ".join(result.translations).split()))


def _reexport_model(
    model_path: str, search_overrides: dict[str, object], output_directory: str
) -> None:
    from backwords.serving.export.exporter import export_model
    from backwords.serving.export.weight_reader import read_trained_models
    from backwords.serving.repository.metadata import ModelMetadata
    from backwords.serving.repository.versions import find_version_path

    version_path = find_version_path(model_path)
    metadata = ModelMetadata.read(version_path)
    search = metadata.search.model_copy(update=search_overrides)
    export_model(read_trained_models(version_path), metadata.pairs, search, output_directory)
