"""Times the `paper` preset at full size: a two-step run, a training step, and decoding."""

import resource
import tempfile
import time
from itertools import count, islice
from pathlib import Path

from backwords.pipeline.config.schema import Config
from backwords.pipeline.runners.local import run_locally
from benchmarks.baselines.environment import get_peak_memory_mb
from benchmarks.context import PRECISIONS, BenchmarkContext, run_in_subprocess
from benchmarks.decoding import time_translation
from benchmarks.training import measure_throughput

WORDS_PER_LINE = 27  # as in the paper's corpus
LINE_COUNTS = {"train": 6400, "valid": 4, "test": 4}


def measure_paper_size(context: BenchmarkContext, name: str) -> None:
    """Record in `context` the time and memory of the full-size model, under the label `name`."""
    with tempfile.TemporaryDirectory(dir=context.cache_directory) as directory:
        _write_synthetic_corpus(Path(directory))
        overrides: dict[str, object] = {"preset": "paper", "workdir": f"{directory}/work"}
        overrides |= {f"data.{split}": f"{directory}/{split}" for split in LINE_COUNTS}
        run_overrides = overrides | {"training.max_steps": 2, "gate.enabled": False}
        config = context.create_config("europarl", run_overrides)
        shards_directory, metrics = run_in_subprocess(_time_pipeline, config)
        for metric_name, value in metrics.items():
            context.record_metric(f"{name} run of 2 steps: {metric_name}", value)

        for precision in PRECISIONS:
            throughput = run_in_subprocess(
                measure_throughput,
                context.create_config("europarl", overrides | {"training.precision": precision}),
                shards_directory,
                warmup_step_count=1,
                step_count=1,
            )
            context.record_metric(f"{name} {precision} seconds per step", throughput.seconds)
            context.record_metric(f"{name} {precision} tokens/s", throughput.tokens_per_second)
            context.record_metric(f"{name} {precision} training peak MB", throughput.peak_mb)

        lines = Path(directory, "valid.en").read_text().splitlines()
        for beam_size in (1, 12):
            result = run_in_subprocess(time_translation, config.base_path, [lines], beam_size)
            # An untrained model's output has an arbitrary length, so the cost is per token.
            token_count = len(" ".join(result.translations).split()) + len(lines)
            label = f"{name} beam {beam_size}"
            context.record_metric(f"{label} output tokens", token_count)
            context.record_metric(f"{label} ms per token", 1000 * result.seconds / token_count)
            context.record_metric(f"{label} peak MB", result.peak_mb)


def _write_synthetic_corpus(output_directory: Path) -> None:
    """Write a corpus of unique words, since the real ones are too small to fill the vocabulary."""
    for language in ("en", "fr"):
        words = (f"{language}{number}" for number in count())
        for split, line_count in LINE_COUNTS.items():
            lines = (" ".join(islice(words, WORDS_PER_LINE)) + "\n" for _ in range(line_count))
            (output_directory / f"{split}.{language}").write_text("".join(lines))


def _time_pipeline(config: Config) -> tuple[str, dict[str, float]]:
    """Run the pipeline of `config`, and return its shards directory and measurements."""
    from backwords.pipeline.history import read_last_run

    start_time = time.perf_counter()
    run_metrics = run_locally(config)
    metrics = {
        "seconds": time.perf_counter() - start_time,
        "parameters": run_metrics.parameter_count,
        "pipeline peak MB": get_peak_memory_mb(),
        "largest child peak MB": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024,
    }
    return read_last_run(config.workdir, config.metadata).outputs["Tokenizer/ids"].uri, metrics
