from collections import Counter
from itertools import islice

import numpy as np
import pytest

from backwords.trainer.data.dataset import ShardedDataset, bucket_by_length
from backwords.trainer.data.shards import load_index, load_shard
from backwords.trainer.settings import TrainingSettings


@pytest.fixture(
    params=[TrainingSettings(batch_size=16), TrainingSettings(batch_words=24, accumulate=2)],
    ids=["sentence_batches", "token_batches"],
)
def dataset(request, shards_directory):
    return ShardedDataset(str(shards_directory / "train"), request.param)


@pytest.fixture
def padded_token_counts(make_random_shard):
    """The padded target size of each batch when batch_words is 1000."""
    shard = make_random_shard(5000, max_length=60)
    buckets = bucket_by_length(shard, TrainingSettings(batch_words=1000), np.random.default_rng(0))
    return [
        bucket.batch_size * shard.target_length[bucket.pair_indices].max() for bucket in buckets
    ]


def read_targets(batches, batch_count):
    """Return the unpadded targets of each of the next `batch_count` batches."""
    batch_targets = []
    for batch in islice(batches, batch_count):
        rows = zip(batch.target[1:].T, batch.target_length, strict=True)
        batch_targets.append([tuple(row[:length]) for row, length in rows if length])
    return batch_targets


def test_each_epoch_contains_every_pair_once(dataset):
    expected = Counter()
    for entry in load_index(dataset.directory):
        shard = load_shard(dataset.directory, entry)
        expected.update(map(tuple, np.split(shard.target, np.cumsum(shard.target_length)[:-1])))
    batches = dataset.iterate_batches(16)
    for _ in range(2):
        epoch = read_targets(batches, dataset.steps_per_epoch)
        assert Counter(target for batch in epoch for target in batch) == expected


def test_consecutive_epochs_differ_in_order(dataset):
    batches = dataset.iterate_batches(16)
    first_epoch = read_targets(batches, dataset.steps_per_epoch)
    second_epoch = read_targets(batches, dataset.steps_per_epoch)
    assert first_epoch != second_epoch


def test_start_step_resumes_the_uninterrupted_order(dataset):
    expected = read_targets(dataset.iterate_batches(16, seed=3), 14)
    for start_step in range(12):
        actual = read_targets(dataset.iterate_batches(16, seed=3, start_step=start_step), 2)
        assert actual == expected[start_step : start_step + 2]


def test_target_lengths_in_a_bucket_differ_by_at_most_one(make_random_shard):
    shard = make_random_shard(2000, max_length=30)
    buckets = bucket_by_length(shard, TrainingSettings(batch_size=32), np.random.default_rng(0))
    assert max(np.ptp(shard.target_length[bucket.pair_indices]) for bucket in buckets) <= 1


def test_token_batches_never_exceed_batch_words(padded_token_counts):
    assert max(padded_token_counts) <= 1000


def test_token_batches_use_most_of_batch_words(padded_token_counts):
    assert np.mean(padded_token_counts) > 750
