"""Splits the lines of a request into the segments that the network translates or scores."""

from collections.abc import Sequence

import tensorflow as tf

from backwords.serving.export import sentence_splitter
from backwords.trainer.text.joining import join_segments
from backwords.trainer.text.segmentation import Segments, split_segments
from backwords.trainer.text.string_ops import count_by_row, shift_right
from backwords.trainer.tokenizers.pretokenizer import normalize_text


class LineSplitter:
    """Splits lines in `source_languages` with the text pipeline, if the model `protects_spans`.

    Any other model reads a line as plain sentences, with normalized whitespace between them.
    `join_lines` is the inverse, with the parameters of `join_segments`.
    """

    def __init__(self, protects_spans: bool, source_languages: Sequence[str]) -> None:
        self.protects_spans = protects_spans
        self.source_languages = source_languages
        # Signatures share the graph of a function, which keeps the SavedModel small.
        self._split_function = tf.function(self._split_lines, autograph=False)
        self.join_lines = tf.function(join_segments, autograph=False)

    def split_lines(self, lines: tf.Tensor, split_sentences: bool) -> Segments:
        """Return the segments of `lines` [B]. Without `split_sentences`, only layout splits."""
        return self._split_function(lines, split_sentences)

    def _split_lines(self, lines: tf.Tensor, split_sentences: bool) -> Segments:
        if self.protects_spans:
            return split_segments(
                lines, source_languages=self.source_languages, split_sentences=split_sentences
            )
        text = normalize_text(lines)
        line_indices = tf.range(tf.size(lines))
        if split_sentences:
            sentences = sentence_splitter.split_sentences(text)
            text = sentences.values
            line_indices = tf.cast(sentences.value_rowids(), tf.int32)
        separators = tf.where(line_indices == shift_right(line_indices, -1), " ", "")
        return Segments(text, line_indices, separators, tf.zeros_like(lines))


def select_segment_range(segments: Segments, starts: tf.Tensor, stops: tf.Tensor) -> Segments:
    """Return `segments` with blank text outside each line's range from `starts` to `stops` [B].

    A separator is kept with the segment before it, whose translation decides its spacing. A line's
    leading separator is kept by the range that contains index 0.
    """
    line_indices = segments.line_indices
    line_count = tf.size(starts)
    indices = tf.range(tf.size(line_indices)) - tf.searchsorted(line_indices, line_indices)
    counts = count_by_row(indices >= 0, line_indices, line_count)

    def is_selected(segment_indices: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        clipped = tf.maximum(segment_indices, 0)
        return (tf.gather(starts, rows) <= clipped) & (clipped < tf.gather(stops, rows))

    keeps_suffix = is_selected(counts - 1, tf.range(line_count))
    return segments._replace(
        text=tf.where(is_selected(indices, line_indices), segments.text, ""),
        separators=tf.where(is_selected(indices - 1, line_indices), segments.separators, ""),
        line_suffixes=tf.where(keeps_suffix, segments.line_suffixes, ""),
    )


def pair_segments(
    source: tf.Tensor, target: tf.Tensor, splitter: LineSplitter
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the source text, target text and line index [P] of each pair of segments to score.

    Lines of `source` and `target` [B] that have equally many segments are paired segment by
    segment. Any other pair of lines is one pair, without the edges that the search copies. A line
    that the search copies whole has no pair if its target equals it.
    """
    line_count = tf.size(source)
    if not splitter.protects_spans:
        return source, target, tf.range(line_count)
    sources = splitter.split_lines(source, False)
    targets = splitter.split_lines(target, False)
    source_counts, target_counts = (
        count_by_row(side.line_indices >= 0, side.line_indices, line_count)
        for side in (sources, targets)
    )
    is_parallel = (source_counts == target_counts) & (source_counts > 1)
    is_whole = ~is_parallel & ((source_counts > 0) | (source != target))

    is_first = sources.line_indices != shift_right(sources.line_indices, -1)
    prefixes = tf.strings.unsorted_segment_join(
        tf.where(is_first, sources.separators, ""), sources.line_indices, line_count
    )
    suffixes = tf.where(source_counts > 0, sources.line_suffixes, "")

    def select_rows(segments: Segments, parts: tf.Tensor, wholes: tf.Tensor) -> tf.Tensor:
        part_mask = tf.gather(is_parallel, segments.line_indices)
        return tf.concat([tf.boolean_mask(parts, part_mask), tf.boolean_mask(wholes, is_whole)], 0)

    return (
        select_rows(sources, sources.text, _remove_edges(source, prefixes, suffixes)),
        select_rows(targets, targets.text, _remove_edges(target, prefixes, suffixes)),
        select_rows(sources, sources.line_indices, tf.range(line_count)),
    )


def _remove_edges(lines: tf.Tensor, prefixes: tf.Tensor, suffixes: tf.Tensor) -> tf.Tensor:
    """Return `lines` [B] without the `prefixes` [B] and `suffixes` [B] that they have."""
    lengths = tf.strings.length(lines)
    prefix_lengths = tf.strings.length(prefixes)
    has_prefix = tf.strings.substr(lines, tf.zeros_like(lengths), prefix_lengths) == prefixes
    starts = tf.where(has_prefix, prefix_lengths, 0)
    suffix_starts = tf.maximum(lengths - tf.strings.length(suffixes), starts)
    has_suffix = tf.strings.substr(lines, suffix_starts, lengths) == suffixes
    return tf.strings.substr(lines, starts, tf.where(has_suffix, suffix_starts, lengths) - starts)
