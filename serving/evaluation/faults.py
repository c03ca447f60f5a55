"""Counts the translations that are flagged, and those that violate an invariant."""

import enum
from collections.abc import Sequence

import tensorflow as tf
from pydantic import BaseModel

from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.settings import LineStatus
from backwords.serving.translator import Translation
from backwords.trainer.text.constants import TranslationFlag, Violation
from backwords.trainer.text.flags import compute_flags, merge_flags
from backwords.trainer.text.invariants import check_invariants
from backwords.trainer.text.protection import protect_text
from backwords.trainer.text.segmentation import split_segments

FIRST_FORMAT_WITH_FLAGS = 3  # the signatures of earlier models have no `flags` output


class FaultCounts(BaseModel):
    """The number of lines with each fault, by its lowercase name. A line can have several."""

    flags: dict[str, int]  # of TranslationFlag
    violations: dict[str, int]  # of Violation


def count_faults(
    sources: Sequence[str], translations: Sequence[Translation], metadata: ModelMetadata
) -> FaultCounts:
    """Return the fault counts of the `translations` of `sources` by the model with `metadata`.

    A rejected line has no translation, and so no fault. If the model has no `flags` output, the
    flags are computed from the text.
    """
    indices = [index for index, result in enumerate(translations) if result.status == LineStatus.OK]
    accepted_sources = [sources[index] for index in indices]
    texts = [translations[index].text for index in indices]
    if metadata.format >= FIRST_FORMAT_WITH_FLAGS:
        flags = [int(translations[index].flags) for index in indices]
    else:
        flags = _compute_line_flags(accepted_sources, texts, metadata.source_languages)
    return FaultCounts(
        flags=_count_members(TranslationFlag, flags),
        violations=_count_members(Violation, check_invariants(accepted_sources, texts)),
    )


def _count_members(flag_type: type[enum.IntFlag], bit_masks: Sequence[int]) -> dict[str, int]:
    return {
        name.lower(): sum(bool(bit_mask & member) for bit_mask in bit_masks)
        for name, member in flag_type.__members__.items()
    }


def _compute_line_flags(
    sources: list[str], translations: list[str], source_languages: Sequence[str]
) -> list[int]:
    """Return the TranslationFlag bit mask of each of the `translations` of `sources`.

    Segments are flagged separately, as in the SavedModel. If the two sides of a line differ in
    their segment count, the segments cannot be paired, and the line is flagged as a whole.
    """
    rows = zip(
        _list_segments(sources, source_languages),
        _list_segments(translations, source_languages),
        strict=True,
    )
    source_texts: list[str] = []
    target_texts: list[str] = []
    line_indices: list[int] = []
    for index, (source_segments, target_segments) in enumerate(rows):
        if len(source_segments) != len(target_segments):
            source_segments = [" ".join(source_segments)]
            target_segments = [" ".join(target_segments)]
        source_texts += source_segments
        target_texts += target_segments
        line_indices += [index] * len(source_segments)
    if not line_indices:
        return [0] * len(sources)
    flags = compute_flags(protect_text(tf.constant(source_texts)), tf.constant(target_texts))
    return merge_flags(flags, tf.constant(line_indices), tf.constant(len(sources))).numpy().tolist()


def _list_segments(lines: list[str], languages: Sequence[str]) -> list[list[str]]:
    segments = split_segments(tf.constant(lines, tf.string), source_languages=languages)
    rows: list[list[str]] = [[] for _ in lines]
    for index, text in zip(segments.line_indices.numpy(), segments.text.numpy(), strict=True):
        rows[index].append(text.decode())
    return rows
