"""The `data` and `gate` sections of the config. This module does not import TensorFlow."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from backwords.trainer.utils.base_settings import BaseSettings

MAX_ENSEMBLE_SIZE = 8  # Kubeflow gives an input one channel, so the Exporter has this many inputs
REGRESSION_ROLE = "regression"
CORPUS_ROLES = ("train", "valid", "test", REGRESSION_ROLE)


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("no such encoding; try utf-8, latin-1, cp1252 or utf-16") from None
    return name


# A list of strings, which the config may give as a single string.
StringList = Annotated[
    list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class DataSettings(BaseSettings):
    """The corpora, and the filters that are applied to the training pairs."""

    train: StringList = Field([], description="Training corpora. Each entry may be a glob.")
    valid: str | None = Field(
        None, description="Validation set, which the gate uses. Default: held out of `train`."
    )
    test: str | None = Field(
        None, description="Test set, which is only reported. Default: held out of `train`."
    )
    encoding: Annotated[str, AfterValidator(_validate_encoding)] = Field(
        "utf-8", description="Character encoding of text corpora. XML files declare their own."
    )
    max_words: int | None = Field(
        100,
        ge=1,
        le=1000,
        description="Maximum number of words on either side of a training pair. `null`: no limit.",
    )
    max_ratio: float | None = Field(
        3.0,
        gt=1,
        description="Maximum factor by which a training pair's length ratio may differ from the "
        "typical ratio of its corpus. `null`: no limit.",
    )
    drop_copied: bool = Field(
        True, description="Drop pairs whose sides are equal, except for short labels."
    )
    drop_non_text: bool = Field(
        True, description="Drop pairs with a side that is mostly digits, symbols or markup."
    )
    drop_number_mismatch: bool = Field(
        True, description="Drop pairs in which each side has a number that the other lacks."
    )
    drop_wrong_language: bool = Field(
        True, description="Drop pairs with a side that is clearly in another language."
    )
    drop_duplicates: bool = Field(True, description="Drop the repetitions of a pair.")
    drop_leaked: bool = Field(
        True,
        description="Drop pairs whose source is in `valid`, `test` or a regression set.",
    )
    drop_swapped: bool = Field(
        True,
        description="Drop pairs whose source and target are swapped, and reject a file in which "
        "most are.",
    )
    min_kept: float = Field(
        0.5,
        ge=0,
        le=1,
        description="Minimum fraction of the training pairs that cleaning must keep.",
    )


class GateSettings(BaseSettings):
    """The conditions under which a candidate replaces the served version."""

    enabled: bool = Field(
        True, description="Enforce the gate. `false` pushes every model that can be served."
    )
    min_bleu: float = Field(0.5, ge=0, le=100, description="Minimum BLEU on the validation set.")
    tolerance: float = Field(
        0.0, ge=0, description="Maximum decrease in BLEU relative to the served version."
    )
    min_sentences: int = Field(
        100,
        ge=1,
        description="Minimum number of validation sentences needed to replace the served version.",
    )
    regression_sets: StringList = Field(
        [],
        description="Additional corpora on which BLEU must not decrease. They are excluded from "
        "training.",
    )
    require_approval: bool = Field(
        False, description="Hold a model that passes the gate until `backwords promote` pushes it."
    )


class Corpora(BaseSettings):
    """Every corpus that a run reads, for every language pair."""

    pairs: list[str]
    data: DataSettings
    regression_sets: list[str] = Field([])

    def list_paths(self, role: str) -> list[tuple[str, str]]:
        """Return (language pair, path) for each corpus that has `role`, one of CORPUS_ROLES.

        The placeholder `{pair}` in a path is replaced by the language pair.
        """
        setting = self.regression_sets if role == REGRESSION_ROLE else getattr(self.data, role)
        if setting is None:
            return []
        paths = [setting] if isinstance(setting, str) else setting
        return [(pair, path.replace("{pair}", pair)) for pair in self.pairs for path in paths]

    def list_training_paths(self, language_pair: str) -> list[str]:
        """Return the paths of the training corpora of `language_pair`."""
        return [path for pair, path in self.list_paths("train") if pair == language_pair]


def split_language_pair(language_pair: str) -> tuple[str, str]:
    """Return the source and target languages of a `language_pair` such as "en-fr"."""
    source_language, target_language = language_pair.split("-")
    return source_language, target_language
