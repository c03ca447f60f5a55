"""Measures the lines of a request with the model's tokenizer, before the model runs."""

from typing import NamedTuple

import tensorflow as tf

from backwords.serving.export.line_splitter import LineSplitter
from backwords.serving.protocol import NamedTensors, count_rows
from backwords.serving.repository.metadata import EXTRA_ASSETS_DIRECTORY, ModelMetadata
from backwords.serving.settings import MAX_LINE_BYTES
from backwords.trainer.settings import ModelSettings
from backwords.trainer.tokenizers.factory import create_tokenizer
from backwords.trainer.tokenizers.vocabulary import Vocabulary

# A long token, such as a URL, may be copied into every hypothesis, so it counts as several.
MAX_BYTES_PER_TOKEN = 16
# The text, token count and row index of each sentence.
SentenceTensors = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class Sentence(NamedTuple):
    """Text that the model computes as one sequence. For a pair it is both sides together."""

    text: bytes
    token_count: int  # words or subwords, including EOS


class TokenCounter:
    """Tokenizes with the vocabulary of the SavedModel in `model_directory`. It is thread-safe.

    Every release stores that vocabulary, so no particular signature is required.
    """

    def __init__(self, model_directory: str) -> None:
        vocabulary = Vocabulary.load(f"{model_directory}/{EXTRA_ASSETS_DIRECTORY}")
        source_languages = ModelMetadata.read(model_directory).source_languages
        splitter = LineSplitter(vocabulary.protects_spans, source_languages)
        lines_spec = tf.TensorSpec([None], tf.string)
        with tf.device("CPU"):
            tokenizer = create_tokenizer(vocabulary, ModelSettings())
        self._tokenizer = tokenizer

        @tf.function(input_signature=[lines_spec, tf.TensorSpec([], tf.bool)], autograph=False)
        def measure_lines(text: tf.Tensor, split: tf.Tensor) -> SentenceTensors:
            segments = tf.cond(
                split,
                lambda: splitter.split_lines(text, True),
                lambda: splitter.split_lines(text, False),
            )
            lengths = tokenizer.encode_source(segments.text).ids.row_lengths()
            return segments.text, lengths, segments.line_indices

        @tf.function(input_signature=[lines_spec, lines_spec], autograph=False)
        def measure_pairs(source: tf.Tensor, target: tf.Tensor) -> SentenceTensors:
            source_tokens, target_tokens = tokenizer.encode_pair(source, target)
            lengths = source_tokens.ids.row_lengths() + target_tokens.ids.row_lengths()
            return source + target, lengths, tf.range(tf.size(source))

        self._measure_lines = measure_lines
        self._measure_pairs = measure_pairs

    def measure_rows(self, inputs: NamedTensors, split: bool) -> list[list[Sentence]]:
        """Return the segments of each row of `inputs`. They are sentences if `split` is true.

        A last segment without text may stand for what the model copies, so no row is empty.
        """
        names = ["text"] if "text" in inputs else ["source", "target"]
        columns = [[_blank_if_rejected(line) for line in inputs[name]] for name in names]
        with tf.device("CPU"):
            lines = [tf.constant(column, tf.string) for column in columns]
            if "text" in inputs:
                tensors = self._measure_lines(*lines, tf.constant(split))
            else:
                tensors = self._measure_pairs(*lines)

        rows: list[list[Sentence]] = [[] for _ in range(count_rows(inputs))]
        for text, length, row in zip(*(tensor.numpy().tolist() for tensor in tensors), strict=True):
            token_count = max(length, len(text) // MAX_BYTES_PER_TOKEN)
            rows[row].append(Sentence(text, token_count))
        for sentences, *row_lines in zip(rows, *columns, strict=True):
            # The text around the segments is copied into every hypothesis too.
            copied_bytes = sum(map(len, row_lines)) - sum(len(text) for text, _ in sentences)
            copied_tokens = 0 if split else copied_bytes // MAX_BYTES_PER_TOKEN
            if copied_tokens > 0 or not sentences:
                sentences.append(Sentence(b"", max(copied_tokens, 1)))
        return rows

    def close(self) -> None:
        """Release the tokenizer's lookup tables, which garbage collection does not free."""
        for attribute in tf.nest.flatten(list(vars(self._tokenizer).values())):
            if isinstance(attribute, tf.lookup.StaticHashTable):
                tf.raw_ops.DestroyResourceOp(resource=attribute.resource_handle)


def _blank_if_rejected(line: bytes) -> bytes:
    """Return `line`, or a blank one if the model will reject it without tokenizing it."""
    if len(line) > MAX_LINE_BYTES:
        return b""
    try:
        line.decode()
    except UnicodeDecodeError:
        return b""
    return line
