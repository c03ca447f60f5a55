"""Exports one trained model, or an ensemble, as a SavedModel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import tensorflow as tf

from backwords.serving.export.signatures import SignatureOutputs, Signatures
from backwords.serving.export.warmup import write_warmup_requests
from backwords.serving.repository.metadata import (
    EXTRA_ASSETS_DIRECTORY,
    METADATA_FILE,
    ModelMetadata,
)
from backwords.serving.settings import (
    BFLOAT16_RANGE_SIGNATURE,
    BFLOAT16_SIGNATURE,
    BFLOAT16_SIGNATURES,
    DEFAULT_SIGNATURE,
    RANGE_SIGNATURE,
    SearchSettings,
)
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.utils.file_io import write_atomically
from backwords.trainer.utils.serialization import compute_fingerprint

ConcreteFunction: TypeAlias = tf.types.experimental.ConcreteFunction

# The input names of each signature, in the order of its method's parameters.
SIGNATURE_INPUTS = {
    DEFAULT_SIGNATURE: ("text", "language"),
    "translate": ("text", "language", "beam"),
    BFLOAT16_SIGNATURE: ("text", "language", "beam"),
    RANGE_SIGNATURE: ("text", "language", "beam", "start", "stop"),
    BFLOAT16_RANGE_SIGNATURE: ("text", "language", "beam", "start", "stop"),
    "nbest": ("text", "language", "beam", "count"),
    "score": ("source", "target", "language"),
    "align": ("source", "target", "language"),
    "embed": ("text",),
    "about": ("text",),
}
INTEGER_INPUTS = ("beam", "count", "start", "stop")


def export_model(
    members: Sequence[TrainedModel],
    language_pairs: Sequence[str],
    search_settings: SearchSettings,
    output_directory: str,
    code_fingerprint: str = "",
) -> None:
    """Write a text-to-text SavedModel, with its metadata, vocabulary and warm-up requests.

    Args:
        members: The models of the ensemble, which share one vocabulary.
        language_pairs: The pairs that the model translates, such as `en-fr`.
        search_settings: The search settings, which are fixed in the graph.
        output_directory: The directory of the SavedModel.
        code_fingerprint: The fingerprint of the exporting code, which is part of the model's.
    """
    vocabulary = members[0].vocabulary
    member_fingerprints = [member.compute_fingerprint() for member in members]
    metadata = ModelMetadata(
        identity=compute_fingerprint(
            member_fingerprints, search_settings.model_dump(), code_fingerprint
        ),
        pairs=list(language_pairs),
        languages=vocabulary.languages,
        search=search_settings,
        parameters=sum(array.size for member in members for array in member.weights.values()),
        aligns=members[0].settings.attention,
        members=[member.create_header() for member in members],
    )
    # An ensemble may not fit in GPU memory. The SavedModel does not record this device.
    with tf.device("CPU"):
        module = Signatures(members, search_settings, metadata.source_languages)
    signatures = _trace_signatures(module, metadata)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, output_directory, signatures=signatures, options=options)
    vocabulary.save(f"{output_directory}/{EXTRA_ASSETS_DIRECTORY}")
    write_atomically(f"{output_directory}/{METADATA_FILE}", metadata.model_dump_json(indent=1))
    write_warmup_requests(output_directory, signatures, vocabulary)


def _trace_signatures(module: Signatures, metadata: ModelMetadata) -> dict[str, ConcreteFunction]:
    """Return a concrete function for each signature that the model supports."""
    # Two signatures share this function, so it is traced once.
    translate = tf.function(module.translate, autograph=False)
    metadata_json = metadata.model_copy(update={"members": []}).model_dump_json()

    def translate_with_default_beam(text: tf.Tensor, language: tf.Tensor) -> SignatureOutputs:
        return translate(text, language, tf.zeros_like(text, tf.int32))

    methods: dict[str, Callable[..., SignatureOutputs]] = {
        DEFAULT_SIGNATURE: translate_with_default_beam,
        "translate": translate,
        BFLOAT16_SIGNATURE: partial(module.translate, bfloat16=True),
        RANGE_SIGNATURE: module.translate_range,
        BFLOAT16_RANGE_SIGNATURE: partial(module.translate_range, bfloat16=True),
        "nbest": module.nbest,
        "score": module.score,
        "align": module.align,
        "embed": module.embed,
        "about": lambda text: {"card": tf.fill(tf.shape(text), metadata_json)},
    }
    if metadata.search.precision != "auto":
        for name in BFLOAT16_SIGNATURES:
            del methods[name]
    if not metadata.aligns:
        del methods["align"]
    return {
        name: _trace_signature(method, SIGNATURE_INPUTS[name], metadata.languages)
        for name, method in methods.items()
    }


def _trace_signature(
    method: Callable[..., SignatureOutputs], input_names: Sequence[str], languages: Sequence[str]
) -> ConcreteFunction:
    """Trace `method`. If `languages` has one element, the result has no `language` input."""
    has_implicit_language = "language" in input_names and len(languages) == 1

    def call_method(**inputs: tf.Tensor) -> SignatureOutputs:
        if has_implicit_language:
            inputs["language"] = tf.fill(tf.shape(inputs[input_names[0]]), languages[0])
        return method(*(inputs[name] for name in input_names))

    input_specs = {
        name: tf.TensorSpec([None], tf.int32 if name in INTEGER_INPUTS else tf.string, name)
        for name in input_names
    }
    if has_implicit_language:
        del input_specs["language"]
    return tf.function(call_method, autograph=False).get_concrete_function(**input_specs)
