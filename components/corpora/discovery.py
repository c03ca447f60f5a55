"""Resolves a corpus argument (a path prefix, a file, a directory or a glob) to its files."""

import os
import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import has_magic
from typing import NamedTuple

from backwords.components.corpora.archives import list_members, split_member_path
from backwords.components.corpora.file_names import (
    BILINGUAL_FORMATS,
    SOURCE_ROLES,
    find_aligned_pair,
    find_stored_file,
    get_format,
    get_prefix,
)
from backwords.components.corpora.generated_files import is_dropped_pairs_file, is_output_directory
from backwords.components.corpora.streams import split_compression_suffix
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import (
    convert_read_errors,
    is_directory,
    is_file,
    list_directory,
)

# These corpus arguments identify a download in `catalog`, not a path.
NAMED_CORPORA = frozenset(
    {"wmt14", "wmt14:valid", "wmt14:test", "multi30k", "multi30k:valid", "multi30k:test"}
)
MAX_SUGGESTED_NAMES = 5


class CorpusFiles(NamedTuple):
    """The files that a corpus argument resolves to."""

    # Each part is a (source, target) pair of line-aligned files, or one bilingual file.
    parts: list[tuple[str, ...]]
    unread_files: dict[str, str]  # the reason why each other matching file is not read, by path
    is_collection: bool = False  # true for a glob, a directory or an archive


def find_corpus_files(corpus: str, languages: tuple[str, str]) -> CorpusFiles:
    """Return the files of `corpus` for `languages`. A corpus without any raises `InputError`."""
    if part := _find_single_part(corpus, languages):
        return CorpusFiles(parts=[part], unread_files={})
    if is_directory(corpus):
        paths = _glob_files(corpus, ["**"], languages)
    elif is_file(corpus):
        paths = [corpus] if _is_archive(corpus) else []
    elif has_magic(corpus):
        paths = _glob_files(*_split_glob(corpus), languages)
    else:
        paths = []
    files = _group_files(paths, languages)
    if not files.parts:
        raise InputError(_describe_missing_corpus(corpus, languages, list(files.unread_files)))
    return files


def _find_single_part(corpus: str, languages: tuple[str, str]) -> tuple[str, ...] | None:
    """Return the part that the file or prefix `corpus` names, or None."""
    if is_file(corpus):
        if pair := find_aligned_pair(corpus, languages, is_file):
            return pair
        if get_format(corpus) in BILINGUAL_FORMATS:
            return (corpus,)
        if get_prefix(corpus, languages):
            raise _create_missing_side_error(corpus, languages)
    for suffix in (*languages, f"{languages[0]}.txt", *SOURCE_ROLES):
        if path := find_stored_file(f"{corpus}.{suffix}", is_file):
            if pair := find_aligned_pair(path, languages, is_file):
                return pair
            if suffix in languages:
                raise _create_missing_side_error(path, languages)
    return None


def _group_files(paths: list[str], languages: tuple[str, str]) -> CorpusFiles:
    """Return the parts that `paths` form, with each archive replaced by its members."""
    members = {member for path in filter(_is_archive, paths) for member in list_members(path)}
    matches = members | {path for path in paths if not _is_archive(path)}

    def has_file(path: str) -> bool:
        return path in matches or (not split_member_path(path)[1] and is_file(path))

    parts: set[tuple[str, ...]] = set()
    reasons = {}
    for path in sorted(matches):
        uncompressed_path, _ = split_compression_suffix(path)
        reasons[path] = "another copy of it is read"
        if path.endswith("/") and is_output_directory(path.removesuffix("/")):
            reasons[path] = "it contains the outputs of a work directory"
        elif path.endswith("/"):
            reasons[path] = "it is a directory, which only ** descends into"
        elif pair := find_aligned_pair(path, languages, has_file):
            parts.add(pair)
        elif get_format(path) == ".mo" and f"{uncompressed_path[:-3]}.po" in matches:
            reasons[path] = "it is compiled from the .po file of the same name"
        elif get_format(path) in BILINGUAL_FORMATS:
            stored_path = find_stored_file(uncompressed_path, matches.__contains__) or path
            if stored_path not in members and is_dropped_pairs_file(stored_path):
                reasons[path] = "it lists the pairs that Backwords dropped"
            else:
                parts.add((stored_path,))
        elif not get_prefix(path, languages):
            reasons[path] = f"its name is not that of a corpus in {' and '.join(languages)}"
        elif _names_other_languages(path, languages):
            reasons[path] = "its name specifies another language pair"
        else:
            raise _create_missing_side_error(path, languages)
    read_paths = {path for part in parts for path in part}
    unread_files = {path: reason for path, reason in reasons.items() if path not in read_paths}
    return CorpusFiles(parts=sorted(parts), unread_files=unread_files, is_collection=True)


