import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from tfx.types.standard_artifacts import ModelBlessing

from backwords.components.artifact_properties import BASELINE_IDENTITY
from backwords.components.evaluation.records import GateRecord
from backwords.components.ingestion.source_hashes import HASH_DTYPE
from backwords.components.pusher import push_model
from backwords.serving import Translator
from backwords.serving.repository.metadata import GRAPH_FILE, METADATA_FILE, ModelMetadata
from backwords.serving.repository.publishing import publish_version
from backwords.serving.repository.push_record import PUSH_RECORD_FILE, read_push_record
from backwords.serving.repository.rollback import describe_versions, roll_back
from backwords.serving.repository.versions import get_latest_version_path, list_versions
from backwords.trainer.utils.errors import InputError

WEIGHTS_FILE = "variables/variables.data-00000-of-00001"


@pytest.fixture
def base_path(saved_model_directory, tmp_path):
    """Three versions, with the identities a, b and c."""
    base_path = tmp_path / "serving/en-fr"
    for identity in "abc":
        metadata = ModelMetadata.read(str(saved_model_directory)).model_copy(
            update={"identity": identity}
        )
        model = shutil.copytree(saved_model_directory, tmp_path / identity)
        (model / METADATA_FILE).write_text(metadata.model_dump_json())
        publish_version(str(model), str(base_path), {})
    return str(base_path)


def test_repeated_rollbacks_publish_successively_older_models(base_path):
    for expected_versions, identity in (((2, 4), "b"), ((1, 5), "a")):
        assert roll_back(base_path) == expected_versions
        assert ModelMetadata.read(get_latest_version_path(base_path)).identity == identity
    with pytest.raises(InputError, match="no version earlier"):
        roll_back(base_path)
    assert roll_back(base_path, 3) == (3, 6)


@pytest.mark.parametrize(("version", "message"), [(3, "already served"), (9, "It has 1, 2, 3")])
def test_rollback_to_current_or_missing_version_is_rejected(base_path, version, message):
    with pytest.raises(InputError, match=message):
        roll_back(base_path, version)


def test_model_is_pushed_once_and_only_over_its_baseline(
    base_path, saved_model_directory, tmp_path
):
    blessing = ModelBlessing()
    blessing.uri = str(tmp_path / "blessing")
    identity = ModelMetadata.read(str(saved_model_directory)).identity
    record = GateRecord(identity=identity, validation_sets={}, held_out_hashes=[])
    record.save(blessing.uri, np.empty(0, HASH_DTYPE))
    push_candidate = partial(
        push_model,
        str(saved_model_directory),
        base_path=base_path,
        blessing=blessing,
        pusher_key="",
    )

    blessing.set_string_custom_property(BASELINE_IDENTITY, "b")
    with pytest.raises(InputError, match="changed after the candidate was evaluated"):
        push_candidate()
    blessing.set_string_custom_property(BASELINE_IDENTITY, "c")
    assert [push_candidate() for _ in range(2)] == [4, 4]
    assert list_versions(base_path) == [1, 2, 3, 4]


def truncate_file(base_path, version, name):
    path = Path(base_path, str(version), name)
    path.write_bytes(path.read_bytes()[:20])


@pytest.mark.parametrize("name", [WEIGHTS_FILE, GRAPH_FILE, METADATA_FILE])
def test_rollback_rejects_specified_version_that_cannot_load(base_path, name):
    truncate_file(base_path, 2, name)
    with pytest.raises(InputError, match="en-fr/2 cannot be loaded"):
        roll_back(base_path, 2)
    assert list_versions(base_path) == [1, 2, 3]


def test_default_rollback_skips_and_reports_a_version_that_cannot_load(base_path):
    truncate_file(base_path, 2, GRAPH_FILE)
    messages = []
    assert roll_back(base_path, on_skip=messages.append) == (1, 4)
    assert [message[:17] for message in messages] == ["Skipped version 2"]


@pytest.mark.parametrize("corruption", ["truncated", "deleted"])
def test_rollback_replaces_corrupt_current_version(base_path, corruption):
    for name in (METADATA_FILE, GRAPH_FILE, WEIGHTS_FILE):
        if corruption == "truncated":
            truncate_file(base_path, 3, name)
        else:
            Path(base_path, "3", name).unlink()
    assert roll_back(base_path) == (2, 4)
    assert Translator.load(base_path).metadata.identity == "b"
    assert read_push_record(f"{base_path}/4")["withdrawn"] == ["c"]


def test_corrupt_copy_is_replaced_by_its_original(base_path):
    assert roll_back(base_path) == (2, 4)
    truncate_file(base_path, 4, GRAPH_FILE)
    assert roll_back(base_path) == (2, 5)
    assert read_push_record(f"{base_path}/5")["withdrawn"] == ["c"]

    # Without its push record, version 5 is not a known copy. Version 3 must stay withdrawn.
    for name in (PUSH_RECORD_FILE, METADATA_FILE):
        truncate_file(base_path, 5, name)
    assert roll_back(base_path) == (2, 6)
    assert "6 (rollback to 2)" in describe_versions(base_path)


def test_publish_preserves_user_files_in_serving_directory(saved_model_directory, tmp_path):
    names = [".lock", ".staging-en-fr/notes", ".backwords-staging-en-fr-1/content/notes"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("user data")
    assert publish_version(str(saved_model_directory), str(tmp_path / "en-fr"), {}) == 1
    assert [(tmp_path / name).read_text() for name in names] == ["user data"] * 3
