"""Vectorized statistics on the UTF-8 bytes of N lines in an Arrow column."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

TEXT_COLUMNS = ("source", "target")
TRIGRAM_HASH_RANGE = 1 << 16  # the hash 0 is padding


def count_bytes(lines: pa.ChunkedArray, byte_values: Iterable[int]) -> np.ndarray:
    """Return how many bytes [N] of each of `lines` are among `byte_values`."""
    table = np.zeros(256, np.uint8)
    table[list(byte_values)] = 1
    text, offsets = _get_buffers(lines)
    is_counted = np.frombuffer(text.tobytes().translate(table.tobytes()), bool)
    return np.diff(np.searchsorted(np.flatnonzero(is_counted), offsets))


def hash_trigrams(lines: pa.ChunkedArray, trigram_count: int) -> np.ndarray:
    """Return the hashes [N, `trigram_count`] of the first trigrams of `lines`, padded with 0."""
    text, offsets = _get_buffers(lines)
    prefix_length = trigram_count + 2
    padded_text = np.concatenate([text, np.zeros(prefix_length, np.uint8)])
    prefixes = sliding_window_view(padded_text, prefix_length)[offsets[:-1]].astype(np.uint16)
    hashes = (
        prefixes[:, :-2] * np.uint16(1693) + prefixes[:, 1:-1] * np.uint16(41) + prefixes[:, 2:]
    )
    in_line_mask = np.arange(2, prefix_length, dtype=np.int32) < np.diff(offsets)[:, None]
    return hashes * in_line_mask


def _get_buffers(lines: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated bytes of `lines`, and the offsets [N + 1] of the lines in them."""
    if not len(lines):
        return np.zeros(0, np.uint8), np.zeros(1, np.int32)
    array = lines.chunk(0) if lines.num_chunks == 1 else lines.combine_chunks()
    _, offset_buffer, text_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, count=len(array) + 1, offset=4 * array.offset)
    text = np.frombuffer(text_buffer, np.uint8)
    return text[offsets[0] : offsets[-1]], offsets - offsets[0]
