"""The contents of RE2 character classes, for use between square brackets."""

from functools import cache

import regex

LINE_BREAKS = r"\n\r\v\f\x{85}\x{2028}\x{2029}"
NO_BREAK_SPACES = r"\x{a0}\x{202f}"
BREAKING_SPACES = r" \x{1680}\x{2000}-\x{200a}\x{205f}\x{3000}"
SPACES = BREAKING_SPACES + NO_BREAK_SPACES
CONTROLS = r"\x00-\x1f\x7f"
# Soft hyphen, zero-width space, direction marks, word joiner and byte order mark. The zero-width
# joiner and non-joiner are spelling in Persian and in Indic scripts, so they are not listed.
INVISIBLES = r"\x{ad}\x{61c}\x{200b}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2060}\x{2066}-\x{2069}"
INVISIBLES += r"\x{feff}"
WHITESPACE = SPACES + LINE_BREAKS + CONTROLS
APOSTROPHE_VARIANTS = "’‘ʼ´＇"

CJK = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
CJK_PUNCTUATION = r"\x{3001}-\x{303f}\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff20}\x{ff5b}-\x{ff65}"
UNSPACED_SCRIPTS = CJK + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# Latin, Greek and Cyrillic letters beyond ASCII, with combining accents. As block ranges these
# compile to a few RE2 instructions, where \p{L} takes over a thousand at each use.
EXTENDED_LETTERS = r"À-ÖØ-öø-\x{24f}\x{300}-\x{52f}\x{1e00}-\x{1eff}"

_PROPERTY_LIMIT = 0x20000  # later planes hold only ideographs, tags and private use


@cache
def build_property_class(unicode_property: str) -> str:
    """Return the code point ranges of `unicode_property`, a property that RE2 lacks."""
    characters = "".join(map(chr, range(_PROPERTY_LIMIT)))
    runs = regex.finditer(rf"\p{{{unicode_property}}}+", characters)
    return "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs)
