"""Finds the ends of sentences in masked text.

Every terminator of UAX #29 is a candidate. The text is split at the candidates, so that each rule
can test the text on both sides of one, which RE2 cannot do in a single pattern.
"""

from collections.abc import Sequence

import tensorflow as tf

from backwords.trainer.text.abbreviations import Abbreviations, load_abbreviations
from backwords.trainer.text.character_classes import (
    CJK,
    EXTENDED_LETTERS,
    INVISIBLES,
    NO_BREAK_SPACES,
    WHITESPACE,
    build_property_class,
)
from backwords.trainer.text.constants import (
    BLOCK_MASK,
    BOUNDARY,
    CLOSING_MASK,
    DELIMITER,
    LINE_WRAP,
    OPENING_MASK,
    SENTENCE_BOUNDARY,
    SPAN_MASK,
)
from backwords.trainer.text.string_ops import match_prefix, match_suffix, shift_left, split_pieces

_PERIODS = build_property_class("Sentence_Break=ATerm")
_UNAMBIGUOUS_TERMINATORS = build_property_class("Sentence_Break=STerm")
TERMINATORS = _UNAMBIGUOUS_TERMINATORS + _PERIODS + "…"
# German closes a quotation with “ or «, and French puts a space before ».
_CLOSER = rf"""[\p{{Pe}}\p{{Pf}}"'“‘«{CLOSING_MASK}{INVISIBLES}]"""
_UNAMBIGUOUS_CLOSER = rf"[\p{{Pe}}\p{{Pf}}{CLOSING_MASK}]"
_SPACE = f"[{WHITESPACE}{LINE_WRAP}]"
_CANDIDATE = (
    rf"[{CJK}]?[{TERMINATORS}]+(?:{_CLOSER}|[ {NO_BREAK_SPACES}](?:[»”]|&quot;))*(?:{_SPACE}+|$)"
    # A period inside a word is no candidate, so that the rules see all of "e.g.".
    rf"|(?:[{CJK}][{_PERIODS}]|[{_UNAMBIGUOUS_TERMINATORS}])[{TERMINATORS}]*{_UNAMBIGUOUS_CLOSER}*"
)
_WORD_START = rf"(?:^|[^\w'’/°{EXTENDED_LETTERS}\x{{530}}-\x{{dff}}{SPAN_MASK}])"
# In Japanese and Chinese, these show that the clause after a quotation names its speaker.
_ATTRIBUTION = r"と|って|[^，：“。]{1,12}[说說道问問]。"
_PERIOD = rf"\.{_SPACE}+"
_OPENERS = rf"[(\[{OPENING_MASK}{INVISIBLES}]*"


def mark_sentence_boundaries(masked_text: tf.Tensor, source_languages: Sequence[str]) -> tf.Tensor:
    """Return `masked_text` [B] with SENTENCE_BOUNDARY before each sentence that follows another.

    The abbreviations of all `source_languages` apply.
    """
    pieces = split_pieces(tf.strings.regex_replace(masked_text, _CANDIDATE, rf"\0{DELIMITER}"))
    left = pieces.values
    right = shift_left(left, "")
    precedes_lower_case = match_prefix(right, rf"{_OPENERS}\p{{Ll}}")
    is_boundary = ~pieces.is_last & _match_terminators(left, right, precedes_lower_case)
    is_boundary &= ~_match_abbreviations(
        left=left,
        right=right,
        precedes_lower_case=precedes_lower_case,
        abbreviations=load_abbreviations(tuple(source_languages)),
    )
    return pieces.join_rows(left + tf.where(is_boundary, SENTENCE_BOUNDARY, ""))


def _match_terminators(
    left: tf.Tensor, right: tf.Tensor, precedes_lower_case: tf.Tensor
) -> tf.Tensor:
    """Return where the punctuation between `left` [P] and `right` [P] can end a sentence."""
    # Without a space, ASCII punctuation ends a sentence only in Chinese or Japanese text.
    needs_space = match_suffix(left, rf"[!?…{_PERIODS}]{_UNAMBIGUOUS_CLOSER}*")
    is_cjk = match_suffix(
        left, rf"(?:[{CJK}][!?]+|[。！？][{TERMINATORS}]+){_UNAMBIGUOUS_CLOSER}*"
    ) | (match_suffix(left, f"[{CJK}][{_PERIODS}]") & match_prefix(right, f"[{CJK}]"))
    # '"Why?" he asked', 'well... maybe' and '「はい。」と言った' are one sentence each.
    is_weak = match_suffix(
        left, rf"""(?:\.\.|…|[\p{{Pe}}\p{{Pf}}"'“‘«]|&quot;){CLOSING_MASK}*{_SPACE}*"""
    )
    is_continued = is_weak & (precedes_lower_case | match_prefix(right, _ATTRIBUTION))
    is_continued |= match_suffix(left, rf"(?:\.\.|…){_SPACE}*") & match_prefix(right, r"\p{Lo}")
    is_continued |= match_prefix(right, r"»[ ,.]|[-–—] \p{Ll}")
    starts_sentence = match_prefix(right, rf"[^,;:、，；：{TERMINATORS}{BOUNDARY}{BLOCK_MASK}]")
    return (~needs_space | is_cjk) & ~is_continued & starts_sentence


def _match_abbreviations(
    *,
    left: tf.Tensor,
    right: tf.Tensor,
    precedes_lower_case: tf.Tensor,
    abbreviations: Abbreviations,
) -> tf.Tensor:
    """Return where the period between `left` [P] and `right` [P] belongs to a word."""

    def match_last_word(pattern: str) -> tf.Tensor:
        return match_suffix(left, f"{_WORD_START}(?:{pattern}){_PERIOD}")

    letter = f"[a-zA-Z{EXTENDED_LETTERS}]"
    dotted = rf"(?:{letter}{{1,2}}\.)+{letter}"
    precedes_number = match_prefix(right, r"\(?[$€£#]?\d")
    precedes_starter = match_prefix(right, f"""["“«„]?{abbreviations.sentence_starters}[ ,'’]""")

    is_abbreviation = ~precedes_starter & match_last_word(
        rf"{abbreviations.before_names}|\p{{Lu}}|{dotted}"
    )
    is_abbreviation |= match_last_word(r"e\.g|i\.e|z\. ?B|p\. ?ex|vs|cf")
    # An unlisted word without a vowel, such as "lbs", is an abbreviation too.
    precedes_initial = match_prefix(right, rf"{letter}\.")
    is_abbreviation |= (precedes_lower_case | precedes_number | precedes_initial) & match_last_word(
        f"(?i:{abbreviations.before_lower_case})|{letter}|[b-df-hj-np-tv-xz]+"
    )
    is_abbreviation |= precedes_number & match_last_word(f"(?i:{abbreviations.before_numbers})")
    if abbreviations.has_ordinals:
        ordinal = r"(?:\d{1,3}|[IVX]+)"
        precedes_month = match_prefix(right, abbreviations.month_names)
        is_abbreviation |= (precedes_lower_case | precedes_month) & match_last_word(ordinal)
        is_abbreviation |= ~precedes_starter & match_last_word(
            f"(?i:{abbreviations.ordinal_determiners}) {ordinal}"
        )
    return is_abbreviation
