"""The words of each language after which a period need not end a sentence.

They come from the non-breaking prefixes of sacremoses and the month names of CLDR. Those lists are
made for tokenizing, where a missed boundary costs little, so each entry gets the narrowest
context that suits its form.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import regex

from backwords.trainer.text.locales import find_locale, get_base_language

_NUMERIC_ONLY = "#NUMERIC_ONLY#"
# What sacremoses lacks. "*" applies to every language.
_BEFORE_NAMES = {
    "*": "Mr Mrs Ms Dr Prof St Inc Ltd Co Corp Jr vs cf",
    "en": "Ave Blvd Rd Mt Ft Dept Univ Assn Pres Supt Det Fr Esq Calif Fla v viz incl esp",
    "fr": "Mme Mlle Me Mgr Ste av bd boul",
    "de": "Fr Str Abs bzw ca vgl sog ggf evtl inkl zzgl geb",
    "es": "Sra Srta Avda",
    "ru": "ул им св Св англ просп пер пос проф тыс млн млрд",
    "tr": "Doç Av Sn Cad Sok Mah",
    "hi": "मि प्रो",
    "ar": "د أ",
}
_BEFORE_LOWER_CASE = {
    "*": "ca etc approx al",
    "en": "abbr avg dept est excl ext govt misc oz resp appt temp",
    "tr": "vb",
}
_BEFORE_NUMBERS = {"*": "no nos nr art fig figs eq vol ch chap sec tab ref tel ver abb kap sept"}
# Frequent first words, which show that a sentence ended with an abbreviation.
_SENTENCE_STARTERS = {
    "en": "The This That These Those There He She It We They You I A An But And However If When "
    "What Why How In On At For As His Her Their Our My Some One Two Then Now Please",
    "fr": "Le La Les Un Une Il Elle Ils Elles Nous Vous Je On Ce Cette Ces Mais En Dans Deux",
    "de": "Der Die Das Ein Eine Er Sie Es Wir Ich Aber Doch Im In Dies Diese Zwei",
    "es": "El La Los Las Un Una Pero En Este Esta",
    "ru": "Он Она Они Мы Это Но Однако",
}
# "Der 3. Versuch" has an ordinal, where "Er ist 12." ends a sentence.
_ORDINAL_DETERMINERS = {
    "de": "am im vom zum zur beim der die das den dem des seinem seinen seiner ihrem ihren ihrer"
}
# Languages that write an ordinal number with a period.
_ORDINAL_LANGUAGES = frozenset(
    ("cs", "da", "de", "et", "fi", "hr", "hu", "is", "lv", "nb", "no", "pl", "sk", "sl", "sr", "tr")
)


class Abbreviations(NamedTuple):
    """RE2 alternations of words, without their periods."""

    before_names: str  # may precede anything but a sentence starter
    before_lower_case: str  # may precede a lower-case word or a number
    before_numbers: str
    sentence_starters: str
    ordinal_determiners: str
    month_names: str  # of the languages that write ordinals with a period
    has_ordinals: bool


@cache
def load_abbreviations(languages: tuple[str, ...]) -> Abbreviations:
    """Return the union of the abbreviations of `languages`, which are language tags."""
    # Importing sacremoses takes most of a second, and only an export needs it.
    from sacremoses.corpus import NonbreakingPrefixes

    base_languages = {get_base_language(language) for language in languages}
    before_names = _get_words(_BEFORE_NAMES, base_languages)
    before_lower_case = _get_words(_BEFORE_LOWER_CASE, base_languages)
    before_numbers = _get_words(_BEFORE_NUMBERS, base_languages)
    for language in base_languages:
        months = _get_month_names(language, "abbreviated") - _get_month_names(language, "wide")
        before_numbers |= months
        before_lower_case |= months
        # For a language that it lacks, sacremoses returns the English list.
        for entry in NonbreakingPrefixes().words(language):
            word = entry.split()[0]
            if regex.search(r"\d|^[IVXivx]{2,}$", word):
                continue
            if _NUMERIC_ONLY in entry or word in months or word.lower() in before_numbers:
                before_numbers.add(word)
            elif word.islower() and "." not in word:
                before_lower_case.add(word)
            else:
                before_names.add(word)

    ordinal_languages = base_languages & _ORDINAL_LANGUAGES
    return Abbreviations(
        before_names=_build_alternation(before_names),
        before_lower_case=_build_alternation(
            word.lower() for word in before_names | before_lower_case
        ),
        before_numbers=_build_alternation(before_numbers),
        sentence_starters=_build_alternation(_get_words(_SENTENCE_STARTERS, base_languages)),
        ordinal_determiners=_build_alternation(_get_words(_ORDINAL_DETERMINERS, base_languages)),
        month_names=_build_alternation(
            name for language in ordinal_languages for name in _get_month_names(language, "wide")
        ),
        has_ordinals=bool(ordinal_languages),
    )


def _get_words(table: dict[str, str], languages: set[str]) -> set[str]:
    return {word for language in ("*", *languages) for word in table.get(language, "").split()}


def _get_month_names(language: str, width: str) -> set[str]:
    locale = find_locale(language)
    names = locale.months["format"][width].values() if locale else ()
    return {name.rstrip(".") for name in names}


def _build_alternation(words: Iterable[str]) -> str:
    escaped = sorted({regex.escape(word) for word in words})
    never_matches = r"[^\x00-\x{10ffff}]"
    return f"(?:{'|'.join(escaped) or never_matches})"
