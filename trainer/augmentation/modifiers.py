"""The random edits of a sentence pair, after the modifiers of Mozilla's OpusTrainer.

Each writes real text, which is then tokenized as any other pair is. One example of a span class is
enough, because the network reads only its placeholder.
"""

import random
from collections.abc import Callable, Container
from functools import cache
from typing import NamedTuple

from babel.numbers import format_decimal

from backwords.trainer.augmentation.numerals import is_plural_numeral, is_singular_numeral
from backwords.trainer.augmentation.pair_editor import PairEditor, Phrase
from backwords.trainer.text.locales import find_locale
from backwords.trainer.tokenizers.constants import JOINER

_VARIABLE = "{name}"
_NUMBER = "42"
_OTHER_SPAN = "MP3"
_FULL_STOPS = (".", "。", "।")
_PHRASE_ATTEMPTS = 8


class PairContext(NamedTuple):
    """What a modifier needs besides the pair."""

    source_language: str
    target_language: str
    content_words: Container[str]  # lowercased source words that can end a phrase
    generator: random.Random


def replace_phrases(editor: PairEditor, context: PairContext) -> None:
    """Replace up to three aligned phrases by spans, of which some are inside tags."""
    generator = context.generator
    for _ in range(generator.choice((1, 1, 1, 2, 2, 3))):
        phrase = _sample_phrase(editor, context, lengths=(1, 1, 2, 2, 3))
        if phrase is None or editor.follows_elision(phrase):
            continue
        span = generator.choices((_VARIABLE, _OTHER_SPAN, _NUMBER), (5, 3, 2))[0]
        editor.replace_phrase(phrase, span, span)
        if generator.random() < 0.1:
            editor.wrap_phrase(phrase, "<b>", "</b>")


def replace_numerals(editor: PairEditor, context: PairContext) -> None:
    """Replace each aligned numeral above one by an integer, a decimal or a variable."""
    languages = (context.source_language, context.target_language)
    for phrase in _list_aligned_words(editor):
        if any(map(is_plural_numeral, _get_first_words(editor, phrase), languages)):
            decimals = tuple(map(_format_example_decimal, languages))
            spans = ((_NUMBER, _NUMBER), decimals, (_VARIABLE, _VARIABLE))
            editor.replace_phrase(phrase, *context.generator.choices(spans, (9, 7, 4))[0])


def replace_singular_numeral(editor: PairEditor, context: PairContext) -> None:
    """Replace one aligned word for "one" by its digit."""
    languages = (context.source_language, context.target_language)
    phrases = [
        phrase
        for phrase in _list_aligned_words(editor)
        if all(map(is_singular_numeral, _get_first_words(editor, phrase), languages))
        and not editor.follows_elision(phrase)
    ]
    if phrases:
        editor.replace_phrase(context.generator.choice(phrases), "1", "1")


def add_tags(editor: PairEditor, context: PairContext) -> None:
    """Put tags around up to three aligned phrases. Some are nested."""
    for _ in range(context.generator.choice((1, 1, 1, 2, 2, 3))):
        if phrase := _sample_phrase(editor, context, lengths=(1, 1, 1, 2, 2, 3, 4, 5)):
            depth = 2 if context.generator.random() < 0.08 else 1
            editor.wrap_phrase(phrase, "<b>" * depth, "</b>" * depth)


def insert_span(editor: PairEditor, context: PairContext) -> None:
    """Insert a span after an aligned word, as a writer does an emoji, a link or a reference."""
    phrase = _sample_phrase(editor, context, lengths=(1,))
    if phrase and editor.ends_monotonically(phrase):
        span = context.generator.choice((_OTHER_SPAN, _OTHER_SPAN, _NUMBER, _VARIABLE))
        editor.wrap_phrase(phrase, "", f" {span}")


def remove_final_punctuation(editor: PairEditor, context: PairContext) -> None:
    """Remove the full stop, if both sides end with one."""
    sides = (editor.source, editor.target)
    if all(tokens[-1].strip(JOINER) in _FULL_STOPS for tokens in sides):
        for tokens in sides:
            tokens[-1] = ""


def lowercase_first_word(editor: PairEditor, context: PairContext) -> None:
    """Start both sides in lower case, which the text pipeline does not undo as it does capitals."""
    sides = (editor.source, editor.target)
    # A word that is equal on both sides is probably a name.
    if editor.source[0] != editor.target[0] and all(tokens[0].istitle() for tokens in sides):
        for tokens in sides:
            tokens[0] = tokens[0].lower()


Modifier = Callable[[PairEditor, PairContext], None]
# The probability with which each modifier is tried on a pair, in this order. Only a replacement
# discards words, and only tags and insertions lengthen a pair.
MODIFIER_RATES: dict[Modifier, float] = {
    lowercase_first_word: 0.02,
    remove_final_punctuation: 0.04,
    replace_numerals: 0.2,  # Few pairs have a numeral.
    replace_singular_numeral: 0.02,
    replace_phrases: 0.06,
    add_tags: 0.06,
    insert_span: 0.015,
}


def _sample_phrase(
    editor: PairEditor, context: PairContext, lengths: tuple[int, ...]
) -> Phrase | None:
    """Return a random phrase that ends with a content word and has one of `lengths`, if any."""
    stops = [
        index + 1
        for index, token in enumerate(editor.source)
        if token.lower() in context.content_words
    ]
    for _ in range(_PHRASE_ATTEMPTS if stops else 0):
        stop = context.generator.choice(stops)
        if phrase := editor.find_phrase(range(stop - context.generator.choice(lengths), stop)):
            return phrase
    return None


def _list_aligned_words(editor: PairEditor) -> list[Phrase]:
    phrases = (editor.find_phrase(range(index, index + 1)) for index in range(len(editor.source)))
    return [phrase for phrase in phrases if phrase]


def _get_first_words(editor: PairEditor, phrase: Phrase) -> tuple[str, str]:
    return editor.source[phrase.source.start], editor.target[phrase.target.start]


@cache
def _format_example_decimal(language: str) -> str:
    return format_decimal(12.5, locale=find_locale(language) or "en")
