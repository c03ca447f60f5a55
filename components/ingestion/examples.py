"""Reads and writes sentence pairs as TFX examples: gzipped TFRecords of tf.train.Example."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

from backwords.trainer.utils.file_io import list_directory

EXAMPLE_SPLITS = ("train", "valid", "test")
CLEANING_SUMMARY_FILE = "cleaning.json"  # the filter statistics, beside the split directories
RECORD_BATCH_SIZE = 4000


class ExampleColumns(NamedTuple):
    """N examples as string tensors. The field names are the stored feature names."""

    source: tf.Tensor  # [N]
    target: tf.Tensor  # [N]
    pair: tf.Tensor  # [N]; the language pair


def get_split_directory(examples_directory: str, split: str) -> str:
    """Return the directory of `split` in the Examples artifact at `examples_directory`."""
    return f"{examples_directory}/Split-{split}"


def list_split_files(examples_directory: str, split: str) -> list[str]:
    """Return the paths of the files of `split` in the artifact at `examples_directory`."""
    split_directory = get_split_directory(examples_directory, split)
    return [f"{split_directory}/{name}" for name in list_directory(split_directory)]


def write_examples(
    pairs: pa.Table, examples_directory: str, *, split: str, shard_index: int = 0
) -> None:
    """Write `pairs` as file number `shard_index` of `split` in `examples_directory`."""
    split_directory = get_split_directory(examples_directory, split)
    tf.io.gfile.makedirs(split_directory)
    columns = pairs.select(ExampleColumns._fields).combine_chunks()
    options = tf.io.TFRecordOptions("GZIP", compression_level=1)
    with tf.io.TFRecordWriter(f"{split_directory}/pairs-{shard_index:05}.gz", options) as writer:
        for batch in columns.to_batches(RECORD_BATCH_SIZE):
            # A feature is a list of values, and here each list has one.
            offsets = np.arange(len(batch) + 1)
            value_lists = [
                pa.LargeListArray.from_arrays(offsets, column.cast(pa.large_binary()))
                for column in batch
            ]
            features = pa.RecordBatch.from_arrays(value_lists, ExampleColumns._fields)
            for example in RecordBatchToExamplesEncoder().encode(features):
                writer.write(example)


def read_examples(path: str) -> ExampleColumns:
    """Return all examples in the file `path`. Ingestion keeps each file small enough for that."""
    feature_spec = dict.fromkeys(ExampleColumns._fields, tf.io.FixedLenFeature((), tf.string))
    batches = [
        tf.io.parse_example(records, feature_spec)
        for records in tf.data.TFRecordDataset(path, "GZIP").batch(RECORD_BATCH_SIZE)
    ]
    empty_column = tf.constant([], tf.string)  # a file may have no records
    columns = {
        name: tf.concat([empty_column, *(batch[name] for batch in batches)], axis=0)
        for name in feature_spec
    }
    return ExampleColumns(**columns)
