"""The metadata file that the Exporter writes into each SavedModel."""

import json
from typing import Any

import tensorflow as tf
from pydantic import BaseModel

from backwords.serving.settings import SearchSettings
from backwords.trainer.utils.errors import InputError, check_format_version
from backwords.trainer.utils.file_io import read_bytes

METADATA_FORMAT = 3
EXTRA_ASSETS_DIRECTORY = "assets.extra"
METADATA_FILE = f"{EXTRA_ASSETS_DIRECTORY}/backwords.json"
GRAPH_FILE = "saved_model.pb"


class ModelMetadata(BaseModel):
    """The contents of METADATA_FILE. The field names are the stored keys."""

    format: int = METADATA_FORMAT
    identity: str  # a fingerprint of the weights, the search settings and the code
    pairs: list[str]  # the language pairs
    languages: list[str]  # the target languages
    search: SearchSettings
    parameters: int  # the number of parameters
    aligns: bool = False  # whether the model has attention, and therefore the signature `align`
    members: list[dict[str, Any]]  # the header of each trained model in the ensemble

    @property
    def source_languages(self) -> list[str]:
        """The source language of each pair, without duplicates."""
        return list(dict.fromkeys(pair.split("-")[0] for pair in self.pairs))

    @classmethod
    def parse(cls, content: bytes, origin: str) -> "ModelMetadata":
        """Return the metadata in the JSON `content`. `origin` names its source in errors."""
        fields = json.loads(content)
        check_format_version(origin, fields["format"], METADATA_FORMAT)
        return cls(**fields)

    @classmethod
    def read(cls, model_directory: str) -> "ModelMetadata":
        """Return the metadata of the SavedModel in `model_directory`."""
        path = f"{model_directory}/{METADATA_FILE}"
        if not tf.io.gfile.exists(path):
            raise InputError(
                f"{model_directory} is not a Backwords model: it has no {METADATA_FILE}."
            )
        try:
            return cls.parse(read_bytes(path), model_directory)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is corrupt. Restore it, or serve another version with "
                "`backwords rollback`."
            ) from error
