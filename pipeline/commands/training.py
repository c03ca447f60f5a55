"""The commands that prepare data and train a model: demo, init, run, compare and preview."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backwords.pipeline.exits import REJECTED_EXIT_STATUS
from backwords.pipeline.startup import redirect_stderr_descriptor
from backwords.trainer.utils.errors import InputError

if TYPE_CHECKING:
    from backwords.pipeline.config.schema import Config

CONFIG_FILE = "backwords.yaml"
TEMPLATES_BY_FILE = {CONFIG_FILE: CONFIG_FILE, "pipeline.py": "pipeline.py.txt"}
DATA_SPLITS = ("train", "valid", "test")
DEMO_SETTINGS = {
    "pair": "en-fr",
    "model": {"layers": 2, "units": 96},
    "training": {"epochs": 20, "batch_size": 64, "learning_rate": 0.008, "dropout": 0.05},
}

SET_OPTION = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a setting, as in model.layers=2. Repeatable.",
)
CONFIG_PARAMETERS = [
    click.argument("config_path", metavar="[CONFIG]", required=False),
    click.option(
        "--preset", metavar="NAME", help="Preset: small (default), attention, large or paper."
    ),
    click.option("--pair", multiple=True, metavar="en-fr", help="Language pair. Repeatable."),
    click.option(
        "--train",
        multiple=True,
        metavar="CORPUS",
        help="Training corpus: a path prefix, file, directory, glob or corpus name. Repeatable.",
    ),
    click.option("--valid", metavar="CORPUS", help="Validation set. Default: held out of --train."),
    click.option("--test", metavar="CORPUS", help="Test set. Default: held out of --train."),
    click.option("--workdir", metavar="DIR", help="Work directory. Default: work."),
    SET_OPTION,
]


def add_config_parameters(command: Callable) -> Callable:
    """Return `command` decorated with the Click parameters that `build_config` accepts."""
    for decorator in reversed(CONFIG_PARAMETERS):
        command = decorator(command)
    return command


def build_config(config_path: str | None, assignments: Sequence[str], **flags: Any) -> "Config":
    """Return the config at `config_path`, overridden by `flags` and then by `assignments`.

    Without `config_path` and the flag `train`, the current directory's backwords.yaml is read.
    """
    from backwords.pipeline.config.loader import (
        check_required_settings,
        load_config,
        parse_assignments,
    )

    if config_path is None and not flags.get("train") and Path(CONFIG_FILE).exists():
        config_path = CONFIG_FILE
    overrides = {}
    for name, value in flags.items():
        if value:
            key = f"data.{name}" if name in DATA_SPLITS else name
            overrides[key] = list(value) if isinstance(value, tuple) else value
    config = load_config(config_path, overrides | parse_assignments(assignments))
    check_required_settings(config)
    return config


def run_and_summarize(config: "Config") -> int:
    """Run the pipeline of `config`, print its summary, and return the exit status."""
    from backwords.pipeline.runners.local import run_locally
    from backwords.pipeline.runners.summary import format_summary

    metrics = run_locally(config)
    click.echo(format_summary(config, metrics))
    return 0 if metrics.blessed else REJECTED_EXIT_STATUS


@click.command()
@click.option("--workdir", default="demo", metavar="DIR", help="Work directory. Default: demo.")
def demo(workdir: str) -> int:
    """Train on a synthetic corpus, with no download."""
    from backwords.pipeline.commands.demo_corpus import write_demo_corpus
    from backwords.pipeline.config.loader import load_config
    from backwords.pipeline.runners.workdir import check_workdir

    check_workdir(workdir)
    corpus_directory = Path(workdir, "phrasebook")
    write_demo_corpus(corpus_directory)
    click.echo(
        f"Wrote a synthetic English-French corpus to {corpus_directory}. It is generated from a "
        "small grammar, so its scores do not predict quality on real text. No test sentence is in "
        "the training set.",
        err=True,
    )
    data = {split: str(corpus_directory / split) for split in DATA_SPLITS}
    return run_and_summarize(load_config(None, DEMO_SETTINGS | {"workdir": workdir, "data": data}))


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Write a commented backwords.yaml and a pipeline.py into DIRECTORY."""
    for file_name in TEMPLATES_BY_FILE:
        if os.path.lexists(directory / file_name):
            raise InputError(
                f"{directory / file_name} exists already. Move it, or name another directory."
            )
    directory.mkdir(parents=True, exist_ok=True)
    for file_name, template_name in TEMPLATES_BY_FILE.items():
        template = files("backwords.pipeline") / "templates" / template_name
        (directory / file_name).write_bytes(template.read_bytes())
    config_path = directory / CONFIG_FILE
    click.echo(f"Set `data.train` in {config_path}, then pass that file to `backwords run`.")


@click.command()
@add_config_parameters
def run(**config_options: Any) -> int:
    """Train a model, and push it if it is no worse than the served version.

    CONFIG is a YAML file; without --train it defaults to backwords.yaml. The exit status is 3 if
    the gate rejects the model.
    """
    return run_and_summarize(build_config(**config_options))


@click.command()
@add_config_parameters
@click.option("--vary", required=True, metavar="KEY=A,B", help="The setting and its values.")
def compare(vary: str, assignments: tuple[str, ...], **config_options: Any) -> None:
    """Run once for each value of a setting, and print a table. No model is pushed."""
    from backwords.pipeline.runners.local import compare_runs

    key, _, values = vary.partition("=")
    if "," not in values:
        raise InputError("--vary needs a key and two or more values, as in model.layers=1,2,4.")
    configs_by_value = {
        value: build_config(assignments=[*assignments, f"{key}={value}"], **config_options)
        for value in values.split(",")
    }
    click.echo(compare_runs(key, configs_by_value))


@click.command()
@click.argument("corpus")
@click.option("--pair", required=True, metavar="en-fr", help="Language pair.")
@click.option("--dropped", metavar="FILE", help="Write the dropped pairs and their reasons as TSV.")
@SET_OPTION
def preview(corpus: str, pair: str, dropped: str | None, assignments: tuple[str, ...]) -> None:
    """Print the pairs of CORPUS that pass the filters as TSV, then the filter statistics."""
    config = build_config(None, assignments, pair=pair, train=corpus)
    with redirect_stderr_descriptor() as terminal:
        from backwords.components.ingestion.preview import preview_corpus

        print(preview_corpus(config.corpora, sys.stdout, dropped), file=terminal)


COMMANDS = [demo, init, run, compare, preview]
