"""The stages of ingestion, as plain functions that `beam_pipeline` connects.

1. `clean_slice` filters one slice of a corpus, and writes its pairs as sorted runs.
2. `plan_shards` checks the totals, writes the evaluation sets, and divides the hash range.
3. `write_shard` merges one part of that range from all runs into a training shard.
4. `write_cleaning_summary` deletes the runs, and writes the dropped pairs and the statistics.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backwords.components.corpora import CorpusSlice, read_slice
from backwords.components.ingestion import holdout
from backwords.components.ingestion.corpus_cleaner import CorpusCleaner
from backwords.components.ingestion.dropped_pairs import (
    DROPPED_PAIRS_FILE,
    PartFile,
    merge_part_files,
)
from backwords.components.ingestion.examples import CLEANING_SUMMARY_FILE, write_examples
from backwords.components.ingestion.external_sort import (
    BUCKET_COUNT,
    add_hash_columns,
    read_buckets,
    write_sorted_run,
)
from backwords.components.ingestion.filters import (
    DUPLICATE,
    HELD_OUT,
    LEAKED,
    FilterStatistics,
    check_retention_rate,
)
from backwords.components.ingestion.manifest import IngestionManifest
from backwords.components.ingestion.source_hashes import (
    clear_hash_cache,
    hash_sources,
    merge_hashes,
    write_training_hashes,
)
from backwords.components.ingestion.splits import EVALUATION_SPLITS, read_regression_sets
from backwords.components.ingestion.swap_detection import SwapDetector
from backwords.components.settings import Corpora
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import remove_path, write_atomically

SORTED_RUN_BYTES = 16 << 20
PAIRS_PER_SHARD = 32_768
SAMPLE_SPLITS = ("train", "valid")
MAX_SAMPLE_EXAMPLES = 1000


class IngestionJob(NamedTuple):
    """The inputs and output locations of one ingestion."""

    corpora: Corpora
    examples_directory: str  # receives all pairs
    sample_directory: str  # receives a few pairs of each of SAMPLE_SPLITS, for StatisticsGen
    constraints: holdout.HoldoutConstraints = holdout.NO_CONSTRAINTS
    cache_key: str = ""

    @property
    def sorted_run_directory(self) -> str:
        """The temporary directory of the external sort."""
        return f"{self.examples_directory}/sorted_runs"


class SliceTask(NamedTuple):
    """One slice of one training corpus, to be cleaned for one language pair."""

    slice_index: int
    language_pair: str
    corpus_path: str
    corpus_slice: CorpusSlice


class ShardTask(NamedTuple):
    """One training shard, to be merged from the sorted runs."""

    shard_index: int
    bucket_indices: range
    sorted_run_paths: list[str]
    excluded_source_hashes: dict[str, np.ndarray]  # by the reason for the exclusion


@dataclass
class PartialResult:
    """The result of one or more tasks. Partial results can be merged in any order."""

    statistics_by_pair: dict[str, FilterStatistics] = field(
        default_factory=lambda: defaultdict(FilterStatistics)
    )
    sorted_run_paths: list[str] = field(default_factory=list)
    dropped_part_paths: list[str] = field(default_factory=list)
    holdout_pools: holdout.HoldoutPools = field(default_factory=dict)
    # The numbers of swapped (True) and other (False) pairs, by language pair and file.
    swap_counts: dict[tuple[str, str], Counter[bool]] = field(
        default_factory=lambda: defaultdict(Counter)
    )


def merge_results(results: Iterable[PartialResult]) -> PartialResult:
    """Return the combination of all `results`, which are not modified."""
    merged = PartialResult()
    for result in results:
        merged.sorted_run_paths += result.sorted_run_paths
        merged.dropped_part_paths += result.dropped_part_paths
        for language_pair, statistics in result.statistics_by_pair.items():
            merged.statistics_by_pair[language_pair].merge_from(statistics)
        holdout.merge_pools(merged.holdout_pools, result.holdout_pools)
        for key, swap_counts in result.swap_counts.items():
            merged.swap_counts[key] += swap_counts
    return merged


def clean_slice(
    task: SliceTask, job: IngestionJob, cleaners: dict[tuple[str, str], CorpusCleaner]
) -> PartialResult:
    """Filter the slice of `task`, write it as sorted runs of `job`, and return the result.

    `cleaners` has a cleaner for each language pair and corpus path.
    """
    result = PartialResult()
    file_names = " and ".join(byte_range.path for byte_range in task.corpus_slice.byte_ranges)
    swap_counts = result.swap_counts[task.language_pair, file_names]
    cleaner = cleaners[task.language_pair, task.corpus_path]
    buffered_tables: list[pa.Table] = []

    def flush_buffer() -> None:
        if not sum(map(len, buffered_tables)):
            return
        pairs = pa.concat_tables(buffered_tables)
        buffered_tables.clear()
        path = f"{job.sorted_run_directory}/{task.slice_index}-{len(result.sorted_run_paths)}"
        write_sorted_run(path, pairs)
        result.sorted_run_paths.append(path)
        pools = holdout.find_eligible_pairs(
            pairs,
            language_pair=task.language_pair,
            corpus_path=task.corpus_path,
            settings=job.corpora.data,
            constraints=job.constraints,
        )
        holdout.merge_pools(result.holdout_pools, pools)

    with closing(PartFile(job.sorted_run_directory, f"1-{task.slice_index:09}")) as part_file:
        statistics = FilterStatistics(listener=part_file.create_listener(task.language_pair))
        for block in read_slice(task.corpus_slice):
            pairs, block_swap_counts = cleaner.clean_block(block, statistics)
            swap_counts.update(block_swap_counts)
            buffered_tables.append(add_hash_columns(pairs, task.language_pair))
            if sum(table.nbytes for table in buffered_tables) >= SORTED_RUN_BYTES:
                flush_buffer()
    flush_buffer()
    result.statistics_by_pair[task.language_pair].merge_from(statistics)
    result.dropped_part_paths.append(part_file.path)
    return result


def plan_shards(
    cleaning_result: PartialResult,
    *,
    job: IngestionJob,
    evaluation_sets: dict[str, pa.Table],
    swap_detectors: dict[str, SwapDetector],
) -> list[ShardTask]:
    """Check `cleaning_result`, write the evaluation splits of `job`, and return the shard tasks.

    `evaluation_sets` has the splits that the config names. InputError is raised if `swap_detectors`
    rejects a file, or if too few pairs were kept.
    """
    for (language_pair, file_names), swap_counts in sorted(cleaning_result.swap_counts.items()):
        swap_detectors[language_pair].check_direction(file_names, swap_counts)
    statistics_by_pair = cleaning_result.statistics_by_pair
    check_retention_rate(statistics_by_pair, job.corpora)
    excluded_hashes = _write_evaluation_splits(cleaning_result.holdout_pools, job, evaluation_sets)

    kept_count = sum(statistics.kept_count for statistics in statistics_by_pair.values())
    shard_count = min(math.ceil(kept_count / PAIRS_PER_SHARD), BUCKET_COUNT)
    boundaries = [BUCKET_COUNT * index // shard_count for index in range(shard_count + 1)]
    return [
        ShardTask(
            shard_index=index,
            bucket_indices=range(start, end),
            sorted_run_paths=cleaning_result.sorted_run_paths,
            excluded_source_hashes=excluded_hashes,
        )
        for index, (start, end) in enumerate(pairwise(boundaries))
    ]


def write_shard(task: ShardTask, job: IngestionJob) -> PartialResult:
    """Write the training shard `task` of `job`, and return the counts of the pairs it dropped."""
    result = PartialResult()
    table = read_buckets(task.sorted_run_paths, task.bucket_indices)
    kept_tables = []
    with closing(PartFile(job.sorted_run_directory, f"2-{task.shard_index:09}")) as part_file:
        for language_pair in job.corpora.pairs:
            statistics = FilterStatistics(listener=part_file.create_listener(language_pair))
            pairs = table.filter(pc.equal(table["pair"], language_pair))
            if job.corpora.data.drop_duplicates:
                duplicate_mask = np.diff(pairs["pair_hash"].to_numpy(), prepend=-1) == 0
                pairs = statistics.drop_pairs(pairs, duplicate_mask, DUPLICATE)
            for reason, hashes in task.excluded_source_hashes.items():
                excluded_mask = np.isin(pairs["source_hash"].to_numpy(), hashes)
                pairs = statistics.drop_pairs(pairs, excluded_mask, reason)
            kept_tables.append(pairs)
            result.statistics_by_pair[language_pair].merge_from(statistics)
    result.dropped_part_paths.append(part_file.path)

    pairs = pa.concat_tables(kept_tables).sort_by("pair_hash")
    if len(pairs):
        write_examples(pairs, job.examples_directory, split="train", shard_index=task.shard_index)
        source_hashes = pairs["source_hash"].to_numpy()
        write_training_hashes(job.examples_directory, task.shard_index, source_hashes)
    if task.shard_index == 0:
        write_examples(pairs[:MAX_SAMPLE_EXAMPLES], job.sample_directory, split="train")
    return result


def write_cleaning_summary(result: PartialResult, job: IngestionJob) -> None:
    """Delete the temporary files of `job`, and write the drops and statistics in `result`."""
    dropped_path = f"{job.examples_directory}/{DROPPED_PAIRS_FILE}"
    merge_part_files(result.dropped_part_paths, dropped_path, job.sorted_run_directory)
    remove_path(job.sorted_run_directory)
    clear_hash_cache()
    check_retention_rate(result.statistics_by_pair, job.corpora)
    summary = {
        language_pair: statistics.to_dict()
        for language_pair, statistics in result.statistics_by_pair.items()
    }
    path = f"{job.examples_directory}/{CLEANING_SUMMARY_FILE}"
    write_atomically(path, json.dumps(summary, sort_keys=True))


def _write_evaluation_splits(
    pools: holdout.HoldoutPools, job: IngestionJob, evaluation_sets: dict[str, pa.Table]
) -> dict[str, np.ndarray]:
    """Write the manifest, and the validation and test splits from `evaluation_sets` or `pools`.

    Return the hashes of the sources that must stay out of training, by reason.
    """
    regression_sets = read_regression_sets(job.corpora)
    regression_hashes = merge_hashes(
        hash_sources(test_set.sources)
        for test_sets in regression_sets.values()
        for test_set in test_sets.values()
    )
    excluded_hashes = {LEAKED: regression_hashes, HELD_OUT: job.constraints.reserved_hashes}
    held_out_hashes = job.constraints.reserved_hashes
    for split in EVALUATION_SPLITS:
        is_held_out = split not in evaluation_sets
        pairs = _hold_out_split(pools, split, job) if is_held_out else evaluation_sets[split]
        write_examples(pairs, job.examples_directory, split=split)
        if split in SAMPLE_SPLITS:
            write_examples(pairs[:MAX_SAMPLE_EXAMPLES], job.sample_directory, split=split)
        hashes = pairs["source_hash"].to_numpy()
        if split == "valid" and is_held_out:
            held_out_hashes = merge_hashes([held_out_hashes, hashes])
        reason = HELD_OUT if is_held_out else LEAKED
        excluded_hashes[reason] = merge_hashes([excluded_hashes[reason], hashes])

    manifest = IngestionManifest(
        cache_key=job.cache_key,
        is_validation_held_out="valid" not in evaluation_sets,
        held_out_hashes=held_out_hashes.tolist(),
        corpus_hashes={
            language_pair: holdout.group_by_corpus(pools, language_pair, job.corpora)
            for language_pair in job.corpora.pairs
        },
        regression_sets=regression_sets,
    )
    manifest.save(job.examples_directory)
    if not job.corpora.data.drop_leaked:
        del excluded_hashes[LEAKED]
    return excluded_hashes


def _hold_out_split(pools: holdout.HoldoutPools, split: str, job: IngestionJob) -> pa.Table:
    tables = [holdout.select_split(pools, split, pair) for pair in job.corpora.pairs]
    if split == "valid" and not all(map(len, tables)):
        cause = "is too small"
        if job.constraints.trained_hashes_path:
            cause = "has too few sources that the served version did not train on"
        raise InputError(
            f"data.train ({', '.join(job.corpora.data.train)}) {cause} to hold out a validation "
            "set. Set data.valid, or pass --valid."
        )
    return pa.concat_tables(tables)
