"""Proposes the tokens, copies and spans that may extend each hypothesis of a beam search."""

from typing import Any, NamedTuple

import tensorflow as tf

from backwords.serving.decoding.beam_state import (
    COPY_REORDERING_DECAY,
    MAX_COPY_DECAY_EXPONENT,
    MIN_ATTENTION_WEIGHT,
    MIN_PROBABILITY,
    NEGATIVE_INFINITY,
    VOCAB_BLOCK_SIZE,
    CopyMode,
    DecodingOptions,
    DecodingRequest,
    HypothesisState,
    encode_copies,
)
from backwords.serving.decoding.span_search import SpanSearch
from backwords.trainer.tokenizers.constants import EOS_ID, UNK_ID


class Extensions(NamedTuple):
    """The E possible next tokens of each of N hypotheses."""

    log_probs: tf.Tensor  # [N, E]
    token_ids: tf.Tensor  # [N, E]; copies as in `encode_copies`
    span_state: Any  # the updated `HypothesisState.span_state`


def select_top_k_tokens(probs: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the log probabilities [N, k], descending, and ids [N, k] of the top of `probs` [N, V].

    The top k tokens lie in the k blocks with the highest maxima, and `reduce_max` is much cheaper
    than `top_k`.
    """
    block_count = probs.shape[1] // VOCAB_BLOCK_SIZE
    blocks = tf.reshape(probs, (-1, block_count, VOCAB_BLOCK_SIZE))
    block_maxima = tf.reduce_max(blocks, 2)
    _, block_indices = tf.math.top_k(block_maxima, tf.minimum(k, block_count), sorted=False)
    shortlist = tf.gather(blocks, block_indices, batch_dims=1)
    top_probs, shortlist_indices = tf.math.top_k(tf.reshape(shortlist, (tf.shape(probs)[0], -1)), k)
    token_blocks = tf.gather(block_indices, shortlist_indices // VOCAB_BLOCK_SIZE, batch_dims=1)
    token_ids = token_blocks * VOCAB_BLOCK_SIZE + shortlist_indices % VOCAB_BLOCK_SIZE
    return tf.math.log(top_probs), token_ids


class ExtensionProposer:
    """Proposes extensions for the search of `request` under `options`, with at most `beam_size`.

    A hypothesis has `extension_count` of them: its top-k tokens, a copy if copying is enabled, and
    a span for each placeholder if any sentence of the batch is constrained.
    """

    def __init__(
        self, request: DecodingRequest, options: DecodingOptions, beam_size: tf.Tensor
    ) -> None:
        self.request = request
        self.options = options
        self.vocab_size = options.padded_vocab_size
        self.copy_enabled = options.copy_mode is not CopyMode.DISABLED
        self.top_k = tf.minimum(beam_size + int(options.block_repetition), self.vocab_size)
        self.extension_count = self.top_k + int(self.copy_enabled)
        self.span_search = None
        if options.spans is not None:
            source_length = tf.shape(request.source_mask)[1]
            self.span_search = SpanSearch(request.spans, options.spans, source_length)
            placeholder_count = options.spans.placeholder_ids.shape[0]
            self.extension_count += tf.where(request.spans.is_active, placeholder_count, 0)
        # [E]; an additive mask that leaves only the first extension.
        self.single_extension_bias = tf.one_hot(
            0, self.extension_count, on_value=0.0, off_value=NEGATIVE_INFINITY
        )
        # [k]; the least probable token is never blocked, so that every hypothesis has an extension.
        self.blockable_mask = tf.range(self.top_k) < self.top_k - 1

    def create_span_state(self) -> Any:
        """Return the span state of one empty hypothesis per sentence, or () without spans."""
        return self.span_search.create_state() if self.span_search else ()

    def propose_extensions(
        self,
        *,
        length: tf.Tensor,
        last_token_ids: tf.Tensor,
        sentence_indices: tf.Tensor,
        probs: tf.Tensor,
        attention_weights: tf.Tensor | None,
        state: HypothesisState,
    ) -> Extensions:
        """Return the extensions to `length` tokens of N hypotheses, which have `state`.

        `last_token_ids` and `sentence_indices` are [N]. `probs` [N, V] and `attention_weights`
        [N, S] are the decoder's outputs.
        """
        max_lengths = tf.gather(self.request.max_lengths, sentence_indices)
        copy_log_probs = []
        copy_ids = []
        if self.copy_enabled:
            log_probs, source_positions = self._propose_copy(
                probs, attention_weights, state.uncopied_mask
            )
            copy_log_probs.append(log_probs)
            copy_ids.append(encode_copies(UNK_ID, source_positions, self.vocab_size))

        # Each branch returns the masked probabilities, the other extensions and the span state.
        def mask_tokens() -> tuple:
            options = self.options
            token_mask = tf.where(length == 1, options.first_token_mask, options.token_mask)
            empty = probs[:, :0]
            other_log_probs = copy_log_probs[0] if self.copy_enabled else empty
            other_ids = copy_ids[0] if self.copy_enabled else tf.zeros_like(empty, tf.int32)
            return probs * token_mask, other_log_probs, other_ids, state.span_state

        def mask_tokens_and_propose_spans() -> tuple:
            assert self.span_search
            step = self.span_search.run_step(
                state.span_state,
                length=length,
                sentence_indices=sentence_indices,
                last_token_ids=last_token_ids,
                max_lengths=max_lengths,
                probs=probs,
                attention_weights=attention_weights,
            )
            log_probs = [step.span_log_probs]
            if self.copy_enabled:
                is_allowed = self.span_search.allows_copies(
                    step, sentence_indices, source_positions
                )
                log_probs.insert(0, tf.where(is_allowed, copy_log_probs[0], NEGATIVE_INFINITY))
            other_ids = tf.concat([*copy_ids, step.span_ids], 1)
            return probs * step.token_masks, tf.concat(log_probs, 1), other_ids, step.span_state

        if self.span_search:
            is_active = self.request.spans.is_active
            proposals = tf.cond(is_active, mask_tokens_and_propose_spans, mask_tokens)
        else:
            proposals = mask_tokens()
        masked_probs, other_log_probs, other_ids, span_state = proposals
        token_log_probs, token_ids = select_top_k_tokens(masked_probs, self.top_k)
        if self.options.block_repetition:
            blocked_mask = state.repetition_state.find_repetitions(token_ids) & self.blockable_mask
            is_exempt = tf.gather(self.request.source_has_repetition, sentence_indices)
            blocked_mask &= ~is_exempt[:, None]
            token_log_probs = tf.where(blocked_mask, NEGATIVE_INFINITY, token_log_probs)
        token_log_probs = tf.concat([token_log_probs, other_log_probs], 1)
        token_ids = tf.concat([token_ids, other_ids], 1)

        # At its maximum length a hypothesis is forced to emit EOS, whose log probability counts.
        is_max_length = max_lengths[:, None] <= length
        eos_log_probs = tf.math.log(tf.maximum(probs[:, EOS_ID : EOS_ID + 1], MIN_PROBABILITY))
        forced_log_probs = eos_log_probs + self.single_extension_bias
        return Extensions(
            log_probs=tf.where(is_max_length, forced_log_probs, token_log_probs),
            token_ids=tf.where(is_max_length, EOS_ID, token_ids),
            span_state=span_state,
        )

    def _propose_copy(
        self, probs: tf.Tensor, attention_weights: tf.Tensor | None, uncopied_mask: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the log probability [N, 1] of a copy, and the source position [N, 1] to copy."""
        copy_weights = uncopied_mask
        if attention_weights is not None:
            copy_weights = uncopied_mask * (attention_weights + MIN_ATTENTION_WEIGHT)
        if self.options.copy_mode is CopyMode.REQUIRED:
            text_order_ranks = tf.cumsum(uncopied_mask, 1, reverse=self.options.source_is_reversed)
            exponents = tf.minimum(text_order_ranks, MAX_COPY_DECAY_EXPONENT)
            copy_weights *= COPY_REORDERING_DECAY**exponents
        has_uncopied_token = tf.reduce_max(uncopied_mask, 1, keepdims=True)
        copy_log_probs = tf.math.log(probs[:, UNK_ID : UNK_ID + 1] * has_uncopied_token)
        return copy_log_probs, tf.math.top_k(copy_weights).indices
