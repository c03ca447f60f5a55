import pytest
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from backwords.serving.repository.tf_serving_config import write_tf_serving_configs
from backwords.trainer.utils.errors import InputError


def test_model_config_lists_exactly_the_pushed_and_named_models(tmp_path):
    for path in ('é "x"/3', "en-de/1", "unfinished/staged"):
        (tmp_path / path).mkdir(parents=True)
        (tmp_path / path / "saved_model.pb").touch()
    write_tf_serving_configs(str(tmp_path), "en-de")
    write_tf_serving_configs(str(tmp_path), "en-fr")
    config = text_format.Parse((tmp_path / "models.config").read_bytes(), ModelServerConfig())
    assert [
        (model.name, model.base_path, model.model_platform)
        for model in config.model_config_list.config
    ] == [(name, f"/models/{name}", "tensorflow") for name in ("en-de", "en-fr", 'é "x"')]


@pytest.mark.parametrize("name", ["models.config", "batching.config"])
def test_edited_config_is_not_overwritten(tmp_path, name):
    write_tf_serving_configs(str(tmp_path), "en-fr")
    path = tmp_path / name
    edited = path.read_text().replace("en-fr", "mine").replace("value: 4", "value: 8")
    path.write_text(edited)
    with pytest.raises(InputError, match=name):
        write_tf_serving_configs(str(tmp_path), "en-fr")
    assert path.read_text() == edited
