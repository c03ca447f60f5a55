import pytest
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies

from backwords.components.vocabulary import check_anomalies
from backwords.trainer.utils.errors import InputError


def test_schema_anomaly_raises_error_that_names_feature(tmp_path):
    (tmp_path / "Split-train").mkdir()
    anomalies = Anomalies()
    anomalies.anomaly_info["target"].description = "It is missing."
    (tmp_path / "Split-train/SchemaDiff.pb").write_bytes(anomalies.SerializeToString())
    with pytest.raises(InputError, match="target: It is missing"):
        check_anomalies(str(tmp_path))
