"""A script that loads a SavedModel as TF Serving does, and runs its warm-up requests.

Usage: python -P load_check.py MODEL_DIRECTORY WARMUP_PATH OPTIONAL_SIGNATURES [OP_LIBRARY ...]

OPTIONAL_SIGNATURES are separated by commas. Standard input is the session's ConfigProto, as text.
It prints one line, prefixed with "error: ", for each failure. It must not import Backwords, because
TF Serving has none of its code. That is why it parses the warm-up file itself.
"""

import sys
from collections.abc import Iterator

import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

MAX_ERROR_LENGTH = 400


def find_load_errors(
    model_directory: str,
    *,
    warmup_path: str,
    optional_signatures: list[str],
    config: tf.compat.v1.ConfigProto,
) -> Iterator[str]:
    """Yield a message for each failure to load or warm up the SavedModel in `model_directory`.

    Every signature except the `optional_signatures` needs a request in the file at `warmup_path`.
    The session uses `config`.
    """
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
    try:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], model_directory)
        records = list(tf.compat.v1.io.tf_record_iterator(warmup_path))
    except Exception as error:
        yield f"The model does not load: {_format_error(error)}"
        return

    # Indexing a protobuf map inserts a missing key, whereas a dict raises KeyError.
    signatures = dict(meta_graph.signature_def)
    untested_names = {name for name, signature in signatures.items() if signature.inputs}
    untested_names.difference_update(optional_signatures)
    for record in records:
        request = PredictionLog.FromString(record).predict_log.request
        name = request.model_spec.signature_name or tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
        untested_names.discard(name)
        try:
            signature = signatures[name]
            request_inputs = dict(request.inputs)
            feeds = {
                tensor.name: tf.make_ndarray(request_inputs[input_name])
                for input_name, tensor in signature.inputs.items()
            }
            session.run([tensor.name for tensor in signature.outputs.values()], feeds)
        except Exception as error:
            yield f"The signature {name} fails on its warm-up request: {_format_error(error)}"
    for name in sorted(untested_names):
        yield f"The signature {name} has no warm-up request."


def _format_error(error: Exception) -> str:
    """Return the type and message of `error` as one truncated line."""
    message = f"{type(error).__name__}: {getattr(error, 'message', error)}"
    return " ".join(message.split())[:MAX_ERROR_LENGTH]


def main() -> None:
    """Load the op libraries that the command line names, and print the model's errors."""
    model_directory, warmup_path, optional_names, *library_paths = sys.argv[1:]
    for library_path in library_paths:
        tf.load_op_library(library_path)
    messages = find_load_errors(
        model_directory,
        warmup_path=warmup_path,
        optional_signatures=optional_names.split(","),
        config=text_format.Parse(sys.stdin.read(), tf.compat.v1.ConfigProto()),
    )
    for message in messages:
        print("error:", message)


if __name__ == "__main__":
    main()
