"""A finite automaton that accepts the token sequences in which no span is altered by a neighbor.

It reads characters as symbols of a few classes, and tracks spaces and joiners as restoration will
apply them. It is compiled at export to a table over whole tokens.
"""

import enum
import itertools
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import regex

from backwords.trainer.tokenizers.constants import JOINER, MOSES_ESCAPE

REJECTED = -1

# The symbol of each class of characters. The first match wins, and the default is "o".
# The patterns are valid in both RE2 and the `regex` module.
SYMBOL_PATTERNS = {
    # These scripts attach particles and counters to a span, and cannot be read as part of it.
    "o": r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]",
    "d": r"[\p{Nd}¼-¾⅐-⅞]",
    "l": r"[\p{L}\p{M}\p{N}]",
    "-": "[-+−–±=]",
    ".": "[.,．٫٬]",
    ":": "[:'’]",
    "/": "/",
    "%": "[%$]",
}
# The symbols that end a span: N a number, U an address, S any other. The lower-case "n" and "s"
# end one that touches a word or a span in the source.
_SPAN_ENDS = "NUS"
# For each symbol, the contexts (the two preceding symbols) in which it would alter a span, or
# complete a format directive.
_FORBIDDEN_CONTEXTS = {
    "l": rf"[{_SPAN_ENDS}%]$|U\.$",
    "d": rf"[{_SPAN_ENDS}n]$|[Nn][-.:/ ]$|U[.:]$",
    "-": "U$",
    "/": "U$",
    "%": "[U%]$",
}


class SpanKind(enum.IntEnum):
    """Decides which neighbors would change how a span is read."""

    PLAIN = 0
    NUMBER = 1
    DIGIT_GROUP = 2  # a number that starts with three digits, so "5 300" would be one number
    ADDRESS = 3  # a URL, path, file name or command-line flag, which punctuation can extend


class SpanEdge(enum.IntEnum):
    """How one side of a span may touch a letter, a digit or another span."""

    DETACHED = 0
    JOINABLE = 1  # it does in the source
    JOINED = 2  # restoration always joins it, as it does the inner side of a tag


class SpanShape(NamedTuple):
    """The properties of a span that the automaton reads."""

    kind: SpanKind
    left: SpanEdge
    right: SpanEdge


# The first columns of the transition table, in this order.
SPAN_SHAPES = [SpanShape(*fields) for fields in itertools.product(SpanKind, SpanEdge, SpanEdge)]


class _Spacing(enum.Enum):
    NONE = enum.auto()
    SPACE = enum.auto()
    JOINER = enum.auto()  # removes the spaces on both its sides


class _State(NamedTuple):
    context: str = ""  # the last two symbols of the restored text
    spacing: _Spacing = _Spacing.NONE  # what follows them
    follows_span: bool = False  # if so, the next piece must start a word


class TextAutomaton(NamedTuple):
    """The transitions between Q states, of which state 0 is the initial one."""

    transitions: np.ndarray  # [Q, C] the next state, or REJECTED
    columns: dict[str, int]  # the column of each symbol string

    @property
    def accepts_any_span(self) -> np.ndarray:
        """Whether a span of every shape may follow each state, [Q]."""
        return (self.transitions[:, : len(SPAN_SHAPES)] != REJECTED).all(1)


def convert_to_symbols(piece: bytes) -> str:
    """Return the symbols of the text `piece`. "~" is a no-break space, "?" a lone byte."""
    try:
        text = re.sub(MOSES_ESCAPE, "'", piece.decode())
    except UnicodeDecodeError:
        return "?"
    symbols = "".join(map(_classify_character, text))
    return re.sub(r"([lo])\1+", r"\1", symbols)


