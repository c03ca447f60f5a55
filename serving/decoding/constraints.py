"""Constraints on beam search: token masks, the length limit, copying and repetition blocking."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from backwords.serving.decoding.beam_state import (
    CopyMode,
    DecodingOptions,
    DecodingRequest,
    get_padded_vocab_size,
)
from backwords.serving.decoding.source_batch import SourceBatch
from backwords.serving.decoding.span_options import create_span_options
from backwords.serving.settings import SearchSettings
from backwords.trainer.settings import ModelSettings
from backwords.trainer.tokenizers.constants import EOS_ID, UNK_ID
from backwords.trainer.tokenizers.placeholders import describe_target_ids
from backwords.trainer.tokenizers.vocabulary import Vocabulary

# Subtracted from a hypothesis's log probability for each required copy that it omits.
MISSING_COPY_PENALTY = 8.0
# The longest n-gram whose immediate repetition is blocked.
MAX_NGRAM_SIZE = 8


def create_decoding_options(
    vocabulary: Vocabulary,
    model_settings: ModelSettings,
    search_settings: SearchSettings,
    *,
    pieces: Sequence[bytes] | None = None,
) -> DecodingOptions:
    """Return the options with which to search a model.

    Args:
        vocabulary: The model's vocabulary, which determines the token masks.
        model_settings: The model's architecture.
        search_settings: The `search` section of the config.
        pieces: The text of each target id. None selects a search on ids alone, in which nothing
            is copied and placeholders are ordinary tokens.
    """
    copy_mode = CopyMode.DISABLED
    if pieces is not None:
        copy_mode = _select_copy_mode(vocabulary, model_settings, search_settings)

    properties = describe_target_ids(vocabulary)
    vocab_size = len(vocabulary.target)
    token_mask = np.zeros(get_padded_vocab_size(vocab_size), "float32")
    token_mask[:vocab_size] = properties.is_generated
    token_mask[UNK_ID] = copy_mode is CopyMode.DISABLED and search_settings.allow_unknown
    span_options = None
    if pieces is not None and vocabulary.protects_spans:
        token_mask[:vocab_size] *= ~properties.is_placeholder
        span_options, token_mask = create_span_options(vocabulary, pieces, token_mask)
    first_token_mask = token_mask.copy()
    first_token_mask[EOS_ID] = 0

    return DecodingOptions(
        first_token_mask=tf.constant(first_token_mask),
        token_mask=tf.constant(token_mask),
        length_penalty=search_settings.length_penalty,
        coverage_penalty=search_settings.coverage_penalty if model_settings.attention else 0.0,
        copy_mode=copy_mode,
        missing_copy_penalty=MISSING_COPY_PENALTY,
        block_repetition=search_settings.bar_loops,
        source_is_reversed=model_settings.reverse_source,
        spans=span_options,
    )


def _select_copy_mode(
    vocabulary: Vocabulary, model_settings: ModelSettings, search_settings: SearchSettings
) -> CopyMode:
    if vocabulary.subwords:
        return CopyMode.REQUIRED  # UNK has replaced the rare names.
    if not search_settings.replace_unknown:
        return CopyMode.DISABLED
    if model_settings.attention:
        return CopyMode.OPTIONAL  # Every source word is copyable, so none is required.
    return CopyMode.DISABLED if search_settings.allow_unknown else CopyMode.REQUIRED


def create_decoding_request(
    source: SourceBatch,
    *,
    language_token_ids: tf.Tensor,
    beam_sizes: tf.Tensor,
    nbest_counts: tf.Tensor,
    pruning_margins: tf.Tensor,
) -> DecodingRequest:
    """Return the request to translate the B sentences of `source`.

    The other arguments have shape [B], and become the `DecodingRequest` fields of the same names.
    """
    return DecodingRequest(
        language_token_ids=language_token_ids,
        beam_sizes=beam_sizes,
        nbest_counts=nbest_counts,
        max_lengths=get_max_target_length(source.lengths),
        pruning_margins=pruning_margins,
        source_mask=tf.cast(source.token_indices >= 0, tf.float32),
        copy_mask=source.copy_mask,
        source_has_repetition=source_has_repetition(source.ids),
    )


def get_max_target_length(source_length: Any) -> Any:
    """Return the maximum target length for `source_length`, an int or a tensor. Both count EOS."""
    return 2 * source_length + 10


class RepetitionState(NamedTuple):
    """Tracks immediate n-gram repetitions in N hypotheses. Column n - 1 describes n-gram size n."""

    recent_token_ids: tf.Tensor  # [N, MAX_NGRAM_SIZE]; the nth last token, or -1
    # [N, MAX_NGRAM_SIZE]; how many consecutive last tokens equal the token n positions before them.
    match_lengths: tf.Tensor

    @classmethod
    def create_empty(cls, hypothesis_count: tf.Tensor) -> "RepetitionState":
        """Return the state of `hypothesis_count` hypotheses that have no tokens."""
        shape = (hypothesis_count, MAX_NGRAM_SIZE)
        return cls(recent_token_ids=tf.fill(shape, -1), match_lengths=tf.zeros(shape, tf.int32))

    def append_tokens(self, token_ids: tf.Tensor) -> "RepetitionState":
        """Return the state after the hypotheses are extended by `token_ids` [N]."""
        match_mask = token_ids[:, None] == self.recent_token_ids
        return RepetitionState(
            recent_token_ids=tf.concat([token_ids[:, None], self.recent_token_ids[:, :-1]], 1),
            match_lengths=tf.where(match_mask, self.match_lengths + 1, 0),
        )

    def find_repetitions(self, next_token_ids: tf.Tensor) -> tf.Tensor:
        """Return a mask [N, K] of the `next_token_ids` [N, K] that would complete a repetition.

        A single token may occur twice in succession, as in "nous nous", but not three times.
        """
        min_match_lengths = [1, *range(1, MAX_NGRAM_SIZE)]
        blocked_ids = tf.where(self.match_lengths >= min_match_lengths, self.recent_token_ids, -1)
        return tf.reduce_any(next_token_ids[:, :, None] == blocked_ids[:, None], 2)


def source_has_repetition(source_ids: tf.Tensor) -> tf.Tensor:
    """Return whether each row of `source_ids` [B, S] has a repetition, as a mask [B].

    A repetition is a doubled token, or a bigram that recurs within `MAX_NGRAM_SIZE` positions. The
    translation of such a source may correctly have one too.
    """
    offsets = tf.range(MAX_NGRAM_SIZE - 1, -1, -1)
    window_indices = tf.range(tf.shape(source_ids)[1])[:, None] + offsets
    padded_ids = tf.pad(source_ids, ((0, 0), (MAX_NGRAM_SIZE, 0)))
    # [B, S, MAX_NGRAM_SIZE]; the ids that precede each position, nearest first.
    preceding_ids = tf.gather(padded_ids, window_indices, axis=1)
    match_mask = (preceding_ids == source_ids[:, :, None]) & (preceding_ids > UNK_ID)
    has_doubled_token = tf.reduce_any(match_mask[:, :, 0], 1)
    has_repeated_bigram = tf.reduce_any(match_mask[:, 1:] & match_mask[:, :-1], (1, 2))
    return has_doubled_token | has_repeated_bigram
