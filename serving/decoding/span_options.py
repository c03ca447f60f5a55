"""Compiles a vocabulary into the constant tables with which the search places protected spans."""

import enum
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
import tensorflow as tf

from backwords.serving.decoding.text_automaton import (
    REJECTED,
    SYMBOL_PATTERNS,
    compile_automaton,
    convert_to_symbols,
)
from backwords.trainer.text.constants import SpanClass
from backwords.trainer.tokenizers.constants import (
    EOS_ID,
    JOINER,
    LOCALIZED_NUMBER_TOKEN,
    MOSES_ESCAPE,
    UNK_ID,
)
from backwords.trainer.tokenizers.placeholders import get_placeholder_ids
from backwords.trainer.tokenizers.vocabulary import Vocabulary

# These could form a variable, a tag or markup, so a translation may contain one only if its source
# does outside all spans.
SYNTAX_CHARACTERS = "%${}<>&\\`*_[]#@~"
# What a source must permit before a token may have it: a syntax character, any digit, or the lone
# joiner of a word vocabulary, which only a span needs.
DIGIT_PERMISSION = "0"
PERMISSIONS = (*SYNTAX_CHARACTERS, DIGIT_PERMISSION, JOINER)
# The symbols of a copied source token: by its first character, its left joiner and its right one.
COPY_SYMBOLS = [
    f" {left}{symbol}{right} "
    for symbol in SYMBOL_PATTERNS
    for left in ("", JOINER)
    for right in ("", JOINER)
]
# Restoration removes these or turns them into spaces, so the automaton could not track them.
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Zl", "Zp")
_SPELLING_CHARACTERS = f"{JOINER}\u200c\u200d"


class MaskMode(enum.IntEnum):
    """Which of the ordinary tokens that the automaton accepts may extend a hypothesis."""

    ALL = 0
    NO_EOS = 1
    SEPARATORS = 2  # only those after which any span may follow
    NONE = 3


class SpanOptions(NamedTuple):
    """The tables of one vocabulary, with P placeholders, Q states, C columns and U masks."""

    placeholder_ids: tf.Tensor  # [P]; the last is the localized number
    class_placeholders: tf.Tensor  # [span classes, P]; 1.0 where the placeholder writes the class
    transitions: tf.Tensor  # [Q, C]; of the `TextAutomaton`
    token_columns: tf.Tensor  # [V]; each token's column in `transitions`
    copy_columns: tf.Tensor  # [len(COPY_SYMBOLS)]
    mask_indices: tf.Tensor  # [Q, mask modes]; indices into `masks`
    masks: tf.Tensor  # [U, V] uint8; 1 for a token that may follow
    token_syntax: tf.Tensor  # [len(PERMISSIONS), V] uint8; 1 if the token needs the permission


def create_span_options(
    vocabulary: Vocabulary, pieces: Sequence[bytes], token_mask: np.ndarray
) -> tuple[SpanOptions, np.ndarray]:
    """Return the tables of `vocabulary`, and the token mask [V] of an unconstrained sentence.

    Args:
        vocabulary: A vocabulary that has placeholders.
        pieces: The text of each target id.
        token_mask: 1.0 for each id that the search may generate as an ordinary token, [V].
    """
    # EOS, padding and the language tokens, which start a hypothesis, have no text.
    pieces = [
        piece if is_allowed else b"" for piece, is_allowed in zip(pieces, token_mask, strict=False)
    ]
    pieces += [b""] * (len(token_mask) - len(pieces))
    pieces[UNK_ID] = b" unk "
    texts = [re.sub(MOSES_ESCAPE, "'", piece.decode(errors="ignore")) for piece in pieces]
    is_allowed = (token_mask > 0) & ~np.array([_has_invisible_character(text) for text in texts])
    digit_pattern = regex.compile(SYMBOL_PATTERNS["d"])
    token_syntax = np.array(
        [
            *([character in text for text in texts] for character in SYNTAX_CHARACTERS),
            [digit_pattern.search(text) is not None for text in texts],
            [not vocabulary.subwords and text.strip(" ") == JOINER for text in texts],
        ]
    )

    token_symbols = [convert_to_symbols(piece) for piece in pieces]
    automaton = compile_automaton([*token_symbols, *COPY_SYMBOLS])
    token_columns = np.array([automaton.columns[symbols] for symbols in token_symbols], np.int32)
    is_accepted = automaton.transitions != REJECTED
    is_separator = is_accepted & automaton.accepts_any_span[automaton.transitions]
    column_masks = np.stack([is_accepted, is_accepted, is_separator, is_accepted & False], 1)
    # The extra column is that of EOS.
    allows_eos = np.broadcast_to(np.array(list(MaskMode)) == MaskMode.ALL, column_masks.shape[:2])
    column_masks = np.concatenate([column_masks, allows_eos[..., None]], 2)
    unique_masks, mask_indices = np.unique(
        column_masks.reshape(-1, column_masks.shape[2]), axis=0, return_inverse=True
    )
    mask_columns = np.where(np.arange(len(pieces)) == EOS_ID, -1, token_columns)

    ids_by_class = get_placeholder_ids(vocabulary)
    placeholder_ids = sorted(set(ids_by_class.values()))
    placeholder_ids.append(vocabulary.target.index(LOCALIZED_NUMBER_TOKEN))
    class_ids = np.array([ids_by_class.get(span_class, -1) for span_class in SpanClass])
    options = SpanOptions(
        placeholder_ids=tf.constant(placeholder_ids),
        class_placeholders=tf.constant(class_ids[:, None] == placeholder_ids, tf.float32),
        transitions=tf.constant(automaton.transitions),
        token_columns=tf.constant(token_columns),
        copy_columns=tf.constant([automaton.columns[symbols] for symbols in COPY_SYMBOLS]),
        mask_indices=tf.constant(mask_indices.reshape(-1, len(MaskMode)), tf.int32),
        masks=tf.constant((unique_masks[:, mask_columns] & is_allowed).astype(np.uint8)),
        token_syntax=tf.constant(token_syntax.astype(np.uint8)),
    )
    return options, (is_allowed & ~token_syntax.any(0)).astype(np.float32)


def _has_invisible_character(text: str) -> bool:
    return any(
        unicodedata.category(character) in _INVISIBLE_CATEGORIES
        for character in text
        if character not in _SPELLING_CHARACTERS
    )
