import shutil

import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from backwords.serving.export.servability import check_servable
from backwords.serving.export.warmup import WARMUP_FILE


def save_module(model_directory, **methods):
    spec = tf.TensorSpec([None], tf.float32, "x")
    module = tf.Module()
    module.methods = {
        name: tf.function(method, [spec], autograph=False) for name, method in methods.items()
    }
    tf.saved_model.save(module, str(model_directory), dict(module.methods))
    return str(model_directory)


def add_one_on_cpu(x):
    with tf.device("CPU"):
        return x + 1


def test_exported_model_is_servable(saved_model_directory):
    assert check_servable(str(saved_model_directory)) == []


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        (lambda x: tf.py_function(abs, [x], tf.float32), "EagerPyFunc, which needs Python"),
        (lambda x: tf.function(tf.sin, jit_compile=True)(x), "compiled by XLA"),
        (add_one_on_cpu, "bound to the device"),
    ],
)
def test_unsupported_feature_is_detected_inside_function(tmp_path, method, reason):
    errors = check_servable(save_module(tmp_path, serving_default=method))
    assert any(reason in error for error in errors)


@pytest.mark.parametrize("op", ["CudnnRNNV3", "DecodeJxl", "CustomOp"])
def test_error_names_unsupported_op(saved_model_directory, tmp_path, op):
    model = SavedModel.FromString((saved_model_directory / "saved_model.pb").read_bytes())
    model.meta_graphs[0].graph_def.library.function[0].node_def.add(op=op)
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    (error,) = check_servable(str(tmp_path))
    assert op in error


def test_each_signature_needs_successful_warmup_request(tmp_path):
    model_directory = save_module(
        tmp_path, valid=lambda x: x, failing=lambda x: x[5], untested=lambda x: x
    )
    (tmp_path / WARMUP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(f"{model_directory}/{WARMUP_FILE}") as writer:
        for name in ("valid", "failing"):
            inputs = {"x": tf.make_tensor_proto([1.0])}
            request = {"model_spec": {"signature_name": name}, "inputs": inputs}
            writer.write(PredictionLog(predict_log={"request": request}).SerializeToString())
    failing_error, untested_error = check_servable(model_directory)
    assert "failing fails on its warm-up request" in failing_error
    assert "untested has no warm-up request" in untested_error


def test_model_without_graph_is_not_servable(tmp_path):
    assert "cannot be read" in check_servable(str(tmp_path))[0]


def test_model_without_weights_is_not_servable(saved_model_directory, tmp_path):
    shutil.copytree(
        saved_model_directory, tmp_path / "1", ignore=shutil.ignore_patterns("variables.data*")
    )
    assert "does not load" in check_servable(str(tmp_path / "1"))[0]
