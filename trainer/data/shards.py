"""Shard files of tokenized sentence pairs, which the Tokenizer component passes to training."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backwords.trainer.utils.file_io import read_bytes, write_atomically
from backwords.trainer.utils.serialization import compute_fingerprint, load_arrays, save_arrays

SHARD_INDEX_FILE = "shards.json"


class Shard(NamedTuple):
    """P sentence pairs that fit in memory. The field names are the keys of the stored arrays."""

    source: np.ndarray  # the concatenated token ids of all sources
    source_length: np.ndarray  # [P]
    target: np.ndarray  # the concatenated token ids of all targets
    target_length: np.ndarray  # [P]
    tag: np.ndarray  # [P]; the id of each target's language token


class ShardIndexEntry(NamedTuple):
    """The description of one shard. The index file stores it as a list, in field order."""

    file_name: str
    pair_count: int
    fingerprint: str


def save_shard(directory: str, file_name: str, shard: Shard) -> ShardIndexEntry:
    """Write `shard` to `file_name` in `directory`, and return its index entry."""
    arrays = {name: array.astype(np.int32) for name, array in shard._asdict().items()}
    save_arrays(f"{directory}/{file_name}", arrays, {})
    return ShardIndexEntry(file_name, len(shard.tag), compute_fingerprint(*arrays.values()))


def load_shard(directory: str, entry: ShardIndexEntry) -> Shard:
    """Return the shard in `directory` that `entry` describes."""
    arrays, _ = load_arrays(f"{directory}/{entry.file_name}")
    return Shard(**arrays)


def save_index(directory: str, entries: Sequence[ShardIndexEntry]) -> None:
    """Write `entries`, sorted by file name, to the index file in `directory`."""
    write_atomically(f"{directory}/{SHARD_INDEX_FILE}", json.dumps(sorted(entries)))


def load_index(directory: str) -> list[ShardIndexEntry]:
    """Return the entries of the index file in `directory`."""
    stored_entries = json.loads(read_bytes(f"{directory}/{SHARD_INDEX_FILE}"))
    return [ShardIndexEntry(*entry) for entry in stored_entries]
