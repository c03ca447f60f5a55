"""Matches language tags, and infers them from language names and file paths."""

import posixpath
import re
import unicodedata
from enum import Enum
from functools import cache, lru_cache

from babel import Locale, localedata
from babel.core import get_global
from babel.languages import get_official_languages

from backwords.components.corpora.records import OtherLanguagesError
from backwords.components.corpora.streams import split_compression_suffix

GETTEXT_SCRIPT_MODIFIERS = {"latin": "latn", "cyrillic": "cyrl"}  # as in `sr@latin`
# Column headers are often written in these languages, whatever the file contains. Loading every
# locale would take a second.
HEADER_LANGUAGES = ("de", "es", "fr", "it", "ja", "ko", "nl", "pl", "pt", "ru", "sv", "tr", "zh")

TAG_REGEX = r"[a-z]{2,3}(?:[-_](?:[A-Z]{2}|Han[st]|Latn|Cyrl))?|[A-Za-z]{2,3}"
# The groups are the source tag, the separator, the target tag and the next character. They are in a
# lookahead so that matches can overlap: `my-en-fr` yields both `my-en` and `en-fr`.
LANGUAGE_PAIR_PATTERN = re.compile(
    rf"(?<![A-Za-z])(?=({TAG_REGEX})([-_]to[-_]|[-_.2])({TAG_REGEX})([^A-Za-z]|$))"
)
LOCALE_PATTERN = re.compile(
    r"[a-z]{2,3}([-_]([a-z]{2}|\d{3}|han[st]|latn|cyrl))*(@\w+)?", re.IGNORECASE
)
# Language codes that, in a file name, are usually ordinary words or abbreviations.
IGNORED_CODES = {"am", "an", "as", "be", "io", "ml", "mt", "my", "or", "os", "so", "to", "ts"}
# Language codes that sometimes are. Two of these do not form a language pair.
AMBIGUOUS_CODES = {"he", "hi", "hr", "id", "is", "it", "no"}


class Direction(Enum):
    """The direction of a file's sentence pairs relative to the requested language pair."""

    FORWARD = "forward"
    REVERSED = "reversed"


@lru_cache(maxsize=1024)
def parse_subtags(tag: str) -> tuple[str, ...]:
    """Return the normalized subtags of `tag`: both `EN_gb` and `eng-GB` return (`en`, `gb`)."""
    language, *subtags = re.split("[-_@.]", tag.strip().lower())
    canonical_language = get_global("language_aliases").get(language, language).partition("_")[0]
    subtags = [GETTEXT_SCRIPT_MODIFIERS.get(subtag, subtag) for subtag in subtags]
    return (canonical_language, *subtags)


def get_primary_subtag(tag: str) -> str:
    """Return the normalized language subtag of `tag`: `eng-GB` returns `en`."""
    return parse_subtags(tag)[0]


@lru_cache(maxsize=1024)
def infer_script(tag: str) -> str:
    """Return the script that `tag` states or implies, or an empty string if it is unknown.

    Both `zh-Hant` and `zh-TW` return `hant`.
    """
    language, *subtags = parse_subtags(tag)
    for subtag in subtags:
        if subtag.title() in Locale("en").scripts:
            return subtag
    likely_subtags = get_global("likely_subtags")
    regional_keys = [f"{language}_{subtag.upper()}" for subtag in subtags]
    for key in (*regional_keys, language):
        if key in likely_subtags:
            return parse_subtags(likely_subtags[key])[1]
    return ""


