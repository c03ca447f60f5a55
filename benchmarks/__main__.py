"""The benchmark command: python -m benchmarks [--json] [NAME]..."""

import json
import pkgutil
from collections.abc import Callable
from pathlib import Path

import click

from backwords.pipeline.startup import redirect_stderr_descriptor
from benchmarks import decoding, training
from benchmarks.commands import measure_commands, measure_startup
from benchmarks.context import BenchmarkContext
from benchmarks.ingestion import measure_ingestion
from benchmarks.paper_size import measure_paper_size
from benchmarks.text_integrity import measure_catalogs, measure_paragraphs

ROOT = Path(__file__).resolve().parents[1]
DIRECTORY = click.Path(file_okay=False, resolve_path=True, path_type=Path)
Benchmark = Callable[[BenchmarkContext, str], None]


def import_lazily(qualified_name: str) -> Benchmark:
    """Return the benchmark `qualified_name`, to be imported when it is called.

    Every measuring subprocess imports this module, which must therefore not import TensorFlow.
    """

    def run_benchmark(context: BenchmarkContext, name: str) -> None:
        with redirect_stderr_descriptor():
            benchmark = pkgutil.resolve_name(qualified_name)
        benchmark(context, name)

    return run_benchmark


BENCHMARKS: dict[str, Benchmark] = {
    **dict.fromkeys(training.WORKLOADS, training.measure_training),
    **dict.fromkeys(decoding.WORKLOADS, decoding.measure_decoding),
    "ingest": measure_ingestion,
    "cleaning": import_lazily("benchmarks.cleaning:measure_cleaning"),
    "catalogs": measure_catalogs,
    "paragraphs": measure_paragraphs,
    "paper_size": measure_paper_size,
    "startup": measure_startup,
    "commands": measure_commands,
    "serving": import_lazily("benchmarks.serving:measure_serving"),
    "serving_isolation": import_lazily("benchmarks.serving_isolation:measure_serving_isolation"),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--json", "as_json", is_flag=True, help="Print the ratios and figures as JSON.")
@click.option(
    "--data", type=DIRECTORY, default=ROOT.parent / "shared/data", help="The corpus directory."
)
@click.option(
    "--cache", type=DIRECTORY, default=ROOT / ".benchmarks", help="Holds baselines and models."
)
@click.option("--model", help="A `small` model trained on Multi30k. Default: train one.")
@click.option("--attention-model", help="An `attention` model trained on multi30k/tok.")
@click.option("--europarl-model", help="A model trained on Europarl.")
def main(
    names: tuple[str, ...],
    as_json: bool,
    data: Path,
    cache: Path,
    model: str | None,
    attention_model: str | None,
    europarl_model: str | None,
) -> None:
    """Run the benchmarks NAMES, or all of them, beside Eole. Run nothing else meanwhile."""
    if not (data / "multi30k").is_dir():
        raise click.ClickException(f"--data {data} has no multi30k/. See docs/performance.md.")
    cache.mkdir(parents=True, exist_ok=True)
    context = BenchmarkContext(data, cache)
    if model:
        context.model_paths["multi30k"] = model
    if attention_model:
        context.model_paths["multi30k-tok"] = attention_model
    if europarl_model:
        context.model_paths["europarl"] = europarl_model

    for name in names or BENCHMARKS:
        BENCHMARKS[name](context, name)

    ratios = {name: round(ratio, 2) for name, ratio in context.ratios.items()}
    if as_json:
        print(json.dumps({"ratios": ratios, "figures": context.metrics}, indent=1))
    else:
        for name, ratio in ratios.items():
            print(f"{name:<24} {ratio:.2f}x")


if __name__ == "__main__":
    main()
