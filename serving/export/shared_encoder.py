"""The tokenizer's graphs as functions, so that a SavedModel stores each one once."""

import tensorflow as tf

from backwords.trainer.text.protection import ProtectedText
from backwords.trainer.tokenizers.tokenized_batch import TokenizedBatch
from backwords.trainer.tokenizers.tokenizer import Tokenizer


class SharedEncoder:
    """Encodes with `tokenizer`. It is no `tf.Module`, which would export its functions again."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        text_spec = tf.TensorSpec([None], tf.string)
        self.encode_source = tf.function(
            self._encode_source, input_signature=[text_spec], autograph=False
        )
        self.encode_pair = tf.function(
            tokenizer.encode_pair,
            input_signature=[text_spec, text_spec, tf.TensorSpec([None], tf.int32)],
            autograph=False,
        )

    def _encode_source(self, text: tf.Tensor) -> tuple[ProtectedText, TokenizedBatch]:
        protected = self.tokenizer.protect_source(text)
        return protected, self.tokenizer.encode_protected(protected)
