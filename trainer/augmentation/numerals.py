"""The words that a number can replace without changing the grammar of their sentence."""

from backwords.trainer.text.locales import get_base_language

_SINGULAR = {
    "de": "ein eine",
    "en": "a an one",
    "es": "un una",
    "fr": "un une",
    "it": "un una uno",
    "nl": "een één",
    "pt": "um uma",
}
_PLURAL = {
    "de": "zwei drei vier fünf sechs sieben acht neun zehn mehrere",
    "en": "two three four five six seven eight nine ten several",
    "es": "dos tres cuatro cinco seis siete ocho nueve diez varios varias",
    "fr": "deux trois quatre cinq six sept huit neuf dix plusieurs",
    "it": "due tre quattro cinque sei sette otto nove dieci",
    "nl": "twee drie vier vijf zes zeven acht negen tien",
    "pt": "dois duas três quatro cinco seis sete oito nove dez vários várias",
}


def is_singular_numeral(word: str, language: str) -> bool:
    """Return whether `word` means "one" in `language`."""
    return word.lower() in _SINGULAR.get(get_base_language(language), "").split()


def is_plural_numeral(word: str, language: str) -> bool:
    """Return whether `word` is a count above one in `language`."""
    return word.lower() in _PLURAL.get(get_base_language(language), "").split()