def compile_automaton(symbol_strings: Iterable[str]) -> TextAutomaton:
    """Return the automaton over `SPAN_SHAPES` and `symbol_strings`."""
    unique_strings = sorted(set(symbol_strings))
    states = [_State()]
    state_indices: dict[_State | None, int] = {None: REJECTED, states[0]: 0}
    rows = []
    for state in states:  # The list grows as states are discovered.
        successors = [_read_span(state, shape) for shape in SPAN_SHAPES]
        successors += [_read_symbols(state, symbols) for symbols in unique_strings]
        for successor in successors:
            if successor is not None and successor not in state_indices:
                state_indices[successor] = len(states)
                states.append(successor)
        rows.append([state_indices[successor] for successor in successors])
    columns = {symbols: index for index, symbols in enumerate(unique_strings, len(SPAN_SHAPES))}
    return TextAutomaton(np.array(rows, np.int32), columns)


@cache
def _classify_character(character: str) -> str:
    if character in (" ", JOINER):
        return character
    if character.isspace():
        return "~"
    matches = (
        symbol for symbol, pattern in SYMBOL_PATTERNS.items() if regex.match(pattern, character)
    )
    return next(matches, "o")


def _read_symbols(state: _State, symbols: Sequence[str]) -> _State | None:
    for symbol in symbols:
        next_state = _read_symbol(state, symbol)
        if next_state is None:
            return None
        state = next_state
    return state


@cache
def _read_symbol(state: _State, symbol: str) -> _State | None:
    """Return the state after `symbol`, or None if it is rejected."""
    if symbol == " ":
        is_joined = state.spacing is _Spacing.JOINER
        return _State(state.context, _Spacing.JOINER if is_joined else _Spacing.SPACE)
    if state.follows_span:
        return None
    if symbol == JOINER:
        return _State(state.context, _Spacing.JOINER)
    if symbol == "~":
        return _State(_apply_space(state.context))
    if symbol == "?":
        # A byte of a multibyte character may become a letter, a digit, a sign or nothing.
        is_accepted = _read_symbol(state, "l") and _read_symbol(state, "d")
        return _State("d", state.spacing) if is_accepted else None

    context = _get_context(state)
    if symbol in _FORBIDDEN_CONTEXTS and re.search(_FORBIDDEN_CONTEXTS[symbol], context):
        return None
    if context.endswith("%") and symbol in "-.:o":  # A directive may continue: "%-.s", "%(a)s".
        return _State("%")
    return _State(context[-1:] + symbol)


def _read_span(state: _State, shape: SpanShape) -> _State | None:
    """Return the state after a span of `shape`, or None if it is rejected."""
    is_number = shape.kind in (SpanKind.NUMBER, SpanKind.DIGIT_GROUP)
    forbidden = [rf"[{_SPAN_ENDS}]$|U\.$"]
    if shape.left is SpanEdge.DETACHED:
        forbidden.append("[ldns]$")
    # After a letter, a hyphen is no sign and a period no decimal point: "COVID-19", "No.5".
    forbidden.append("[dNn][-.:/]?$|(?<!l)[-.]$" if is_number else "%$")
    if shape.kind is SpanKind.DIGIT_GROUP:
        forbidden.append("[dNn] $")
    if shape.kind is SpanKind.ADDRESS:
        forbidden.append("l[-.]$")
    spaced_state = _read_symbol(state, " ")
    assert spaced_state is not None
    is_forbidden = re.search("|".join(forbidden), _get_context(spaced_state))
    if is_forbidden and shape.left is not SpanEdge.JOINED:
        return None

    if shape.right is SpanEdge.JOINED:
        return _State("o", _Spacing.JOINER, follows_span=True)
    if shape.right is SpanEdge.JOINABLE:
        end = "n" if is_number else "s"
    else:
        end = "N" if is_number else "U" if shape.kind is SpanKind.ADDRESS else "S"
    return _State(end, _Spacing.SPACE, follows_span=True)


def _get_context(state: _State) -> str:
    """Return the two symbols that precede the next visible character."""
    return _apply_space(state.context) if state.spacing is _Spacing.SPACE else state.context


def _apply_space(context: str) -> str:
    return context.rstrip(" ")[-1:] + " "
