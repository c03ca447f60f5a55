"""A TFX driver that adds state from outside the pipeline to a component's cache key.

TFX computes the key from a component's inputs and execution properties. This driver runs just
before the cache lookup, and sets a property to the state, such as a hash of the corpus files.
"""

from typing import Any

from ml_metadata import MetadataStore
from tfx.dsl.components.base import base_driver
from tfx.orchestration.portable import base_driver as portable_driver
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.proto.orchestration.driver_output_pb2 import DriverOutput
from tfx.types import Artifact

# The stored name of the execution property, and of artifacts' copies of it.
EXTERNAL_STATE_PROPERTY = "observed"

ArtifactDict = dict[str, list[Artifact]]


class ExternalStateDriver(base_driver.BaseDriver):
    """A driver for both of TFX's launchers: the local runner's and Airflow's.

    A function component selects its driver through TFX's undocumented `DRIVER_CLASS` attribute.
    """

    @property
    def store(self) -> MetadataStore:
        """The ML Metadata store."""
        # Protected TFX member: BaseDriver._metadata_handle.
        return self._metadata_handle.store

    def get_external_state(self, properties: dict[str, Any], inputs: ArtifactDict) -> str:
        """Return the external state that an execution with `properties` and `inputs` depends on."""
        raise NotImplementedError

    def get_driver_properties(
        self, properties: dict[str, Any], inputs: ArtifactDict
    ) -> dict[str, str]:
        """Return the properties to add to an execution with `properties` and `inputs`."""
        return {EXTERNAL_STATE_PROPERTY: self.get_external_state(properties, inputs)}

    def run(self, execution: ExecutionInfo) -> DriverOutput:
        """Return the properties to add to `execution`. The local runner's launcher calls this."""
        output = DriverOutput()
        # Protected TFX member: BaseDriver._metadata_handle. This launcher leaves it disconnected.
        with self._metadata_handle:
            properties = self.get_driver_properties(execution.exec_properties, execution.input_dict)
        for name, value in properties.items():
            output.exec_properties[name].string_value = value
        return output

    def resolve_input_artifacts(
        self, channels: dict, properties: dict, *arguments: Any
    ) -> ArtifactDict:
        """Return the artifacts of `channels`, and update `properties`, for the Airflow launcher."""
        inputs = super().resolve_input_artifacts(channels, properties, *arguments)
        properties.update(self.get_driver_properties(properties, inputs))
        return inputs


portable_driver.BaseDriver.register(ExternalStateDriver)
