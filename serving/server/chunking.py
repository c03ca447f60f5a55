"""Divides a request into chunks of bounded work, and reassembles their outputs.

A line is one segment, unless it is a paragraph that exceeds a chunk: then it is split at sentence
boundaries into several. Segments of similar length are grouped into chunks.

The model translates a part of a line through `RANGE_SIGNATURE`, which reads the whole line, so the
parts concatenate to exactly its translation. An older model receives each part's text instead.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from backwords.serving.protocol import RANGE_SIGNATURES, NamedTensors, concatenate_rows, select_rows
from backwords.serving.server.errors import RequestError
from backwords.serving.server.token_counter import Sentence
from backwords.serving.settings import MAX_BEAM_SIZE, LineStatus

MAX_CHUNK_WORK = 4096
# Larger batches gain little throughput, and every request in a batch waits for all the others.
MAX_CHUNK_SENTENCES = 64
# The search may take 10 steps more than twice the source length, which dominates short sentences.
MIN_SENTENCE_TOKENS = 8
END_OF_LINE = np.iinfo(np.int32).max
# An error message quotes this much of a line. A row index would not identify the line, because a
# client may split its input into several requests.
QUOTED_LINE_CHARACTERS = 40

Item = TypeVar("Item")


class ChunkShape(NamedTuple):
    """The padded size of one model call."""

    sentence_count: int
    token_count: int  # of the longest sentence
    beam_size: int  # the largest

    @property
    def work(self) -> int:
        """Tokens times beam size, including padding."""
        return self.sentence_count * max(self.token_count, MIN_SENTENCE_TOKENS) * self.beam_size

    @property
    def fits_in_chunk(self) -> bool:
        """Whether the call is within the bounds of a chunk."""
        return self.sentence_count <= MAX_CHUNK_SENTENCES and self.work <= MAX_CHUNK_WORK

    def merge_with(self, other: "ChunkShape") -> "ChunkShape":
        """Return the shape of a call that holds both these sentences and those of `other`."""
        return ChunkShape(
            sentence_count=self.sentence_count + other.sentence_count,
            token_count=max(self.token_count, other.token_count),
            beam_size=max(self.beam_size, other.beam_size),
        )


EMPTY_SHAPE = ChunkShape(sentence_count=0, token_count=0, beam_size=0)


class Segment(NamedTuple):
    """A row of a request, or consecutive sentences of that row."""

    row_index: int
    shape: ChunkShape
    text: bytes | None = None  # None for the whole row, which the model receives unchanged
    start: int = 0  # the index of the first sentence
    stop: int = END_OF_LINE


class Chunk(NamedTuple):
    """The inputs of one model call. It exceeds the bounds only if it is a single segment."""

    inputs: NamedTensors
    shape: ChunkShape


def select_searched_sentences(
    inputs: NamedTensors, row_index: int, sentences: Sequence[Sentence]
) -> Sequence[Sentence]:
    """Return the `sentences` of row `row_index` of `inputs` that are in its range, if any."""
    if "start" not in inputs:
        return sentences
    return sentences[max(inputs["start"][row_index], 0) : max(inputs["stop"][row_index], 0)]


def get_max_row_work(max_words: int) -> int:
    """Return the work limit of an indivisible row, for a model with the setting `max_words`.

    It is the work of the longest sentence at the largest beam size, and at least that of a chunk.
    """
    return max((max_words + 1) * MAX_BEAM_SIZE, MAX_CHUNK_WORK)


def validate_row_work(
    line: bytes, sentences: Sequence[Sentence], *, beam_size: int, max_words: int
) -> None:
    """Raise `RequestError` if the search of the `sentences` of `line` is too long for one call.

    `beam_size` is that of the row, and `max_words` is the model's setting. A single sentence always
    passes: if it is too long, the model reports that in the row's status.
    """
    token_counts = [
        max(min(sentence.token_count, max_words + 1), MIN_SENTENCE_TOKENS)
        for sentence in sentences
        if sentence.text
    ]
    work = sum(token_counts) * beam_size
    max_work = get_max_row_work(max_words)
    if work > max_work:
        raise RequestError(
            f"The line that starts with {line.decode()[:QUOTED_LINE_CHARACTERS]!r} exceeds the "
            f"work limit of {max_work} (tokens times beam) for one line of nbest or "
            f"translate_range: its {len(token_counts)} segments need {work} at beam {beam_size}. "
            "Send fewer segments per line or range, lower the beam, or use the signature translate."
        )


def split_row(
    row_index: int, sentences: Sequence[Sentence], *, beam_size: int, is_divisible: bool
) -> list[Segment]:
    """Return the segments of row `row_index`, whose `sentences` are searched with `beam_size`.

    There is only one unless `is_divisible`.
    """
    groups = list(
        _group_within_bounds(
            sentences, lambda sentence: ChunkShape(1, sentence.token_count, beam_size)
        )
    )
    if len(groups) == 1 or not is_divisible:
        shapes = [shape for _, shape in groups]
        return [Segment(row_index, reduce(ChunkShape.merge_with, shapes))]
    segments = []
    start = 0
    for group, shape in groups:
        text = b" ".join(sentence.text for sentence in group)
        segments.append(Segment(row_index, shape, text=text, start=start, stop=start + len(group)))
        start += len(group)
    # The last range is open, in case the model finds more sentences than this version does.
    return [*segments[:-1], segments[-1]._replace(stop=END_OF_LINE)]


class ChunkPlan:
    """The `chunks` of a request, and the `signature` that computes them.

    Args:
        signature: The signature that the request names.
        inputs: The inputs of the request.
        segments: The segments of its rows, in order.
        has_range_signature: Whether the model has `RANGE_SIGNATURE`.
    """

    def __init__(
        self,
        signature: str,
        inputs: NamedTensors,
        segments: Sequence[Segment],
        *,
        has_range_signature: bool,
    ) -> None:
        self.signature = signature
        self._row_indices = [segment.row_index for segment in segments]
        self._has_split_rows = any(segment.text is not None for segment in segments)
        self._separator = b"" if has_range_signature else b" "
        segment_inputs = select_rows(inputs, self._row_indices)
        if self._has_split_rows and has_range_signature:
            self.signature = RANGE_SIGNATURES[signature]
            segment_inputs.setdefault("beam", np.zeros(len(segments), np.int32))
            segment_inputs["start"] = np.array([segment.start for segment in segments], np.int32)
            segment_inputs["stop"] = np.array([segment.stop for segment in segments], np.int32)
        else:
            for index, segment in enumerate(segments):
                if segment.text is not None:
                    segment_inputs["text"][index] = segment.text

        shapes = [segment.shape for segment in segments]
        self._order = sorted(
            range(len(segments)),
            key=lambda index: (shapes[index].beam_size, shapes[index].token_count),
        )
        self.chunks = [
            Chunk(select_rows(segment_inputs, indices), shape)
            for indices, shape in _group_within_bounds(self._order, shapes.__getitem__)
        ]

    def assemble_outputs(self, chunk_outputs: Sequence[NamedTensors]) -> NamedTensors:
        """Return the outputs of the request, given the `chunk_outputs` in the order of `chunks`."""
        outputs = select_rows(concatenate_rows(chunk_outputs), np.argsort(self._order).tolist())
        if self._has_split_rows:
            return _join_translations(outputs, self._row_indices, self._separator)
        return outputs


def _group_within_bounds(
    items: Iterable[Item], get_shape: Callable[[Item], ChunkShape]
) -> Iterator[tuple[list[Item], ChunkShape]]:
    """Yield runs of `items` that fit in a chunk, and their shapes. No items make one empty run."""
    group: list[Item] = []
    group_shape = EMPTY_SHAPE
    for item in items:
        item_shape = get_shape(item)
        group_shape_with_item = group_shape.merge_with(item_shape)
        if group and not group_shape_with_item.fits_in_chunk:
            yield group, group_shape
            group = [item]
            group_shape = item_shape
        else:
            group.append(item)
            group_shape = group_shape_with_item
    yield group, group_shape


def _join_translations(
    outputs: NamedTensors, row_indices: list[int], separator: bytes
) -> NamedTensors:
    """Combine the `outputs` of each row's segments, with `separator` between the translations."""
    _, starts = np.unique(row_indices, return_index=True)
    statuses = np.maximum.reduceat(outputs["status"], starts)
    is_accepted = statuses == LineStatus.OK
    texts_by_row = np.split(outputs["translation"], starts[1:])
    translations = np.array([separator.join(texts) for texts in texts_by_row], object)
    translations[~is_accepted] = b""
    joined = {"translation": translations, "status": statuses}
    joined["score"] = np.where(is_accepted, np.add.reduceat(outputs["score"], starts), 0)
    if "flags" in outputs:
        joined["flags"] = np.bitwise_or.reduceat(outputs["flags"], starts) * is_accepted
    return joined
