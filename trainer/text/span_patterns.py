"""The table of protected spans, as RE2 patterns.

The leftmost match wins, and of two at one offset the earlier row. RE2 has no lookaround, and its
\\b and \\B know only ASCII: `spans.split_spans` discards the matches that this lets through.
Patterns stop at their own opening character or bound their repeats, so that scanning is linear.
"""

from typing import NamedTuple

from backwords.trainer.text.character_classes import EXTENDED_LETTERS, build_property_class
from backwords.trainer.text.constants import SpanClass


class SpanPattern(NamedTuple):
    """One kind of protected span."""

    span_class: SpanClass
    pattern: str


GROUP_SPACES = r" \x{a0}\x{2009}\x{202f}"
SIGNS = "-+−–±"
_RESERVED = r"\x00-\x08\x0e-\x1f"  # the joiner and the delimiter of restoration are among these
_INLINE = r"\x00-\x1f"
_WORD = rf"[\w{EXTENDED_LETTERS}]"
_LETTER = f"[a-zA-Z{EXTENDED_LETTERS}]"
_DIGIT = r"[0-9٠-٩۰-۹०-९০-৯๐-๙０-９]"

_URL_END = rf"[\w{EXTENDED_LETTERS}/#=&%+~@$-]"
_URL_CHARACTER = rf"(?:{_URL_END}|[.,;:!?*'|])"
_URL_BRACKETS = rf"\({_URL_CHARACTER}*\)|\[{_URL_CHARACTER}*\]|\{{\w*\}}|%\(\w+\)s"
_URL_TAIL = rf"(?:{_URL_BRACKETS}|{_URL_CHARACTER})*(?:{_URL_BRACKETS}|{_URL_END})"
_PATH_COMPONENT = rf"\.?{_WORD}+(?:[.+-]{_WORD}+)*"

_PRINTF_OPTIONS = r"[-+#0'_^]*(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d+|\*(?:\d+\$)?)?)?"
_PRINTF_CONVERSION = r"(?:(?:hh?|ll?|[Lqjzt]|I64)[diouxXeEfgGcsn]|<PRI\w+>|[a-zA-KM-Z@])"
_PRINTF = _PRINTF_OPTIONS + _PRINTF_CONVERSION

_ATTRIBUTE_VALUE = rf"""(?:"[^"{_RESERVED}]*"|'[^'{_RESERVED}]*'|[^ "'<>{_INLINE}]+)"""
_ATTRIBUTE = rf"[ \t\r\n]+[\w:@.-]+ ?= ?{_ATTRIBUTE_VALUE}"
# A bare word counts as an attribute only beside a real one: "a <b and c> d" is no tag.
_ATTRIBUTES = rf"(?:(?: [\w-]+)?{_ATTRIBUTE}(?:{_ATTRIBUTE}| [\w-]+)*| %(?:\(\w+\))?s| \{{\w*\}})?"
_TAG_NAME = r"(?:[a-zA-Z][\w:.-]*|\d+)"
_BBCODE_NAME = "(?:[biu]|url|quote|code|color|size)"
_ICU_BRANCH = r"\s*=?[\w-]+\s*\{"

_SIGN = r"(?:(?:\B[-+–]|[−±])[$€£¥]?)?"


def _build_emoji_pattern() -> str:
    pictograph = f"[{build_property_class('Extended_Pictographic')}]"
    modifiers = r"[\x{fe0e}\x{fe0f}\x{1f3fb}-\x{1f3ff}\x{e0020}-\x{e007f}]*"
    sequence = rf"{pictograph}{modifiers}(?:\x{{200d}}{pictograph}{modifiers})*"
    return rf"(?:{sequence}|[\x{{1f1e6}}-\x{{1f1ff}}]{{1,2}}|[0-9#*]\x{{fe0f}}?\x{{20e3}})+"


