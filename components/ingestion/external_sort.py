"""Shuffles more sentence pairs than fit in memory, by an external sort on their hashes.

Each worker writes sorted runs that are divided into buckets of the hash range. A shard is the merge
of some buckets of all runs. The sort also makes duplicates adjacent.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import tensorflow as tf

from backwords.components.ingestion.source_hashes import HASH_RANGE, hash_sources

BUCKET_COUNT = 512


def add_hash_columns(pairs: pa.Table, language_pair: str) -> pa.Table:
    """Return `pairs` with the columns `pair` (`language_pair`), `pair_hash` and `source_hash`."""
    sources = tf.constant(pairs["source"].cast(pa.binary()).to_numpy(), tf.string)
    targets = tf.constant(pairs["target"].cast(pa.binary()).to_numpy(), tf.string)
    joined = tf.strings.join([language_pair, sources, targets], "\n")
    pair_hashes = tf.strings.to_hash_bucket_fast(joined, HASH_RANGE).numpy()
    pairs = pairs.append_column("pair", pa.repeat(language_pair, len(pairs)))
    pairs = pairs.append_column("pair_hash", pa.array(pair_hashes))
    return pairs.append_column("source_hash", pa.array(hash_sources(sources)))


def write_sorted_run(path: str, pairs: pa.Table) -> None:
    """Write `pairs` to `path`, sorted by `pair_hash`, as one Arrow record batch for each bucket."""
    (batch,) = pairs.sort_by("pair_hash").combine_chunks().to_batches()
    bucket_indices = batch["pair_hash"].to_numpy() // (HASH_RANGE // BUCKET_COUNT)
    boundaries = np.searchsorted(bucket_indices, np.arange(BUCKET_COUNT + 1))
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_file(buffer, batch.schema) as writer:
        for start, end in pairwise(boundaries):
            writer.write_batch(batch.slice(start, end - start))
    with tf.io.gfile.GFile(path, "wb") as file:
        file.write(buffer.getvalue().to_pybytes())


def read_buckets(run_paths: list[str], bucket_indices: range) -> pa.Table:
    """Return the pairs in `bucket_indices` of all `run_paths`, sorted by `pair_hash`."""
    batches = []
    for path in run_paths:
        with tf.io.gfile.GFile(path, "rb") as file:
            reader = pa.ipc.open_file(pa.PythonFile(_ArrowFileAdapter(file), "r"))
            batches += [reader.get_batch(index) for index in bucket_indices]
    return pa.Table.from_batches(batches).sort_by("pair_hash")


class _ArrowFileAdapter:
    """Wraps a GFile to add the `closed` attribute that Arrow requires."""

    closed = False

    def __init__(self, file: tf.io.gfile.GFile) -> None:
        self.read = file.read
        self.seek = file.seek
        self.tell = file.tell
        self.close = file.close
