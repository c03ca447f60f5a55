"""Checkpoints, from which a run that was killed at any moment can resume."""

from dataclasses import asdict, dataclass, field
from typing import Any

import tensorflow as tf

from backwords.trainer.training.checkpoint_files import is_checkpoint_file
from backwords.trainer.utils.file_io import list_directory, remove_path
from backwords.trainer.utils.serialization import Arrays, load_arrays, save_arrays

LAST_CHECKPOINT_FILE = "last.safetensors"
SELECTED_WEIGHTS_PREFIX = "kept-"
# The checkpoint header's key for each field of `TrainingState` that is stored under another name.
STORED_FIELD_NAMES = {
    "token_count": "words",
    "training_seconds": "seconds",
    "skipped_step_count": "skipped",
    "consecutive_skipped_step_count": "skipped_in_a_row",
    "loss_token_count": "loss_words",
    "selected_step": "kept_step",
    "validations_without_improvement": "stale",
    "validation_history": "curve",
}

# The stored keys are step, epoch, loss, perplexity, rate and, if it is the metric, bleu.
ValidationRecord = dict[str, float]


@dataclass
class TrainingState:
    """The counters and the validation history of a training run."""

    step: int = 0  # the number of completed steps
    token_count: int = 0  # source and target tokens
    training_seconds: float = 0.0  # excludes validation and checkpointing
    skipped_step_count: int = 0  # steps whose loss or gradient was not finite
    consecutive_skipped_step_count: int = 0
    loss_sum: float = 0.0  # since the last validation
    loss_token_count: int = 0  # the target tokens that `loss_sum` covers
    selected_step: int | None = None  # the step whose weights will be exported
    validations_without_improvement: int = 0
    finished: bool = False
    validation_history: list[ValidationRecord] = field(default_factory=list)

    def create_header(self) -> dict[str, Any]:
        """Return the fields under their stored names."""
        return {STORED_FIELD_NAMES.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> "TrainingState":
        """Return the state stored in the checkpoint `header` of any supported format."""
        field_names = {stored_name: name for name, stored_name in STORED_FIELD_NAMES.items()}
        values = {field_names.get(key, key): value for key, value in header.items()}
        values.pop("best_perplexity", None)  # format 1 stored it besides the validation history
        return cls(**values)


class Checkpoints:
    """The latest checkpoint in `directory`, and the selected weights that it refers to.

    Every worker reads, but only the one with `is_chief` writes.
    """

    def __init__(self, directory: str, is_chief: bool = True) -> None:
        self.directory = directory
        self.is_chief = is_chief

    def load(self) -> tuple[Arrays, TrainingState]:
        """Return the saved variables and state, or no variables and a new state if none exist."""
        if not tf.io.gfile.exists(f"{self.directory}/{LAST_CHECKPOINT_FILE}"):
            return {}, TrainingState()
        arrays, header = self._load_file(LAST_CHECKPOINT_FILE)
        state = TrainingState.from_header(header)
        if state.selected_step is not None:
            # Report a corrupt file now, not after the remaining training.
            self.load_selected_weights(state)
        return arrays, state

    def save(self, variables: dict[str, tf.Variable], state: TrainingState) -> None:
        """Replace the checkpoint with `variables` and `state`, and delete superseded weights."""
        if not self.is_chief:
            return
        path = f"{self.directory}/{LAST_CHECKPOINT_FILE}"
        save_arrays(path, read_variables(variables), state.create_header())
        # Delete only after the atomic rename: the previous checkpoint needs its selected weights.
        selected_file_name = _get_selected_file_name(state)
        for file_name in list_directory(self.directory):
            path = f"{self.directory}/{file_name}"
            is_selected_weights = file_name.startswith(SELECTED_WEIGHTS_PREFIX)
            if is_selected_weights and file_name != selected_file_name and is_checkpoint_file(path):
                remove_path(path)

    def save_selected_weights(self, weights: dict[str, tf.Variable], state: TrainingState) -> None:
        """Save `weights` for export, and set `state.selected_step` to the current step."""
        state.selected_step = state.step
        if self.is_chief:
            path = f"{self.directory}/{_get_selected_file_name(state)}"
            save_arrays(path, read_variables(weights), {})

    def load_selected_weights(self, state: TrainingState) -> Arrays:
        """Return the weights of `state.selected_step`."""
        weights, _ = self._load_file(_get_selected_file_name(state))
        return weights

    def _load_file(self, file_name: str) -> tuple[Arrays, dict[str, Any]]:
        remedy = f"Restore it from a backup, or delete {self.directory} to train again from step 0."
        return load_arrays(f"{self.directory}/{file_name}", remedy)


def read_variables(variables: dict[str, tf.Variable]) -> Arrays:
    """Return the current value of each of `variables` under the same name."""
    return {name: variable.numpy() for name, variable in variables.items()}


def _get_selected_file_name(state: TrainingState) -> str:
    return f"{SELECTED_WEIGHTS_PREFIX}{state.selected_step}.safetensors"
