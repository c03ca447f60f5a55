"""Decoding, export, evaluation and serving of trained models.

The public interface is `Translator`, the `InputError` that it raises for invalid input, and the
`TranslationFlag` of its results.
"""

from typing import TYPE_CHECKING, Any

from backwords.trainer.text.constants import TranslationFlag
from backwords.trainer.utils.errors import InputError

if TYPE_CHECKING:
    from backwords.serving.translator import Translator

__all__ = ["InputError", "TranslationFlag", "Translator"]


def __getattr__(name: str) -> Any:
    # The import is lazy, so that importing this package's settings does not import TensorFlow.
    if name == "Translator":
        from backwords.serving.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
