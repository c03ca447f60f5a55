"""Tests which neighbors of a span the text automaton accepts."""

import pytest

from backwords.serving.decoding.text_automaton import (
    REJECTED,
    SPAN_SHAPES,
    SpanEdge,
    SpanKind,
    SpanShape,
    compile_automaton,
    convert_to_symbols,
)
from backwords.trainer.tokenizers.constants import JOINER

DETACHED, JOINABLE, JOINED = SpanEdge
SPANS = {
    "VAR": SpanShape(SpanKind.PLAIN, DETACHED, DETACHED),
    "URL": SpanShape(SpanKind.ADDRESS, DETACHED, DETACHED),
    "NUM": SpanShape(SpanKind.NUMBER, DETACHED, DETACHED),
    "ORDINAL": SpanShape(SpanKind.NUMBER, DETACHED, JOINABLE),
    "GROUP": SpanShape(SpanKind.DIGIT_GROUP, DETACHED, DETACHED),
    "OPEN": SpanShape(SpanKind.PLAIN, DETACHED, JOINED),
    "CLOSE": SpanShape(SpanKind.PLAIN, JOINED, DETACHED),
}


def is_accepted(sequence):
    """Run the pieces of `sequence`, in which "_" starts a word and "+" is a joiner."""
    symbols = {
        piece: convert_to_symbols(piece.replace("_", " ").replace("+", JOINER).encode())
        for piece in sequence.split()
        if piece not in SPANS
    }
    automaton = compile_automaton(symbols.values())
    state = 0
    for piece in sequence.split():
        if piece in SPANS:
            column = SPAN_SHAPES.index(SPANS[piece])
        else:
            column = automaton.columns[symbols[piece]]
        state = automaton.transitions[state, column]
        if state == REJECTED:
            return False
    return True


@pytest.mark.parametrize(
    "sequence",
    [
        "_un VAR _chien _+.",
        "_(+ VAR _+)",
        "_l _+'+ VAR _+-+ _Datei",
        "_COVID _+-+ NUM",
        "ORDINAL _+ _e",
        "NUM _+, GROUP",
        "NUM NUM",
        "NUM _+只+ _狗",
        "VAR _+/+ NUM",
        "_$+ NUM _\xa0 _+%",
        "OPEN NUM CLOSE _+.",
        "URL _+.",
    ],
)
def test_natural_neighbors_are_accepted(sequence):
    assert is_accepted(sequence)


@pytest.mark.parametrize(
    "sequence",
    [
        "_Saint VAR hiaire",
        "_un _+ VAR",
        "VAR _+ _un",
        "VAR _+ VAR",
        "CLOSE _+ _un",
        "_-+ NUM",
        "_un _.+ NUM",
        "NUM _+,+ NUM",
        "NUM _+,+ _5",
        "ORDINAL _+ _5",
        "NUM GROUP",
        "NUM _+\u202f+ GROUP",
        "NUM _000",
        "_%+ _s",
        "_%+ _+-+ _+.+ _s",
        "_$+ VAR",
        "URL _+/",
        "URL _+.+ _un",
    ],
)
def test_neighbors_that_alter_or_invent_span_are_rejected(sequence):
    assert not is_accepted(sequence)
