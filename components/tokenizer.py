"""The Tokenizer component, which converts text examples to shards of token ids."""

import json
import os
from collections.abc import Iterable

import apache_beam as beam
import numpy as np
import tensorflow as tf
from tfx.dsl.component.experimental.annotations import (
    BeamComponentParameter,
    InputArtifact,
    OutputArtifact,
    Parameter,
)
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples, TransformGraph

from backwords.components.ingestion.corpus_tokens import encode_examples
from backwords.components.ingestion.examples import (
    get_split_directory,
    list_split_files,
    read_examples,
)
from backwords.components.ingestion.worker_threads import group_tasks, map_in_threads
from backwords.trainer.data.shards import Shard, ShardIndexEntry, save_index, save_shard
from backwords.trainer.tokenizers.vocabulary import Vocabulary
from backwords.trainer.utils.errors import InputError

TOKENIZED_SPLITS = ("train", "valid")
# One very long line would exhaust the memory of its batch. A validation set is not filtered, and
# a word that passes the filters can have thousands of subwords.
MAX_TOKENS_BY_SPLIT = {"train": 3001, "valid": 500}


@component(use_beam=True)
def Tokenizer(
    examples: InputArtifact[Examples],
    vocabulary: InputArtifact[TransformGraph],
    ids: OutputArtifact[Examples],
    reverse_source: Parameter[int],
    code: Parameter[str],
    pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Encode `examples` with `vocabulary` as `ids`, with reversed sources if `reverse_source`."""
    Vocabulary.load(vocabulary.uri).save(ids.uri)
    with pipeline:
        tokenize_examples(
            pipeline,
            examples_directory=examples.uri,
            output_directory=ids.uri,
            reverse_source=bool(reverse_source),
        )
    ids.split_names = json.dumps(TOKENIZED_SPLITS)


def tokenize_examples(
    pipeline: beam.Pipeline, *, examples_directory: str, output_directory: str, reverse_source: bool
) -> None:
    """Add to `pipeline` the transforms that encode `examples_directory` into `output_directory`.

    `output_directory` must already contain the vocabulary. `reverse_source` reverses each source.
    """
    tasks = [
        (split, path)
        for split in TOKENIZED_SPLITS
        for path in list_split_files(examples_directory, split)
    ]
    shard_count = len(list_split_files(examples_directory, "train"))
    _ = (
        pipeline
        | beam.Create(group_tasks(tasks))
        | beam.FlatMap(
            map_in_threads, _tokenize_file, output_directory, reverse_source, shard_count
        )
        | beam.GroupByKey()
        | beam.MapTuple(_write_shard_index)
    )


def _tokenize_file(
    task: tuple[str, str], output_directory: str, reverse_source: bool, shard_count: int
) -> tuple[str, ShardIndexEntry]:
    """Write the shard of `task`, a split and a path. Return its directory and its index entry."""
    split, path = task
    source_ids, target_ids, language_token_ids = encode_examples(
        read_examples(path),
        Vocabulary.load(output_directory),
        reverse_source=reverse_source,
        training=split == "train",
        shard_count=shard_count,
    )

    max_tokens = MAX_TOKENS_BY_SPLIT[split]
    keep_mask = tf.maximum(source_ids.row_lengths(), target_ids.row_lengths()) <= max_tokens
    if not tf.reduce_any(keep_mask):
        raise InputError(
            f"Every pair in a shard of data.{split} has over {max_tokens} tokens. Split the corpus "
            "into one sentence on each line."
        )
    if not tf.reduce_all(keep_mask):
        source_ids = tf.ragged.boolean_mask(source_ids, keep_mask)
        target_ids = tf.ragged.boolean_mask(target_ids, keep_mask)
        language_token_ids = tf.boolean_mask(language_token_ids, keep_mask)

    columns = (
        source_ids.values,
        source_ids.row_lengths(),
        target_ids.values,
        target_ids.row_lengths(),
        language_token_ids,
    )
    shard = Shard(*map(np.asarray, columns))
    split_directory = get_split_directory(output_directory, split)
    file_name = os.path.basename(path).replace(".gz", ".safetensors")
    return split_directory, save_shard(split_directory, file_name, shard)


def _write_shard_index(split_directory: str, entries: Iterable[ShardIndexEntry]) -> None:
    save_index(split_directory, list(entries))
