"""Loads the op libraries of tensorflow-text directly, since importing the package takes seconds."""

import importlib.util
from functools import cache
from pathlib import Path
from types import ModuleType

import tensorflow as tf

NORMALIZE_LIBRARY = "_normalize_ops.so"
SENTENCEPIECE_LIBRARY = "_sentencepiece_tokenizer.so"
TEXT_OP_LIBRARIES = (NORMALIZE_LIBRARY, SENTENCEPIECE_LIBRARY)


def get_library_path(library_name: str) -> str:
    """Return the path of the shared library `library_name` in the installed tensorflow-text."""
    spec = importlib.util.find_spec("tensorflow_text")
    assert spec is not None
    assert spec.origin is not None
    return str(Path(spec.origin).parent / "python" / "ops" / library_name)


@cache
def load_text_ops(library_name: str) -> ModuleType:
    """Register the ops of the library `library_name`, and return a module of their wrappers."""
    return tf.load_op_library(get_library_path(library_name))
