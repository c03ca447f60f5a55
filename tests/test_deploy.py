import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from backwords.serving.repository.tf_serving_config import MOUNT_PATH, write_tf_serving_configs

DEPLOY_DIRECTORY = Path(__file__).parents[1] / "deploy"


def load_documents(name):
    return list(yaml.safe_load_all((DEPLOY_DIRECTORY / name).read_text()))


def test_compose_file_is_valid_and_publishes_only_on_loopback(tmp_path):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH")
    command = ["docker-compose", "-f", DEPLOY_DIRECTORY / "compose.yaml", "config"]
    output = subprocess.check_output(command, env=os.environ | {"WORKDIR": str(tmp_path)})
    service = yaml.safe_load(output)["services"]["serving"]
    # Compose 1 writes each as a line, and Compose 2 as a mapping.
    assert ["127.0.0.1" in str(port) for port in service["ports"]] == [True, True]
    (volume,) = map(str, service["volumes"])
    assert str(tmp_path / "serving") in volume
    assert MOUNT_PATH in volume


@pytest.mark.parametrize(
    "document", load_documents("kubernetes.yaml"), ids=lambda document: document["kind"]
)
def test_manifest_matches_kubernetes_schema(document):
    validator = pytest.importorskip("kubernetes_validate")
    validator.validate(document, validator.latest_version(), strict=True)


def test_deployments_use_same_server_and_generated_config_files(tmp_path):
    service = load_documents("compose.yaml")[0]["services"]["serving"]
    (container,) = load_documents("kubernetes.yaml")[0]["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["args"]) == (service["image"], service["command"])
    write_tf_serving_configs(str(tmp_path), "en-fr")
    config_paths = {flag.partition("_file=")[2] for flag in service["command"]} - {""}
    assert config_paths == {f"{MOUNT_PATH}/{path.name}" for path in tmp_path.iterdir()}
