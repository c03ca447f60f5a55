"""Dropout masks that depend only on a seed and on the token id or the row of the global batch.

The masks are therefore the same however a batch is divided among replicas and cores.
"""

from itertools import count

import tensorflow as tf

from backwords.trainer.models.layers import DropoutMasks
from backwords.trainer.settings import TrainingSettings
from backwords.trainer.tokenizers.constants import EOS_ID

EMBEDDING_MASK_COUNT = 128  # token ids that are equal modulo this number share a mask


class SeededDropoutMasks(DropoutMasks):
    """Masks for the rows `row_indices` [B] of a batch that has `global_batch_size` rows.

    `settings` gives the rates. Each mask's seed is `seed` [2] offset by the number of earlier
    masks. `DropoutMasks` documents the methods.
    """

    def __init__(
        self,
        settings: TrainingSettings,
        *,
        hidden_size: int,
        seed: tf.Tensor,
        row_indices: tf.Tensor,
        global_batch_size: tf.Tensor,
    ) -> None:
        self._settings = settings
        self._hidden_size = hidden_size
        self._row_indices = row_indices
        self._global_batch_size = global_batch_size
        self._seeds = (tf.add(seed, (0, mask_index)) for mask_index in count())

    def sample_dropout_mask(self, between_layers: bool) -> tf.Tensor | None:
        rate = self._settings.layer_dropout if between_layers else self._settings.dropout
        if not rate:
            return None
        return _create_scaled_mask(self._sample_for_rows(self._hidden_size), rate)

    def sample_embedding_mask(self, token_ids: tf.Tensor) -> tf.Tensor | None:
        if not self._settings.dropout:
            return None
        samples = self._sample_int16(EMBEDDING_MASK_COUNT, self._hidden_size)
        masks = _create_scaled_mask(samples, self._settings.dropout)
        return tf.gather(masks, token_ids % EMBEDDING_MASK_COUNT)

    def drop_tokens(self, token_ids: tf.Tensor) -> tf.Tensor:
        if not self._settings.word_dropout:
            return token_ids
        step_count = tf.shape(token_ids)[0]
        samples = self._sample_for_rows(step_count)
        keep_mask = tf.transpose(_create_keep_mask(samples, self._settings.word_dropout))
        # Never drop the first token: in the decoder, it selects the target language.
        is_first_token = tf.range(step_count)[:, None] == 0
        return tf.where(keep_mask | is_first_token, token_ids, EOS_ID)

    def _sample_for_rows(self, column_count: int | tf.Tensor) -> tf.Tensor:
        """Return this partition's rows [B, `column_count`] of a sample for the global batch."""
        samples = self._sample_int16(self._global_batch_size, column_count)
        return tf.gather(samples, self._row_indices)

    def _sample_int16(self, row_count: int | tf.Tensor, column_count: int | tf.Tensor) -> tf.Tensor:
        """Return uniform int16 values [`row_count`, `column_count`], using the next seed."""
        # 16 bits are enough for a dropout decision, and take half the time of 32.
        int32_samples = tf.raw_ops.StatelessRandomUniformFullInt(
            shape=(row_count, (column_count + 1) // 2), seed=next(self._seeds), dtype=tf.int32
        )
        return tf.reshape(tf.bitcast(int32_samples, tf.int16), (row_count, -1))[:, :column_count]


def _create_keep_mask(int16_samples: tf.Tensor, rate: float) -> tf.Tensor:
    return int16_samples >= int(rate * 2**16) - 2**15


def _create_scaled_mask(int16_samples: tf.Tensor, rate: float) -> tf.Tensor:
    return tf.cast(_create_keep_mask(int16_samples, rate), tf.float32) * (1 / (1 - rate))
