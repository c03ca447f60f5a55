"""The schema of the config file."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from backwords.components.settings import (
    MAX_ENSEMBLE_SIZE,
    Corpora,
    DataSettings,
    GateSettings,
    StringList,
    split_language_pair,
)
from backwords.serving.settings import SearchSettings
from backwords.trainer.settings import ModelSettings, TrainingSettings, VocabularySettings
from backwords.trainer.utils.base_settings import BaseSettings

CONFIG_FORMAT_VERSION = 1
DEFAULT_PRESET = "small"
DEFAULT_WORKDIR = "work"
_LANGUAGE_PATTERN = r"[a-z]{2,3}(_[A-Za-z0-9]+)?"


def validate_language_pairs(pairs: list[str]) -> list[str]:
    """Return `pairs` without duplicates, or raise ValueError if one is not a language pair."""
    for pair in pairs:
        is_well_formed = re.fullmatch(f"{_LANGUAGE_PATTERN}-{_LANGUAGE_PATTERN}", pair)
        if not is_well_formed or len(set(split_language_pair(pair))) == 1:
            raise ValueError("a pair is two different language codes, as in en-fr or en-pt_BR")
    return list(dict.fromkeys(pairs))


class BeamSettings(BaseSettings):
    """The options of Apache Beam, which runs ingestion."""

    options: list[str] = Field(
        [], description="Apache Beam pipeline options, such as `--runner=FlinkRunner`."
    )


class MetadataSettings(BaseSettings):
    """The location of the ML Metadata store."""

    model_config = ConfigDict(hide_input_in_errors=True)  # `url` can contain a password

    url: str | None = Field(
        None,
        repr=False,
        pattern=r"^mysql://[^/]+/\w+$",
        description="URL of the ML Metadata database, `mysql://USER@HOST:PORT/DATABASE`, with the "
        "password in `BACKWORDS_METADATA_PASSWORD`. Default: SQLite in the work directory.",
    )


class AirflowSettings(BaseSettings):
    """The options of the Airflow DAG."""

    schedule: str | None = Field(
        "@daily", description="Schedule of the DAG: a cron expression or an Airflow preset."
    )


class KubeflowSettings(BaseSettings):
    """The container image and resources of the Kubeflow spec."""

    image: str = Field(
        "backwords:latest", description="Container image, built from the project's Dockerfile."
    )
    gpus: int = Field(0, ge=0, description="Number of GPUs for each Trainer.")
    gpu_type: str = Field("nvidia.com/gpu", description="Accelerator type in the cluster.")
    memory_gb: float = Field(16, gt=0, description="Memory limit of each component, in GB.")


class Config(BaseSettings):
    """Every setting of a pipeline, and the paths and options that are derived from them."""

    model_config = ConfigDict(hide_input_in_errors=True)

    format: int = Field(CONFIG_FORMAT_VERSION, description="Config format version.")
    preset: str = Field(
        DEFAULT_PRESET,
        description="Set of default settings: `small`, `attention`, `large` or `paper`.",
    )
    pair: Annotated[StringList, AfterValidator(validate_language_pairs)] = Field(
        [], description="Language pair, such as `en-fr`, or a list of pairs for one model."
    )
    name: str | None = Field(
        None,
        pattern=r"^\w[\w.-]*$",
        description="Name of the model and the pipeline. Default: the pairs, joined by `_`.",
    )
    workdir: str = Field(
        DEFAULT_WORKDIR, min_length=1, description="Work directory, which receives all outputs."
    )
    ensemble: int = Field(
        1, ge=1, le=MAX_ENSEMBLE_SIZE, description="Number of models to train and decode together."
    )
    continue_training: bool = Field(
        False, description="Initialize the weights and the vocabulary from the served version."
    )
    keep: int | None = Field(
        None,
        ge=1,
        description="Number of versions, and of each component's outputs, to retain. Default: all.",
    )
    engine: Literal["local", "airflow", "kubeflow"] = Field(
        "local", description="Orchestrator that `pipeline.py` uses."
    )
    data: DataSettings = DataSettings()
    vocabulary: VocabularySettings = VocabularySettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    search: SearchSettings = SearchSettings()
    gate: GateSettings = GateSettings()
    beam: BeamSettings = BeamSettings()
    metadata: MetadataSettings = MetadataSettings()
    airflow: AirflowSettings = AirflowSettings()
    kubeflow: KubeflowSettings = KubeflowSettings()

    @property
    def model_name(self) -> str:
        """The name of the served model and of the pipeline."""
        return self.name or "_".join(self.pair)

    @property
    def base_path(self) -> str:
        """TF Serving's base path, which contains the numbered versions of the model."""
        return f"{self.workdir}/serving/{self.model_name}"

    @property
    def pipeline_root(self) -> str:
        """The directory in which TFX writes the components' outputs."""
        return f"{self.workdir}/artifacts/{self.model_name}"

    @property
    def checkpoint_root(self) -> str:
        """The checkpoints' directory. It is not a Trainer output: TFX deletes those on failure."""
        return f"{self.workdir}/checkpoints/{self.model_name}"

    @property
    def beam_arguments(self) -> list[str]:
        """The Beam pipeline options: the defaults, followed by `beam.options`."""
        default_options = [
            "--runner=FnApiRunner",  # DirectRunner would download Prism
            # Without an image, TFX would package its own source for each component.
            f"--sdk_container_image={self.kubeflow.image}",
        ]
        if any("DaskRunner" in option for option in self.beam.options):
            # By default, one worker would receive the first 128 tasks.
            default_options.append("--dask_partition_size=1")
        return default_options + self.beam.options

    @property
    def corpora(self) -> Corpora:
        """The corpora to read, for every language pair."""
        return Corpora(pairs=self.pair, data=self.data, regression_sets=self.gate.regression_sets)

    @property
    def target_languages(self) -> list[str]:
        """The sorted target languages of all pairs."""
        return sorted({split_language_pair(pair)[1] for pair in self.pair})
