"""The part of a search step that places protected spans, so that they hold for any weights.

A hypothesis has one row of span state, [1 + M]: the state of the text automaton, then the status of
each span. The row describes the hypothesis without its last token.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from backwords.serving.decoding.beam_state import (
    COPY_REORDERING_DECAY,
    MAX_COPY_DECAY_EXPONENT,
    MIN_ATTENTION_WEIGHT,
    MIN_PROBABILITY,
    NEGATIVE_INFINITY,
    decode_copies,
    encode_copies,
)
from backwords.serving.decoding.span_options import MaskMode, SpanOptions
from backwords.serving.decoding.span_table import AVAILABLE, WRITTEN, SpanTable
from backwords.serving.decoding.text_automaton import REJECTED
from backwords.trainer.tokenizers.constants import EOS_ID

# A span may need one token before it, to separate it from the previous one.
STEPS_PER_SPAN = 2
# Above this probability of EOS, the missing spans are written at once. Other tokens would be text
# that the source does not have.
MIN_EOS_PROBABILITY = 0.5


class SpanStep(NamedTuple):
    """The permitted extensions of N hypotheses."""

    span_state: tf.Tensor  # [N, 1 + M]; including the last token
    token_masks: tf.Tensor  # [N, V]; 1.0 for each ordinary token that may follow
    span_log_probs: tf.Tensor  # [N, P]; -inf where a placeholder may not follow
    span_ids: tf.Tensor  # [N, P]; the encoded span that each placeholder would write
    is_forced: tf.Tensor  # [N]; whether the missing spans must be written now


class SpanSearch:
    """Constrains the hypotheses of the sentences in `table`, whose sources have S positions."""

    def __init__(self, table: SpanTable, options: SpanOptions, source_length: tf.Tensor) -> None:
        self.table = table
        self.options = options
        self.source_length = source_length
        self.vocab_size = options.masks.shape[1]

    def create_state(self) -> tf.Tensor:
        """Return the span state [B, 1 + M] of one empty hypothesis per sentence."""
        return tf.pad(self.table.initial_statuses, ((0, 0), (1, 0)))

    def run_step(
        self,
        span_state: tf.Tensor,
        *,
        length: tf.Tensor,
        sentence_indices: tf.Tensor,
        last_token_ids: tf.Tensor,
        max_lengths: tf.Tensor,
        probs: tf.Tensor,
        attention_weights: tf.Tensor | None,
    ) -> SpanStep:
        """Return the tokens and spans that may extend N hypotheses to `length` tokens.

        `sentence_indices`, `last_token_ids` and `max_lengths` are [N]. `probs` [N, V] and
        `attention_weights` [N, S] are the decoder's outputs.
        """
        options = self.options
        states, statuses = self._read_last_tokens(
            span_state, length=length, sentences=sentence_indices, token_ids=last_token_ids
        )
        weights = self._compute_span_weights(statuses, sentence_indices, attention_weights)
        best_weights, span_indices = tf.math.top_k(weights)
        positions = self.source_length + span_indices[..., 0]
        is_allowed = (best_weights[..., 0] > 0) & self._accepts_symbols(
            states, sentence_indices, positions
        )
        span_probs = tf.maximum(tf.gather(probs, options.placeholder_ids, axis=1), MIN_PROBABILITY)

        missing_counts = tf.math.count_nonzero(statuses != WRITTEN, 1, dtype=tf.int32)
        is_incomplete = missing_counts > 0
        prefers_eos = probs[:, EOS_ID] > MIN_EOS_PROBABILITY
        lacks_room = max_lengths - length <= STEPS_PER_SPAN * missing_counts
        is_forced = is_incomplete & (prefers_eos | lacks_room)
        modes = tf.where(is_incomplete | (length == 1), int(MaskMode.NO_EOS), int(MaskMode.ALL))
        forced_modes = tf.where(
            tf.reduce_any(is_allowed, 1), int(MaskMode.NONE), int(MaskMode.SEPARATORS)
        )
        mask_indices = _gather_cells(
            options.mask_indices, states, tf.where(is_forced, forced_modes, modes)
        )
        token_masks = tf.bitwise.bitwise_and(
            tf.gather(options.masks, mask_indices),
            tf.gather(self.table.token_masks, sentence_indices),
        )
        return SpanStep(
            span_state=tf.concat([states[:, None], statuses], 1),
            token_masks=tf.cast(token_masks, tf.float32),
            span_log_probs=tf.where(is_allowed, tf.math.log(span_probs), NEGATIVE_INFINITY),
            span_ids=encode_copies(options.placeholder_ids, positions, self.vocab_size),
            is_forced=is_forced,
        )

    def allows_copies(
        self, step: SpanStep, sentence_indices: tf.Tensor, source_positions: tf.Tensor
    ) -> tf.Tensor:
        """Return whether UNK may copy each of `source_positions` [N, 1] at `step`, as [N, 1]."""
        is_accepted = self._accepts_symbols(
            step.span_state[:, 0], sentence_indices, source_positions
        )
        return is_accepted & ~step.is_forced[:, None]

    def _accepts_symbols(
        self, states: tf.Tensor, sentences: tf.Tensor, positions: tf.Tensor
    ) -> tf.Tensor:
        """Return whether the copy or span at `positions` [N, X] may follow `states` [N]."""
        columns = _gather_cells(self.table.columns, sentences[:, None], positions)
        return _gather_cells(self.options.transitions, states[:, None], columns) != REJECTED

    def _read_last_tokens(
        self,
        span_state: tf.Tensor,
        *,
        length: tf.Tensor,
        sentences: tf.Tensor,
        token_ids: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the automaton states [N] and span statuses [N, M] after `token_ids` [N]."""
        input_ids, positions = decode_copies(token_ids, self.vocab_size)
        columns = tf.where(
            positions >= 0,
            _gather_cells(self.table.columns, sentences, tf.maximum(positions, 0)),
            tf.gather(self.options.token_columns, input_ids),
        )
        states = _gather_cells(self.options.transitions, span_state[:, 0], columns)

        statuses = span_state[:, 1:]
        span_indices = positions - self.source_length  # negative unless the token is a span
        closing_indices = _gather_cells(
            self.table.closing_indices, sentences, tf.maximum(span_indices, 0)
        )
        closing_indices = tf.where(span_indices >= 0, closing_indices, -1)
        all_indices = tf.range(tf.shape(statuses)[1])
        statuses = tf.where(all_indices == span_indices[:, None], WRITTEN, statuses)
        return states, tf.where(all_indices == closing_indices[:, None], length, statuses)

    def _compute_span_weights(
        self, statuses: tf.Tensor, sentences: tf.Tensor, attention_weights: tf.Tensor | None
    ) -> tf.Tensor:
        """Return each placeholder's preference [N, P, M] for each span, or 0 if it is masked."""
        is_available = statuses == AVAILABLE
        arguments = tf.gather(self.table.ordered_mask, sentences) * tf.cast(is_available, tf.int32)
        is_available &= arguments * tf.cumsum(arguments, 1) <= 1
        is_innermost = statuses == tf.maximum(tf.reduce_max(statuses, 1, True), AVAILABLE + 1)
        is_eligible = tf.cast(is_available | is_innermost, tf.float32)
        weights = tf.gather(self.table.placeholder_masks, sentences) * is_eligible[:, None]
        if attention_weights is None:
            return weights  # `top_k` breaks ties by the lower index, which is text order.
        positions = tf.gather(self.table.source_positions, sentences)
        span_attention = tf.gather(attention_weights, positions, batch_dims=1)
        exponents = tf.minimum(tf.cumsum(weights, 2), MAX_COPY_DECAY_EXPONENT)
        decays = tf.exp(exponents * math.log(COPY_REORDERING_DECAY))
        return weights * decays * (span_attention + MIN_ATTENTION_WEIGHT)[:, None]


def _gather_cells(matrix: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Return `matrix[rows, columns]`, where the indices broadcast against each other."""
    return tf.gather(tf.reshape(matrix, [-1]), rows * tf.shape(matrix)[1] + columns)
