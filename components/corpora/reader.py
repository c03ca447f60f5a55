"""Reads a corpus of any supported format, whole or in slices."""

import posixpath
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import chain

from backwords.components.corpora.archives import split_member_path
from backwords.components.corpora.discovery import NAMED_CORPORA, find_corpus_files
from backwords.components.corpora.file_names import (
    GENERIC_FORMATS,
    ROLE_FILE_FORMATS,
    get_format,
    match_language_suffix,
)
from backwords.components.corpora.formats.line_aligned import (
    read_aligned_blocks,
    read_aligned_lines,
    split_aligned_files,
)
from backwords.components.corpora.records import (
    ByteRange,
    CorpusEntry,
    CorpusSlice,
    MalformedRow,
    OtherLanguagesError,
    PairBlock,
    group_into_blocks,
)
from backwords.components.corpora.streams import decode_line_batches, split_compression_suffix
from backwords.trainer.utils.errors import InputError

MAX_LISTED_FILES = 50
XML_FORMATS_BY_ROOT = {"tmx": ".tmx", "xliff": ".xliff", "TS": ".ts", "dataset": ".xml"}


def read_corpus(
    corpus: str, languages: tuple[str, str], encoding: str = "utf-8"
) -> Iterator[PairBlock]:
    """Yield the sentence pairs of `corpus` as blocks, in file order.

    Args:
        corpus: A path prefix, a file, a directory, a glob, or one of `NAMED_CORPORA`.
        languages: The source and target language. Pairs are returned in this direction.
        encoding: The text encoding of files that do not declare one.
    """
    errors = []
    slice_count = 0
    for corpus_slice in _resolve_corpus(corpus, languages, encoding):
        slice_count += 1
        if error := (yield from _read_blocks(corpus_slice)):
            errors.append(error)
    if errors and len(errors) == slice_count:
        raise errors[0]


def slice_corpus(
    corpus: str, languages: tuple[str, str], encoding: str = "utf-8", *, slice_bytes: int
) -> list[CorpusSlice]:
    """Return slices of `corpus` that workers can read in parallel.

    Line-aligned files are split about every `slice_bytes` where possible, and any other file is one
    slice. Read in order, the slices contain the pairs that `read_corpus` yields for the same
    `corpus`, `languages` and `encoding`.
    """
    slices = []
    for corpus_slice in _resolve_corpus(corpus, languages, encoding):
        if _is_line_aligned(corpus_slice):
            slices.extend(split_aligned_files(corpus_slice, slice_bytes))
        else:
            slices.append(corpus_slice)
    return slices


def read_slice(corpus_slice: CorpusSlice) -> Iterator[PairBlock]:
    """Return an iterator over the blocks of sentence pairs in `corpus_slice`."""
    return _read_blocks(corpus_slice)


def list_unread_files(
    corpus: str, languages: tuple[str, str], encoding: str = "utf-8"
) -> list[str]:
    """Return a message for each file that `corpus` matches and `read_corpus` does not read.

    `languages` and `encoding` are those of `read_corpus`. After `MAX_LISTED_FILES` messages, the
    last one counts the remaining files by extension.
    """
    if corpus in NAMED_CORPORA:
        return []
    # A file in a supported format is the more surprising omission, so it is listed first.
    messages = {}
    for corpus_slice in _resolve_corpus(corpus, languages, encoding):
        if error := _probe_slice(corpus_slice):
            for byte_range in corpus_slice.byte_ranges:
                is_named = byte_range.path in str(error)
                messages[byte_range.path] = (
                    str(error) if is_named else f"{byte_range.path}: {error}"
                )
    for path, reason in find_corpus_files(corpus, languages).unread_files.items():
        messages[path] = f"{path}: {reason}."
    lines = list(messages.values())[:MAX_LISTED_FILES]
    if counts := Counter(get_format(path) or "other" for path in list(messages)[len(lines) :]):
        summary = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
        lines.append(f"{counts.total():,} more files in {corpus} ({summary}).")
    return [f"Not read: {line}" for line in lines]


def read_file_pair(source_path: str, target_path: str) -> Iterator[tuple[list[str], list[str]]]:
    """Return every line of the UTF-8 files `source_path` and `target_path`, in aligned batches."""
    byte_ranges = (ByteRange(source_path), ByteRange(target_path))
    return read_aligned_lines(CorpusSlice(byte_ranges, languages=("", ""), encoding="utf-8"))


def read_file_lines(path: str) -> Iterator[str]:
    """Return an iterator over the lines of the UTF-8 file `path`, without line terminators."""
    return chain.from_iterable(decode_line_batches(ByteRange(path), "utf-8"))


def list_corpus_files(
    corpus: str, languages: tuple[str, str], encoding: str = "utf-8"
) -> list[str]:
    """Return the sorted paths of the files that `read_corpus` reads with the same arguments.

    An archive is one file. A named corpus is downloaded unless it is cached.
    """
    return sorted(
        {
            split_member_path(byte_range.path)[0]
            for corpus_slice in _resolve_corpus(corpus, languages, encoding)
            if not _probe_slice(corpus_slice)
            for byte_range in corpus_slice.byte_ranges
        }
    )