@lru_cache(maxsize=1024)
def score_language_match(tag: str, language: str) -> int:
    """Return how closely a file's `tag` matches the requested `language`.

    Returns:
        3 if the tags are equivalent.
        2 if one is more specific and the scripts agree, as for `zh-CN` and `zh`.
        1 if one is more specific and the scripts differ, as for `zh-TW` and `zh`.
        0 for different languages, or different variants of one language.
    """
    actual = parse_subtags(tag)
    requested = parse_subtags(language)
    if {actual[0], requested[0]} == {"no", "nb"}:  # "Norwegian" is written in Bokmål.
        equivalent_tag = "-".join((requested[0], *actual[1:]))
        return min(2, score_language_match(equivalent_tag, language))
    if actual[0] != requested[0]:
        return 0
    if actual == requested:
        return 3
    actual_subtags = set(actual[1:]) - {"x"}  # `x` only introduces private-use subtags.
    requested_subtags = set(requested[1:])
    if _is_subset_or_superset(
        actual_subtags | {infer_script(tag)}, requested_subtags | {infer_script(language)}
    ):
        return 2
    return 1 if _is_subset_or_superset(actual_subtags, requested_subtags) else 0


def detect_direction(
    source_tag: str | None, target_tag: str | None, languages: tuple[str, str]
) -> Direction | None:
    """Return the direction from `source_tag` to `target_tag` relative to `languages`.

    The result is None if the tags are of other languages. An empty tag matches either language.
    """

    def score_pair(source_language: str, target_language: str) -> int:
        source_score = score_language_match(source_tag, source_language) if source_tag else 1
        target_score = score_language_match(target_tag, target_language) if target_tag else 1
        return source_score * target_score

    forward_score = score_pair(languages[0], languages[1])
    reversed_score = score_pair(languages[1], languages[0])
    if not forward_score and not reversed_score:
        return None
    return Direction.FORWARD if forward_score >= reversed_score else Direction.REVERSED


def split_normalized_words(text: str) -> list[str]:
    """Return the words of `text` case-folded and without diacritics, for comparing names."""
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    return re.findall(r"[^\W_]+", unaccented)


def normalize_name(name: str) -> str:
    """Return `name` in the form of the keys of `load_language_names` and `load_variant_names`."""
    return " ".join(split_normalized_words(name))


@cache
def load_language_names(languages: tuple[str, str]) -> dict[str, str]:
    """Return a map from each language's code and normalized names to its tag.

    The names are those in `languages`, in English and in `HEADER_LANGUAGES`.
    """
    tags_by_name = {
        normalize_name(name): code
        for header_language in HEADER_LANGUAGES
        for code, name in Locale(header_language).languages.items()
        # The names of rarer languages, which have three-letter codes, are often ordinary words.
        if len(get_primary_subtag(code)) == 2
    }
    for locale in _load_locales(languages):
        for code, name in locale.languages.items():
            tags_by_name[normalize_name(name)] = code
    known_codes = {*Locale("en").languages, *map(get_primary_subtag, languages)}
    for code in (*known_codes, *get_global("language_aliases")):
        if get_primary_subtag(code) in known_codes:
            tags_by_name[code] = code
    return tags_by_name


@cache
def load_variant_names(languages: tuple[str, str]) -> dict[str, str]:
    """Return a map from each script's and region's code and normalized names to its subtag.

    The names are those in `languages` and in English.
    """
    subtags_by_name = {"uk": "gb"}
    for locale in _load_locales(languages):
        for code, name in (*locale.scripts.items(), *locale.territories.items()):
            subtag = code.lower()
            subtags_by_name[normalize_name(name)] = subtag
            subtags_by_name[subtag] = subtag
    return subtags_by_name


def infer_language_pair(path: str, languages: tuple[str, str]) -> tuple[str, str] | None:
    """Return the source and target tags in the file name of `path`, as in `news.en-de.tsv`.

    A match for the requested `languages` takes precedence. The result is None if the name contains
    no language pair. Directories are ignored, because they are often named after a model.
    """
    stem = _get_stem(path)
    for source, target in (languages[::-1], languages):
        exact_pattern = rf"(?<![a-z]){re.escape(source)}[-_.]{re.escape(target)}(?![a-z])"
        if re.search(exact_pattern, stem, re.IGNORECASE):
            return source, target
    matches = LANGUAGE_PAIR_PATTERN.findall(stem)
    for source, _, target, _ in matches:
        if detect_direction(source, target, languages):
            return source, target
    # A pair of other languages causes the file to be rejected, so it must be clearly delimited,
    # unlike `en_no` in `en_no_header`.
    for source, separator, target, next_character in matches:
        is_delimited = next_character in ("", ".") or (separator == "-" and next_character != "-")
        if is_delimited and _is_language_pair(source, target, languages):
            return source, target
    return None


