"""What each release has stored must open in every later one. Never rewrite these fixtures."""

import json
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from backwords.pipeline.config.loader import load_config
from backwords.pipeline.config.schema import Config
from backwords.pipeline.history import describe_run, read_runs
from backwords.serving import Translator
from backwords.serving.export.servability import check_servable
from backwords.serving.export.weight_reader import read_trained_models
from backwords.serving.repository.push_record import is_published_version
from backwords.serving.repository.versions import find_version_path
from backwords.trainer.kernels.keras_kernel import KerasKernel
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.training.checkpoint_files import is_checkpoint_file
from backwords.trainer.training.checkpoints import LAST_CHECKPOINT_FILE, Checkpoints, read_variables
from backwords.trainer.training.devices import Devices
from backwords.trainer.training.step import TrainingStep
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.serialization import save_arrays

ARCHIVE_PATHS = sorted(Path(__file__).with_name("stored").glob("format-*.tar.xz"))


class StoredProject(NamedTuple):
    config: Config
    checkpoint_directory: Path
    expected: dict  # the results that the release which wrote the project gave


@pytest.fixture(scope="module", params=ARCHIVE_PATHS, ids=lambda path: path.name)
def project(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param) as archive:
        archive.extractall(directory, filter="data")
    return StoredProject(
        config=load_config(directory / "backwords.yaml"),
        checkpoint_directory=directory / "checkpoint",
        expected=json.loads((directory / "record.json").read_text()),
    )


def test_stored_config_loads(project):
    config = project.config
    assert (config.pair, config.model.units, config.search.beam) == (["en-fr"], 16, 2)


def test_stored_model_gives_its_recorded_translations_and_scores(project):
    expected = project.expected
    translator = Translator.load(project.config.workdir)
    assert translator.translate(expected["sources"]) == expected["translations"]
    scores = translator.score(expected["sources"], expected["translations"])
    assert [score.log_prob for score in scores] == pytest.approx(expected["log_probs"], abs=1e-3)


def test_stored_checkpoint_restores_every_weight_and_optimizer_slot(project):
    config = project.config
    (trained_model,) = read_trained_models(find_version_path(config.workdir))
    model = Seq2SeqModel(config.model, *trained_model.vocabulary.embedding_sizes, 0)
    devices = Devices(tf.distribute.get_strategy(), KerasKernel())
    training_step = TrainingStep(model, config.training, devices)
    assert set(trained_model.weights) == set(training_step.weights)

    checkpoints = Checkpoints(str(project.checkpoint_directory))
    arrays, state = checkpoints.load()
    training_step.restore_variables(arrays)
    np.testing.assert_equal(read_variables(training_step.checkpoint_variables), arrays)
    assert (state.step, state.finished) == (project.expected["step"], False)
    assert set(checkpoints.load_selected_weights(state)) == set(training_step.weights)


def test_stored_metadata_store_gives_its_history(project):
    runs = read_runs(project.config.workdir, project.config.metadata)
    assert [describe_run(run).outcome for run in runs] == ["unfinished", "pushed as version 1"]


def test_stored_files_are_recognized_as_written_by_backwords(project):
    assert is_published_version(find_version_path(project.config.workdir))
    checkpoint_paths = list(project.checkpoint_directory.iterdir())
    assert [is_checkpoint_file(str(path)) for path in checkpoint_paths] == [True, True]


def test_stored_model_passes_the_rollback_load_check(project):
    assert check_servable(find_version_path(project.config.workdir)) == []


def test_checkpoint_of_newer_format_is_rejected_with_its_path(tmp_path):
    save_arrays(f"{tmp_path}/{LAST_CHECKPOINT_FILE}", {}, {"format": 4})
    with pytest.raises(InputError, match=f"{LAST_CHECKPOINT_FILE} is in format 4"):
        Checkpoints(str(tmp_path)).load()
