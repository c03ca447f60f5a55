"""Reads corpus files of any supported format as blocks of sentence pairs."""

from backwords.components.corpora.reader import (
    list_corpus_files,
    list_unread_files,
    read_corpus,
    read_file_lines,
    read_file_pair,
    read_slice,
    slice_corpus,
)
from backwords.components.corpora.records import CorpusSlice, PairBlock

__all__ = [
    "CorpusSlice",
    "PairBlock",
    "list_corpus_files",
    "list_unread_files",
    "read_corpus",
    "read_file_lines",
    "read_file_pair",
    "read_slice",
    "slice_corpus",
]
