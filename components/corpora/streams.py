"""Decompresses corpus files and decodes them into lines, with bounded memory."""

import bz2
import codecs
import gzip
import lzma
import posixpath
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import webencodings

from backwords.components.corpora.archives import open_file_or_member
from backwords.components.corpora.records import ByteRange
from backwords.trainer.utils.errors import InputError

CHUNK_BYTES = 1 << 20
# In UTF-8. Only a line that spans chunks is checked, because any other fits in one chunk.
MAX_CORPUS_LINE_BYTES = CHUNK_BYTES
# The compression ratio is not checked until a file has expanded to this size.
RATIO_CHECK_THRESHOLD_BYTES = 64 << 20
DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
}


def split_compression_suffix(path: str) -> tuple[str, str]:
    """Return `path` without its compression suffix, and that suffix in lowercase.

    `train.en.gz` returns (`train.en`, `.gz`). An uncompressed file has an empty suffix.
    """
    stem, suffix = posixpath.splitext(path)
    return (stem, suffix.lower()) if suffix.lower() in DECOMPRESSORS else (path, "")


def read_chunks(
    byte_range: ByteRange, chunk_bytes: int = CHUNK_BYTES, max_ratio: int = 0
) -> Iterator[bytes]:
    """Yield the decompressed content of `byte_range` in chunks of at most `chunk_bytes`.

    A corrupt file raises `InputError`. So does a compression ratio above `max_ratio`, unless
    `max_ratio` is 0.
    """
    path, position, end, _ = byte_range
    _, suffix = split_compression_suffix(path)
    with open_file_or_member(path) as file:
        if position:
            file.seek(position)
        stream = DECOMPRESSORS[suffix](file) if suffix else file
        try:
            while True:
                read_size = chunk_bytes if end is None else min(chunk_bytes, end - position)
                chunk = stream.read(read_size)
                if not chunk:
                    return
                position += len(chunk)
                if max_ratio and position > max(
                    RATIO_CHECK_THRESHOLD_BYTES, max_ratio * file.tell()
                ):
                    raise InputError(
                        f"{path} expands to over {max_ratio} times its size, which is abnormal for "
                        "text. If you trust the file, decompress it and pass the uncompressed file."
                    )
                yield chunk
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise InputError(
                f"{path} is truncated, corrupt or not a {suffix or 'readable'} file ({error}). "
                "Copy or download it again."
            ) from error


@contextmanager
def open_seekable_file(path: str) -> Iterator[IO[bytes]]:
    """Yield `path` for random access. A compression suffix raises `InputError`."""
    if suffix := split_compression_suffix(path)[1]:
        raise InputError(f"{path} is in a format that cannot be read from {suffix}. Decompress it.")
    with open_file_or_member(path) as file:
        yield file


def create_decoder(encoding: str) -> webencodings.IncrementalDecoder:
    """Return a strict decoder that obeys a byte-order mark, and without one uses `encoding`."""
    codec = codecs.lookup(encoding)
    return webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codec), "strict")


def decode_line_batches(byte_range: ByteRange, encoding: str) -> Iterator[list[str]]:
    """Yield the lines of `byte_range`, decoded from `encoding`, in non-empty batches.

    A byte-order mark overrides `encoding`, and is removed, as are line terminators. Invalid text,
    or a line of more than `MAX_CORPUS_LINE_BYTES`, raises `InputError`.
    """
    decoder = create_decoder(encoding)
    line_count = byte_range.preceding_line_count
    is_file_start = byte_range.start == 0
    partial_line = ""
    for chunk in chain(read_chunks(byte_range), [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            encoding = decoder.encoding.name
            if isinstance(error, UnicodeDecodeError):
                line_count += error.object[: error.start].decode(encoding, "replace").count("\n")
            raise _create_encoding_error(byte_range.path, line_count + 1, encoding) from error
        if is_file_start:
            is_file_start = False
            _validate_first_chunk(text, byte_range.path, encoding)
        text = partial_line + text
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        lines = text.split("\n")
        if len(lines[0].encode(errors="replace")) > MAX_CORPUS_LINE_BYTES:
            raise InputError(
                f"{byte_range.path}, line {line_count + 1}, is longer than "
                f"{MAX_CORPUS_LINE_BYTES:,} bytes. Put each sentence on a separate line."
            )
        partial_line = lines.pop()
        line_count += len(lines)
        if lines:
            yield lines
    if partial_line:
        yield [partial_line.removesuffix("\r")]


def _validate_first_chunk(text: str, path: str, encoding: str) -> None:
    """Reject the two kinds of file that decode without an error but produce incorrect lines."""
    if text.count("\0") > max(3, len(text) // 3):  # UTF-16 without a byte-order mark
        raise _create_encoding_error(path, 1, encoding)
    if "\n" not in text and "\r" in text.rstrip():
        raise InputError(
            f"{path} uses carriage returns alone as line endings. Save it with LF or CRLF endings."
        )


def _create_encoding_error(path: str, line_number: int, encoding: str) -> InputError:
    return InputError(
        f"{path}, line {line_number}, is not {encoding} text. Save the file as UTF-8 or, for a "
        "corpus, set data.encoding to its encoding, such as cp1252, latin-1, utf-16 or utf-16-le."
    )
