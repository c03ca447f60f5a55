"""Writes dropped pairs with their reasons, as TSV that is safe to open in a spreadsheet."""

import csv
import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from backwords.components.corpora.generated_files import DROPPED_PAIRS_HEADER
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import get_temporary_path
from backwords.trainer.utils.ownership import CHECKSUM_PREFIX, check_replaceable, has_valid_checksum

DROPPED_PAIRS_FILE = "dropped.tsv"  # in the Examples artifact
FORMULA_PREFIXES = ("=", "+", "-", "@")

# Receives a reason, and the (source, target) pairs that were dropped for it.
DropListener = Callable[[str, Iterable[Sequence[str]]], None]


def format_rows(reason: str, language_pair: str, pairs: Iterable[Sequence[str]]) -> bytes:
    """Return the TSV rows for the `language_pair` `pairs` that were dropped for `reason`."""
    rows = io.StringIO()
    csv.writer(rows, dialect="excel-tab", lineterminator="\n").writerows(
        [reason, language_pair, *map(_escape_formula, pair)] for pair in pairs
    )
    return rows.getvalue().encode()


class PartFile:
    """Holds the dropped pairs of one task, in a file of `directory` that sorts as `name`.

    Each attempt of a Beam task gets its own file, and only the path that it reports is read.
    """

    def __init__(self, directory: str, name: str) -> None:
        import tensorflow as tf

        self.path = f"{directory}/dropped-{name}-{uuid.uuid4().hex}"
        self._file = tf.io.gfile.GFile(self.path, "wb")
        self._file.write(b"")  # GFile creates the file at the first write

    def create_listener(self, language_pair: str) -> DropListener:
        """Return a listener that appends the dropped pairs of `language_pair` to the file."""
        return lambda reason, pairs: self._file.write(format_rows(reason, language_pair, pairs))

    def close(self) -> None:
        """Flush and close the file."""
        self._file.close()


def merge_part_files(part_paths: Iterable[str], path: str, temporary_directory: str) -> None:
    """Concatenate `part_paths` into `path`, through a file in `temporary_directory`."""
    import tensorflow as tf

    if tf.io.gfile.exists(path):  # an earlier attempt wrote it, and may have deleted the parts
        return
    temporary_path = f"{temporary_directory}/merged-{uuid.uuid4().hex}"
    with tf.io.gfile.GFile(temporary_path, "wb") as file:
        file.write(f"{DROPPED_PAIRS_HEADER}\n".encode())
        for part_path in sorted(part_paths):
            with tf.io.gfile.GFile(part_path, "rb") as part_file:
                shutil.copyfileobj(part_file, file)
    tf.io.gfile.rename(temporary_path, path, overwrite=True)


@contextmanager
def open_user_file(path: str, language_pair: str) -> Iterator[DropListener]:
    """Yield a listener that writes the dropped pairs of `language_pair` to the local file `path`.

    The header ends in a checksum. An existing file without a valid one raises InputError.
    """
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise InputError(f"--dropped={path} is not in an existing local directory. Create it.")
    check_replaceable(path, has_valid_checksum)
    header = f"{DROPPED_PAIRS_HEADER}\t{CHECKSUM_PREFIX}".encode()
    checksum = hashlib.sha256(header + b"\n")
    temporary_path = Path(get_temporary_path(path))
    try:
        with temporary_path.open("wb") as file:

            def write_rows(reason: str, pairs: Iterable[Sequence[str]]) -> None:
                rows = format_rows(reason, language_pair, pairs)
                checksum.update(rows)
                file.write(rows)

            file.write(header + b"0" * 2 * checksum.digest_size + b"\n")
            yield write_rows
            file.seek(len(header))
            file.write(checksum.hexdigest().encode())
        check_replaceable(path, has_valid_checksum)  # it may have been edited meanwhile
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _escape_formula(text: str) -> str:
    text = text.replace("\r", " ")  # the csv module quotes only its own line terminator
    return f"'{text}" if text.lstrip().startswith(FORMULA_PREFIXES) else text
