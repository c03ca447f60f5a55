"""The inputs, loop state and results of beam search.

Axes: B batch, S source length, T maximum target length, V padded vocabulary size, K maximum beam
size, N active hypotheses, C maximum n-best count, M maximum span count.
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import tensorflow as tf

# The vocabulary is padded to a multiple of this, so that top-k selection can work block by block.
VOCAB_BLOCK_SIZE = 32
NEGATIVE_INFINITY = -math.inf
MIN_PROBABILITY = 1e-37
MIN_ATTENTION_WEIGHT = 1e-3
# Attention can hardly distinguish placeholders, and translations mostly preserve their order. So a
# placeholder's weight is multiplied by this factor for each uncopied one that precedes it.
COPY_REORDERING_DECAY = 0.3
MAX_COPY_DECAY_EXPONENT = 8


def get_padded_vocab_size(vocab_size: int) -> int:
    """Return `vocab_size` rounded up to a multiple of `VOCAB_BLOCK_SIZE`."""
    return math.ceil(vocab_size / VOCAB_BLOCK_SIZE) * VOCAB_BLOCK_SIZE


def encode_copies(input_ids: Any, positions: Any, padded_vocab_size: int) -> Any:
    """Return the ids with which a hypothesis records that `input_ids` copied `positions`.

    A position is s for the source token s, which UNK copies, or S + m for the span m, which a
    placeholder copies.
    """
    return input_ids + (positions + 1) * padded_vocab_size


def decode_copies(token_ids: Any, padded_vocab_size: int) -> tuple[Any, Any]:
    """Invert `encode_copies`. The position of an ordinary token is -1."""
    return token_ids % padded_vocab_size, token_ids // padded_vocab_size - 1


class BeamLayout(NamedTuple):
    """Maps N active hypotheses to a [B, K] grid, so attention need not tile the encoder memory."""

    hypothesis_indices: tf.Tensor  # [B, K]; an unused slot holds an arbitrary valid index
    beam_indices: tf.Tensor  # [N]; sentence_index * K + index within the beam


# Takes the last token ids [N], the decoder state and the layout. Returns the next-token
# probabilities [N, V], the attention weights [N, S] or None, and the next decoder state.
DecoderStep = Callable[[tf.Tensor, Any, BeamLayout], tuple[tf.Tensor, tf.Tensor | None, Any]]


class CopyMode(Enum):
    """Whether generating UNK copies a source token. Each token is copied at most once."""

    DISABLED = auto()  # UNK is an ordinary token.
    OPTIONAL = auto()  # UNK copies the token with the highest attention weight.
    REQUIRED = auto()  # Every copyable token must appear in the translation, preferably in order.


class DecodingOptions(NamedTuple):
    """The search options that apply to every sentence."""

    first_token_mask: tf.Tensor  # [V]; 1.0 for a token that may start a translation
    token_mask: tf.Tensor  # [V]; 1.0 for a token that may be generated at a later step
    length_penalty: float
    coverage_penalty: float = 0.0
    copy_mode: CopyMode = CopyMode.DISABLED
    # With `CopyMode.REQUIRED`, subtracted from the log probability for each uncopied token.
    missing_copy_penalty: float = 0.0
    block_repetition: bool = False
    source_is_reversed: bool = False
    spans: Any = None  # the `SpanOptions` of a vocabulary that has placeholders

    @property
    def padded_vocab_size(self) -> int:
        """V, which is also the first id that denotes a copy."""
        return self.token_mask.shape[0]


class DecodingRequest(NamedTuple):
    """The search parameters of each of B sentences. An optional field is () if it is unused."""

    language_token_ids: tf.Tensor  # [B]; the decoder's first input
    beam_sizes: tf.Tensor  # [B]; the maximum is K
    nbest_counts: tf.Tensor  # [B]; the maximum is C
    max_lengths: tf.Tensor  # [B]; in tokens, including EOS; the maximum is T
    pruning_margins: tf.Tensor  # [B]; the maximum log probability gap to the best hypothesis
    source_mask: Any = ()  # [B, S]; 1.0 on source tokens, 0.0 on EOS and padding
    copy_mask: Any = ()  # [B, S]; 1.0 on source tokens that may be copied
    source_has_repetition: Any = ()  # [B]; true exempts the sentence from repetition blocking
    spans: Any = ()  # a `SpanTable`, which `DecodingOptions.spans` requires


class HypothesisState(NamedTuple):
    """The state that a hypothesis inherits from its parent. A field is () if it is unused."""

    decoder_state: Any  # a nested structure of tensors [N, ...]
    uncopied_mask: Any  # [N, S]; 1.0 on copyable source tokens that have not been copied
    coverage: Any  # [N, S]; the cumulative attention weight of each source token
    repetition_state: Any  # a `RepetitionState`
    span_state: Any  # [N, 1 + M]; see `span_search`


class ActiveHypotheses(NamedTuple):
    """The N hypotheses that have neither produced EOS nor been pruned."""

    slot_indices: tf.Tensor  # [N]; sentence_index * K + index within the beam
    last_token_ids: tf.Tensor  # [N]
    token_ids: tf.Tensor  # [N, T]; padded with EOS; copies as in `encode_copies`
    log_probs: tf.Tensor  # [N]
    state: HypothesisState


class BeamCandidates(NamedTuple):
    """The K best one-token extensions for each sentence, best first."""

    parent_indices: tf.Tensor  # [B, K]; indices into `ActiveHypotheses`
    last_token_ids: tf.Tensor  # [B, K]
    token_ids: tf.Tensor  # [B, K, T]
    log_probs: tf.Tensor  # [B, K]; -inf in an unused slot


class FinishedHypotheses(NamedTuple):
    """The C best complete hypotheses of each sentence, best first."""

    token_ids: tf.Tensor  # [B, C, T]; encoded as in `ActiveHypotheses`
    log_probs: tf.Tensor  # [B, C]
    normalized_scores: tf.Tensor  # [B, C]; after all penalties; -inf in an unused slot
