"""The enumerations and marker characters of the text pipeline. Imports no TensorFlow."""

import enum


class SpanClass(enum.IntEnum):
    """The class of a token. Every class but NONE is a protected span."""

    NONE = 0
    NUMBER = 1
    VARIABLE = 2
    ORDERED_VARIABLE = 3  # an unnumbered argument, which its position identifies: %s, {}
    OPENING_TAG = 4
    CLOSING_TAG = 5
    OTHER = 6


class CaseStyle(enum.IntEnum):
    """The capitalization of a whole segment."""

    PLAIN = 0
    UPPER = 1
    TITLE = 2


class NumberForm(enum.IntEnum):
    """Whether a translation keeps a number's separators or uses the target locale's."""

    VERBATIM = 0
    LOCALIZED = 1


class TranslationFlag(enum.IntFlag):
    """The suspected faults of a translation, which the search cannot rule out."""

    OMISSION = 1
    REPETITION = 2
    UNTRANSLATED = 4


class Violation(enum.IntFlag):
    """The invariants that a translation breaks."""

    SPANS = 1  # a span other than a number is missing, repeated or changed
    NUMBERS = 2  # the digits or the sign of a number are missing
    ARGUMENT_ORDER = 4
    TAG_NESTING = 8
    WHITESPACE = 16  # line breaks, tabs or edge whitespace differ


# Unicode reserves these noncharacters for internal use. Typed ones become U+FFFD.
MARKER_RANGE = "\ufdd0-\ufdef"
DELIMITER = "\ufdd0"  # where a string is about to be split
MATCH_START = "\ufdd1"
BOUNDARY = "\ufdd2"  # no segment extends across it
SENTENCE_BOUNDARY = "\ufdd3"
LINE_WRAP = "\ufdd4"  # follows a line break inside a sentence
# In masked text, one of these stands for each span.
SPAN_MASK = "\ufdd8"
OPENING_MASK = "\ufdd9"
CLOSING_MASK = "\ufdda"
BLOCK_MASK = "\ufddb"  # a block-level tag, or the syntax of an ICU message
