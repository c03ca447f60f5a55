"""The inputs and results of a baseline toolkit."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class ModelShape(NamedTuple):
    """An LSTM encoder and decoder of `layer_count` layers each, as wide as their embeddings."""

    layer_count: int
    hidden_size: int
    attention: bool = False


class TokenizedCorpus(NamedTuple):
    """Tokenized training text, and the vocabularies that the baseline must use."""

    source_path: Path
    target_path: Path
    source_tokens: list[str]  # by descending frequency, without special tokens
    target_tokens: list[str]


class TrainingProcess(NamedTuple):
    """A child process that is training, and has just finished its warm-up."""

    pid: int
    step_count: int  # the steps to time
    token_counts: Iterator[int]  # yields the token count of each step when the step finishes


class DecodingResult(NamedTuple):
    """The timing of a list of translation requests. Results sort by their time."""

    seconds: float  # the median over the requests
    peak_mb: float  # peak resident memory, in units of 2**20 bytes
    translations: list[str]
