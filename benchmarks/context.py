"""State that all benchmarks share, and a fresh process for each measurement."""

import gzip
import multiprocessing
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from backwords.pipeline.config.loader import load_config
from backwords.pipeline.config.schema import Config
from backwords.pipeline.runners.local import run_locally
from backwords.pipeline.startup import disable_cloud_metadata_lookup, redirect_stderr_descriptor
from backwords.trainer.utils.system import has_bfloat16_instructions

Result = TypeVar("Result")
PRECISIONS = ("bfloat16", "float32") if has_bfloat16_instructions() else ("float32",)
# The training, validation and test sets of each corpus, relative to the data directory.
CORPUS_SPLITS = {
    "multi30k": ("multi30k/train", "multi30k/val", "multi30k/test2016"),
    "multi30k-tok": ("multi30k/tok/train", "multi30k/tok/val", "multi30k/tok/test2016"),
    "europarl": ("europarl/train", "newstest/newstest2013", "newstest/newstest2014"),
}


@dataclass
class BenchmarkContext:
    """The inputs of a benchmark run, and the results so far."""

    data_directory: Path  # the public corpora
    cache_directory: Path  # baselines, trained models and temporary files
    model_paths: dict[str, str] = field(default_factory=dict)  # by corpus name
    ratios: dict[str, float] = field(default_factory=dict)  # by benchmark name
    metrics: dict[str, float] = field(default_factory=dict)

    def record_metric(self, name: str, value: float) -> float:
        """Store and print `value` under `name`, and return it."""
        self.metrics[name] = round(value, 4)
        print(f"{name:<58} {value:>12,.3f}", file=sys.stderr, flush=True)
        return value

    def read_lines(self, relative_path: str, line_count: int) -> list[str]:
        """Return the first `line_count` lines of a gzipped file in the data directory."""
        content = gzip.decompress((self.data_directory / relative_path).read_bytes())
        return content.decode().split("\n")[:line_count]

    def create_config(self, corpus_name: str, overrides: Mapping[str, Any] | None = None) -> Config:
        """Return the config that trains on `corpus_name`, with the dotted keys of `overrides`."""
        train, valid, test = CORPUS_SPLITS[corpus_name]
        defaults = {
            "pair": "en-fr",
            "preset": "attention" if corpus_name == "multi30k-tok" else "small",
            "workdir": str(self.cache_directory / corpus_name),
            "data.train": str(self.data_directory / train),
            "data.valid": str(self.data_directory / valid),
            "data.test": str(self.data_directory / test),
        }
        return load_config(None, {**defaults, **(overrides or {})})

    def get_trained_model(self, corpus_name: str = "multi30k") -> str:
        """Return the path of a model of `corpus_name`, and train it unless it is cached."""
        if corpus_name not in self.model_paths:
            config = self.create_config(corpus_name, {"gate.enabled": False})
            run_in_subprocess(_train_model, config)
            self.model_paths[corpus_name] = config.base_path
        return self.model_paths[corpus_name]


def run_in_subprocess(function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    """Return `function(*args, **kwargs)` from a new process, to isolate its threads and memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_call_without_stderr, function, *args, **kwargs).result()


def _train_model(config: Config) -> None:
    run_locally(config)  # unpickling its result would import TensorFlow into the parent process


def _call_without_stderr(function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    disable_cloud_metadata_lookup()
    with redirect_stderr_descriptor():
        return function(*args, **kwargs)