SPAN_PATTERNS = {
    "code": SpanPattern(
        SpanClass.OTHER,
        # GNU messages quote `like this', so a backtick after a space closes nothing.
        rf"```[^`{_RESERVED}]*```|``(?:`?[^`{_INLINE}])+``"
        rf"|`[^`{_INLINE}]*[^` {_INLINE}]`",
    ),
    "icu_syntax": SpanPattern(
        SpanClass.OTHER,
        r"\{\s*\w+\s*,\s*(?:plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?"
        rf"{_ICU_BRANCH}|\}}{_ICU_BRANCH}|\}}\s*\}}",
    ),
    "comment": SpanPattern(SpanClass.OTHER, rf"<[!?][^<>{_RESERVED}]+>"),
    "empty_tag": SpanPattern(SpanClass.OTHER, rf"<{_TAG_NAME}{_ATTRIBUTES}\s*/>"),
    "opening_tag": SpanPattern(
        SpanClass.OPENING_TAG,
        rf"<{_TAG_NAME}{_ATTRIBUTES}\s*>|\[{_BBCODE_NAME}(?:=[^\[\] {_INLINE}]+)?\]",
    ),
    "closing_tag": SpanPattern(SpanClass.CLOSING_TAG, rf"</{_TAG_NAME}\s*>|\[/{_BBCODE_NAME}\]"),
    # Only where its target follows is "[" a tag: `spans` pairs the two.
    "link_target": SpanPattern(
        SpanClass.CLOSING_TAG,
        rf"""\]\((?:[^()\[\] {_INLINE}]|\(\w*\))+(?: "[^"{_INLINE}]*")?\)""",
    ),
    "url": SpanPattern(SpanClass.OTHER, rf"\b(?:[a-zA-Z][a-zA-Z0-9]*://|www\.|mailto:){_URL_TAIL}"),
    "email": SpanPattern(
        SpanClass.OTHER, rf"{_WORD}+(?:[.+-]{_WORD}+){{0,5}}@{_WORD}+(?:[.-]{_WORD}+)+"
    ),
    "entity": SpanPattern(SpanClass.OTHER, r"&(?:[a-zA-Z][a-zA-Z0-9]+|#\d+|#[xX][0-9a-fA-F]+);"),
    "escape": SpanPattern(SpanClass.OTHER, r"%%|\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt0])"),
    "percent_variable": SpanPattern(
        SpanClass.VARIABLE, r"%(?:[A-Z_]{2}\w*|[a-zA-Z]{4}\w*)%|%#@\w+@"
    ),
    "named_printf": SpanPattern(SpanClass.VARIABLE, rf"%(?:\([\w.-]+\)|\d+\$|<\w+>){_PRINTF}"),
    # After a digit, as in "20%off", a directive must end the word.
    "printf": SpanPattern(
        SpanClass.ORDERED_VARIABLE, rf"\B%{_PRINTF}|%{_PRINTF}\b|%{_PRINTF_OPTIONS}l*[sdu@]"
    ),
    "qt_argument": SpanPattern(SpanClass.VARIABLE, r"%L?[1-9]\b"),
    "empty_braces": SpanPattern(SpanClass.ORDERED_VARIABLE, rf"\{{(?:[:!][^{{}}{_INLINE}]*)?\}}"),
    "braces": SpanPattern(
        SpanClass.VARIABLE,
        rf"\{{\{{\{{[^{{}}{_INLINE}]*\}}\}}\}}"
        rf"|[$%#]?\{{(?:[^{{}}{_INLINE}]|\{{[^{{}}{_INLINE}]*\}})+\}}",
    ),
    "template_tag": SpanPattern(SpanClass.VARIABLE, rf"<%[=-]? [^<>{_INLINE}]* %>"),
    "sigil_variable": SpanPattern(
        SpanClass.VARIABLE,
        r"\B\$[a-zA-Z_]\w*\$?|\$\(\w+\)|\B:[a-z_]\w+(?::\B)?|\b__[a-zA-Z0-9]+(?:_[a-zA-Z0-9]+)*__\b",
    ),
    "path": SpanPattern(
        SpanClass.OTHER,
        rf"(?:\B(?:~|\.\.?)?/\.?[a-zA-Z_]{_WORD}*(?:[.+-]{_WORD}+)*)(?:/{_PATH_COMPONENT})*/?"
        rf"|(?:\b[A-Z]:|\\)(?:\\{_PATH_COMPONENT})+\\?",
    ),
    # A file name, a bare domain or a qualified name. The lengths exclude "e.g" and "p.ex".
    "dotted_name": SpanPattern(
        SpanClass.OTHER,
        rf"(?:{_WORD}+[-./]){{0,6}}(?:{_WORD}{{2,}}\.[a-z]|{_WORD}\.[a-z]{{3}}){_WORD}*"
        rf"(?:\.[a-z0-9]+)*(?::\d+)?(?:/(?:{_URL_TAIL})?)?"
        r"|\b[A-Z]{3,}\.[A-Z]{3}\b|(?:\*|\B)\.[a-z]{2}\w*(?:[./]\w+)*|\*\.\w+",
    ),
    "command_line_flag": SpanPattern(
        SpanClass.OTHER, r"\B--[a-zA-Z]\w*(?:-\w+)*|\B-(?:[a-z]{2}|[a-zA-Z])\b"
    ),
    "handle": SpanPattern(SpanClass.OTHER, rf"\B[@#][a-zA-Z_]{_WORD}{{2,}}"),
    "appended_accelerator": SpanPattern(SpanClass.OTHER, r"\([&_][A-Z0-9]\)"),
    # One underscore in a capitalized word, as in "C_urrent", is an accelerator instead.
    "snake_case": SpanPattern(
        SpanClass.OTHER,
        r"\b(?:(?:[a-z][a-zA-Z0-9]*|[A-Z][A-Z0-9]+|_?[a-zA-Z0-9]+_[a-zA-Z0-9]+)(?:_+[a-zA-Z0-9]+)+"
        r"|[A-Z]_[A-Z0-9]{2,}|[A-Z][a-z]+_[A-Z]\w*|_[A-Z0-9]+_[A-Z0-9]+)",
    ),
    "emoji": SpanPattern(SpanClass.OTHER, _build_emoji_pattern()),
    "emphasis": SpanPattern(SpanClass.OPENING_TAG, r"\*+|~~|\b_+|_+\b"),
    "timestamp": SpanPattern(
        SpanClass.NUMBER, r"\d{4}-\d\d-\d\dT\d\d(?:[:.]\d+)+(?:Z|[-+]\d\d:?\d\d)?"
    ),
    "phone_number": SpanPattern(
        SpanClass.NUMBER,
        r"\B\+\d{1,3}(?:[ -]?\(\d{1,4}\) ?\d+| \d+[ -]\d{2,})(?:[ -]\d{2,})*"
        r"|\(\d{3}\) ?\d{3}[ -]\d{4}|\b0\d{1,4}(?: \d{2,4}){2,}\b",
    ),
    "scientific_number": SpanPattern(SpanClass.NUMBER, rf"{_SIGN}\b\d+(?:[.,]\d+)?[eE][-+]?\d+\b"),
    # Letters and digits that form a name: "MP3", "v1.2.3", "4x4". Not "3rd" or "5km".
    "alphanumeric": SpanPattern(SpanClass.OTHER, rf"\d*{_LETTER}+\d(?:{_LETTER}|\.?\d)*"),
    "number": SpanPattern(
        SpanClass.NUMBER,
        rf"{_SIGN}(?:\d{{1,3}}(?:[{GROUP_SPACES}]\d{{3}}\b)+|\d{{1,3}}(?:['’]\d{{3}}\b)+"
        rf"|(?:\B[.#])?{_DIGIT}+)(?:[-–.,:/٫٬．]{_DIGIT}+)*[¼-¾⅐-⅞]?|[¼-¾⅐-⅞]|\p{{Nd}}+",
    ),
    "plural_number": SpanPattern(SpanClass.NUMBER, r"\B#"),
}

_BLOCK_TAG_NAMES = (
    "address|article|aside|blockquote|body|br|caption|dd|details|div|dl|dt|fieldset|figcaption"
    "|figure|footer|form|h[1-6]|head|header|hr|html|legend|li|main|nav|ol|option|p|pre|section"
    "|summary|table|tbody|td|tfoot|th|thead|title|tr|ul"
)
# Matches those whole spans that separate segments.
BLOCK_PATTERN = (
    rf"(?s)</?(?i:{_BLOCK_TAG_NAMES})(?:[\s/].*)?>|{SPAN_PATTERNS['icu_syntax'].pattern}"
)


def combine_patterns(span_class: SpanClass | None = None) -> str:
    """Return the alternation of the patterns of `span_class`, or of all patterns for None."""
    return "|".join(
        row.pattern for row in SPAN_PATTERNS.values() if span_class in (None, row.span_class)
    )
