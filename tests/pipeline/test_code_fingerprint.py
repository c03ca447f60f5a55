import importlib.metadata
from pathlib import Path

import pytest

from backwords.pipeline.config.loader import load_config
from backwords.pipeline.definition import create_pipeline

ROOT = Path(__file__).resolve().parents[2]


def get_component_properties(overrides=None):
    config = load_config(None, {"pair": "en-fr", "data.train": "train"} | (overrides or {}))
    return {
        component.id: {key: str(value) for key, value in component.exec_properties.items()}
        for component in create_pipeline(config).components
    }


def find_changed_components(before, after):
    return {component_id for component_id in before if before[component_id] != after[component_id]}


@pytest.mark.parametrize(
    ("relative_path", "expected_components"),
    [
        ("trainer/training/optimizer.py", {"Trainer"}),
        ("trainer/models/seq2seq.py", {"Trainer", "Exporter"}),
        (
            "trainer/settings.py",
            {"Vocabulary", "Tokenizer", "Trainer", "Exporter", "ServingCheck", "Reporter"},
        ),
        ("serving/decoding/beam_search.py", {"Trainer", "Exporter"}),  # for validation BLEU
        ("serving/export/signatures.py", {"Exporter"}),
        ("serving/export/load_check.py", {"ServingCheck"}),
        ("serving/server/page.html", set()),
        ("components/corpora/formats/tmx.py", {"CorpusGen"}),
        ("components/report/templates/page.html", {"Reporter"}),
        ("pipeline/runners/summary.py", set()),
    ],
)
def test_edited_source_file_changes_cache_keys_of_dependent_components(
    monkeypatch, relative_path, expected_components
):
    edited_path = ROOT / relative_path
    assert edited_path.exists()
    before = get_component_properties()
    read_bytes = Path.read_bytes

    def read_edited_bytes(path):
        return read_bytes(path) + (b"#" if path.resolve() == edited_path else b"")

    monkeypatch.setattr(Path, "read_bytes", read_edited_bytes)
    assert find_changed_components(before, get_component_properties()) == expected_components


@pytest.mark.parametrize(
    ("key", "value", "expected_components"),
    [
        ("data.max_words", 50, {"CorpusGen"}),
        ("vocabulary.min_count", 1, {"Vocabulary"}),
        ("model.reverse_source", False, {"Tokenizer", "Trainer"}),
        ("search.beam", 1, {"Exporter"}),
        ("gate.tolerance", 1, {"Evaluator"}),
        ("airflow.schedule", "@weekly", set()),
    ],
)
def test_changed_setting_changes_cache_keys_of_dependent_components(
    key, value, expected_components
):
    before = get_component_properties()
    after = get_component_properties({key: value})
    assert find_changed_components(before, after) == expected_components


def test_upgraded_library_changes_cache_keys_of_dependent_components(monkeypatch):
    before = get_component_properties()
    get_version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "99" if name == "keras" else get_version(name)
    )
    assert find_changed_components(before, get_component_properties()) == {"Trainer", "Exporter"}
