"""The signatures of the SavedModel, which take and return text and enforce the input limits."""

from collections.abc import Sequence

import tensorflow as tf

from backwords.serving.decoding.beam_state import NEGATIVE_INFINITY
from backwords.serving.decoding.constraints import get_max_target_length
from backwords.serving.decoding.postprocessing import (
    compute_alignment,
    get_surface_tokens,
    select_visible_tokens,
)
from backwords.serving.export.batching import map_sorted_batches
from backwords.serving.export.line_splitter import (
    LineSplitter,
    pair_segments,
    select_segment_range,
)
from backwords.serving.export.nbest_lists import join_nbest_lists, remove_duplicates
from backwords.serving.export.segment_search import SearchParameters, SegmentSearch
from backwords.serving.export.shared_encoder import SharedEncoder
from backwords.serving.export.validation import reject_rows, validate_text
from backwords.serving.export.weights import ExportedWeights
from backwords.serving.settings import MAX_BEAM_SIZE, LineStatus, SearchSettings
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.text.flags import merge_flags
from backwords.trainer.text.segmentation import Segments
from backwords.trainer.text.string_ops import count_by_row
from backwords.trainer.tokenizers.factory import create_tokenizer
from backwords.trainer.tokenizers.tokenized_batch import TokenizedBatch

SignatureOutputs = dict[str, tf.Tensor]


