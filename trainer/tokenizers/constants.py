"""Special tokens and the whitespace pattern. This module must not import TensorFlow."""

# Unicode whitespace other than U+0020 and the no-break spaces, the ASCII control characters, and
# the byte order mark.
_BREAKING_WHITESPACE = (
    r"\x00-\x1f\x{85}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{205f}\x{3000}\x{feff}"
)
_NONSTANDARD_WHITESPACE = rf"{_BREAKING_WHITESPACE}\x{{a0}}\x{{202f}}"
# Matches what normalization replaces with one space. TensorFlow and Arrow both use RE2 syntax.
WHITESPACE_PATTERN = rf"[ {_NONSTANDARD_WHITESPACE}]{{2,}}|[{_NONSTANDARD_WHITESPACE}]"
# The same for a target, which keeps its no-break spaces.
BREAKING_WHITESPACE_PATTERN = rf"[ {_BREAKING_WHITESPACE}]{{2,}}|[{_BREAKING_WHITESPACE}]"
# Moses escapes apostrophes and quotation marks as XML entities. Each is one symbol, not a span.
MOSES_ESCAPE = "&(?:apos|quot);"

# Input text cannot produce these or a language token, because "<" and ">" are separate tokens.
SPECIAL_TOKENS = ("</s>", "<unk>")
EOS_ID, UNK_ID = range(len(SPECIAL_TOKENS))
# Marks the side of a token that had no space. Normalization replaces control characters in the
# input with spaces, so the joiner needs no escaping.
JOINER = "\x1f"
# A placeholder token replaces each protected span.
NUMBER_TOKEN = "<number>"
VARIABLE_TOKEN = "<variable>"
OPENING_TAG_TOKEN = "<opening_tag>"
CLOSING_TAG_TOKEN = "<closing_tag>"
OTHER_SPAN_TOKEN = "<span>"
# Source only: "1", which takes the singular.
ONE_TOKEN = "<one>"
# Source only: a number whose separators differ in a target locale. Without this token the many
# numbers that have no separator would teach the model never to localize.
LOCALIZABLE_NUMBER_TOKEN = "<localizable_number>"
# Target only: a copy of a number with the separators of the target locale.
LOCALIZED_NUMBER_TOKEN = "<localized_number>"
_SHARED_PLACEHOLDERS = (
    NUMBER_TOKEN,
    VARIABLE_TOKEN,
    OPENING_TAG_TOKEN,
    CLOSING_TAG_TOKEN,
    OTHER_SPAN_TOKEN,
)
SOURCE_PLACEHOLDERS = (*_SHARED_PLACEHOLDERS, ONE_TOKEN, LOCALIZABLE_NUMBER_TOKEN)
TARGET_PLACEHOLDERS = (*_SHARED_PLACEHOLDERS, LOCALIZED_NUMBER_TOKEN)
ALL_PLACEHOLDERS = (*SOURCE_PLACEHOLDERS, LOCALIZED_NUMBER_TOKEN)
# (original, escaped) pairs. SentencePiece drops control characters from its vocabulary, and
# reserves "▁" for a space.
SENTENCEPIECE_ESCAPES = (("▁", "\x1e"), ("￭", "\x1d"), (JOINER, "￭"))
