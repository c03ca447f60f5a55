"""Folds source sentences as the tokenizer does, without importing TensorFlow."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from backwords.trainer.text.character_classes import (
    APOSTROPHE_VARIANTS,
    CONTROLS,
    INVISIBLES,
    WHITESPACE,
)

# Folding changes a normalized sentence only if this matches the whole of it.
FOLDABLE_SOURCE_PATTERN = f"(?s).*[{APOSTROPHE_VARIANTS}{INVISIBLES}{CONTROLS}].*"


def fold_source_lines(lines: list[bytes]) -> list[str]:
    """Return the UTF-8 `lines` as `folding.fold_source` would."""
    visible = pc.replace_substring_regex(pa.array(lines, pa.string()), f"[{INVISIBLES}]", "")
    composed = [unicodedata.normalize("NFC", line) for line in visible.to_pylist()]
    text = pa.array(composed, pa.string())
    text = pc.replace_substring_regex(text, f"[{APOSTROPHE_VARIANTS}]", "'")
    text = pc.replace_substring_regex(text, f"[{WHITESPACE}]+", " ")
    return pc.ascii_trim(text, " ").to_pylist()
