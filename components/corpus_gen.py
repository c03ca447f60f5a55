"""The CorpusGen component, which converts corpus files to filtered, shuffled text examples."""

import hashlib
import json
import logging
import os
from typing import Any

import apache_beam as beam
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx.dsl.component.experimental.annotations import (
    BeamComponentParameter,
    OutputArtifact,
    Parameter,
)
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Examples, Schema

from backwords.components.corpora import list_corpus_files
from backwords.components.corpora.discovery import NAMED_CORPORA
from backwords.components.driver import ArtifactDict, ExternalStateDriver
from backwords.components.evaluation.record_recovery import recover_baseline_record
from backwords.components.evaluation.records import load_baseline_record
from backwords.components.ingestion.beam_pipeline import ingest_corpora
from backwords.components.ingestion.examples import (
    CLEANING_SUMMARY_FILE,
    EXAMPLE_SPLITS,
    ExampleColumns,
)
from backwords.components.ingestion.holdout import derive_constraints
from backwords.components.ingestion.preflight import check_corpora
from backwords.components.ingestion.stages import SAMPLE_SPLITS, IngestionJob
from backwords.components.settings import CORPUS_ROLES, Corpora, split_language_pair
from backwords.trainer.utils.file_io import read_bytes, write_atomically
from backwords.trainer.utils.serialization import compute_fingerprint

READ_CHUNK_BYTES = 4 << 20
LOGGER = logging.getLogger(__name__)


@component(use_beam=True)
def CorpusGen(
    examples: OutputArtifact[Examples],
    sample: OutputArtifact[Examples],
    schema: OutputArtifact[Schema],
    settings: Parameter[str],
    base_path: Parameter[str],
    code: Parameter[str],
    observed: Parameter[str] = "",
    pipeline: BeamComponentParameter[beam.Pipeline] = None,
) -> None:
    """Ingest the corpora in `settings` into `examples`, a small `sample` of them, and a `schema`.

    The held-out sets respect the gate record of the current version in `base_path`.
    """
    corpora = Corpora.model_validate_json(settings)
    for message in check_corpora(corpora):
        LOGGER.warning(message)
    job = IngestionJob(
        corpora=corpora,
        examples_directory=examples.uri,
        sample_directory=sample.uri,
        constraints=derive_constraints(load_baseline_record(base_path), base_path, corpora.data),
        cache_key=observed,
    )
    with pipeline:
        ingest_corpora(pipeline, job)
    summary = json.loads(read_bytes(f"{examples.uri}/{CLEANING_SUMMARY_FILE}"))
    kept_count = sum(statistics["kept"] for statistics in summary.values())
    examples.set_int_custom_property("pairs", kept_count)
    examples.split_names = json.dumps(EXAMPLE_SPLITS)
    sample.split_names = json.dumps(SAMPLE_SPLITS)
    write_atomically(f"{schema.uri}/schema.pbtxt", str(create_schema(corpora.pairs)))


class CorpusGenDriver(ExternalStateDriver):
    """Adds the corpus files and the baseline's holdout constraints to the cache key."""

    def get_external_state(self, properties: dict[str, Any], inputs: ArtifactDict) -> str:
        corpora = Corpora.model_validate_json(properties["settings"])
        base_path = properties["base_path"]
        recover_baseline_record(self.store, base_path)
        record = load_baseline_record(base_path)
        corpus_key = compute_fingerprint(
            hash_corpora(corpora), properties["settings"], properties["code"]
        )
        if record and record.ingestion_key.startswith(f"{corpus_key} "):
            # The baseline was trained on the same examples, so they satisfy its record.
            return record.ingestion_key
        constraints = derive_constraints(record, base_path, corpora.data)
        return f"{corpus_key} {constraints.compute_fingerprint()}"


CorpusGen.DRIVER_CLASS = CorpusGenDriver  # undocumented TFX member: BaseComponent.DRIVER_CLASS


def create_schema(language_pairs: list[str]) -> schema_pb2.Schema:
    """Return the schema of examples with one source, one target and one of `language_pairs`."""
    domains = {"pair": {"value": language_pairs}}
    features = [
        {
            "name": name,
            "type": "BYTES",
            "presence": {"min_fraction": 1},
            "value_count": {"min": 1, "max": 1},
            "string_domain": domains.get(name),
        }
        for name in ExampleColumns._fields
    ]
    return schema_pb2.Schema(feature=features)


def hash_corpora(corpora: Corpora) -> str:
    """Return the SHA-256 of the files of `corpora`. Timestamps do not reliably show a change."""
    checksum = hashlib.sha256()
    for role in CORPUS_ROLES:
        for language_pair, corpus_path in corpora.list_paths(role):
            if corpus_path in NAMED_CORPORA:
                checksum.update(_read_checksum_overrides())
                continue
            languages = split_language_pair(language_pair)
            for path in list_corpus_files(corpus_path, languages, corpora.data.encoding):
                checksum.update(f"{role} {path} {tf.io.gfile.stat(path).length}".encode())
                with tf.io.gfile.GFile(path, "rb") as file:
                    while chunk := file.read(READ_CHUNK_BYTES):
                        checksum.update(chunk)
    return checksum.hexdigest()


def _read_checksum_overrides() -> bytes:
    """Return the file that can override a named corpus' published checksums, and so its text."""
    path = os.environ.get("BACKWORDS_CHECKSUMS", "")
    # The download reports a file that cannot be read.
    return read_bytes(path) if os.path.isfile(path) else b""
