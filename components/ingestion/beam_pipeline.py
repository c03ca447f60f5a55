"""The Beam graph that connects the stages of ingestion."""

from functools import partial

import apache_beam as beam
import tensorflow as tf

from backwords.components.corpora import slice_corpus
from backwords.components.ingestion import stages
from backwords.components.ingestion.corpus_cleaner import fit_corpus_cleaner
from backwords.components.ingestion.splits import read_evaluation_sets
from backwords.components.ingestion.swap_detection import fit_swap_detector
from backwords.components.ingestion.worker_threads import group_tasks, map_in_threads
from backwords.components.settings import Corpora, split_language_pair

SLICE_BYTES = 16 << 20


def ingest_corpora(
    pipeline: beam.Pipeline, job: stages.IngestionJob, slice_bytes: int = SLICE_BYTES
) -> None:
    """Add to `pipeline` the transforms that run `job`, on slices of about `slice_bytes` bytes."""
    evaluation_sets = read_evaluation_sets(job.corpora)
    swap_detectors = {
        language_pair: fit_swap_detector(job.corpora, language_pair, evaluation_sets)
        for language_pair in job.corpora.pairs
    }
    cleaners = {
        (language_pair, path): fit_corpus_cleaner(
            job.corpora,
            language_pair=language_pair,
            path=path,
            classifier=swap_detectors[language_pair].classifier,
        )
        for language_pair, path in job.corpora.list_paths("train")
    }
    slice_tasks = _list_slice_tasks(job.corpora, slice_bytes)
    # Bound here, because Beam's type checker can fail on several records in a function's *args.
    clean_slice = partial(stages.clean_slice, job=job, cleaners=cleaners)
    tf.io.gfile.makedirs(job.sorted_run_directory)

    cleaning_result = (
        pipeline
        | beam.Create(group_tasks(slice_tasks))
        | "Clean slices" >> beam.FlatMap(map_in_threads, clean_slice)
        | "Merge slice results" >> beam.CombineGlobally(stages.merge_results).without_defaults()
    )
    shard_results = (
        cleaning_result
        | beam.Map(
            stages.plan_shards,
            job=job,
            evaluation_sets=evaluation_sets,
            swap_detectors=swap_detectors,
        )
        | beam.FlatMap(group_tasks)
        | beam.Reshuffle()
        | "Write shards" >> beam.FlatMap(map_in_threads, stages.write_shard, job)
    )
    # Not a side input: Beam's Dask runner computes one separately, which would clean twice.
    _ = (
        (cleaning_result, shard_results)
        | beam.Flatten()
        | "Merge all results" >> beam.CombineGlobally(stages.merge_results).without_defaults()
        | beam.Map(stages.write_cleaning_summary, job)
    )


def _list_slice_tasks(corpora: Corpora, slice_bytes: int) -> list[stages.SliceTask]:
    tasks: list[stages.SliceTask] = []
    for language_pair, path in corpora.list_paths("train"):
        languages = split_language_pair(language_pair)
        slices = slice_corpus(path, languages, corpora.data.encoding, slice_bytes=slice_bytes)
        for corpus_slice in slices:
            task = stages.SliceTask(
                slice_index=len(tasks),
                language_pair=language_pair,
                corpus_path=path,
                corpus_slice=corpus_slice,
            )
            tasks.append(task)
    return tasks
