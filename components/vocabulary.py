"""The Vocabulary component, which builds a vocabulary or copies that of the current version."""

import os
from collections import Counter
from collections.abc import Iterable

import apache_beam as beam
import tensorflow as tf
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies
from tfx.dsl.component.experimental.annotations import (
    BeamComponentParameter,
    InputArtifact,
    OutputArtifact,
    Parameter,
)
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import ExampleAnomalies, Examples, Model, TransformGraph
from tfx.utils.path_utils import serving_model_dir

from backwords.components.artifact_properties import PARENT_IDENTITY, PARENT_VERSION
from backwords.components.continuation import ContinuationDriver
from backwords.components.driver import EXTERNAL_STATE_PROPERTY
from backwords.components.ingestion.corpus_tokens import TokenCounts, count_tokens
from backwords.components.ingestion.examples import list_split_files, read_examples
from backwords.components.ingestion.worker_threads import group_tasks, map_in_threads
from backwords.serving.export.weight_reader import read_trained_models
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.versions import get_latest_version_path
from backwords.trainer.models.migration import migrate_to_placeholders
from backwords.trainer.settings import VocabularySettings
from backwords.trainer.tokenizers import vocabulary as vocabulary_module
from backwords.trainer.tokenizers.subword_training import train_subword_vocabulary
from backwords.trainer.utils.base_settings import BaseSettings
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import list_directory, read_bytes


class VocabularyComponentSettings(BaseSettings):
    """The settings of the component. ML Metadata stores them, and `continue_from` is read back."""

    vocabulary: VocabularySettings
    languages: list[str]  # the target languages
    continue_from: str | None  # the base path whose current version training continues from
    # In the cache key, so that new training settings continue from the version current by then.
    training_fingerprint: str = ""


@component(use_beam=True)
def Vocabulary(
    examples: InputArtifact[Examples],
    anomalies: InputArtifact[ExampleAnomalies],
    vocabulary: OutputArtifact[TransformGraph],  # Kubeflow cannot load a custom artifact type
    start: OutputArtifact[Model],
    settings: Parameter[str],
    code: Parameter[str],
    observed: Parameter[str] = "",
    pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Build `vocabulary` from `examples`, which must have no `anomalies`.

    If training continues from a pushed version, copy that version's vocabulary instead, and copy
    its weights to `start`.
    """
    component_settings = VocabularyComponentSettings.model_validate_json(settings)
    check_anomalies(anomalies.uri)
    warm_start_directory = serving_model_dir(start.uri)
    tf.io.gfile.makedirs(warm_start_directory)
    start.set_string_custom_property(EXTERNAL_STATE_PROPERTY, observed)

    base_path = component_settings.continue_from
    version_directory = get_latest_version_path(base_path) if base_path else None
    if version_directory:
        copy_warm_start_models(
            version_directory,
            settings=component_settings,
            vocabulary_directory=vocabulary.uri,
            warm_start_directory=warm_start_directory,
        )
        parent_identity = ModelMetadata.read(version_directory).identity
        start.set_string_custom_property(PARENT_IDENTITY, parent_identity)
        start.set_string_custom_property(PARENT_VERSION, os.path.basename(version_directory))
        return
    with pipeline:
        build_vocabulary(
            pipeline,
            examples_directory=examples.uri,
            settings=component_settings,
            output_directory=vocabulary.uri,
        )


Vocabulary.DRIVER_CLASS = ContinuationDriver  # undocumented TFX member: BaseComponent.DRIVER_CLASS


def check_anomalies(anomalies_directory: str) -> None:
    """Raise InputError if `anomalies_directory` lists an anomaly. ExampleValidator does not."""
    for split_name in list_directory(anomalies_directory):
        path = f"{anomalies_directory}/{split_name}/SchemaDiff.pb"
        for feature, anomaly in Anomalies.FromString(read_bytes(path)).anomaly_info.items():
            raise InputError(
                f"The examples in {split_name} do not match the schema, as {path} reports. "
                f"{feature}: {anomaly.description}"
            )


def copy_warm_start_models(
    version_directory: str,
    *,
    settings: VocabularyComponentSettings,
    vocabulary_directory: str,
    warm_start_directory: str,
) -> None:
    """Copy `version_directory`'s contents to `vocabulary_directory` and `warm_start_directory`.

    A copy is needed because the version may be replaced or pruned before a Trainer runs. InputError
    is raised unless the version's target languages are those of `settings`.
    """
    trained_models = read_trained_models(version_directory)
    if settings.vocabulary.protect_spans:
        trained_models = [migrate_to_placeholders(model) for model in trained_models]
    languages = settings.languages
    vocabulary = trained_models[0].vocabulary
    if vocabulary.languages != languages:
        raise InputError(
            f"{version_directory} translates to {', '.join(vocabulary.languages)}, and this run to "
            f"{', '.join(languages)}. Set continue_training to false to train a new model."
        )
    vocabulary.save(vocabulary_directory)
    for index, trained_model in enumerate(trained_models):
        trained_model.save(f"{warm_start_directory}/{index}")


def build_vocabulary(
    pipeline: beam.Pipeline,
    *,
    examples_directory: str,
    settings: VocabularyComponentSettings,
    output_directory: str,
) -> None:
    """Add to `pipeline` the transforms that count the training words in `examples_directory`.

    They write the vocabulary that `settings` describes to `output_directory`.
    """
    _ = (
        pipeline
        | beam.Create(group_tasks(list_split_files(examples_directory, "train")))
        | beam.FlatMap(map_in_threads, _count_file_tokens, settings)
        | beam.CombineGlobally(_merge_token_counts).without_defaults()
        | beam.Map(_write_vocabulary, settings, output_directory)
    )


def _count_file_tokens(path: str, settings: VocabularyComponentSettings) -> TokenCounts:
    return count_tokens(read_examples(path), settings.languages, settings.vocabulary)


def _merge_token_counts(partial_counts: Iterable[TokenCounts]) -> TokenCounts:
    source_totals: Counter[str] = Counter()
    target_totals: Counter[str] = Counter()
    for source_counts, target_counts in partial_counts:
        source_totals.update(source_counts)
        target_totals.update(target_counts)
    return source_totals, target_totals


def _write_vocabulary(
    counts: TokenCounts, settings: VocabularyComponentSettings, output_directory: str
) -> None:
    if settings.vocabulary.subwords:
        vocabulary = train_subword_vocabulary(
            *counts,
            languages=settings.languages,
            vocab_size=settings.vocabulary.subwords,
            protect_spans=settings.vocabulary.protect_spans,
        )
    else:
        vocabulary = vocabulary_module.Vocabulary.from_counts(
            *counts, settings.languages, settings.vocabulary
        )
    vocabulary.save(output_directory)
