"""Reads the validation, test and regression sets that the config names."""

import pyarrow as pa

from backwords.components.corpora import read_corpus
from backwords.components.ingestion.external_sort import add_hash_columns
from backwords.components.ingestion.filters import (
    TOO_MANY_CELLS_REMEDY,
    FilterStatistics,
    read_pairs,
)
from backwords.components.ingestion.manifest import TestSet
from backwords.components.settings import REGRESSION_ROLE, Corpora, split_language_pair
from backwords.trainer.utils.errors import InputError

EVALUATION_SPLITS = ("valid", "test")
MAX_EVALUATION_PAIRS = 100_000
MAX_EVALUATION_BYTES = 128 << 20


def read_evaluation_set(path: str, language_pair: str, encoding: str) -> pa.Table:
    """Return the `language_pair` pairs of the corpus `path`, in order, with their hash columns.

    `encoding` is that of text files. Only pairs with a blank side are dropped.
    """
    statistics = FilterStatistics()
    tables = []
    for block in read_corpus(path, split_language_pair(language_pair), encoding):
        if block.malformed_rows:
            raise InputError(
                f"{block.malformed_rows[0].location}, has too many cells, and no row of a "
                f"validation or test set may be dropped. {TOO_MANY_CELLS_REMEDY}"
            )
        tables.append(add_hash_columns(read_pairs(block, statistics), language_pair))
        byte_count = sum(table.nbytes for table in tables)
        if statistics.read_count > MAX_EVALUATION_PAIRS or byte_count > MAX_EVALUATION_BYTES:
            raise InputError(
                f"{path} has over {MAX_EVALUATION_PAIRS:,} pairs or {MAX_EVALUATION_BYTES >> 20} "
                "MiB, the limit for a validation or test set. A few thousand sentences are enough."
            )
    if not statistics.kept_count:
        raise InputError(
            f"{path} contains no {language_pair} sentence pairs. Check the path and the languages."
        )
    return pa.concat_tables(tables)


def read_evaluation_sets(corpora: Corpora) -> dict[str, pa.Table]:
    """Return the validation and test sets that `corpora` names, each with all language pairs."""
    evaluation_sets = {}
    for split in EVALUATION_SPLITS:
        tables = [
            read_evaluation_set(path, language_pair, corpora.data.encoding)
            for language_pair, path in corpora.list_paths(split)
        ]
        if tables:
            evaluation_sets[split] = pa.concat_tables(tables)
    return evaluation_sets


def read_regression_sets(corpora: Corpora) -> dict[str, dict[str, TestSet]]:
    """Return the regression sets of `corpora`, by language pair and path."""
    test_sets: dict[str, dict[str, TestSet]] = {pair: {} for pair in corpora.pairs}
    for language_pair, path in corpora.list_paths(REGRESSION_ROLE):
        pairs = read_evaluation_set(path, language_pair, corpora.data.encoding)
        test_sets[language_pair][path] = TestSet(
            sources=pairs["source"].to_pylist(), references=pairs["target"].to_pylist()
        )
    return test_sets
