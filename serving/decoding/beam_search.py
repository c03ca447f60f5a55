"""Batched beam search in TensorFlow ops. Greedy search is a beam size of 1.

The active hypotheses of all sentences form one flat batch, so the decoder does no work for a
finished sentence or a pruned hypothesis. `beam_state` defines the axis letters.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from backwords.serving.decoding.beam_state import (
    MIN_ATTENTION_WEIGHT,
    NEGATIVE_INFINITY,
    ActiveHypotheses,
    BeamCandidates,
    BeamLayout,
    CopyMode,
    DecoderStep,
    DecodingOptions,
    DecodingRequest,
    FinishedHypotheses,
    HypothesisState,
    decode_copies,
)
from backwords.serving.decoding.constraints import RepetitionState
from backwords.serving.decoding.extensions import ExtensionProposer
from backwords.trainer.tokenizers.constants import EOS_ID


def run_beam_search(
    decoder_step: DecoderStep,
    initial_state: Any,
    request: DecodingRequest,
    options: DecodingOptions,
) -> FinishedHypotheses:
    """Return the C best hypotheses of each of B sentences.

    Args:
        decoder_step: Computes the next-token probabilities of the active hypotheses.
        initial_state: The decoder state of each sentence, as nested tensors [B, ...].
        request: The search parameters of each sentence.
        options: The search options that all sentences share.
    """
    search = _BeamSearch(decoder_step, request, options)
    loop_variables = search.create_loop_variables(initial_state)
    _, _, finished = tf.while_loop(
        cond=lambda _length, active, _finished: tf.size(active.slot_indices) > 0,
        body=search.run_step,
        loop_vars=loop_variables,
        shape_invariants=tf.nest.map_structure(_get_shape_invariant, loop_variables),
        parallel_iterations=1,
    )
    return finished


class _SlotMap(NamedTuple):
    """Maps between the N active hypotheses and the B * K beam slots."""

    sentence_indices: tf.Tensor  # [N]
    hypothesis_indices: tf.Tensor  # [B * K]; N for an unused slot
    clipped_hypothesis_indices: tf.Tensor  # [B * K]; N - 1 for an unused slot, so always valid
    layout: BeamLayout


class _BeamSearch:
    """The loop body of one search. The constructor computes the loop invariants."""

    def __init__(
        self, decoder_step: DecoderStep, request: DecodingRequest, options: DecodingOptions
    ) -> None:
        self.decoder_step = decoder_step
        self.request = request
        self.options = options
        self.batch_size = tf.size(request.language_token_ids)
        self.vocab_size = options.padded_vocab_size
        self.beam_size = tf.reduce_max(request.beam_sizes)
        self.nbest_count = tf.reduce_max(request.nbest_counts)
        self.max_length = tf.reduce_max(request.max_lengths)
        self.copy_enabled = options.copy_mode is not CopyMode.DISABLED
        self.proposer = ExtensionProposer(request, options, self.beam_size)
        self.extension_count = self.proposer.extension_count
        self.beam_mask = tf.range(self.beam_size) < request.beam_sizes[:, None]  # [B, K]
        self.max_length_penalty = self._compute_length_penalty(request.max_lengths)[:, None]
        self.slot_offsets = tf.range(self.batch_size)[:, None] * self.beam_size  # [B, 1]
        # [B]; the index of each sentence's last requested hypothesis in a flattened [B, C] tensor.
        self.last_nbest_indices = (
            tf.range(self.batch_size) * self.nbest_count + request.nbest_counts - 1
        )

    def create_loop_variables(
        self, decoder_state: Any
    ) -> tuple[tf.Tensor, ActiveHypotheses, FinishedHypotheses]:
        """Return the first length, one empty hypothesis per sentence, and no finished ones."""
        batch_size = self.batch_size
        state = HypothesisState(
            decoder_state=decoder_state,
            uncopied_mask=self.request.copy_mask if self.copy_enabled else (),
            # EOS and padding start fully covered, so they add no coverage penalty.
            coverage=1 - self.request.source_mask if self.options.coverage_penalty else (),
            repetition_state=(
                RepetitionState.create_empty(batch_size) if self.options.block_repetition else ()
            ),
            span_state=self.proposer.create_span_state(),
        )
        active = ActiveHypotheses(
            slot_indices=self.slot_offsets[:, 0],
            last_token_ids=self.request.language_token_ids,
            token_ids=tf.fill((batch_size, self.max_length), EOS_ID),
            log_probs=tf.zeros([batch_size]),
            state=state,
        )
        empty_scores = tf.fill((batch_size, self.nbest_count), NEGATIVE_INFINITY)
        finished = FinishedHypotheses(
            token_ids=tf.fill((batch_size, self.nbest_count, self.max_length), EOS_ID),
            log_probs=empty_scores,
            normalized_scores=empty_scores,
        )
        return tf.constant(1), active, finished

    def run_step(
        self, length: tf.Tensor, active: ActiveHypotheses, finished: FinishedHypotheses
    ) -> tuple[tf.Tensor, ActiveHypotheses, FinishedHypotheses]:
        """Extend the `active` hypotheses to `length` tokens, and return the next loop variables."""
        slot_map = self._map_slots(active.slot_indices)
        input_ids = active.last_token_ids % self.vocab_size
        probs, attention_weights, decoder_state = self.decoder_step(
            input_ids, active.state.decoder_state, slot_map.layout
        )
        state = active.state._replace(decoder_state=decoder_state)
        if self.options.coverage_penalty:
            state = state._replace(coverage=state.coverage + attention_weights)

        token_log_probs, next_token_ids, span_state = self.proposer.propose_extensions(
            length=length,
            last_token_ids=active.last_token_ids,
            sentence_indices=slot_map.sentence_indices,
            probs=probs,
            attention_weights=attention_weights,
            state=state,
        )
        state = state._replace(span_state=span_state)
        candidates = self._select_candidates(
            length=length,
            active=active,
            token_log_probs=token_log_probs,
            next_token_ids=next_token_ids,
            slot_map=slot_map,
        )

        eos_mask = candidates.last_token_ids == EOS_ID
        length_penalty = self._compute_length_penalty(length)
        scores = self._compute_normalized_scores(candidates, state, length_penalty)
        newly_finished = FinishedHypotheses(
            token_ids=candidates.token_ids,
            log_probs=candidates.log_probs,
            normalized_scores=tf.where(eos_mask, scores, NEGATIVE_INFINITY),
        )
        finished = _merge_finished_hypotheses(finished, newly_finished, self.nbest_count)

        worst_finished_score = tf.gather(
            tf.reshape(finished.normalized_scores, [-1]), self.last_nbest_indices
        )[:, None]
        # Prune a candidate that cannot enter the n-best list even at the maximum length, or that
        # would miss the list by more than the margin if it ended now.
        can_improve = candidates.log_probs / self.max_length_penalty > worst_finished_score
        min_log_prob = worst_finished_score * length_penalty - self.request.pruning_margins[:, None]
        active_mask = ~eos_mask & can_improve & (candidates.log_probs >= min_log_prob)
        return length + 1, self._gather_active_hypotheses(candidates, active_mask, state), finished

    def _map_slots(self, slot_indices: tf.Tensor) -> _SlotMap:
        """Invert `slot_indices` [N], the beam slot of each active hypothesis."""
        active_count = tf.size(slot_indices)
        sentence_indices = slot_indices // self.beam_size
        indices_in_beam = slot_indices % self.beam_size
        hypothesis_indices = tf.tensor_scatter_nd_update(
            tf.fill([self.batch_size * self.beam_size], active_count),
            slot_indices[:, None],
            tf.range(active_count),
        )
        clipped_indices = tf.minimum(hypothesis_indices, active_count - 1)
        # The layout omits the trailing slots that no sentence uses.
        used_beam_size = tf.reduce_max(indices_in_beam) + 1
        grid_indices = tf.reshape(clipped_indices, (-1, self.beam_size))
        layout = BeamLayout(
            hypothesis_indices=grid_indices[:, :used_beam_size],
            beam_indices=sentence_indices * used_beam_size + indices_in_beam,
        )
        return _SlotMap(
            sentence_indices=sentence_indices,
            hypothesis_indices=hypothesis_indices,
            clipped_hypothesis_indices=clipped_indices,
            layout=layout,
        )

    def _select_candidates(
        self,
        *,
        length: tf.Tensor,
        active: ActiveHypotheses,
        token_log_probs: tf.Tensor,
        next_token_ids: tf.Tensor,
        slot_map: _SlotMap,
    ) -> BeamCandidates:
        """Return the K best of the [N, E] extensions for each sentence."""
        # [N + 1, E]; unused slots gather the extra row.
        extended_log_probs = tf.pad(
            active.log_probs[:, None] + token_log_probs,
            ((0, 1), (0, 0)),
            constant_values=NEGATIVE_INFINITY,
        )
        slot_log_probs = tf.gather(extended_log_probs, slot_map.hypothesis_indices)
        sentence_log_probs = tf.reshape(slot_log_probs, (self.batch_size, -1))  # [B, K * E]
        log_probs, top_indices = tf.math.top_k(sentence_log_probs, self.beam_size)

        parent_slots = self.slot_offsets + top_indices // self.extension_count
        parent_indices = tf.gather(slot_map.clipped_hypothesis_indices, parent_slots)
        flat_indices = parent_indices * self.extension_count + top_indices % self.extension_count
        last_token_ids = tf.gather(tf.reshape(next_token_ids, [-1]), flat_indices)
        # The padding is EOS, whose id is 0, so adding the new id writes it.
        position_mask = tf.one_hot(length - 1, self.max_length, dtype=tf.int32)
        parent_token_ids = tf.gather(active.token_ids, parent_indices)
        token_ids = parent_token_ids + last_token_ids[..., None] * position_mask

        margin_mask = log_probs >= log_probs[:, :1] - self.request.pruning_margins[:, None]
        return BeamCandidates(
            parent_indices=parent_indices,
            last_token_ids=last_token_ids,
            token_ids=token_ids,
            log_probs=tf.where(self.beam_mask & margin_mask, log_probs, NEGATIVE_INFINITY),
        )

    def _compute_length_penalty(self, length: tf.Tensor) -> tf.Tensor:
        """Return the GNMT length penalty, by which a log probability is divided."""
        return ((5 + tf.cast(length, tf.float32)) / 6) ** self.options.length_penalty

    def _compute_normalized_scores(
        self, candidates: BeamCandidates, state: HypothesisState, length_penalty: tf.Tensor
    ) -> tf.Tensor:
        """Return the final score [B, K] that each candidate has if its last token is EOS."""
        options = self.options
        parent_indices = candidates.parent_indices
        log_probs = candidates.log_probs
        if options.copy_mode is CopyMode.REQUIRED:
            uncopied_counts = tf.gather(tf.reduce_sum(state.uncopied_mask, 1), parent_indices)
            log_probs -= options.missing_copy_penalty * uncopied_counts
        scores = log_probs / length_penalty
        if options.coverage_penalty:
            log_coverage = tf.math.log(tf.clip_by_value(state.coverage, MIN_ATTENTION_WEIGHT, 1))
            coverage_scores = tf.gather(tf.reduce_sum(log_coverage, 1), parent_indices)
            scores += options.coverage_penalty * coverage_scores
        return scores

    def _gather_active_hypotheses(
        self, candidates: BeamCandidates, active_mask: tf.Tensor, parent_state: HypothesisState
    ) -> ActiveHypotheses:
        """Return the `candidates` for which `active_mask` [B, K] is true, as one flat batch."""
        slot_indices = tf.cast(tf.where(tf.reshape(active_mask, [-1]))[:, 0], tf.int32)

        def gather_slots(values: tf.Tensor, *inner_shape: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.reshape(values, (-1, *inner_shape)), slot_indices)

        parent_indices = gather_slots(candidates.parent_indices)
        last_token_ids = gather_slots(candidates.last_token_ids)
        state = tf.nest.map_structure(lambda value: tf.gather(value, parent_indices), parent_state)
        if self.options.block_repetition:
            repetition_state = state.repetition_state.append_tokens(last_token_ids)
            state = state._replace(repetition_state=repetition_state)
        if self.copy_enabled:
            # `one_hot` returns zeros for an ordinary token and a span, which are out of range.
            _, source_positions = decode_copies(last_token_ids, self.vocab_size)
            copied_mask = tf.one_hot(source_positions, tf.shape(state.uncopied_mask)[1])
            state = state._replace(uncopied_mask=state.uncopied_mask - copied_mask)
        return ActiveHypotheses(
            slot_indices=slot_indices,
            last_token_ids=last_token_ids,
            token_ids=gather_slots(candidates.token_ids, self.max_length),
            log_probs=gather_slots(candidates.log_probs),
            state=state,
        )


def _merge_finished_hypotheses(
    previous: FinishedHypotheses, new: FinishedHypotheses, nbest_count: tf.Tensor
) -> FinishedHypotheses:
    """Return the `nbest_count` best hypotheses of `previous` and `new` for each sentence."""
    # `top_k` breaks ties by the lower index, so an unfinished candidate never fills an unused slot.
    scores = tf.concat([previous.normalized_scores, new.normalized_scores], 1)
    top_scores, top_indices = tf.math.top_k(scores, nbest_count)
    token_ids = tf.concat([previous.token_ids, new.token_ids], 1)
    log_probs = tf.concat([previous.log_probs, new.log_probs], 1)
    return FinishedHypotheses(
        token_ids=tf.gather(token_ids, top_indices, batch_dims=1),
        log_probs=tf.gather(log_probs, top_indices, batch_dims=1),
        normalized_scores=top_scores,
    )


def _get_shape_invariant(tensor: tf.Tensor) -> tf.TensorShape:
    """Return the shape of `tensor` with an unknown first axis, since N varies between steps."""
    return tf.TensorShape([None, *tensor.shape[1:]] if tensor.shape.rank else [])
