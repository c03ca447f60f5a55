"""Trains and times Eole, the successor of OpenNMT-py."""

import hashlib
import json
import re
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from backwords.trainer.utils.system import get_cpu_count, has_bfloat16_instructions
from benchmarks.baselines.batches import count_tokens, sample_batches, write_batches
from benchmarks.baselines.environment import LoggedProcess, install_requirements
from benchmarks.baselines.eole_config import DTYPES, write_training_config
from benchmarks.baselines.records import (
    DecodingResult,
    ModelShape,
    TokenizedCorpus,
    TrainingProcess,
)

REQUIREMENTS = ("eole==0.6.4", "torch==2.13.0", "aiohttp")
PROGRAMS_DIRECTORY = Path(__file__).resolve().parent / "programs"
STEP_LOG_PATTERN = re.compile(r"\] Step +\d+/")
LONGEST_WARMUP_BATCH_COUNT = 3
# By default glibc returns large blocks to the system, and each step faults them in again.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
# Takes under four minutes on two cores for 4 layers of 256 units.
TRAINING_OPTIONS = {
    "train_steps": 1500,
    "batch_size": 64,
    "bucket_size": 16_384,
    "learning_rate": 0.003,
    "adam_beta2": 0.98,
    "decay_method": "cosine",
    "warmup_steps": 100,
    "max_grad_norm": 1.0,
}


class Eole:
    """Eole, installed under `cache_directory` on first use.

    Without attention and input feeding, its RNN is the paper's model.
    """

    def __init__(self, cache_directory: Path) -> None:
        self._directory = cache_directory.resolve() / "eole"

    @contextmanager
    def start_timed_training(
        self,
        *,
        shape: ModelShape,
        corpus: TokenizedCorpus,
        batch_size: int,
        precision: str,
        step_count: int,
    ) -> Iterator[TrainingProcess]:
        """Train a model of `shape` on `corpus` in `precision`, and yield the warmed-up process.

        The process has `step_count` batches of `batch_size` sentences left to time.
        """
        timed_batches = sample_batches(corpus, batch_size, step_count)
        # The longest batches size its buffers, and its heap grows for some dozens of steps more.
        warmup_batches = sorted(timed_batches, key=count_tokens)[-LONGEST_WARMUP_BATCH_COUNT:]
        warmup_batches += timed_batches[: step_count // 3]
        training_options = {
            "batch_size": batch_size,
            "bucket_size": batch_size,  # the text is already in sorted batches
            "learning_rate": 0.001,
            "train_steps": 10**9,
            "save_checkpoint_steps": 0,
            "compute_dtype": DTYPES[precision],
            # Both forms of bfloat16 reach oneDNN's LSTM; the pure one saves casts and loss scaling.
            "use_amp": precision != "bfloat16",
        }
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            config_path = write_training_config(
                shape=shape,
                corpus=write_batches(warmup_batches + timed_batches, corpus, directory),
                training_options=training_options,
                report_interval=1,
                output_directory=directory,
            )
            with self._start_training(config_path) as process:
                step_logs = filter(STEP_LOG_PATTERN.search, process.read_lines())
                for _ in warmup_batches:
                    next(step_logs)
                finished_steps = zip(timed_batches, step_logs, strict=True)
                token_counts = (count_tokens(batch) for batch, _ in finished_steps)
                yield TrainingProcess(process.pid, step_count, token_counts)

    def train_model(self, shape: ModelShape, corpus: TokenizedCorpus, corpus_name: str) -> Path:
        """Return the directory of a model of `shape` trained on `corpus`.

        The model is cached under `corpus_name`, so other data needs another name.
        """
        cache_key = json.dumps([REQUIREMENTS, shape, TRAINING_OPTIONS, corpus_name], sort_keys=True)
        directory = self._directory / "models" / hashlib.sha256(cache_key.encode()).hexdigest()[:16]
        marker_path = directory / "trained.json"
        if not marker_path.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            precision = "bfloat16" if has_bfloat16_instructions() else "float32"
            config_path = write_training_config(
                shape=shape,
                corpus=corpus,
                training_options={**TRAINING_OPTIONS, "compute_dtype": DTYPES[precision]},
                report_interval=50,
                output_directory=directory,
            )
            self._start_training(config_path).wait_for_success()
            marker_path.write_text(cache_key)
        return directory

    def time_decoding(
        self, predict_config: Mapping[str, object], requests: list[list[str]], thread_count: int
    ) -> DecodingResult:
        """Time `requests` of tokenized lines, with `predict_config` on `thread_count` threads."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            job = {"config": predict_config, "requests": requests}
            (directory / "job.json").write_text(json.dumps(job))
            arguments = [str(PROGRAMS_DIRECTORY / "translate_eole.py"), "job.json", "result.json"]
            self._start_python(arguments, directory, thread_count).wait_for_success()
            result = json.loads((directory / "result.json").read_text())
        seconds = statistics.median(result["seconds"])
        return DecodingResult(seconds, result["peak_mb"], result["translations"])

    def _start_training(self, config_path: Path) -> LoggedProcess:
        arguments = [
            str(PROGRAMS_DIRECTORY / "train_eole.py"),
            "train",
            "-config",
            config_path.name,
        ]
        return self._start_python(arguments, config_path.parent, get_cpu_count())

    def _start_python(
        self, arguments: list[str], working_directory: Path, thread_count: int
    ) -> LoggedProcess:
        python = install_requirements(self._directory / "venv", REQUIREMENTS)
        thread_limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(thread_count))
        environment = thread_limits | MALLOC_ENVIRONMENT
        return LoggedProcess([python, *arguments], working_directory, environment)
