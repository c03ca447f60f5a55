"""Reads Parquet files, one batch of rows at a time."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from backwords.components.corpora.archives import ARCHIVE_LIMIT, validate_expanded_size
from backwords.components.corpora.formats.tables import read_records
from backwords.components.corpora.records import CorpusEntry, MalformedRow
from backwords.components.corpora.streams import CHUNK_BYTES, open_seekable_file
from backwords.trainer.utils.errors import InputError

BATCH_ROW_COUNT = 256
PARQUET_LIMIT = ARCHIVE_LIMIT._replace(remedy="If you trust the file, convert it to JSON Lines.")


def read_parquet(path: str, languages: tuple[str, str]) -> Iterator[CorpusEntry | MalformedRow]:
    """Return the entries of the Parquet file `path`, in the direction of `languages`."""
    return read_records(_read_rows(path), path, languages)


def _read_rows(path: str) -> Iterator[dict[str, Any]]:
    with open_seekable_file(path) as file:
        if not hasattr(file, "closed"):  # pyarrow requires this attribute, which `GFile` lacks.
            vars(file)["closed"] = False
        try:
            # Without a buffer, pyarrow loads a whole row group, which can be the whole file.
            table = pq.ParquetFile(file, buffer_size=CHUNK_BYTES, pre_buffer=False)
            row_groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
            expanded_bytes = sum(row_group.total_byte_size for row_group in row_groups)
            validate_expanded_size(path, expanded_bytes, PARQUET_LIMIT)
            # pyarrow 10 cannot read a batch of nested columns that spans two row groups.
            for index in range(table.num_row_groups):
                batches = table.iter_batches(BATCH_ROW_COUNT, row_groups=[index], use_threads=False)
                for batch in batches:
                    yield from batch.to_pylist()
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"{path} cannot be read as Parquet ({str(error).strip()}). Download it again; in "
                "a Git repository, run `git lfs pull`."
            ) from error