def _read_blocks(corpus_slice: CorpusSlice) -> Generator[PairBlock, None, InputError | None]:
    """Yield the blocks of `corpus_slice`. If its file is unrelated, return the error that shows it.

    An optional file is unrelated if it is in other languages, or if it has a generic extension and
    fails before its first sentence pair.
    """
    path = corpus_slice.byte_ranges[0].path
    may_be_other_format = get_format(path) in GENERIC_FORMATS and not _is_line_aligned(corpus_slice)
    has_pairs = False
    try:
        if _is_line_aligned(corpus_slice):
            yield from read_aligned_blocks(_orient_files(corpus_slice))
            return None
        entries = _read_entries(path, corpus_slice.languages, corpus_slice.encoding)
        skipped: Counter[str] = Counter()
        for entry in entries:
            if not isinstance(entry, str):
                has_pairs = True
                entries = chain([entry], entries)
                break
            skipped[entry] += 1
        yield from group_into_blocks(chain(skipped.elements(), entries))
    except InputError as error:
        is_unrelated = may_be_other_format or isinstance(error, OtherLanguagesError)
        if has_pairs or not (corpus_slice.is_optional and is_unrelated):
            raise
        return error
    return None


def _probe_slice(corpus_slice: CorpusSlice) -> InputError | None:
    """Return the error that shows the file of `corpus_slice` to be unrelated, or None."""
    if not corpus_slice.is_optional:
        return None
    try:
        next(_read_blocks(corpus_slice))
    except StopIteration as stop:
        return stop.value
    return None


def _is_line_aligned(corpus_slice: CorpusSlice) -> bool:
    return len(corpus_slice.byte_ranges) == 2


# The functions below import each library on first use, so that importing this package is fast.


def _resolve_corpus(
    corpus: str, languages: tuple[str, str], encoding: str
) -> Iterator[CorpusSlice]:
    """Yield one slice for each whole file, or pair of line-aligned files, of `corpus`."""
    parts: Iterable[tuple[str, ...]]
    is_collection = False
    if corpus in NAMED_CORPORA:
        from backwords.components.corpora.catalog import fetch_corpus

        parts = fetch_corpus(corpus, languages)
        encoding = "utf-8"
    else:
        parts, _, is_collection = find_corpus_files(corpus, languages)
    for paths in parts:
        yield CorpusSlice(
            byte_ranges=tuple(map(ByteRange, paths)),
            languages=languages,
            encoding=encoding,
            is_optional=is_collection,
        )


def _orient_files(corpus_slice: CorpusSlice) -> CorpusSlice:
    """Return `corpus_slice`, reversed if a name such as `train.fr-en.src` calls for that."""
    path = corpus_slice.byte_ranges[0].path
    languages = corpus_slice.languages
    uncompressed_path, _ = split_compression_suffix(path)
    if get_format(path) not in ROLE_FILE_FORMATS or match_language_suffix(
        posixpath.basename(uncompressed_path), languages
    ):
        return corpus_slice
    from backwords.components.corpora.language_tags import is_file_name_reversed

    if is_file_name_reversed(path, languages):
        return corpus_slice._replace(byte_ranges=corpus_slice.byte_ranges[::-1])
    return corpus_slice


def _read_entries(
    path: str, languages: tuple[str, str], encoding: str
) -> Iterator[CorpusEntry | MalformedRow]:
    match _detect_format(path):
        case ".tsv" | ".csv" | ".txt":
            from backwords.components.corpora.formats.delimited import read_delimited

            return read_delimited(path, languages, encoding)
        case ".jsonl" | ".ndjson" | ".json":
            from backwords.components.corpora.formats.json_lines import read_json_lines

            return read_json_lines(path, languages, encoding)
        case ".parquet":
            from backwords.components.corpora.formats.parquet import read_parquet

            return read_parquet(path, languages)
        case ".xlsx":
            from backwords.components.corpora.formats.xlsx import read_xlsx

            return read_xlsx(path, languages)
        case ".po":
            from backwords.components.corpora.formats.po import read_po

            return read_po(path, languages, encoding)
        case ".mo":
            from backwords.components.corpora.formats.mo import read_mo

            return read_mo(path, languages)
        case ".ts":
            from backwords.components.corpora.formats.qt import read_qt

            return read_qt(path, languages)
        case ".tmx":
            from backwords.components.corpora.formats.tmx import read_tmx

            return read_tmx(path, languages)
        case ".xml":
            from backwords.components.corpora.formats.wmt import read_wmt

            return read_wmt(path, languages)
        case _:
            from backwords.components.corpora.formats.xliff import read_xliff

            return read_xliff(path, languages)


def _detect_format(path: str) -> str:
    """Return the extension of `path` or, for `.xml`, the extension that suits its root element."""
    if get_format(path) != ".xml":
        return get_format(path)
    from backwords.components.corpora.formats.xml_units import read_root_name

    root_name = read_root_name(path)
    if root_name not in XML_FORMATS_BY_ROOT:
        raise InputError(
            f"{path} has the root element <{root_name}>, and is not TMX, XLIFF, a Qt translation "
            "or a WMT test set. Convert it to one of these formats."
        )
    return XML_FORMATS_BY_ROOT[root_name]
