"""Checks that an unmodified TF Serving can load and run a SavedModel."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from backwords.serving.export.warmup import WARMUP_FILE
from backwords.serving.inference.session_config import create_session_config
from backwords.serving.repository.metadata import GRAPH_FILE
from backwords.serving.settings import BFLOAT16_SIGNATURES
from backwords.trainer.tokenizers.text_ops import TEXT_OP_LIBRARIES, get_library_path
from backwords.trainer.utils.file_io import read_bytes

# TF Serving links the ops of TensorFlow and of tensorflow-text. These are the tensorflow-text ops
# that `LocalModel` also loads.
SUPPORTED_TEXT_OPS = {"NormalizeUTF8", "SentencepieceOp", "SentencepieceTokenizeOp"}
# Maps a pattern of op names to the reason why TF Serving cannot run them.
UNSUPPORTED_OPS = {
    r"(Eager)?PyFunc.*": "needs Python",
    r"CudnnRNN.*": "needs a GPU",
    r"Xla.*": "needs XLA",
    r"DecodeJxl": "is newer than TF Serving 2.20",  # the only op that TensorFlow 2.21 added
}
# TensorFlow pins its checkpoint functions, and the constant that describes the checkpoint, to the
# CPU. That is harmless, because every server has a CPU.
CHECKPOINT_NODE_PATTERN = re.compile(r"__inference__traced_(save|restore)_\d+|Const(_\d+)?")
LOAD_CHECK_SCRIPT = Path(__file__).with_name("load_check.py")


def check_servable(model_directory: str) -> list[str]:
    """Return the reasons why TF Serving cannot serve the SavedModel in `model_directory`.

    The list is empty if the model is servable.
    """
    try:
        saved_model = SavedModel.FromString(read_bytes(f"{model_directory}/{GRAPH_FILE}"))
    except (tf.errors.OpError, DecodeError) as error:
        return [f"The model's {GRAPH_FILE} cannot be read: {error}"]
    serving_graphs = [
        graph for graph in saved_model.meta_graphs if list(graph.meta_info_def.tags) == ["serve"]
    ]
    if not serving_graphs:
        return ["The model has no graph tagged `serve`."]
    graph_errors = sorted(set(_find_graph_errors(serving_graphs[0])))
    return graph_errors or _run_load_check(model_directory)


def _find_graph_errors(meta_graph: MetaGraphDef) -> Iterator[str]:
    """Yield a message for each unsupported op, device assignment or XLA requirement."""
    graph_def = meta_graph.graph_def
    functions = {function.signature.name: function for function in graph_def.library.function}
    known_ops = {*dir(tf.raw_ops), *SUPPORTED_TEXT_OPS, *functions}
    # The scope of a node is the name of its function or, in the main graph, its own name.
    scoped_nodes = [(node.name, node) for node in graph_def.node]
    for function_name, function in functions.items():
        scoped_nodes += [(function_name, node) for node in function.node_def]

    for scope, node in scoped_nodes:
        if reason := _explain_unsupported_op(node.op, known_ops):
            yield f"The model uses the op {node.op}, which {reason}."
        if node.device and not ("CPU" in node.device and CHECKPOINT_NODE_PATTERN.fullmatch(scope)):
            yield f"The model has nodes bound to the device {node.device}."

    nodes = [node for _, node in scoped_nodes]
    for definition in [*functions.values(), *nodes]:
        if "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b:
            yield "The model must be compiled by XLA, which TF Serving disables."


def _explain_unsupported_op(op_name: str, known_ops: set[str]) -> str | None:
    """Return why TF Serving cannot run the op `op_name`, or None if it can."""
    for pattern, reason in UNSUPPORTED_OPS.items():
        if re.fullmatch(pattern, op_name):
            return reason
    return None if op_name in known_ops else "is not known to be in TF Serving"


def _run_load_check(model_directory: str) -> list[str]:
    """Load and warm up the model in a new process, and return that process's error messages."""
    command = [
        sys.executable,
        "-P",  # Keeps the script's directory, which holds Backwords modules, off `sys.path`.
        str(LOAD_CHECK_SCRIPT),
        model_directory,
        f"{model_directory}/{WARMUP_FILE}",
        ",".join(BFLOAT16_SIGNATURES),
        *map(get_library_path, TEXT_OP_LIBRARIES),
    ]
    process = subprocess.run(
        command,
        input=text_format.MessageToString(create_session_config()),
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"},
    )
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        return [f"The model's load check exited with status {process.returncode}: {last_line}"]
    return re.findall(r"^error: (.*)", process.stdout, re.MULTILINE)
