"""Interprets the name of a corpus file: its format, and the file that it is aligned with."""

import posixpath
import re
from collections.abc import Callable

from backwords.components.corpora.streams import DECOMPRESSORS, split_compression_suffix

XLIFF_FORMATS = (".xliff", ".xlf", ".sdlxliff", ".mqxliff")
# Only the content of a file with one of these extensions shows whether it is a corpus.
GENERIC_FORMATS = (".txt", ".json", ".xml", ".ts")
# The extensions of the formats that store both languages in one file.
BILINGUAL_FORMATS = (
    *(".tsv", ".csv", ".xlsx", ".jsonl", ".ndjson", ".parquet", ".tmx", ".po", ".mo"),
    *XLIFF_FORMATS,
    *GENERIC_FORMATS,
)
SOURCE_ROLES = ("src", "source")
TARGET_ROLES = ("tgt", "trg", "target", "ref")
ROLE_PATTERN = re.compile(rf"(?<![A-Za-z])({'|'.join(SOURCE_ROLES + TARGET_ROLES)})(?![A-Za-z])")
# The extensions of the line-aligned files whose names state a role and no language.
ROLE_FILE_FORMATS = ("", ".txt", *(f".{role}" for role in SOURCE_ROLES + TARGET_ROLES))


def get_format(path: str) -> str:
    """Return the lowercase extension of `path`, ignoring any compression suffix."""
    uncompressed_path, _ = split_compression_suffix(path)
    return posixpath.splitext(uncompressed_path)[1].lower()


def get_prefix(path: str, languages: tuple[str, str]) -> str | None:
    """Return `train` for the `path` `train.en.gz`, or None if it does not end in `languages`."""
    uncompressed_path, _ = split_compression_suffix(path)
    prefix, extension = posixpath.splitext(uncompressed_path)
    return prefix if extension[1:] in languages else None


def find_stored_file(path: str, has_file: Callable[[str], bool]) -> str | None:
    """Return `path`, or else a compressed copy of it, for which `has_file` is true, or None."""
    return next(filter(has_file, (path + suffix for suffix in ("", *DECOMPRESSORS))), None)


def find_aligned_pair(
    path: str, languages: tuple[str, str], has_file: Callable[[str], bool]
) -> tuple[str, str] | None:
    """Return the (source, target) pair of line-aligned files that includes `path`, or None.

    The two names differ in one of `languages` (`train.en`, `train.en.txt`), in a role
    (`src-train.txt`, `train.src`), or in both (`test-src.en.sgm`). `has_file` tests a path.
    """
    uncompressed_path, _ = split_compression_suffix(path)
    name = posixpath.basename(uncompressed_path)
    directory_prefix = uncompressed_path.removesuffix(name)
    is_source, other_names = _list_counterpart_names(name, languages)
    own_path = find_stored_file(uncompressed_path, has_file) or path
    for other_name in other_names:
        if other_path := find_stored_file(directory_prefix + other_name, has_file):
            return (own_path, other_path) if is_source else (other_path, own_path)
    return None


def match_language_suffix(name: str, languages: tuple[str, str]) -> re.Match[str] | None:
    """Return the match of the one of `languages` that ends the uncompressed file `name`."""
    tags = "|".join(map(re.escape, languages))
    # The tables `de-en.txt` and `de-fr.txt` are not the two sides of one corpus.
    delimiter = r"(?:^|\.|(?<![^A-Za-z][a-z]{2})(?<!^[a-z]{2})[-_])"
    return re.search(rf"\.({tags})$", name) or re.search(rf"{delimiter}({tags})\.(txt|sgm)$", name)


def _list_counterpart_names(name: str, languages: tuple[str, str]) -> tuple[bool, list[str]]:
    """Return whether `name` is a source file, and the possible names of the other side."""
    if match := match_language_suffix(name, languages):
        is_source = match[1] == languages[0]
        other_name = _replace_group(match, languages[1] if is_source else languages[0])
        _, role_names = _swap_role(other_name)
        # WMT publishes a `src` file in each language, of which only `ref` is the translation.
        is_sgml = get_format(name) == ".sgm"
        return is_source, [*role_names, other_name] if is_sgml else [other_name, *role_names]
    if get_format(name) in ROLE_FILE_FORMATS:
        return _swap_role(name)
    return False, []


def _swap_role(name: str) -> tuple[bool, list[str]]:
    """Return whether the last role in `name` is the source, and `name` with each opposite role."""
    matches = list(ROLE_PATTERN.finditer(name))
    if not matches:
        return False, []
    is_source = matches[-1][1] in SOURCE_ROLES
    other_roles = TARGET_ROLES if is_source else SOURCE_ROLES
    return is_source, [_replace_group(matches[-1], role) for role in other_roles]


def _replace_group(match: re.Match[str], replacement: str) -> str:
    return match.string[: match.start(1)] + replacement + match.string[match.end(1) :]
