"""The placeholder of each span class, and the properties of target ids that the search needs."""

from typing import NamedTuple

import numpy as np

from backwords.trainer.text.constants import SpanClass
from backwords.trainer.tokenizers.constants import (
    ALL_PLACEHOLDERS,
    CLOSING_TAG_TOKEN,
    NUMBER_TOKEN,
    OPENING_TAG_TOKEN,
    OTHER_SPAN_TOKEN,
    SPECIAL_TOKENS,
    TARGET_PLACEHOLDERS,
    VARIABLE_TOKEN,
)
from backwords.trainer.tokenizers.vocabulary import Vocabulary

PLACEHOLDER_BY_CLASS = {
    SpanClass.NUMBER: NUMBER_TOKEN,
    SpanClass.VARIABLE: VARIABLE_TOKEN,
    SpanClass.ORDERED_VARIABLE: VARIABLE_TOKEN,
    SpanClass.OPENING_TAG: OPENING_TAG_TOKEN,
    SpanClass.CLOSING_TAG: CLOSING_TAG_TOKEN,
    SpanClass.OTHER: OTHER_SPAN_TOKEN,
}


class TargetIdProperties(NamedTuple):
    """Boolean masks over the V target ids."""

    starts_word: np.ndarray  # [V] false for a subword that continues a token
    is_generated: np.ndarray  # [V] false for language tokens and source-only placeholders
    is_placeholder: np.ndarray  # [V] whether the id stands for a copy of a protected span


def get_placeholder_ids(vocabulary: Vocabulary) -> dict[SpanClass, int]:
    """Return the target id that copies a span of each class. It is empty without protection."""
    if not vocabulary.protects_spans:
        return {}
    return {
        span_class: vocabulary.target.index(token)
        for span_class, token in PLACEHOLDER_BY_CLASS.items()
    }


def describe_target_ids(vocabulary: Vocabulary) -> TargetIdProperties:
    """Return the properties of each target id of `vocabulary`."""
    entries = vocabulary.target
    copied = TARGET_PLACEHOLDERS if vocabulary.protects_spans else ()
    is_reserved = np.array([entry in ALL_PLACEHOLDERS for entry in entries])
    is_placeholder = np.array([entry in copied for entry in entries])
    is_generated = is_placeholder | ~is_reserved
    is_generated[vocabulary.language_token_ids] = False

    starts_word = np.ones(len(entries), bool)
    if vocabulary.subwords:
        starts_word = is_reserved | np.array([entry.startswith("▁") for entry in entries])
        starts_word[: len(SPECIAL_TOKENS)] = True
    return TargetIdProperties(starts_word, is_generated, is_placeholder)
