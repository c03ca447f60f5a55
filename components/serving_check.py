"""The ServingCheck component, which checks that an unmodified TF Serving can run the model."""

import json

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.types.standard_artifacts import InfraBlessing, Model
from tfx.utils.path_utils import serving_model_dir

from backwords.components.artifact_properties import BLESSED, REJECTION_REASONS
from backwords.serving.export.servability import check_servable
from backwords.trainer.utils.file_io import write_atomically


@component
def ServingCheck(
    model: InputArtifact[Model], blessing: OutputArtifact[InfraBlessing], code: Parameter[str]
) -> None:
    """Write to `blessing` whether TF Serving can load and run `model`, and the errors if not."""
    errors = check_servable(serving_model_dir(model.uri))
    file_name = "INFRA_NOT_BLESSED" if errors else "INFRA_BLESSED"
    write_atomically(f"{blessing.uri}/{file_name}", "\n".join(errors))
    blessing.set_int_custom_property(BLESSED, int(not errors))
    blessing.set_string_custom_property(REJECTION_REASONS, json.dumps(errors))
