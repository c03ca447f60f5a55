"""Sets of source sentences, as sorted arrays of their hashes: 8 bytes for each source."""

import threading
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import tensorflow as tf

from backwords.components.ingestion.source_folding import FOLDABLE_SOURCE_PATTERN, fold_source_lines
from backwords.trainer.utils.file_io import list_directory, read_bytes, write_atomically

# Gate records store these hashes, so neither the hash function nor its range may change.
HASH_RANGE = 2**62
HASH_DTYPE = np.dtype("<i8")
TRAINING_HASHES_DIRECTORY = "trained_sources"  # in the Examples artifact; one file for each shard

_CACHE_LOCK = threading.Lock()


def hash_sources(sources: list[str] | tf.Tensor) -> np.ndarray:
    """Return the hash of each normalized sentence of `sources`, in order, [N].

    Sentences that the tokenizer folds to the same text have the same hash.
    """
    source_tensor = tf.convert_to_tensor(sources, tf.string)
    hashes = tf.strings.to_hash_bucket_fast(source_tensor, HASH_RANGE).numpy()
    indices = np.flatnonzero(tf.strings.regex_full_match(source_tensor, FOLDABLE_SOURCE_PATTERN))
    if len(indices):
        folded_sources = fold_source_lines(tf.gather(source_tensor, indices).numpy().tolist())
        hashes[indices] = tf.strings.to_hash_bucket_fast(folded_sources, HASH_RANGE).numpy()
    return hashes


def merge_hashes(arrays: Iterable[np.ndarray | list[int]]) -> np.ndarray:
    """Return the sorted, distinct hashes of all `arrays`."""
    merged = np.concatenate(
        [np.empty(0, HASH_DTYPE), *(np.asarray(array, HASH_DTYPE) for array in arrays)]
    )
    merged.sort()  # in-place: np.unique would hold another copy
    is_first = np.ones(len(merged), bool)
    is_first[1:] = merged[1:] != merged[:-1]
    return merged[is_first]


def is_member(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    """Return whether each of `hashes` is in `sorted_hashes`, [N], by binary search."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    indices = np.searchsorted(sorted_hashes, hashes).clip(max=len(sorted_hashes) - 1)
    return sorted_hashes[indices] == hashes


def write_hashes(path: str, hashes: np.ndarray) -> None:
    """Write `hashes` to `path` as little-endian 64-bit integers."""
    write_atomically(path, np.asarray(hashes, HASH_DTYPE).tobytes())


def read_hashes(path: str) -> np.ndarray:
    """Return the hashes that `write_hashes` wrote to `path`."""
    return np.frombuffer(read_bytes(path), HASH_DTYPE)


def read_cached_hashes(path: str, fingerprint: str) -> np.ndarray:
    """Return the hashes at `path`, read once for all threads until their `fingerprint` changes."""
    with _CACHE_LOCK:
        return _read_latest_hashes(path, fingerprint)


def clear_hash_cache() -> None:
    """Release the array that `read_cached_hashes` holds."""
    _read_latest_hashes.cache_clear()


@lru_cache(maxsize=1)
def _read_latest_hashes(path: str, fingerprint: str) -> np.ndarray:
    return read_hashes(path)


def write_training_hashes(examples_directory: str, shard_index: int, hashes: np.ndarray) -> None:
    """Write the source `hashes` of training shard `shard_index` into `examples_directory`."""
    write_hashes(f"{examples_directory}/{TRAINING_HASHES_DIRECTORY}/{shard_index:05}.bin", hashes)


def read_training_hashes(examples_directory: str) -> np.ndarray:
    """Return the sorted hashes of the training sources in `examples_directory`."""
    directory = f"{examples_directory}/{TRAINING_HASHES_DIRECTORY}"
    return merge_hashes(read_hashes(f"{directory}/{name}") for name in list_directory(directory))
