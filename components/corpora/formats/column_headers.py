"""Interprets the cells of a table's header row as languages and column roles."""

import re
from collections import defaultdict
from typing import NamedTuple

from backwords.components.corpora.language_tags import (
    get_primary_subtag,
    load_language_names,
    load_variant_names,
    score_language_match,
    split_normalized_words,
)
from backwords.components.corpora.records import OtherLanguagesError
from backwords.trainer.utils.errors import InputError

SOURCE_WORDS = {"source", "src", "original", "input"}
TARGET_WORDS = {"target", "tgt", "trg", "translation", "output"}
FILLER_WORDS = {"text", "sentence", "sentences", "segment", "words", "phrase", "phrases", "string"}
LANGUAGE_WORDS = {"lang", "language", "locale"}
MAX_HEADER_CELL_CHARACTERS = 80
CAMEL_CASE_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z]{3})(?=[A-Z][a-z]{3})")  # as in `sourceText`


class HeaderMatch(NamedTuple):
    """The text columns that a header row identifies."""

    text_columns: tuple[int, int]  # source and target
    language_match_count: int  # how many of the two are identified by language and not by role


def parse_language_label(cell: str, languages: tuple[str, str]) -> str:
    """Return the language tag that `cell` names, or an empty string if it names none.

    Examples are `en-GB`, `French` and `Source (English)`. Names may be written in `languages`.
    """
    ignored_words = SOURCE_WORDS | TARGET_WORDS | FILLER_WORDS
    words = [word for word in _split_words(cell) if word not in ignored_words]
    tags_by_name = load_language_names(languages)
    if not words or "id" in words[1:] or cell.rstrip().endswith((".", "!", "?")):
        return ""
    if words == ["id"] and "id" not in languages:
        return ""
    if tag := tags_by_name.get(" ".join(words)):
        return tag
    if words[0] not in tags_by_name:
        return ""
    language = tags_by_name[words[0]]
    qualifiers = words[1:]
    if re.search(r"\(.*\)|\[.*\]", cell):
        if qualifiers[:1] == [language]:  # as in `French (fr-CA)`
            qualifiers = qualifiers[1:]
        subtags_by_name = load_variant_names(languages)
        names = (" ".join(qualifiers), *qualifiers)
        subtags = dict.fromkeys(subtags_by_name[name] for name in names if name in subtags_by_name)
        # The subtag `x` ranks `English (notes)` below an unqualified `English`.
        return "-".join([language, *(subtags or ["x"])])
    if re.search(r"[a-z][-_](\w\w|\d{3}|han[st]|latn|cyrl)\b", cell.lower()):
        return "-".join([language, *qualifiers])
    return ""


def match_header(cells: list[str], path: str, languages: tuple[str, str]) -> HeaderMatch | None:
    """Return the columns that the row `cells` identifies for `languages`, or None if it does not.

    Several candidates for one language raise an `InputError` that names `path`.
    """
    tags = _parse_header_languages(cells, languages)
    source_columns = _find_best_matches(tags, languages[0])
    target_columns = _find_best_matches(tags, languages[1])
    language_match_count = bool(source_columns) + bool(target_columns)
    source_role_columns = _find_role_columns(cells, SOURCE_WORDS)
    target_role_columns = _find_role_columns(cells, TARGET_WORDS)
    if language_match_count:
        # Next to one named language, `Translation` is the other language in either direction.
        role_columns = source_role_columns + target_role_columns
        source_columns = source_columns or role_columns
        target_columns = target_columns or role_columns
    else:
        source_columns = source_role_columns
        target_columns = target_role_columns
    if not source_columns or not target_columns or source_columns == target_columns:
        return None
    if len(source_columns) > 1 or len(target_columns) > 1:
        raise InputError(
            f"{path} has several columns that match one language: {', '.join(cells)}. "
            f"Name the two columns to read {languages[0]} and {languages[1]}."
        )
    return HeaderMatch((source_columns[0], target_columns[0]), language_match_count)


