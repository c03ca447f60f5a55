"""Times Europarl from files to token ids, against TFX's stock components and at two sizes."""

import csv
import lzma
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.baselines.environment import get_peak_memory_mb
from benchmarks.context import BenchmarkContext, run_in_subprocess
from benchmarks.corpora import prepare_corpus
from benchmarks.training import measure_throughput

VOCAB_SIZE = 16_000


def measure_ingestion(context: BenchmarkContext, name: str) -> None:
    """Record ingestion time and memory in `context`, and the ratio to stock TFX under `name`."""
    with tempfile.TemporaryDirectory(dir=context.cache_directory) as temporary_directory:
        directory = Path(temporary_directory)
        run_in_subprocess(_write_plain_corpora, context.data_directory / "europarl", directory)
        for size in ("tenth", "all"):
            overrides = {"data.train": f"{directory}/{size}", "workdir": f"{directory}/work-{size}"}
            config = context.create_config("europarl", overrides)
            prepared = run_in_subprocess(prepare_corpus, config)
            context.record_metric(f"ingest {size} Backwords seconds", prepared.seconds)
            context.record_metric(f"ingest {size} Backwords peak MB", prepared.peak_mb)
            throughput = run_in_subprocess(
                measure_throughput,
                config,
                prepared.shards_directory,
                warmup_step_count=20,
                step_count=20,
            )
            context.record_metric(f"train on {size} tokens/s", throughput.tokens_per_second)
            context.record_metric(f"train on {size} peak MB", throughput.peak_mb)
        stock_seconds, stock_peak_mb = run_in_subprocess(_time_stock_components, directory)
    context.record_metric("ingest all stock TFX seconds", stock_seconds)
    context.record_metric("ingest all stock TFX peak MB", stock_peak_mb)
    context.ratios[name] = stock_seconds / prepared.seconds


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
    """Return token ids for `inputs` in TFX's Transform, without filtering or reversing them."""
    import tensorflow_transform as tft

    from backwords.trainer.tokenizers.pretokenizer import normalize_text, split_tokens

    outputs = {}
    for side, lines in inputs.items():
        tokens = split_tokens(normalize_text(lines[:, 0]))
        outputs[side] = tft.compute_and_apply_vocabulary(tokens, top_k=VOCAB_SIZE)
    return outputs


def _write_plain_corpora(europarl_directory: Path, output_directory: Path) -> None:
    """Write uncompressed input: line-aligned files for Backwords, and CSV for CsvExampleGen."""
    sides = []
    for language in ("en", "fr"):
        content = lzma.decompress((europarl_directory / f"train.{language}.xz").read_bytes())
        lines = content.decode().split("\n")
        for size, subset in (("all", lines), ("tenth", lines[: len(lines) // 10])):
            (output_directory / f"{size}.{language}").write_text("\n".join(subset), "utf-8")
        sides.append(lines)
    (output_directory / "csv").mkdir()
    with (output_directory / "csv/pairs.csv").open("w", encoding="utf-8", newline="") as file:
        pairs = (pair for pair in zip(*sides, strict=True) if all(pair))
        csv.writer(file).writerows([("source", "target"), *pairs])


def _time_stock_components(directory: Path) -> tuple[float, float]:
    """Return the seconds and peak MB of CsvExampleGen and Transform on the CSV in `directory`."""
    from tfx import v1 as tfx

    constraints = "type: BYTES presence { min_fraction: 1 } shape { dim { size: 1 } }"
    features = (f'feature {{ name: "{side}" {constraints} }}' for side in ("source", "target"))
    (directory / "schema.pbtxt").write_text(" ".join(features))
    example_gen = tfx.components.CsvExampleGen(
        input_base=str(directory / "csv"),
        output_config=tfx.proto.Output(
            split_config={"splits": [{"name": "train", "hash_buckets": 1}]}
        ),
    )
    schema_gen = tfx.components.ImportSchemaGen(str(directory / "schema.pbtxt"))
    transform = tfx.components.Transform(
        examples=example_gen.outputs["examples"],
        schema=schema_gen.outputs["schema"],
        preprocessing_fn=f"{__name__}.preprocessing_fn",
        disable_statistics=True,
        disable_analyzer_cache=True,
    )
    connection_config = tfx.orchestration.metadata.sqlite_metadata_connection_config(
        f"{directory}/stock.db"
    )
    pipeline = tfx.dsl.Pipeline(
        pipeline_name="stock",
        pipeline_root=f"{directory}/stock",
        metadata_connection_config=connection_config,
        components=[example_gen, schema_gen, transform],
        beam_pipeline_args=["--runner=FnApiRunner", "--sdk_container_image=unused"],
    )
    start_time = time.perf_counter()
    tfx.orchestration.LocalDagRunner().run(pipeline)
    return time.perf_counter() - start_time, get_peak_memory_mb()
