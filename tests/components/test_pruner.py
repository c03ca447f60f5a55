import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from backwords.components.pruner import PrunerSettings, prune_outputs
from backwords.serving.repository.metadata import METADATA_FILE
from backwords.serving.repository.publishing import publish_version
from backwords.serving.repository.versions import list_versions
from backwords.trainer.training.checkpoints import LAST_CHECKPOINT_FILE, Checkpoints, TrainingState
from backwords.trainer.utils.file_io import get_temporary_path


@pytest.fixture
def pruner_settings(tmp_path):
    return PrunerSettings(
        keep=1,
        ensemble_size=1,
        base_path=f"{tmp_path}/serving/en-fr",
        pipeline_root=f"{tmp_path}/artifacts/en-fr",
        checkpoint_root=f"{tmp_path}/checkpoints/en-fr",
    )


def write_file(path, text="user data"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def write_checkpoint(pruner_settings, index):
    directory = Path(pruner_settings.checkpoint_root, f"{index:020x}")
    checkpoints = Checkpoints(str(directory))
    variables = {"weight": tf.Variable([1.0])}
    state = TrainingState(step=3)
    checkpoints.save_selected_weights(variables, state)
    checkpoints.save(variables, state)
    os.utime(directory / LAST_CHECKPOINT_FILE, (index, index))
    return directory


def assert_prunes_only(pruner_settings, expected_directories, old_artifacts=None):
    workdir = Path(pruner_settings.base_path).parents[1]
    expected_files = {
        path: content
        for path, content in read_tree(workdir).items()
        if not set(path.parents) & set(expected_directories)
    }
    deleted_paths = prune_outputs(pruner_settings, old_artifacts or {})
    assert deleted_paths == [str(directory) for directory in expected_directories]
    lock_file = {Path(workdir, "serving/.lock"): b""}
    assert read_tree(workdir) == expected_files | lock_file


def test_only_checkpoints_that_backwords_wrote_are_pruned(pruner_settings, tmp_path):
    oldest = write_checkpoint(pruner_settings, 1)
    annotated = write_checkpoint(pruner_settings, 2)
    replaced = write_checkpoint(pruner_settings, 3)
    latest = write_checkpoint(pruner_settings, 4)
    write_file(Path(get_temporary_path(str(oldest / LAST_CHECKPOINT_FILE))), "incomplete")
    write_file(annotated / "notes.txt")
    safetensors.numpy.save_file({"weight": np.ones(3)}, replaced / LAST_CHECKPOINT_FILE)
    shutil.copytree(latest, latest.with_name("best-run"))
    latest.with_name("e" * 20).symlink_to(latest.with_name("best-run"))
    for name in ("checkpoint_best.pt", "my-run/model.pt", f"{'f' * 20}/{LAST_CHECKPOINT_FILE}"):
        write_file(Path(pruner_settings.checkpoint_root, name))
    write_file(tmp_path / ".trash/draft.txt")
    assert_prunes_only(pruner_settings, [oldest])


def test_only_unmodified_versions_that_backwords_published_are_pruned(
    pruner_settings, saved_model_directory
):
    base_path = Path(pruner_settings.base_path)
    for _ in range(4):
        publish_version(str(saved_model_directory), pruner_settings.base_path, {})
    write_file(base_path / "2/assets.extra/LICENSE")
    write_file(
        base_path / "3" / METADATA_FILE, (base_path / "3" / METADATA_FILE).read_text() + "\n"
    )
    (base_path / "4/assets/data").symlink_to(saved_model_directory)
    shutil.copytree(saved_model_directory, base_path / "5")
    shutil.copytree(base_path / "1", base_path / "6")
    publish_version(str(saved_model_directory), pruner_settings.base_path, {})
    assert_prunes_only(pruner_settings, [base_path / "1"])
    assert list_versions(pruner_settings.base_path) == [2, 3, 4, 5, 6, 7]


def test_artifacts_modified_after_their_execution_are_not_pruned(pruner_settings, tmp_path):
    outputs = [
        Path(pruner_settings.pipeline_root, f"Exporter/model/{number}") for number in (1, 2, 3)
    ]
    finish_time = time.time() - 60
    for output in outputs:
        write_file(output / "weights", "generated")
    write_file(tmp_path / "old-notes")
    for path in tmp_path.rglob("*"):
        os.utime(path, (finish_time, finish_time))
    write_file(outputs[1] / "weights")
    (tmp_path / "old-notes").rename(outputs[2] / "old-notes")  # keeps the file's old mtime
    old_artifacts = {str(output): int(finish_time * 1000) for output in outputs}
    assert_prunes_only(pruner_settings, [outputs[0]], old_artifacts)
