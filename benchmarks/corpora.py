"""Prepares a corpus with the pipeline, and gives a baseline the same tokens and vocabulary."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from backwords.pipeline.config.schema import Config
from backwords.pipeline.runners.local import run_components
from backwords.trainer.tokenizers.constants import JOINER, SPECIAL_TOKENS
from benchmarks.baselines.environment import get_peak_memory_mb
from benchmarks.baselines.records import TokenizedCorpus
from benchmarks.context import run_in_subprocess

PRINTABLE_JOINER = "￭"  # a baseline would read JOINER as whitespace


class PreparedCorpus(NamedTuple):
    """The artifacts of the pipeline's data components, and the cost of producing them."""

    examples_directory: str
    shards_directory: str
    seconds: float  # excludes importing TFX
    peak_mb: float


# Both are keyed by the work directory.
_PREPARED_CORPORA: dict[str, PreparedCorpus] = {}
_BASELINE_CORPORA: dict[str, TokenizedCorpus] = {}


def get_prepared_corpus(config: Config) -> PreparedCorpus:
    """Return the result of `prepare_corpus(config)`, which runs once for each work directory."""
    if config.workdir not in _PREPARED_CORPORA:
        _PREPARED_CORPORA[config.workdir] = run_in_subprocess(prepare_corpus, config)
    return _PREPARED_CORPORA[config.workdir]


def get_baseline_corpus(config: Config) -> TokenizedCorpus:
    """Return the training corpus of `config` as tokenized text files."""
    if config.workdir not in _BASELINE_CORPORA:
        prepared = get_prepared_corpus(config)
        _BASELINE_CORPORA[config.workdir] = run_in_subprocess(_write_baseline_corpus, prepared)
    return _BASELINE_CORPORA[config.workdir]


def prepare_corpus(config: Config) -> PreparedCorpus:
    """Run and time the components of `config` that turn corpus files into token ids."""
    start_time = 0.0

    def create_components(config: Config) -> Sequence[Any]:
        from backwords.pipeline.definition import create_data_components

        nonlocal start_time
        start_time = time.perf_counter()  # TFX has been imported by now
        return create_data_components(config)

    outputs = run_components(config, create_components).outputs
    seconds = time.perf_counter() - start_time
    return PreparedCorpus(
        examples_directory=outputs["CorpusGen/examples"].uri,
        shards_directory=outputs["Tokenizer/ids"].uri,
        seconds=seconds,
        peak_mb=get_peak_memory_mb(),
    )


def tokenize_lines(lines: Sequence[str], vocabulary_directory: str) -> list[str]:
    """Return `lines` as space-separated tokens of the vocabulary in `vocabulary_directory`."""
    import tensorflow as tf

    from backwords.trainer.tokenizers.pretokenizer import normalize_text, split_tokens
    from backwords.trainer.tokenizers.subword_tokenizer import SubwordTokenizer
    from backwords.trainer.tokenizers.vocabulary import Vocabulary

    vocabulary = Vocabulary.load(vocabulary_directory)
    text = normalize_text(lines)
    if vocabulary.subwords:
        # As the target of an empty source, no token is replaced by a copy placeholder.
        _, targets = SubwordTokenizer(vocabulary, False).encode_pair(tf.fill(text.shape, ""), text)
        tokens = tf.gather(vocabulary.target, targets.ids[:, :-1])
    else:
        tokens = split_tokens(text)
    joined = tf.strings.reduce_join(tokens, axis=1, separator=" ")
    return [_escape_joiners(line.decode()) for line in joined.numpy()]


def _write_baseline_corpus(prepared: PreparedCorpus) -> TokenizedCorpus:
    from backwords.components.ingestion.examples import list_split_files, read_examples
    from backwords.trainer.tokenizers.vocabulary import Vocabulary

    output_directory = Path(prepared.shards_directory).parents[2]
    source_path = output_directory / "tokenized.en"
    target_path = output_directory / "tokenized.fr"
    for side, path in enumerate((source_path, target_path)):
        with path.open("w", encoding="utf-8") as output:
            for examples_path in list_split_files(prepared.examples_directory, "train"):
                lines = read_examples(examples_path)[side]
                print(*tokenize_lines(lines, prepared.shards_directory), sep="\n", file=output)

    vocabulary = Vocabulary.load(prepared.shards_directory)
    source_tokens = vocabulary.source[len(SPECIAL_TOKENS) :]
    target_tokens = vocabulary.target[vocabulary.language_token_ids.stop :]
    return TokenizedCorpus(
        source_path=source_path,
        target_path=target_path,
        source_tokens=[_escape_joiners(token) for token in source_tokens],
        target_tokens=[_escape_joiners(token) for token in target_tokens],
    )


def _escape_joiners(text: str) -> str:
    return text.replace(JOINER, PRINTABLE_JOINER)
