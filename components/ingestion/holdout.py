"""Selects the training pairs that are held out for validation or test, by their source hashes.

The selection respects the gate record of the baseline, which is the currently served version.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from backwords.components.evaluation.records import GateRecord, get_hashes_path
from backwords.components.ingestion.source_hashes import (
    HASH_RANGE,
    hash_sources,
    is_member,
    merge_hashes,
    read_cached_hashes,
)
from backwords.components.settings import Corpora, DataSettings
from backwords.trainer.utils.serialization import compute_fingerprint

HOLDOUT_FRACTION = 0.05
MAX_HOLDOUT_PAIRS = 1000
# A corpus with fewer validation pairs than this gets more, from up to this fraction of its sources.
MAX_SUPPLEMENT_PAIRS = 100
SUPPLEMENT_FRACTION = 0.2
SUPPLEMENT = "supplement"


class HoldoutConstraints(NamedTuple):
    """The sources that must stay out of training, and those that must not be held out."""

    reserved_hashes: np.ndarray  # sorted; of the validation sources of earlier versions
    # Beam's workers receive the baseline's training hashes by path, because they can be 320 MB.
    trained_hashes_path: str = ""
    trained_hashes_fingerprint: str = ""

    def is_reserved(self, hashes: np.ndarray) -> np.ndarray:
        """Return a mask [N] of the source `hashes` that must stay out of training."""
        return is_member(hashes, self.reserved_hashes)

    def is_trained(self, hashes: np.ndarray) -> np.ndarray:
        """Return a mask [N] of the source `hashes` that the baseline was trained on."""
        if not self.trained_hashes_path:
            return np.zeros(len(hashes), bool)
        trained_hashes = read_cached_hashes(
            self.trained_hashes_path, self.trained_hashes_fingerprint
        )
        return is_member(hashes, trained_hashes)

    def compute_fingerprint(self) -> str:
        """Return a fingerprint of every constraint that can change ingestion's output."""
        return compute_fingerprint(self.reserved_hashes, self.trained_hashes_fingerprint)


NO_CONSTRAINTS = HoldoutConstraints(merge_hashes([]))


class PoolKey(NamedTuple):
    """Identifies the pairs of one training corpus that are eligible for one purpose."""

    purpose: str  # "valid", "test" or SUPPLEMENT
    language_pair: str
    corpus_path: str

    @property
    def capacity(self) -> int:
        """The maximum number of pairs in the pool."""
        return MAX_SUPPLEMENT_PAIRS if self.purpose == SUPPLEMENT else MAX_HOLDOUT_PAIRS


HoldoutPools = dict[PoolKey, pa.Table]


def derive_constraints(
    record: GateRecord | None, base_path: str, settings: DataSettings
) -> HoldoutConstraints:
    """Return the constraints from the baseline's `record` in `base_path`, under `settings`."""
    if record is None:
        return NO_CONSTRAINTS
    reserved_hashes = merge_hashes([record.held_out_hashes])
    if not settings.valid:
        # The gate then enforces the baseline's set, even if that came from an earlier `data.valid`.
        validation_hashes = [
            hash_sources(test_set.sources) for test_set in record.validation_sets.values()
        ]
        reserved_hashes = merge_hashes([reserved_hashes, *validation_hashes])
    if settings.valid and settings.test:
        return HoldoutConstraints(reserved_hashes)
    return HoldoutConstraints(
        reserved_hashes=reserved_hashes,
        trained_hashes_path=get_hashes_path(base_path, record),
        trained_hashes_fingerprint=record.trained_digest,
    )


def find_eligible_pairs(
    pairs: pa.Table,
    *,
    language_pair: str,
    corpus_path: str,
    settings: DataSettings,
    constraints: HoldoutConstraints,
) -> HoldoutPools:
    """Return those `pairs`, of `language_pair` in `corpus_path`, that may be held out, by pool.

    Validation and test have disjoint hash ranges. A source that the baseline was trained on,
    according to `constraints`, is in no pool. A split that `settings` names has no pool.
    """
    hashes = pairs["source_hash"].to_numpy()
    reserved_mask = constraints.is_reserved(hashes)
    range_size = HOLDOUT_FRACTION * HASH_RANGE
    masks = {}
    if not settings.valid:
        masks["valid"] = (hashes < range_size) | reserved_mask
        # The first model of a single corpus has no baseline, so it needs no larger validation set.
        if len(settings.train) > 1 or constraints.trained_hashes_path:
            masks[SUPPLEMENT] = hashes < SUPPLEMENT_FRACTION * HASH_RANGE
    if not settings.test:
        offsets = hashes - HASH_RANGE // 2
        masks["test"] = (offsets >= 0) & (offsets < range_size) & ~reserved_mask
    pools = {}
    for purpose, mask in masks.items():
        pairs_in_range = pairs.filter(mask)
        trained_mask = constraints.is_trained(pairs_in_range["source_hash"].to_numpy())
        pools[PoolKey(purpose, language_pair, corpus_path)] = pairs_in_range.filter(~trained_mask)
    return pools


def merge_pools(destination: HoldoutPools, pools: HoldoutPools) -> None:
    """Add `pools` to `destination`, and truncate each changed pool to its capacity."""
    for key, pairs in pools.items():
        tables = [destination[key], pairs] if key in destination else [pairs]
        destination[key] = _select_lowest_hashes(tables, key.capacity)


def select_split(pools: HoldoutPools, split: str, language_pair: str) -> pa.Table:
    """Return the pairs of `pools` that are held out as `split` for `language_pair`."""

    def get_pools(purpose: str) -> list[pa.Table]:
        return [
            pool
            for key, pool in pools.items()
            if key.purpose == purpose and key.language_pair == language_pair
        ]

    pairs = _select_lowest_hashes(get_pools(split), MAX_HOLDOUT_PAIRS)
    if split == "valid":
        return _select_lowest_hashes([pairs, *get_pools(SUPPLEMENT)])
    return pairs


def group_by_corpus(
    pools: HoldoutPools, language_pair: str, corpora: Corpora
) -> dict[str, list[int]]:
    """Return the hashes of the validation sources in `pools` for `language_pair`, by corpus path.

    The result is empty if `corpora` names a validation set, or has only one training corpus.
    """
    corpus_paths = corpora.list_training_paths(language_pair)
    if corpora.data.valid or len(corpus_paths) == 1:
        return {}
    validation_hashes = select_split(pools, "valid", language_pair)["source_hash"].to_numpy()
    hashes_by_corpus = {}
    for path in corpus_paths:
        keys = [PoolKey(purpose, language_pair, path) for purpose in ("valid", SUPPLEMENT)]
        eligible_hashes = merge_hashes(
            pools[key]["source_hash"].to_numpy() for key in keys if key in pools
        )
        hashes_by_corpus[path] = np.intersect1d(validation_hashes, eligible_hashes).tolist()
    return hashes_by_corpus


def _select_lowest_hashes(tables: Iterable[pa.Table], max_count: int | None = None) -> pa.Table:
    """Return one pair for each of the `max_count` sources with the lowest hashes in `tables`.

    Selecting among selections equals selecting among all pairs, so workers can merge in any order.
    """
    sort_keys = [("source_hash", "ascending"), ("pair_hash", "ascending")]
    pairs = pa.concat_tables(tables).sort_by(sort_keys)
    _, first_indices = np.unique(pairs["source_hash"].to_numpy(), return_index=True)
    return pairs.take(first_indices[:max_count])