class Signatures(tf.Module):
    """The root object of the SavedModel, for the ensemble `members` and the search `settings`.

    Each public method is a signature. Every input has shape [B], and every output has the batch as
    its first axis, so that a server can merge requests. Every signature returns `status` [B], the
    `LineStatus` of each row. `source_languages` decide how sentences and numbers are read.
    """

    def __init__(
        self,
        members: Sequence[TrainedModel],
        settings: SearchSettings,
        source_languages: Sequence[str],
    ) -> None:
        super().__init__()
        vocabulary = members[0].vocabulary
        self.settings = settings
        self.max_source_length = settings.max_words + 1  # including EOS
        # This attribute's name is part of the variable keys of every SavedModel.
        self.weights = ExportedWeights(members, include_bfloat16=settings.precision == "auto")
        self.tokenizer = create_tokenizer(vocabulary, members[0].settings, source_languages)
        self.languages = tf.constant(vocabulary.languages)
        self.first_language_token_id = vocabulary.language_token_ids.start
        self.encoder = SharedEncoder(self.tokenizer)
        self.splitter = LineSplitter(vocabulary.protects_spans, source_languages)
        self.search = SegmentSearch(
            members[0],
            weights=self.weights,
            encoder=self.encoder,
            settings=settings,
            source_languages=source_languages,
        )

    def translate(
        self, text: tf.Tensor, language: tf.Tensor, beam: tf.Tensor, bfloat16: bool = False
    ) -> SignatureOutputs:
        """Translate each line of `text` to `language`, with the beam size `beam`.

        If `bfloat16`, the matrix products use that type. The outputs are `translation` [B], its
        log probability `score` [B], which is summed over the segments of the line, and `flags` [B].
        """
        text, status = validate_text(text)
        segments = self.splitter.split_lines(text, self.settings.split_sentences)
        return self._translate_segments(
            segments, language=language, beam=beam, status=status, bfloat16=bfloat16
        )

    def translate_range(
        self,
        text: tf.Tensor,
        language: tf.Tensor,
        beam: tf.Tensor,
        start: tf.Tensor,
        stop: tf.Tensor,
        bfloat16: bool = False,
    ) -> SignatureOutputs:
        """As `translate`, for the segments of each line whose index is in [`start`, `stop`).

        The translations of consecutive ranges concatenate to that of the whole line.
        """
        text, status = validate_text(text)
        segments = self.splitter.split_lines(text, self.settings.split_sentences)
        return self._translate_segments(
            select_segment_range(segments, start, stop),
            language=language,
            beam=beam,
            status=status,
            bfloat16=bfloat16,
        )

    def nbest(
        self, text: tf.Tensor, language: tf.Tensor, beam: tf.Tensor, count: tf.Tensor
    ) -> SignatureOutputs:
        """Find up to `count` translations of `text` to `language`, with the beam size `beam`.

        The outputs are `translations`, their log probabilities `scores`, their normalized scores
        `totals` and their `flags`. Each is [B, C], best first, and padded with "", -inf or 0.
        """
        text, status = validate_text(text)
        segments = self.splitter.split_lines(text, False)
        parameters, status = self._resolve_parameters(
            language=language, beam=beam, count=count, status=status
        )
        nbest, status = self.search.search_segments(segments, parameters, status, False)
        nbest = join_nbest_lists(segments, remove_duplicates(nbest), status == LineStatus.OK)
        return {
            "translations": nbest.texts,
            "scores": nbest.log_probs,
            "totals": nbest.normalized_scores,
            "flags": nbest.flags,
            "status": status,
        }

    def score(self, source: tf.Tensor, target: tf.Tensor, language: tf.Tensor) -> SignatureOutputs:
        """Score each `target` as a translation of its `source` to `language`.

        Lines are split as in `nbest`. The outputs are `log_prob` [B], and the target's `length` [B]
        in tokens, including EOS.
        """
        line_count = tf.size(source)
        source, target, status = _validate_pair(source, target)
        language_indices, status = self._resolve_languages(language, status)
        source, target, line_indices = pair_segments(source, target, self.splitter)
        language_indices = tf.gather(language_indices, line_indices)
        language_token_ids = self.first_language_token_id + language_indices
        source_batch, target_batch = self.encoder.encode_pair(source, target, language_indices)
        is_too_long = self._find_long_pairs(source_batch, target_batch)
        is_too_long = count_by_row(is_too_long, line_indices, line_count) > 0
        status = reject_rows(status, is_too_long, LineStatus.TOO_LONG)
        valid_mask = status == LineStatus.OK
        target_lengths = target_batch.ids.row_lengths()
        # An n-best list repeats its source, which is encoded once for all its rows in a batch.
        source_groups = tf.unique(source).idx

        def score_batch(row_indices: tf.Tensor) -> list[tf.Tensor]:
            unique_groups, inverse_indices = tf.unique(tf.gather(source_groups, row_indices))
            first_rows = tf.math.unsorted_segment_min(
                row_indices, inverse_indices, tf.size(unique_groups)
            )
            result = ensemble.score_targets(
                tf.gather(source_batch.ids, first_rows),
                inverse_indices,
                tf.gather(language_token_ids, row_indices),
                tf.gather(target_batch.ids, row_indices),
            )
            return [result.log_prob]

        with self.weights.read() as ensemble:
            (log_probs,) = map_sorted_batches(
                score_batch,
                sort_keys=_pack_length_and_group_keys(target_lengths, source_groups),
                row_mask=tf.gather(valid_mask, line_indices),
                default_values=[NEGATIVE_INFINITY],
                batch_size=self.settings.batch_size,
            )
        log_probs = tf.math.unsorted_segment_sum(log_probs, line_indices, line_count)
        lengths = tf.math.unsorted_segment_sum(target_lengths, line_indices, line_count)
        return {
            "log_prob": tf.where(valid_mask, log_probs, NEGATIVE_INFINITY),
            # A line that is copied whole has no segment, and counts as its EOS.
            "length": tf.where(valid_mask, tf.maximum(tf.cast(lengths, tf.int32), 1), 0),
            "status": status,
        }

    def align(self, source: tf.Tensor, target: tf.Tensor, language: tf.Tensor) -> SignatureOutputs:
        """Align the tokens of each `target`, which is in `language`, to those of its `source`.

        The outputs are `source_tokens` [B, S] and `target_tokens` [B, T], padded with "", and
        `alignment` [B, T], the source token index of each target token, padded with -1.
        """
        source, target, status = _validate_pair(source, target)
        language_indices, status = self._resolve_languages(language, status)
        language_token_ids = self.first_language_token_id + language_indices
        source_batch, target_batch = self.encoder.encode_pair(source, target, language_indices)
        is_too_long = self._find_long_pairs(source_batch, target_batch)
        status = reject_rows(status, is_too_long, LineStatus.TOO_LONG)
        # Otherwise one overlong line would set the padded width of every row.
        source_batch = select_visible_tokens(source_batch, status == LineStatus.OK)
        target_batch = select_visible_tokens(target_batch, status == LineStatus.OK)
        target_tokens = get_surface_tokens(target_batch)
        max_target_length = tf.shape(target_tokens)[1]

        def align_batch(row_indices: tf.Tensor) -> list[tf.Tensor]:
            row_count = tf.size(row_indices)
            source_rows = source_batch.gather_rows(row_indices)
            target_rows = target_batch.gather_rows(row_indices)
            result = ensemble.score_targets(
                source_rows.ids,
                tf.range(row_count),
                tf.gather(language_token_ids, row_indices),
                target_rows.ids,
            )
            alignment = compute_alignment(result.attention, source_rows, target_rows)
            return [alignment.to_tensor(-1, shape=tf.stack([row_count, max_target_length]))]

        source_lengths = source_batch.tokens.row_lengths()
        with self.weights.read() as ensemble:
            (alignment,) = map_sorted_batches(
                align_batch,
                sort_keys=source_lengths,
                row_mask=source_lengths > 0,
                default_values=[tf.fill([max_target_length], -1)],
                batch_size=self.settings.batch_size,
            )
        return {
            "source_tokens": get_surface_tokens(source_batch),
            "target_tokens": target_tokens,
            "alignment": alignment,
            "status": status,
        }

    def embed(self, text: tf.Tensor) -> SignatureOutputs:
        """Encode each line of `text`. The output `vector` [B, vector size] is its final state."""
        text, status = validate_text(text)
        _, source = self.encoder.encode_source(text)
        is_too_long = source.ids.row_lengths() > self.max_source_length
        status = reject_rows(status, is_too_long, LineStatus.TOO_LONG)

        def embed_batch(row_indices: tf.Tensor) -> list[tf.Tensor]:
            return [ensemble.compute_sentence_vectors(tf.gather(source.ids, row_indices))]

        with self.weights.read() as ensemble:
            (vectors,) = map_sorted_batches(
                embed_batch,
                sort_keys=source.ids.row_lengths(),
                row_mask=status == LineStatus.OK,
                default_values=[tf.zeros(ensemble.vector_size)],
                batch_size=self.settings.batch_size,
            )
        return {"vector": vectors, "status": status}

    def _translate_segments(
        self,
        segments: Segments,
        *,
        language: tf.Tensor,
        beam: tf.Tensor,
        status: tf.Tensor,
        bfloat16: bool,
    ) -> SignatureOutputs:
        """Return the outputs of `translate` for the B lines of `segments`."""
        line_indices = segments.line_indices
        line_count = tf.size(status)
        parameters, status = self._resolve_parameters(
            language=language, beam=beam, count=tf.ones_like(beam), status=status
        )
        nbest, status = self.search.search_segments(segments, parameters, status, bfloat16)
        texts = nbest.texts[:, 0]
        scores = tf.where(texts == "", 0.0, nbest.log_probs[:, 0])
        lines = self.splitter.join_lines(segments, texts)
        return {
            "translation": tf.where(status == LineStatus.OK, lines, ""),
            "score": tf.math.unsorted_segment_sum(scores, line_indices, line_count),
            "flags": merge_flags(nbest.flags[:, 0], line_indices, line_count),
            "status": status,
        }

    def _find_long_pairs(self, source: TokenizedBatch, target: TokenizedBatch) -> tf.Tensor:
        """Return which rows [B] of `source` or of `target` exceed their length limit."""
        max_target_length = get_max_target_length(self.max_source_length)
        is_too_long = source.ids.row_lengths() > self.max_source_length
        return is_too_long | (target.ids.row_lengths() > max_target_length)

    def _resolve_languages(
        self, language: tf.Tensor, status: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the index of each `language`, and `status` with unknown languages rejected."""
        match_mask = language[:, None] == self.languages
        is_unknown = ~tf.reduce_any(match_mask, 1)
        status = reject_rows(status, is_unknown, LineStatus.UNKNOWN_LANGUAGE)
        return tf.argmax(match_mask, 1, tf.int32), status

    def _resolve_parameters(
        self, *, language: tf.Tensor, beam: tf.Tensor, count: tf.Tensor, status: tf.Tensor
    ) -> tuple[SearchParameters, tf.Tensor]:
        """Return the parameters of each line, and `status` with invalid ones rejected.

        A `beam` of 0 selects the model's default, or the n-best `count` if that is greater.
        """
        language_indices, status = self._resolve_languages(language, status)
        beam_sizes = tf.where(beam == 0, tf.maximum(self.settings.beam, count), beam)
        invalid_mask = (count < 1) | (beam_sizes < count) | (beam_sizes > MAX_BEAM_SIZE)
        # An invalid count must not set the output width C.
        parameters = SearchParameters(
            language_indices, beam_sizes, tf.where(invalid_mask, 1, count)
        )
        return parameters, tf.where(invalid_mask, int(LineStatus.BAD_BEAM), status)


def _validate_pair(source: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return `source` and `target` [B] with rejected lines blank, and the status of each pair."""
    source, source_status = validate_text(source)
    target, target_status = validate_text(target)
    return source, target, tf.maximum(source_status, target_status)


def _pack_length_and_group_keys(target_lengths: tf.Tensor, source_groups: tf.Tensor) -> tf.Tensor:
    """Pack two sort keys into one float64 [B], because `top_k` sorts by a single key.

    The integer part is the maximum of `target_lengths` [B] in the row's group: decoder steps
    dominate the cost, and a batch runs to the end of its longest target. The fractional part
    encodes `source_groups` [B], which keeps rows with the same source adjacent.
    """
    row_count = tf.size(source_groups)
    group_lengths = tf.math.unsorted_segment_max(target_lengths, source_groups, row_count)
    primary_keys = tf.cast(tf.gather(group_lengths, source_groups), tf.float64)
    return primary_keys + source_groups / row_count
