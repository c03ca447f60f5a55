"""The Exporter component, which writes the weights, vocabulary and search as one SavedModel."""

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import Model
from tfx.utils.path_utils import serving_model_dir

from backwords.components.artifact_properties import MODEL_IDENTITY
from backwords.serving.export.exporter import export_model
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.settings import SearchSettings
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.utils.base_settings import BaseSettings


class ExporterSettings(BaseSettings):
    """The language pairs and the default search settings of the exported model."""

    pairs: list[str]
    search: SearchSettings


@component
def Exporter(
    model: OutputArtifact[Model],
    settings: Parameter[str],
    code: Parameter[str],
    member1: InputArtifact[Model],
    member2: InputArtifact[Model] = None,
    member3: InputArtifact[Model] = None,
    member4: InputArtifact[Model] = None,
    member5: InputArtifact[Model] = None,
    member6: InputArtifact[Model] = None,
    member7: InputArtifact[Model] = None,
    member8: InputArtifact[Model] = None,
) -> None:
    """Export the ensemble of the trained models `member1` to `member8` as `model`."""
    exporter_settings = ExporterSettings.model_validate_json(settings)
    artifacts = (member1, member2, member3, member4, member5, member6, member7, member8)
    trained_models = [
        TrainedModel.load(serving_model_dir(artifact.uri))
        for artifact in artifacts
        if artifact is not None
    ]
    model_directory = serving_model_dir(model.uri)
    export_model(
        trained_models,
        language_pairs=exporter_settings.pairs,
        search_settings=exporter_settings.search,
        output_directory=model_directory,
        code_fingerprint=code,
    )
    # ContinuationDriver finds the lineage of the current version by this property.
    model.set_string_custom_property(MODEL_IDENTITY, ModelMetadata.read(model_directory).identity)
