"""Times the commands: their start-up, and their work on small and large input."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.context import BenchmarkContext
from benchmarks.decoding import CAPTIONS_PATH

EXECUTABLE = str(Path(sys.executable).with_name("backwords"))
NEWS_LINE_COUNTS = (1, 300, 3000)
NBEST_SIZE = 10


def measure_startup(context: BenchmarkContext, name: str) -> None:
    """Record in `context` the time of the commands' cheapest uses, under the label `name`."""
    model_path = context.get_trained_model()
    lines = context.read_lines(CAPTIONS_PATH, 1000)
    tmx_path = str(context.data_directory / "formats/tico19.en-fr.tmx.xz")
    with tempfile.TemporaryDirectory(dir=context.cache_directory) as directory:
        timings = {
            "--help": _time_command(["--help"], repeat_count=5),
            "translate 1 line": _time_command(["translate", model_path], lines[:1], repeat_count=3),
            "translate 1,000 lines": _time_command(["translate", model_path], lines),
            "translate 10,000 lines": _time_command(["translate", model_path], lines * 10),
            "preview 3,071 pairs of TMX": _time_command(["preview", tmx_path, "--pair=en-fr"]),
            "demo": _time_command(["demo", "--workdir", directory]),
            "cached run": _time_command(["demo", "--workdir", directory]),
            "history": _time_command(["history", directory]),
            "init": _time_command(["init", f"{directory}/new"]),
        }
    for label, seconds in timings.items():
        context.record_metric(f"{name} {label} seconds", seconds)


def measure_commands(context: BenchmarkContext, name: str) -> None:
    """Record in `context` the time of each inference command, under the label `name`.

    The input is news, on which no setting was tuned.
    """
    model_path = context.get_trained_model("multi30k-tok")
    with tempfile.TemporaryDirectory(dir=context.cache_directory) as directory:
        corpus = f"{directory}/news"
        source_path = f"{corpus}.en"
        target_path = f"{corpus}.fr"
        nbest_path = f"{corpus}.nbest"
        command_arguments = {
            "translate": [],
            "score": [source_path, target_path],
            "align": [source_path, target_path],
            "embed": ["--output", f"{directory}/vectors.npy"],
            "evaluate": [corpus],
            "rescore": [source_path, nbest_path],
        }
        for line_count in NEWS_LINE_COUNTS:
            sources = context.read_lines("newstest/newstest2013.en.gz", line_count)
            targets = context.read_lines("newstest/newstest2013.fr.gz", line_count)
            Path(source_path).write_text("\n".join(sources), "utf-8")
            Path(target_path).write_text("\n".join(targets), "utf-8")
            Path(nbest_path).write_text("\n".join(_create_nbest_lines(targets)), "utf-8")
            for command, arguments in command_arguments.items():
                seconds = _time_command([command, model_path, *arguments], sources)
                context.record_metric(f"{name} {command} {line_count} lines seconds", seconds)


def _create_nbest_lines(references: list[str]) -> list[str]:
    """Return lists in Moses' format, of each reference and its successively shorter prefixes."""
    lines = []
    for index, reference in enumerate(references):
        words = reference.split()
        for removed_count in range(NBEST_SIZE):
            prefix = " ".join(words[: max(0, len(words) - removed_count)])
            lines.append(f"{index} ||| {prefix} ||| F= 0 ||| 0")
    return lines


def _time_command(
    arguments: list[str], input_lines: Sequence[str] = (), repeat_count: int = 1
) -> float:
    standard_input = "\n".join(input_lines).encode()
    seconds = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        command = [EXECUTABLE, *arguments]
        subprocess.run(command, input=standard_input, capture_output=True, check=True)
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds)
