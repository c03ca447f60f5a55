import re

import numpy as np
import pytest
import tensorflow as tf

from backwords.trainer.training.checkpoints import Checkpoints, TrainingState
from backwords.trainer.utils.errors import InputError

WEIGHTS = {"bias": np.arange(3, dtype="float32"), "scale": np.ones((1, 2), "float32")}


@pytest.fixture
def checkpoints(tmp_path):
    variables = {name: tf.Variable(value) for name, value in WEIGHTS.items()}
    state = TrainingState(step=7)
    saved = Checkpoints(str(tmp_path))
    saved.save_selected_weights(variables, state)
    saved.save(variables, state)
    return saved


@pytest.mark.parametrize("name", ["last.safetensors", "kept-7.safetensors"])
def test_truncation_at_any_offset_names_file_and_remedy(checkpoints, tmp_path, name):
    path = tmp_path / name
    content = path.read_bytes()
    expected = f"{re.escape(str(path))} is truncated or corrupt.*delete {re.escape(str(tmp_path))} "
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=expected):
            checkpoints.load()


@pytest.mark.parametrize("name", ["last.safetensors", "kept-7.safetensors"])
def test_flipped_bit_is_reported_or_changes_no_value(checkpoints, tmp_path, name):
    path = tmp_path / name
    content = path.read_bytes()
    messages = []
    for offset in range(len(content)):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        try:
            arrays, state = checkpoints.load()
        except InputError as error:
            messages.append(str(error))
        else:
            np.testing.assert_equal(arrays, WEIGHTS)
            np.testing.assert_equal(checkpoints.load_selected_weights(state), WEIGHTS)
            assert state == TrainingState(step=7, selected_step=7)
    assert messages
    assert all(message.startswith(f"{path} is truncated or corrupt") for message in messages)


def test_missing_selected_weights_are_reported_before_training_resumes(checkpoints, tmp_path):
    (tmp_path / "kept-7.safetensors").unlink()
    with pytest.raises(InputError, match=r"kept-7\.safetensors is missing\. Restore it"):
        checkpoints.load()


def test_save_deletes_only_superseded_weights(checkpoints, tmp_path):
    user_files = {"kept-notes.txt", "kept-best.safetensors"}
    for name in user_files:
        (tmp_path / name).write_text("user data")
    state = TrainingState(step=9)
    checkpoints.save_selected_weights({}, state)
    checkpoints.save({}, state)
    expected = {"last.safetensors", "kept-9.safetensors", *user_files}
    assert {path.name for path in tmp_path.iterdir()} == expected
