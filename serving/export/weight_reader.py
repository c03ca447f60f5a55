"""Reads the trained models back from a SavedModel."""

import tensorflow as tf

from backwords.serving.repository.metadata import EXTRA_ASSETS_DIRECTORY, ModelMetadata
from backwords.trainer.models.constants import VOCAB_PADDING_VALUES
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.tokenizers.vocabulary import Vocabulary


def read_trained_models(saved_model_directory: str) -> list[TrainedModel]:
    """Return the ensemble members in `saved_model_directory`, without the vocabulary padding."""
    vocabulary = Vocabulary.load(f"{saved_model_directory}/{EXTRA_ASSETS_DIRECTORY}")
    reader = tf.train.load_checkpoint(f"{saved_model_directory}/variables/variables")
    members = []
    for index, header in enumerate(ModelMetadata.read(saved_model_directory).members):
        # A variable's key is "weights/members/<index>/<name>/.ATTRIBUTES/VARIABLE_VALUE".
        weights = {
            key.split("/")[3]: reader.get_tensor(key)
            for key in reader.get_variable_to_shape_map()
            if key.startswith(f"weights/members/{index}/")
        }
        for name in VOCAB_PADDING_VALUES.keys() & weights.keys():
            weights[name] = weights[name][: len(vocabulary.target)]
        members.append(TrainedModel.from_header(weights, vocabulary, header))
    return members
