"""Reads standard input in batches of lines, and writes sentence vectors to an .npy file."""

import codecs
import os
import re
import select
import shutil
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from backwords.serving.settings import MAX_LINE_BYTES, truncate_line
from backwords.trainer.utils.errors import InputError

BATCH_BYTES = 256 * 1024

# The .npy format has no field for a producer, but allows any padding. NumPy pads such a header to
# 128 bytes, so this length identifies the files that may be overwritten. Every reader accepts it.
HEADER_BYTES = 704
_HEADER_LENGTH_FIELD = struct.Struct("<H")
_HEADER_PREAMBLE = np.lib.format.magic(1, 0) + _HEADER_LENGTH_FIELD.pack(
    HEADER_BYTES - np.lib.format.MAGIC_LEN - _HEADER_LENGTH_FIELD.size
)
_HEADER_PATTERN = re.compile(re.escape(_HEADER_PREAMBLE) + rb"\{'descr': '<f4', [^}]+\} +\n")


def read_line_batches(stream: BinaryIO) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the lines that have arrived on `stream`, with the 1-based number of the first.

    A complete line never waits for more input. An overlong line is truncated just beyond the
    limit, so that it uses little memory and is still rejected.
    """
    line_number = 1
    incomplete_line = b""
    while chunk := _read_available_bytes(stream.fileno()):
        is_first_chunk = line_number == 1 and not incomplete_line
        if is_first_chunk and chunk.startswith((codecs.BOM_LE, codecs.BOM_BE)):
            raise InputError("The input is UTF-16. Convert it: iconv -f utf-16 -t utf-8.")
        lines = [truncate_line(line) for line in (incomplete_line + chunk).split(b"\n")]
        incomplete_line = lines.pop()
        if lines:
            yield line_number, lines
            line_number += len(lines)
    if incomplete_line:
        yield line_number, [incomplete_line]


def strip_file_markers(lines: list[bytes], first_line_number: int) -> list[bytes]:
    """Return `lines`, numbered from `first_line_number`, without a BOM or the CR of CRLF.

    The model would copy both into the translation.
    """
    stripped_lines = []
    for line_number, line in enumerate(lines, first_line_number):
        if len(line) <= MAX_LINE_BYTES:  # a truncated line must stay over the limit
            if line_number == 1:
                line = line.removeprefix(codecs.BOM_UTF8)
            line = line.removesuffix(b"\r")
        stripped_lines.append(line)
    return stripped_lines


def _read_available_bytes(descriptor: int) -> bytes:
    """Block until `descriptor` has data, then read about BATCH_BYTES without blocking again."""
    content = os.read(descriptor, BATCH_BYTES)
    while content and len(content) < BATCH_BYTES and _is_readable(descriptor):
        chunk = os.read(descriptor, BATCH_BYTES)
        if not chunk:
            break
        content += chunk
    return content


def _is_readable(descriptor: int) -> bool:
    readable_descriptors, _, _ = select.select([descriptor], [], [], 0)
    return bool(readable_descriptors)


def check_output_path(path: str, input_descriptor: int | None = None) -> None:
    """Raise InputError if `path` is the file open as `input_descriptor`, or holds a user's data."""
    if not os.path.isfile(path):
        return
    file_status = os.stat(path)
    if input_descriptor is not None and os.path.samestat(file_status, os.fstat(input_descriptor)):
        raise InputError(f"--output {path} is also the standard input. Name another file.")
    with open(path, "rb") as file:
        header = file.read(HEADER_BYTES)
    if header and not _HEADER_PATTERN.fullmatch(header):
        raise InputError(
            f"--output {path} exists, and lacks the header that `backwords embed` writes. "
            "Move or delete it, or name another file."
        )


def save_rows(path: str, blocks: Iterable[np.ndarray], column_count: int) -> None:
    """Write `blocks`, each of shape [N, `column_count`], to `path` as one float32 array."""
    # The header states the row count, so the rows go to a temporary file until it is known.
    with tempfile.TemporaryFile(dir=Path(path).parent) as row_file:
        row_count = 0
        for block in blocks:
            row_file.write(block.astype("<f4").tobytes())
            row_count += len(block)
        row_file.seek(0)
        check_output_path(path)
        header_fields = {"descr": "<f4", "fortran_order": False, "shape": (row_count, column_count)}
        header = _HEADER_PREAMBLE + repr(header_fields).encode()
        with open(path, "wb") as output_file:
            output_file.write(header.ljust(HEADER_BYTES - 1) + b"\n")
            shutil.copyfileobj(row_file, output_file)
