"""Translates segments inside the graph: protect, tokenize, search, restore and flag."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from backwords.serving.decoding.beam_state import NEGATIVE_INFINITY
from backwords.serving.decoding.constraints import create_decoding_options, create_decoding_request
from backwords.serving.decoding.ensemble import Ensemble
from backwords.serving.decoding.postprocessing import detokenize_hypotheses, restore_hypotheses
from backwords.serving.decoding.source_batch import gather_source_batch
from backwords.serving.decoding.span_table import create_span_table, find_constraints
from backwords.serving.export.batching import map_sorted_batches
from backwords.serving.export.nbest_lists import NBEST_PADDING, NBestLists, mask_nbest_lists
from backwords.serving.export.shared_encoder import SharedEncoder
from backwords.serving.export.validation import reject_rows
from backwords.serving.export.weights import ExportedWeights
from backwords.serving.settings import LineStatus, SearchSettings
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.text.flags import compute_flags
from backwords.trainer.text.numbers import localize_numbers
from backwords.trainer.text.protection import ProtectedText
from backwords.trainer.text.segmentation import Segments
from backwords.trainer.tokenizers.tokenized_batch import TokenizedBatch


class SearchParameters(NamedTuple):
    """The parameters of each of B lines or segments."""

    language_indices: tf.Tensor  # [B]; into the target languages
    beam_sizes: tf.Tensor  # [B]
    nbest_counts: tf.Tensor  # [B]; the maximum is C

    def gather_rows(self, row_indices: tf.Tensor) -> "SearchParameters":
        """Return the parameters of the rows at `row_indices`."""
        return SearchParameters(*(tf.gather(field, row_indices) for field in self))


class _EncodedSegments(NamedTuple):
    """S segments, ready for the search."""

    protected: ProtectedText
    tokenized: TokenizedBatch
    parameters: SearchParameters
    constraints: tf.Tensor  # [S]; a result of `find_constraints`


class SegmentSearch:
    """Searches with `weights` under `settings`.

    `member` is any model of the ensemble, and `encoder` is that of its vocabulary.
    `source_languages` decide how numbers are read.
    """

    def __init__(
        self,
        member: TrainedModel,
        *,
        weights: ExportedWeights,
        encoder: SharedEncoder,
        settings: SearchSettings,
        source_languages: Sequence[str],
    ) -> None:
        self.weights = weights
        self.encoder = encoder
        self.tokenizer = encoder.tokenizer
        self.settings = settings
        self.source_languages = source_languages
        self.target_languages = member.vocabulary.languages
        self.first_language_token_id = member.vocabulary.language_token_ids.start
        self.max_source_length = settings.max_words + 1  # including EOS
        self.options = create_decoding_options(
            member.vocabulary, member.settings, settings, pieces=self.tokenizer.id_to_piece.numpy()
        )
        # Signatures share the graph of a function, which keeps the SavedModel small.
        self._search_function = tf.function(self._search_segments, autograph=False)

    def search_segments(
        self, segments: Segments, parameters: SearchParameters, status: tf.Tensor, bfloat16: bool
    ) -> tuple[NBestLists, tf.Tensor]:
        """Return the n-best lists [S, C] of `segments`, and `status` with long lines rejected.

        `parameters` and `status` [B] are those of the lines. The list of a blank segment, or of
        one in a rejected line, is empty. If `bfloat16`, the matrix products use that type.
        """
        return self._search_function(
            segments.text, segments.line_indices, parameters, status, bfloat16
        )

    def _search_segments(
        self,
        text: tf.Tensor,
        line_indices: tf.Tensor,
        parameters: SearchParameters,
        status: tf.Tensor,
        bfloat16: bool,
    ) -> tuple[NBestLists, tf.Tensor]:
        width = tf.maximum(tf.reduce_max(parameters.nbest_counts), 1)
        source = self._encode_segments(text, parameters.gather_rows(line_indices))
        lengths = source.tokenized.ids.row_lengths()
        max_lengths = tf.math.unsorted_segment_max(lengths, line_indices, tf.size(status))
        status = reject_rows(status, max_lengths > self.max_source_length, LineStatus.TOO_LONG)
        # Constrained segments are batched together, so that the other batches skip the masks.
        sort_keys = tf.where(source.constraints == "", lengths, lengths + self.max_source_length)

        def search_batch(row_indices: tf.Tensor) -> list[tf.Tensor]:
            fields = self._search_batch(ensemble, source, row_indices)
            paddings = ((0, 0), (0, width - tf.shape(fields[0])[1]))
            return [
                tf.pad(values, paddings, constant_values=padding)
                for values, padding in zip(fields, NBEST_PADDING, strict=False)
            ]

        with self.weights.read(bfloat16) as ensemble:
            texts, log_probs, scores = map_sorted_batches(
                search_batch,
                sort_keys=sort_keys,
                # A blank segment is only EOS.
                row_mask=tf.gather(status == LineStatus.OK, line_indices) & (lengths > 1),
                default_values=[tf.fill([width], value) for value in NBEST_PADDING[:3]],
                batch_size=self.settings.batch_size,
            )
        return NBestLists(texts, log_probs, scores, _flag_lists(source.protected, texts)), status

    def _encode_segments(self, text: tf.Tensor, parameters: SearchParameters) -> _EncodedSegments:
        protected, tokenized = self.encoder.encode_source(text)
        constraints = tf.zeros_like(text)
        if self.options.spans is not None:
            constraints = find_constraints(
                protected.masked_text, parameters.language_indices, self.target_languages
            )
        return _EncodedSegments(protected, tokenized, parameters, constraints)

    def _search_batch(
        self, ensemble: Ensemble, source: _EncodedSegments, row_indices: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the texts, log probabilities and scores [B, C] of the `row_indices` [B]."""
        options = self.options
        language_indices, beam_sizes, nbest_counts = source.parameters.gather_rows(row_indices)
        batch = gather_source_batch(source.tokenized, row_indices)
        request = create_decoding_request(
            batch,
            language_token_ids=self.first_language_token_id + language_indices,
            beam_sizes=beam_sizes,
            nbest_counts=nbest_counts,
            # An n-best list needs the whole beam, so it is not pruned by the margin.
            pruning_margins=tf.where(nbest_counts == 1, self.settings.margin or math.inf, math.inf),
        )
        if options.spans is not None:
            spans = create_span_table(
                source.tokenized,
                batch,
                constraints=tf.gather(source.constraints, row_indices),
                localize_spans=lambda texts: self._localize_spans(texts, language_indices),
                options=options.spans,
                source_is_reversed=options.source_is_reversed,
            )
            request = request._replace(spans=spans)
        source_ids = tf.gather(source.tokenized.ids, row_indices)
        finished = ensemble.run_beam_search(source_ids, request, options)

        source_text = tf.gather(source.protected.text, row_indices)
        if options.spans is None:
            texts = detokenize_hypotheses(
                finished.token_ids,
                source=batch,
                source_text=source_text,
                tokenizer=self.tokenizer,
                options=options,
            )
        else:
            texts = restore_hypotheses(
                finished.token_ids,
                source=batch,
                spans=request.spans,
                case_styles=tf.gather(source.tokenized.case_styles, row_indices),
                accelerators=tf.gather(source.tokenized.accelerators, row_indices),
                languages=tf.gather(self.target_languages, language_indices),
                tokenizer=self.tokenizer,
                options=options,
            )
        # A hypothesis may restore to "", and every hypothesis may have probability 0. The source
        # then stands in, which satisfies every invariant.
        is_finished = finished.normalized_scores > NEGATIVE_INFINITY
        texts = tf.where(is_finished & (texts != ""), texts, source_text[:, None])
        ranks = tf.range(tf.shape(texts)[1])
        keep_mask = (ranks < nbest_counts[:, None]) & (is_finished | (ranks == 0))
        nbest = NBestLists(texts, finished.log_probs, finished.normalized_scores, 0)
        return mask_nbest_lists(nbest, keep_mask)[:3]

    def _localize_spans(self, texts: tf.Tensor, language_indices: tf.Tensor) -> tf.Tensor:
        """Return the span `texts` [B, M] with the number formats of `language_indices` [B]."""
        shape = tf.shape(texts)
        localized = localize_numbers(
            tf.reshape(texts, [-1]),
            tf.reshape(tf.broadcast_to(language_indices[:, None], shape), [-1]),
            source_languages=self.source_languages,
            target_languages=self.target_languages,
        )
        return tf.reshape(localized, shape)


def _flag_lists(source: ProtectedText, texts: tf.Tensor) -> tf.Tensor:
    """Return the flags [S, C] of the translations `texts` [S, C] of `source`. Padding has none."""
    shape = tf.shape(texts)
    rows = tf.range(tf.size(texts)) // shape[1]
    repeated = source._replace(
        text=tf.gather(source.text, rows), masked_text=tf.gather(source.masked_text, rows)
    )
    flags = tf.reshape(compute_flags(repeated, tf.reshape(texts, [-1])), shape)
    return tf.where(texts == "", 0, flags)
