"""Reads parallel text files, in which line N of one file translates line N of the other."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from backwords.components.corpora.archives import split_member_path
from backwords.components.corpora.file_names import get_format
from backwords.components.corpora.records import (
    MAX_BLOCK_PAIRS,
    ByteRange,
    CorpusSlice,
    PairBlock,
    is_block_full,
)
from backwords.components.corpora.streams import (
    CHUNK_BYTES,
    create_decoder,
    decode_line_batches,
    read_chunks,
    split_compression_suffix,
)
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import get_file_size

BLANK_CHARACTERS = " \t\r"
NONBLANK_LINE_END_PATTERN = re.compile(rb"[^ \t\r\n][ \t\r]*\n")
# In these encodings every LF byte ends a line, and decoding can start after any of them.
SPLITTABLE_ENCODING_PATTERN = re.compile(r"utf-8|ascii|iso8859-\d+|cp125\d")
# WMT's SGML is not XML: it contains unescaped `&`, and each segment is one line.
SGML_SEGMENT_REGEX = r"(?i)\s*<seg\b[^>]*>(.*)</seg>\s*"
SGML_SEGMENT_PATTERN = re.compile(SGML_SEGMENT_REGEX)


def read_aligned_blocks(corpus_slice: CorpusSlice) -> Iterator[PairBlock]:
    """Yield the sentence pairs of `corpus_slice` as blocks, without trailing blank pairs."""
    pending = PairBlock([], [], {})  # blank pairs, which are yielded only if text follows them
    for sources, targets in read_aligned_lines(corpus_slice):
        end = len(sources)
        while end and not (sources[end - 1] + targets[end - 1]).strip(BLANK_CHARACTERS):
            end -= 1
        character_count = sum(map(len, chain(pending.sources, pending.targets)))
        if pending.sources and (end or is_block_full(len(pending.sources), character_count)):
            yield pending
            pending = PairBlock([], [], {})
        pending.sources.extend(sources[end:])
        pending.targets.extend(targets[end:])
        if end:
            yield PairBlock(sources[:end], targets[:end], {})


def read_aligned_lines(corpus_slice: CorpusSlice) -> Iterator[tuple[list[str], list[str]]]:
    """Yield equally long batches of the source and target lines of `corpus_slice`.

    Different line counts raise `InputError`, unless all the extra lines are blank.
    """
    source_range, target_range = corpus_slice.byte_ranges
    source_batches = _read_segment_batches(source_range, corpus_slice.encoding)
    target_batches = _read_segment_batches(target_range, corpus_slice.encoding)
    sources: list[str] = []
    targets: list[str] = []
    paired_line_count = source_range.preceding_line_count
    while True:
        sources = sources or next(source_batches, [])
        targets = targets or next(target_batches, [])
        batch_size = min(len(sources), len(targets), MAX_BLOCK_PAIRS)
        if not batch_size:
            break
        yield sources[:batch_size], targets[:batch_size]
        del sources[:batch_size]
        del targets[:batch_size]
        paired_line_count += batch_size

    extra_source_count, source_has_text = _count_lines(chain([sources], source_batches))
    extra_target_count, target_has_text = _count_lines(chain([targets], target_batches))
    if source_has_text or target_has_text:
        raise InputError(
            f"{source_range.path} has {paired_line_count + extra_source_count} lines but "
            f"{target_range.path} has {paired_line_count + extra_target_count}. "
            "Each line needs its translation on the same line of the other file."
        )


def split_aligned_files(corpus_slice: CorpusSlice, slice_bytes: int) -> list[CorpusSlice]:
    """Split the two whole files of `corpus_slice` about every `slice_bytes` of the source file.

    The two byte ranges of each returned slice cover the same lines. Files that cannot be read from
    an arbitrary line are returned as one slice.
    """
    source_path = corpus_slice.byte_ranges[0].path
    target_path = corpus_slice.byte_ranges[1].path
    if not (
        _is_splittable(source_path, corpus_slice.encoding)
        and _is_splittable(target_path, corpus_slice.encoding)
        and get_file_size(source_path) > slice_bytes
    ):
        return [corpus_slice]
    split_points = list(_find_split_points(source_path, slice_bytes))
    target_offsets = _find_line_offsets(target_path, [count for count, _ in split_points])

    slices = []
    source_range = ByteRange(source_path)
    target_range = ByteRange(target_path)
    # A target file with too few lines has fewer offsets. The last slice then reports both counts.
    for split_point, target_offset in zip(split_points, target_offsets, strict=False):
        line_count, source_offset = split_point
        byte_ranges = (
            source_range._replace(end=source_offset),
            target_range._replace(end=target_offset),
        )
        slices.append(corpus_slice._replace(byte_ranges=byte_ranges))
        source_range = ByteRange(source_path, source_offset, preceding_line_count=line_count)
        target_range = ByteRange(target_path, target_offset, preceding_line_count=line_count)
    slices.append(corpus_slice._replace(byte_ranges=(source_range, target_range)))
    return slices


def _read_segment_batches(byte_range: ByteRange, encoding: str) -> Iterator[list[str]]:
    """Yield non-empty batches of the lines of `byte_range` or, for SGML, of its segments."""
    for lines in decode_line_batches(byte_range, encoding):
        if get_format(byte_range.path) == ".sgm":
            lines = [match[1] for match in map(SGML_SEGMENT_PATTERN.fullmatch, lines) if match]
        if lines:
            yield lines


def _is_splittable(path: str, encoding: str) -> bool:
    is_compressed = split_compression_suffix(path)[1] or split_member_path(path)[1]
    codec_name = codecs.lookup(encoding).name
    if is_compressed or get_format(path) == ".sgm":
        return False
    # Only the first slice would see a byte-order mark that overrides `encoding`.
    decoder = create_decoder(encoding)
    with suppress(UnicodeError):  # The reader reports this, with the line number.
        decoder.decode(next(read_chunks(ByteRange(path), 4), b""), final=True)
    is_overridden = decoder.encoding.codec_info.name != codec_name
    return not is_overridden and bool(SPLITTABLE_ENCODING_PATTERN.fullmatch(codec_name))


def _count_lines(batches: Iterator[list[str]]) -> tuple[int, bool]:
    """Return the number of lines in `batches`, and whether any of them is non-blank."""
    line_count = 0
    has_text = False
    for lines in batches:
        line_count += len(lines)
        has_text = has_text or bool("".join(lines).strip())
    return line_count, has_text


def _find_split_points(path: str, slice_bytes: int) -> Iterator[tuple[int, int]]:
    """Yield (preceding line count, byte offset) about every `slice_bytes` of `path`.

    A split point follows a non-blank line, because blank pairs at the end of a slice are dropped.
    """
    line_count = 0
    chunk_offset = 0
    split_offset = 0
    file_size = get_file_size(path)
    for chunk in read_chunks(ByteRange(path), min(slice_bytes, CHUNK_BYTES)):
        search_start = max(0, split_offset + slice_bytes - chunk_offset)
        match = NONBLANK_LINE_END_PATTERN.search(chunk, search_start)
        if match and chunk_offset + match.end() < file_size:
            split_offset = chunk_offset + match.end()
            yield line_count + chunk.count(b"\n", 0, match.end()), split_offset
        line_count += chunk.count(b"\n")
        chunk_offset += len(chunk)


def _find_line_offsets(path: str, line_counts: list[int]) -> Iterator[int]:
    """Yield the byte offset in `path` after each of the ascending `line_counts`."""
    pending_counts = line_counts[::-1]
    line_count = 0
    chunk_offset = 0
    for chunk in read_chunks(ByteRange(path)):
        chunk_line_count = chunk.count(b"\n")
        while pending_counts and pending_counts[-1] <= line_count + chunk_line_count:
            remainder = chunk.split(b"\n", pending_counts.pop() - line_count)[-1]
            yield chunk_offset + len(chunk) - len(remainder)
        if not pending_counts:
            return
        line_count += chunk_line_count
        chunk_offset += len(chunk)