def find_tag_columns(cells: list[str]) -> tuple[int | None, int | None]:
    """Return the indices of the header `cells` such as `source_lang` and `target_lang`.

    A single unqualified column, such as `locale`, substitutes for either. Otherwise the index of a
    missing column is None.
    """
    qualifiers_by_column = {}
    for index, cell in enumerate(cells):
        words = set(_split_words(cell))
        if words & LANGUAGE_WORDS:
            qualifiers_by_column[index] = words - LANGUAGE_WORDS - {"code"}
    unqualified_columns = [index for index, words in qualifiers_by_column.items() if not words]
    default_column = unqualified_columns[0] if len(unqualified_columns) == 1 else None

    def find_column(role_words: set[str]) -> int | None:
        for index, qualifiers in qualifiers_by_column.items():
            if qualifiers and qualifiers <= role_words:
                return index
        return default_column

    return find_column(SOURCE_WORDS), find_column(TARGET_WORDS)


def reject_header_of_other_languages(
    cells: list[str], path: str, languages: tuple[str, str]
) -> None:
    """Raise `InputError` if the row `cells` of `path` is a header that does not match `languages`.

    Such a row would otherwise be read as the first sentence pair of a file without a header.
    """
    tags = [tag for tag in _parse_header_languages(cells, languages) if tag]
    requested_codes = set(map(get_primary_subtag, languages))
    header_codes = set(map(get_primary_subtag, tags))
    role_count = sum(len(_find_role_columns(cells, role)) for role in (SOURCE_WORDS, TARGET_WORDS))
    has_only_labels = len(tags) + role_count == sum(map(bool, cells))
    is_header = len(header_codes) > 1 or (tags and role_count and has_only_labels)
    # Many short words are also the three-letter code of some language.
    is_unambiguous = header_codes & requested_codes or all(len(code) == 2 for code in header_codes)
    if is_header and is_unambiguous:
        missing = [language for language in languages if not _find_best_matches(tags, language)]
        raise OtherLanguagesError(
            f"{path} has the header {', '.join(cells)}, which lacks a column for "
            f"{' and '.join(missing or languages)}. Check the language pair, or "
            f"name the two columns to read {languages[0]} and {languages[1]}."
        )


def _split_words(cell: str) -> list[str]:
    label = cell[:MAX_HEADER_CELL_CHARACTERS]
    return split_normalized_words(CAMEL_CASE_BOUNDARY_PATTERN.sub(" ", label))


def _find_best_matches(tags: list[str], language: str) -> list[int]:
    """Return the indices of the `tags` that have the highest nonzero score for `language`."""
    scores = [score_language_match(tag, language) for tag in tags]
    best_score = max(scores, default=0)
    return [index for index, score in enumerate(scores) if score > 0 and score == best_score]


def _find_role_columns(cells: list[str], role_words: set[str]) -> list[int]:
    """Return the indices of the `cells` that consist of `role_words`, ignoring filler words."""
    word_sets = [set(_split_words(cell)) - FILLER_WORDS for cell in cells]
    return [index for index, words in enumerate(word_sets) if words and words <= role_words]


def _parse_header_languages(cells: list[str], languages: tuple[str, str]) -> list[str]:
    """Return the language tag of each of `cells`, or an empty string for a cell without one.

    This also recognizes cells that differ only in a language name, such as `Caption in French` and
    `Caption in English`. A sentence and its translation never have that form.
    """
    tags = [parse_language_label(cell, languages) for cell in cells]
    if all(_find_best_matches(tags, language) for language in languages):
        return tags
    tags_by_name = load_language_names(languages)
    requested_codes = set(map(get_primary_subtag, languages))
    # A template is the words of a cell without the language name.
    tags_by_template: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    for column, cell in enumerate(cells):
        words = _split_words(cell)
        for position, word in enumerate(words):
            # Exclude other codes: `In Madrid` and `En Madrid` are not Indonesian and English.
            is_language_name = word in tags_by_name and (word in requested_codes or len(word) > 3)
            if is_language_name and "id" not in words[1:]:
                template = tuple(words[:position] + words[position + 1 :])
                tags_by_template[template][column] = tags_by_name[word]
    for tags_by_column in tags_by_template.values():
        distinct_tags = set(tags_by_column.values())
        if len(distinct_tags) > 1 and distinct_tags & requested_codes:
            tags = [tag or tags_by_column.get(column, "") for column, tag in enumerate(tags)]
    return tags
