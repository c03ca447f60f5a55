"""The stored form of a trained model, which the Trainer passes to the Exporter."""

from typing import Any, NamedTuple

from backwords.trainer.settings import ModelSettings
from backwords.trainer.tokenizers.vocabulary import Vocabulary
from backwords.trainer.utils.serialization import (
    Arrays,
    compute_fingerprint,
    load_arrays,
    save_arrays,
)

WEIGHTS_FILE = "weights.safetensors"


class TrainedModel(NamedTuple):
    """A model's weights, with the settings and vocabulary that are needed to use them."""

    weights: Arrays  # keyed like `Seq2SeqModel.named_weights`
    settings: ModelSettings
    vocabulary: Vocabulary
    training_fingerprint: str  # of the data, settings and code that trained it; stored as "recipe"
    training: dict[str, Any]  # step counts, throughput and validation history, for the report

    def compute_fingerprint(self) -> str:
        """Return a fingerprint of the settings, the vocabulary and the weights."""
        arrays = [self.weights[name] for name in sorted(self.weights)]
        return compute_fingerprint(self.settings.model_dump(), self.vocabulary, *arrays)

    def create_header(self) -> dict[str, Any]:
        """Return the JSON header that stores all fields but the weights and the vocabulary."""
        return {
            "settings": self.settings.model_dump(),
            "recipe": self.training_fingerprint,
            "training": self.training,
        }

    @classmethod
    def from_header(cls, weights: Arrays, vocabulary: Vocabulary, header: dict) -> "TrainedModel":
        """Return the model with `weights`, `vocabulary` and a `header` from `create_header`."""
        return cls(
            weights=weights,
            settings=ModelSettings(**header["settings"]),
            vocabulary=vocabulary,
            training_fingerprint=header["recipe"],
            training=header["training"],
        )

    def save(self, directory: str) -> None:
        """Write the vocabulary file and the weights file to `directory`."""
        self.vocabulary.save(directory)
        save_arrays(f"{directory}/{WEIGHTS_FILE}", self.weights, self.create_header())

    @classmethod
    def load(cls, directory: str) -> "TrainedModel":
        """Return the model that `save` wrote to `directory`."""
        weights, header = load_arrays(f"{directory}/{WEIGHTS_FILE}")
        return cls.from_header(weights, Vocabulary.load(directory), header)