def is_file_name_reversed(
    path: str, languages: tuple[str, str], default_pair: tuple[str, str] | None = None
) -> bool:
    """Return whether the name of `path`, or else `default_pair`, is the reverse of `languages`.

    A pair of other languages raises `OtherLanguagesError`.
    """
    language_pair = infer_language_pair(path, languages) or default_pair
    if not language_pair:
        return False
    if direction := detect_direction(*language_pair, languages):
        return direction is Direction.REVERSED
    requested = " and ".join(languages)
    raise OtherLanguagesError(
        f"The name of {path} specifies {' and '.join(language_pair)}, not {requested}. Check the "
        f"language pair, rename the file, or give a table a header with the columns {requested}."
    )


def infer_target_language(
    path: str, languages: tuple[str, str], source_tag: str | None
) -> str | None:
    """Return the target language tag in `path`, or None if it contains none.

    The recognized forms are `de/LC_MESSAGES/app.po`, `de.po`, `app.de.xlf` and `app.en-de.xlf`. The
    requested `languages` are recognized even if their codes are ambiguous. A tag that matches
    `source_tag` is ignored, because a file sent for translation keeps the name of its original.
    """
    locale_directory, parent_name = posixpath.split(posixpath.dirname(path))
    locale_name = posixpath.basename(locale_directory)
    stem_suffix = _get_stem(path).rpartition(".")[2]
    candidates = []
    if parent_name == "LC_MESSAGES" and LOCALE_PATTERN.fullmatch(locale_name):
        if get_primary_subtag(locale_name) in load_language_names(languages):
            candidates = [locale_name]
    elif language_pair := infer_language_pair(path, languages):
        candidates = [language_pair[1], language_pair[0]]
    elif LOCALE_PATTERN.fullmatch(stem_suffix) and _is_language_tag(stem_suffix, languages):
        candidates = [stem_suffix]
    for tag in candidates:
        if not source_tag or not score_language_match(tag, source_tag):
            return tag
    return None


def _is_subset_or_superset(first: set[str], second: set[str]) -> bool:
    return first <= second or second <= first


def _load_locales(languages: tuple[str, str]) -> list[Locale]:
    """Return the locales of `languages` that Babel has, followed by English."""
    codes = (*map(get_primary_subtag, languages), "en")
    return [Locale(code) for code in codes if localedata.exists(code)]


def _get_stem(path: str) -> str:
    uncompressed_path, _ = split_compression_suffix(path)
    return posixpath.splitext(posixpath.basename(uncompressed_path))[0]


def _is_language_tag(tag: str, languages: tuple[str, str]) -> bool:
    if get_primary_subtag(tag) in map(get_primary_subtag, languages):
        return True
    # Many short words are also the three-letter or deprecated code of some language.
    code = re.split("[-_@]", tag.lower())[0]
    is_current_code = len(code) == 2 and code == get_primary_subtag(tag)
    return is_current_code and code in load_language_names(languages) and code not in IGNORED_CODES


def _is_language_pair(source_tag: str, target_tag: str, languages: tuple[str, str]) -> bool:
    source_code = get_primary_subtag(source_tag)
    codes = {source_code, get_primary_subtag(target_tag)}
    is_locale = source_code in get_official_languages(target_tag, de_facto=True)  # as in `fr-ca`
    return (
        _is_language_tag(source_tag, languages)
        and _is_language_tag(target_tag, languages)
        and len(codes) == 2
        and not is_locale
        and not codes <= AMBIGUOUS_CODES
    )
