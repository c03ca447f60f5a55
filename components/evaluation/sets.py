"""The sets that the gate scores, without any sentence that either model trained on."""

from typing import Literal, NamedTuple

import numpy as np

from backwords.components.evaluation.records import (
    GateRecord,
    get_record_directory,
    load_baseline_record,
    read_trained_hashes,
)
from backwords.components.ingestion.manifest import IngestionManifest, TestSet, read_split
from backwords.components.ingestion.source_hashes import (
    hash_sources,
    is_member,
    merge_hashes,
    read_training_hashes,
)

# The stored names for a training corpus' part of the validation set, the baseline's validation
# set, and a regression set.
SetKind = Literal["corpus", "served", "regression"]


class GateSet(NamedTuple):
    """A set that is scored in addition to the validation and test splits."""

    language_pair: str
    kind: SetKind
    name: str  # for reports and rejection reasons
    sentences: TestSet
    excluded_count: int  # of sentences excluded because a model trained on them
    is_decisive: bool  # false if it is only reported


class EvaluationData(NamedTuple):
    """The sets on which a candidate is scored, and the hashes of its training sources."""

    splits: dict[str, dict[str, TestSet]]  # by language pair, then by split
    sentence_counts: dict[str, int]  # of usable validation sentences, by language pair
    excluded_counts: dict[str, int]  # of validation sentences excluded, by language pair
    gate_sets: list[GateSet]
    manifest: IngestionManifest
    baseline_record: GateRecord | None
    parent_identity: str  # of the model that training continued from, or ""
    trained_hashes: np.ndarray  # sorted; of the candidate and the models that it continued from
    is_lineage_complete: bool  # whether `trained_hashes` covers all of those models

    def save_record(self, directory: str, identity: str) -> None:
        """Write the record of the candidate `identity` into `directory`."""
        record = GateRecord(
            identity=identity,
            validation_sets={pair: splits["valid"] for pair, splits in self.splits.items()},
            held_out_hashes=self.manifest.held_out_hashes,
            ingestion_key=self.manifest.cache_key,
            is_complete=self.is_lineage_complete,
        )
        record.save(directory, self.trained_hashes)


def load_evaluation_data(
    examples_directory: str, *, base_path: str, parent_identity: str, has_baseline: bool
) -> EvaluationData:
    """Return the sets on which to score the candidate that trained on `examples_directory`.

    `parent_identity` is the model that training continued from, or "". If `has_baseline`, the
    current version in `base_path` is scored on the same sets.
    """
    manifest = IngestionManifest.load(examples_directory)
    trained_hashes = read_training_hashes(examples_directory)
    is_lineage_complete = True
    if parent_identity:
        inherited_hashes, is_lineage_complete = _read_inherited_hashes(base_path, parent_identity)
        trained_hashes = merge_hashes([trained_hashes, inherited_hashes])
        del inherited_hashes  # it can be hundreds of megabytes
    baseline_record = load_baseline_record(base_path) if has_baseline else None
    baseline_hashes = merge_hashes([])
    baseline_sets = {}
    if baseline_record:
        baseline_hashes = read_trained_hashes(base_path, baseline_record)
        baseline_sets = baseline_record.validation_sets

    def drop_trained_sentences(test_set: TestSet) -> tuple[TestSet, int]:
        hashes = hash_sources(test_set.sources)
        trained_mask = is_member(hashes, trained_hashes) | is_member(hashes, baseline_hashes)
        return test_set.select_rows(~trained_mask), int(trained_mask.sum())

    splits = {}
    sentence_counts = {}
    excluded_counts = {}
    gate_sets = []

    def add_gate_set(test_set: TestSet, *, pair: str, kind: SetKind, name: str) -> None:
        sentences, excluded_count = drop_trained_sentences(test_set)
        is_decisive = kind == "regression" or (kind == "served" and manifest.is_validation_held_out)
        gate_sets.append(
            GateSet(
                language_pair=pair,
                kind=kind,
                name=name,
                sentences=sentences,
                excluded_count=excluded_count,
                is_decisive=is_decisive,
            )
        )

    validation_sets = read_split(examples_directory, "valid")
    for pair, test_set in validation_sets.items():
        sentences, excluded_counts[pair] = drop_trained_sentences(test_set)
        sentence_counts[pair] = len(sentences.sources)
        # If no sentence is left, the gate rejects the candidate and the report shows the whole set.
        splits[pair] = {"valid": sentences if sentences.sources else test_set}
        for path, corpus_hashes in manifest.corpus_hashes.get(pair, {}).items():
            corpus_set = test_set.select_rows(
                np.isin(hash_sources(test_set.sources), corpus_hashes)
            )
            add_gate_set(
                corpus_set, pair=pair, kind="corpus", name=f"validation sentences of {path}"
            )
    # The test set stays whole, so that its score is comparable with published ones.
    for pair, test_set in read_split(examples_directory, "test").items():
        splits[pair]["test"] = test_set
    for pair, test_set in baseline_sets.items():
        if pair not in splits or test_set != splits[pair]["valid"]:
            add_gate_set(test_set, pair=pair, kind="served", name="served version's validation set")
    for pair, test_sets in manifest.regression_sets.items():
        for path, test_set in test_sets.items():
            add_gate_set(test_set, pair=pair, kind="regression", name=f"regression set {path}")
    return EvaluationData(
        splits=splits,
        sentence_counts=sentence_counts,
        excluded_counts=excluded_counts,
        gate_sets=gate_sets,
        manifest=manifest,
        baseline_record=baseline_record,
        parent_identity=parent_identity,
        trained_hashes=trained_hashes,
        is_lineage_complete=is_lineage_complete,
    )


def _read_inherited_hashes(base_path: str, parent_identity: str) -> tuple[np.ndarray, bool]:
    """Return the parent's training sources, and whether they are known in full."""
    # A cached candidate can outlive its parent's record. The baseline then continued from
    # the same parent, so its record includes the parent's sources.
    record = GateRecord.load(get_record_directory(base_path, parent_identity))
    record = record or load_baseline_record(base_path)
    if record is None:
        return merge_hashes([]), False
    return read_trained_hashes(base_path, record), record.is_complete
