"""Looks up the CLDR locale of a language tag."""

import re

from babel import Locale, UnknownLocaleError


def get_base_language(language: str) -> str:
    """Return the primary subtag of `language` in lower case: "pt" for "pt-BR"."""
    return re.split("[-_]", language)[0].lower()


def find_locale(language: str) -> Locale | None:
    """Return the locale of the tag `language`, or None if CLDR does not know the language."""
    for identifier in (language.replace("-", "_"), get_base_language(language)):
        try:
            return Locale.parse(identifier)
        except (UnknownLocaleError, ValueError):
            continue
    return None