def _is_archive(path: str) -> bool:
    return path.lower().endswith(".zip")


def _names_other_languages(path: str, languages: tuple[str, str]) -> bool:
    # Babel is imported on first use, so that importing this module is fast.
    from backwords.components.corpora.language_tags import detect_direction, infer_language_pair

    language_pair = infer_language_pair(path, languages)
    return language_pair is not None and not detect_direction(*language_pair, languages)


def _create_missing_side_error(path: str, languages: tuple[str, str]) -> InputError:
    is_source = split_compression_suffix(path)[0].endswith(f".{languages[0]}")
    missing_language = languages[1] if is_source else languages[0]
    return InputError(
        f"{get_prefix(path, languages)}.{missing_language} is missing, and has no compressed copy. "
        f"It must contain the translation of each line of {path}."
    )


def _split_glob(pattern: str) -> tuple[str, list[str]]:
    """Return the directory in which `pattern` starts, and its remaining components."""
    directory = pattern.rstrip("/")
    components: list[str] = []
    # A `[` in the name of an existing directory is not a wildcard.
    while has_magic(directory) and not is_directory(directory):
        directory, name_pattern = posixpath.split(directory)
        components.insert(0, name_pattern)
    return directory, [*components, "**"] if pattern.endswith("/") else components


def _glob_files(directory: str, components: list[str], languages: tuple[str, str]) -> list[str]:
    """Return the files below `directory` whose path or prefix matches the glob `components`."""
    if components[-1] == "**":
        components = [*components, "*"]
    *directory_patterns, name_pattern = components
    directories = [directory]
    for pattern in directory_patterns:
        directories = [
            match for parent in directories for match in _match_directories(parent, pattern)
        ]
    is_recursive = directory_patterns[-1:] == ["**"]
    paths = []
    for parent in directories:
        for name in _list_visible_names(parent):
            forms = filter(None, (name, get_prefix(name, languages)))
            if not any(fnmatchcase(form, name_pattern) for form in forms):
                continue
            path = posixpath.join(parent, name)
            if is_file(path):
                paths.append(path)
            elif not is_recursive or is_output_directory(path):
                paths.append(f"{path}/")  # A matching directory is reported as unread.
    return paths


def _match_directories(parent: str, pattern: str) -> list[str]:
    if pattern == "**":
        return list(_walk_directories(parent, visited=set()))
    paths = [
        posixpath.join(parent, name)
        for name in _list_visible_names(parent)
        if name == pattern or fnmatchcase(name, pattern)
    ]
    return [path for path in paths if not is_output_directory(path)]


def _walk_directories(directory: str, visited: set[str]) -> Iterator[str]:
    """Yield `directory` and those below it. `visited` prevents a cycle of symbolic links."""
    real_path = os.path.realpath(directory)
    if real_path in visited or not is_directory(directory or "."):
        return
    visited.add(real_path)
    yield directory
    for subdirectory in _match_directories(directory, "*"):
        yield from _walk_directories(subdirectory, visited)


def _list_visible_names(directory: str) -> list[str]:
    """Return the sorted names in `directory`, except for hidden files and Excel's lock files."""
    with convert_read_errors(directory):
        names = list_directory(directory or ".")
    return [name for name in names if not name.startswith((".", "~$"))]


def _describe_missing_corpus(
    corpus: str, languages: tuple[str, str], unread_paths: list[str]
) -> str:
    usage = (
        f"A corpus is a prefix (data/train for data/train.{languages[0]} and "
        f"data/train.{languages[1]}), a file ({', '.join(BILINGUAL_FORMATS)}), a directory or "
        f".zip file of these, a glob, or one of {', '.join(sorted(NAMED_CORPORA))}."
    )
    if unread_paths:
        hint = f" (unsupported files: {', '.join(unread_paths[:MAX_SUGGESTED_NAMES])})"
    elif is_file(corpus) and not _is_archive(corpus):
        return f"{corpus} does not have a supported file extension. {usage}"
    else:
        directory, corpus_name = posixpath.split(corpus)
        names = [
            name
            for name in _list_visible_names(directory)
            if name != corpus_name and name.lower().startswith(corpus_name.lower())
        ]
        hint = f" (similar names: {', '.join(names[:MAX_SUGGESTED_NAMES])})" if names else ""
    return f"No {'-'.join(languages)} corpus is at {corpus}{hint}. {usage}"
