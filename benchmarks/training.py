"""Times training in tokens per second, through the process that the Trainer component starts."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from backwords.components.training.launcher import start_training_process
from backwords.pipeline.config.schema import Config
from backwords.trainer.settings import TrainingJob
from backwords.trainer.utils.system import get_cpu_count
from benchmarks.baselines.eole import Eole
from benchmarks.baselines.records import ModelShape, TokenizedCorpus, TrainingProcess
from benchmarks.context import PRECISIONS, BenchmarkContext, run_in_subprocess
from benchmarks.corpora import get_baseline_corpus, get_prepared_corpus
from benchmarks.interleaved_timing import Throughput, time_interleaved


class TrainingWorkload(NamedTuple):
    """The model and the steps to time."""

    corpus_name: str
    hidden_size: int
    warmup_step_count: int  # in which XLA compiles each batch shape; on Multi30k, one epoch
    step_count: int  # fewer than remain until the next validation, which Eole does not run

    def create_config(self, context: BenchmarkContext, precision: str) -> Config:
        """Return the config that trains this workload in `precision`, on the data of `context`."""
        overrides = {"model.units": self.hidden_size, "training.precision": precision}
        return context.create_config(self.corpus_name, overrides)


WORKLOADS = {
    "train_small": TrainingWorkload("multi30k", 256, warmup_step_count=230, step_count=120),
    "train_large": TrainingWorkload("europarl", 512, warmup_step_count=120, step_count=24),
    "train_attention": TrainingWorkload("multi30k-tok", 256, warmup_step_count=250, step_count=216),
}


def measure_training(context: BenchmarkContext, name: str) -> None:
    """Record in `context` the training speed of both toolkits on the workload `name`."""
    workload = WORKLOADS[name]
    config = workload.create_config(context, PRECISIONS[0])
    shards_directory = get_prepared_corpus(config).shards_directory
    baseline_corpus = get_baseline_corpus(config)
    flop_count = run_in_subprocess(_count_flops, config, shards_directory, workload)
    for precision in PRECISIONS:
        throughputs = run_in_subprocess(
            _time_both_toolkits,
            config=workload.create_config(context, precision),
            workload=workload,
            shards_directory=shards_directory,
            eole=Eole(context.cache_directory),
            baseline_corpus=baseline_corpus,
        )
        for toolkit, throughput in throughputs.items():
            label = f"{name} {toolkit} {precision}"
            context.record_metric(f"{label} tokens/s", throughput.tokens_per_second)
            context.record_metric(f"{label} peak MB", throughput.peak_mb)

        peak_gflops = run_in_subprocess(_measure_peak_gflops, precision)
        context.record_metric(f"{precision} peak GFLOP/s", peak_gflops)
        utilization = flop_count / throughputs["Backwords"].seconds / 1e9 / peak_gflops
        context.record_metric(f"{name} Backwords {precision} utilization", utilization)
        ratio = throughputs["Backwords"].tokens_per_second / throughputs["Eole"].tokens_per_second
        context.record_metric(f"{name} ratio in {precision}", ratio)
        context.ratios.setdefault(name, ratio)


def measure_throughput(
    config: Config, shards_directory: str, *, warmup_step_count: int, step_count: int
) -> Throughput:
    """Time `step_count` steps of `config` on `shards_directory`, after `warmup_step_count`."""
    launcher = _start_training(
        config, shards_directory, warmup_step_count=warmup_step_count, step_count=step_count
    )
    return time_interleaved({"Backwords": launcher})["Backwords"]


def _time_both_toolkits(
    *,
    config: Config,
    workload: TrainingWorkload,
    shards_directory: str,
    eole: Eole,
    baseline_corpus: TokenizedCorpus,
) -> dict[str, Throughput]:
    backwords_launcher = _start_training(
        config,
        shards_directory,
        warmup_step_count=workload.warmup_step_count,
        step_count=workload.step_count,
    )
    eole_launcher = eole.start_timed_training(
        shape=ModelShape(config.model.layers, config.model.units, config.model.attention),
        corpus=baseline_corpus,
        batch_size=config.training.batch_size,
        precision=config.training.precision,
        step_count=workload.step_count,
    )
    return time_interleaved({"Backwords": backwords_launcher, "Eole": eole_launcher})


@contextmanager
def _start_training(
    config: Config, shards_directory: str, *, warmup_step_count: int, step_count: int
) -> Iterator[TrainingProcess]:
    with tempfile.TemporaryDirectory() as directory:
        job = TrainingJob(
            train=f"{shards_directory}/Split-train",
            valid=f"{shards_directory}/Split-valid",
            vocabulary=shards_directory,
            output=directory,
            checkpoints=directory,
            logs=directory,
            model=config.model,
            # The time for which the process is stopped must not trigger a checkpoint.
            training=config.training.model_copy(update={"checkpoint_seconds": 10**6}),
        )
        with start_training_process(job, subprocess.PIPE) as process:
            assert process.stdout
            totals = (json.loads(line)["status"]["words"] for line in process.stdout)
            token_counts = (total - previous for previous, total in pairwise(chain([0], totals)))
            for _ in range(warmup_step_count):
                next(token_counts)
            yield TrainingProcess(process.pid, step_count, token_counts)


def _count_flops(config: Config, shards_directory: str, workload: TrainingWorkload) -> int:
    """Return the FLOPs of the matrix products on unpadded tokens, over the timed steps."""
    from backwords.trainer.data.dataset import ShardedDataset
    from backwords.trainer.tokenizers.vocabulary import Vocabulary

    model = config.model
    vocab_size = len(Vocabulary.load(shards_directory).target)
    sample_size = config.training.softmax_sample or vocab_size
    dataset = ShardedDataset(f"{shards_directory}/Split-train", config.training)
    batches = dataset.iterate_batches(1, config.training.seed, workload.warmup_step_count)
    # The multiplications for one token in one layer, in units of hidden_size ** 2.
    source_cost = (6 if model.bidirectional else 8) + model.attention
    target_cost = 8 + 2 * model.attention
    multiplication_count = 0
    for batch in islice(batches, workload.step_count):
        target_count = int(batch.target_length.sum())
        source_count = int(batch.source_length[batch.target_length > 0].sum())
        layer_cost = (source_count * source_cost + target_count * target_cost) * model.layers
        # A first layer multiplies a token's embedding once, however often the token occurs.
        unique_count = np.unique(batch.source).size + np.unique(batch.target).size
        layer_cost -= 4 * (source_count + target_count - unique_count)
        softmax_size = min(vocab_size, np.unique(batch.target).size + sample_size)
        multiplication_count += layer_cost * model.units**2
        multiplication_count += target_count * model.units * softmax_size
    # Each multiplication has an addition, and the backward pass costs twice the forward pass.
    return 6 * multiplication_count


def _measure_peak_gflops(precision: str) -> float:
    """Return the GFLOP/s of the fastest of twenty large products in `precision`, on all cores."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as in training
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(get_cpu_count())
    size = 2048
    matrix = tf.cast(tf.random.normal((size, size)), precision)
    seconds = []
    for _ in range(20):
        start_time = time.perf_counter()
        tf.matmul(matrix, matrix)
        seconds.append(time.perf_counter() - start_time)
    return 2 * size**3 / min(seconds) / 1e9
