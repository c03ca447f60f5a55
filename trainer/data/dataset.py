"""Length-bucketed batches of sentence pairs.

The order depends only on the seed and the step, so a checkpoint need not store an iterator state.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from backwords.trainer.data.shards import Shard, ShardIndexEntry, load_index, load_shard
from backwords.trainer.models.seq2seq import Batch
from backwords.trainer.settings import TrainingSettings
from backwords.trainer.tokenizers.constants import EOS_ID

# Token-based batching uses only these batch sizes, because XLA recompiles for each one.
ALLOWED_BATCH_SIZES = np.array([1, 2, *(size << shift for shift in range(20) for size in (4, 6))])


class LengthBucket(NamedTuple):
    """The sentence pairs of one training step."""

    pair_indices: np.ndarray  # indices into the shard
    batch_size: int  # includes the padding rows


class ShardedDataset:
    """The shards in `directory`, which are loaded one at a time and batched by `settings`.

    One batch holds all pairs of a step, including those of every accumulated micro-batch.
    """

    def __init__(self, directory: str, settings: TrainingSettings) -> None:
        self.directory = directory
        self.settings = settings
        self.entries = load_index(directory)
        self._shard_step_counts = [self._count_steps(entry) for entry in self.entries]
        self.steps_per_epoch = sum(self._shard_step_counts)

    def iterate_batches(
        self, partition_count: int, seed: int = 0, start_step: int = 0
    ) -> Iterator[Batch]:
        """Yield batches indefinitely from index `start_step`, shuffling each epoch by `seed`.

        Each batch is padded to a multiple of `partition_count` rows.
        """
        first_epoch, steps_to_skip = divmod(start_step, self.steps_per_epoch)
        for epoch in count(first_epoch):
            shard_order = np.random.default_rng((seed, epoch)).permutation(len(self.entries))
            for shard_index in shard_order:
                step_count = self._shard_step_counts[shard_index]
                if steps_to_skip < step_count:
                    shard = load_shard(self.directory, self.entries[shard_index])
                    rng = np.random.default_rng((seed, epoch, shard_index + 1))
                    buckets = bucket_by_length(shard, self.settings, rng)[steps_to_skip:]
                    buckets = [_pad_bucket(bucket, partition_count) for bucket in buckets]
                    yield from build_padded_batches(shard, buckets)
                steps_to_skip = max(0, steps_to_skip - step_count)

    def count_target_tokens(self, vocab_size: int) -> np.ndarray:
        """Return the target token counts [`vocab_size`] of one shard, a sample of the corpus."""
        shard = load_shard(self.directory, self.entries[0])
        return np.bincount(shard.target, minlength=vocab_size)

    def _count_steps(self, entry: ShardIndexEntry) -> int:
        if self.settings.batch_words:
            shard = load_shard(self.directory, entry)
            return len(bucket_by_length(shard, self.settings, np.random.default_rng(0)))
        return math.ceil(entry.pair_count / (self.settings.batch_size * self.settings.accumulate))


def bucket_by_length(
    shard: Shard, settings: TrainingSettings, rng: np.random.Generator
) -> list[LengthBucket]:
    """Return the pairs of `shard` in buckets of similar length, sized by `settings`.

    `rng` breaks ties between equal lengths and shuffles the buckets.
    """
    # Source lengths ascend and descend alternately, so that they also stay similar in a bucket
    # that spans two target lengths.
    source_keys = np.where(shard.target_length % 2, -shard.source_length, shard.source_length)
    remaining = np.lexsort((rng.random(len(source_keys)), source_keys, -shard.target_length))
    buckets = []
    while len(remaining):
        max_length = shard.target_length[remaining[0]]
        micro_batch_size = _get_micro_batch_size(settings, max_length, len(remaining))
        batch_size = micro_batch_size * settings.accumulate
        buckets.append(LengthBucket(remaining[:batch_size], batch_size))
        remaining = remaining[batch_size:]
    return [buckets[index] for index in rng.permutation(len(buckets))]


def build_padded_batches(shard: Shard, buckets: Iterable[LengthBucket]) -> Iterator[Batch]:
    """Yield a padded, time-major batch of the pairs of `shard` for each of `buckets`."""
    sources = _ConcatenatedSequences(shard.source, shard.source_length)
    targets = _ConcatenatedSequences(shard.target, shard.target_length)
    for bucket in buckets:
        source_ids, source_lengths = sources.gather_padded(bucket)
        target_ids, target_lengths = targets.gather_padded(bucket)
        language_token_ids = np.resize(shard.tag[bucket.pair_indices], (1, bucket.batch_size))
        yield Batch(
            source=source_ids,
            # cuDNN rejects an empty sequence, so the source of a padding row is one EOS.
            source_length=source_lengths.clip(1),
            target=np.vstack([language_token_ids, target_ids]),
            target_length=target_lengths,
        )


class _ConcatenatedSequences:
    """The source or target side of a shard."""

    def __init__(self, token_ids: np.ndarray, lengths: np.ndarray) -> None:
        self._token_ids = token_ids
        self._lengths = lengths
        self._offsets = np.cumsum(lengths) - lengths

    def gather_padded(self, bucket: LengthBucket) -> tuple[np.ndarray, np.ndarray]:
        """Return the token ids [T, B] and the lengths [B] of the sequences in `bucket`."""
        row_padding = (0, bucket.batch_size - len(bucket.pair_indices))
        offsets = np.pad(self._offsets[bucket.pair_indices], row_padding)
        lengths = np.pad(self._lengths[bucket.pair_indices], row_padding)
        positions = np.arange(lengths.max())[:, None]
        token_ids = self._token_ids.take(offsets + positions, mode="clip")
        return np.where(positions < lengths, token_ids, EOS_ID), lengths


def _get_micro_batch_size(settings: TrainingSettings, max_length: int, remaining_count: int) -> int:
    """Return the micro-batch size for `remaining_count` targets of up to `max_length` tokens."""
    if not settings.batch_words:
        return settings.batch_size
    sizes = ALLOWED_BATCH_SIZES
    largest_within_budget = sizes[sizes <= max(1, settings.batch_words // max_length)][-1]
    smallest_sufficient = sizes[sizes * settings.accumulate >= remaining_count][0]
    return int(min(largest_within_budget, smallest_sufficient))


def _pad_bucket(bucket: LengthBucket, multiple: int) -> LengthBucket:
    return bucket._replace(batch_size=math.ceil(bucket.batch_size / multiple) * multiple)
