"""Writes and reads the warm-up requests of a SavedModel, at the path that TF Serving uses."""

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from backwords.serving.repository.metadata import EXTRA_ASSETS_DIRECTORY
from backwords.serving.settings import BFLOAT16_SIGNATURES
from backwords.trainer.tokenizers.vocabulary import Vocabulary

WARMUP_FILE = f"{EXTRA_ASSETS_DIRECTORY}/tf_serving_warmup_requests"


def write_warmup_requests(
    model_directory: str,
    signatures: Mapping[str, tf.types.experimental.ConcreteFunction],
    vocabulary: Vocabulary,
) -> None:
    """Write one request for each of `signatures` to the SavedModel in `model_directory`.

    A server optimizes the graph of a signature on its first call, so every signature needs a
    request, except `BFLOAT16_SIGNATURES`. The request text has words from `vocabulary`, and spans.
    """
    words = [word for word in vocabulary.source_words if word.isalpha()][-6:]
    sample_text = " ".join(["<b>A</b>", *words, "1,000.5"])
    non_text_values = {
        "language": vocabulary.languages[0],
        "beam": 2,
        "count": 2,
        "start": 0,
        "stop": 1,
    }
    with tf.io.TFRecordWriter(f"{model_directory}/{WARMUP_FILE}") as writer:
        for signature_name, function in signatures.items():
            if signature_name in BFLOAT16_SIGNATURES:
                continue
            request = PredictRequest(model_spec={"signature_name": signature_name})
            _, input_specs = function.structured_input_signature
            for input_name, spec in input_specs.items():
                value = non_text_values.get(input_name, sample_text)
                request.inputs[input_name].CopyFrom(tf.make_tensor_proto([value], spec.dtype))
            writer.write(PredictionLog(predict_log={"request": request}).SerializeToString())


def read_warmup_requests(model_directory: str) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Yield the signature name and the inputs of each warm-up request in `model_directory`."""
    for record in tf.compat.v1.io.tf_record_iterator(f"{model_directory}/{WARMUP_FILE}"):
        request = PredictionLog.FromString(record).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        yield request.model_spec.signature_name, inputs
