"""Runs a SavedModel in this process as TF Serving does: in a session, without Backwords' code."""

import os
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from backwords.serving.inference.session_config import create_session_config
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.settings import (
    BFLOAT16_RANGE_SIGNATURE,
    BFLOAT16_SIGNATURE,
    DEFAULT_SIGNATURE,
    RANGE_SIGNATURE,
)
from backwords.trainer.tokenizers.text_ops import TEXT_OP_LIBRARIES, load_text_ops
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.system import has_bfloat16

# Gives each session its own thread pool, so that its thread count does not affect the process.
os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "true")
# With fewer parameters per ensemble member, a matrix product is too small to split between
# threads. The cores then run separate batches instead.
MIN_INTRA_OP_PARAMETERS = 100_000_000


class LocalModel:
    """The SavedModel in `model_directory`. Several threads may call it concurrently."""

    def __init__(self, model_directory: str) -> None:
        self.metadata = ModelMetadata.read(model_directory)
        for library_name in TEXT_OP_LIBRARIES:
            load_text_ops(library_name)
        config = create_session_config()
        if self.metadata.parameters < MIN_INTRA_OP_PARAMETERS * len(self.metadata.members):
            config.intra_op_parallelism_threads = 1
        self.session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        try:
            meta_graph = tf.compat.v1.saved_model.load(self.session, ["serve"], model_directory)
        except (tf.errors.OpError, OSError, ValueError) as error:
            self.close()
            raise InputError(f"{model_directory} cannot be loaded: {str(error)[:300]}") from error
        self.signatures = {
            name: signature
            for name, signature in meta_graph.signature_def.items()
            if signature.inputs  # TensorFlow's initializer signature has none.
        }
        self.uses_bfloat16 = BFLOAT16_SIGNATURE in self.signatures and has_bfloat16()

    def call(self, signature: str, inputs: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Run the signature named `signature` on `inputs`, and return its outputs by name.

        A string input or output is an object array of bytes. Translation runs in bfloat16 if both
        the model and the CPU support it.
        """
        if self.uses_bfloat16 and signature in (DEFAULT_SIGNATURE, "translate"):
            signature = BFLOAT16_SIGNATURE
            default_beam = np.zeros(np.shape(inputs["text"]), np.int32)
            inputs = {"beam": default_beam, **inputs}
        elif self.uses_bfloat16 and signature == RANGE_SIGNATURE:
            signature = BFLOAT16_RANGE_SIGNATURE
        signature_def = self.signatures[signature]
        fetches = {name: tensor.name for name, tensor in signature_def.outputs.items()}
        feeds = {signature_def.inputs[name].name: value for name, value in inputs.items()}
        return self.session.run(fetches, feeds)

    def close(self) -> None:
        """Release the session and its memory."""
        self.session.close()
