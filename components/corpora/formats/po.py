"""Reads gettext PO files, one entry at a time."""

import codecs
import gettext
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from babel.messages import Catalog, Message
from babel.messages.pofile import PoFileError, PoFileParser

from backwords.components.corpora.language_tags import (
    Direction,
    detect_direction,
    get_primary_subtag,
    infer_target_language,
    load_language_names,
    normalize_name,
    parse_subtags,
)
from backwords.components.corpora.records import ByteRange, CorpusEntry, OtherLanguagesError
from backwords.components.corpora.streams import (
    MAX_CORPUS_LINE_BYTES,
    decode_line_batches,
    read_chunks,
)
from backwords.trainer.utils.errors import InputError

# Babel strips the first and last characters of a string without checking that they are quotes.
STRING_LINE_PATTERN = re.compile(r'(msg\w+(?:\[\d+\])?)?\s*("(?:[^"\\]|\\.)*")?')
CHARSET_DECLARATION_PATTERN = re.compile(
    rb'^(?:msgstr\s*)?"[^\n]*?Content-Type:[^\n]*?charset=([\w.:-]+)', re.MULTILINE
)
# This also matches an escaped backslash, so that digits after it are not read as an escape.
ESCAPED_BYTES_PATTERN = re.compile(r"\\\\|((?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{2})+)")


class _MessageCollector(Catalog):
    """Collects unmodified messages from Babel's parser. A `Catalog` would merge and retain them."""

    num_plurals = 6  # the maximum of any language

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[Message] = []

    def __setitem__(self, key: Any, message: Message) -> None:
        self.messages.append(message)


def read_po(path: str, languages: tuple[str, str], encoding: str) -> Iterator[CorpusEntry]:
    """Return the entries of the PO file `path`, in the direction of `languages`.

    `encoding` applies only if the file's header does not declare a usable charset.
    """
    messages = _read_messages(path, _detect_encoding(path, encoding))
    return extract_catalog_entries(messages, path, languages)


def extract_catalog_entries(
    messages: Iterable[Message | None], path: str, languages: tuple[str, str]
) -> Iterator[CorpusEntry]:
    """Yield the entries for the `messages` of `path`, in the direction of `languages`.

    None stands for an obsolete message.
    """
    header: dict[str, str] = {}
    direction = None
    for message in messages:
        if message is None:
            yield "obsolete"
        elif not message.id and (message.context is not None or not message.string):
            yield "no original"
        elif not message.id:
            header = _parse_header(message)
            direction = None
        else:
            direction = direction or _detect_file_direction(header, path, languages)
            for entry in _extract_entries(message, header.get("plural-forms", "")):
                if isinstance(entry, str) or direction is Direction.FORWARD:
                    yield entry
                else:
                    yield entry[1], entry[0]


def _parse_header(message: Message) -> dict[str, str]:
    fields = (line.partition(":") for line in str(message.string).split("\n"))
    return {key.strip().lower(): value.strip() for key, _, value in fields}


def _extract_entries(message: Message, plural_rule: str) -> list[CorpusEntry]:
    """Return the (original, translation) pairs of `message`, or the reasons for skipping them."""
    originals = [message.id] if isinstance(message.id, str) else list(message.id)
    if isinstance(message.string, tuple | list):
        if declaration := re.search(r"nplurals\s*=\s*([1-6])", plural_rule):
            form_count = int(declaration[1])
        else:
            form_count = max(2, sum(map(bool, message.string)))
        forms = list(message.string[:form_count])
    else:
        forms = [message.string or ""]
    if not all(forms):
        return ["untranslated"]
    if message.fuzzy:
        return ["fuzzy"]
    if len(forms) == 1:  # A single form applies to every number, so it matches the plural.
        return [(originals[-1], forms[0])]
    if len(forms) == 2:
        return list(zip(originals, forms, strict=False))
    singular_index, plural_index = _evaluate_plural_rule(plural_rule)
    are_indices_valid = {singular_index, plural_index} <= set(range(len(forms)))
    if singular_index == plural_index or not are_indices_valid:
        return ["several plural forms"]
    pairs = [(originals[0], forms[singular_index]), (originals[-1], forms[plural_index])]
    # The Russian form for 1 also applies to 21, so it has a placeholder where `One file` has none.
    return [
        pair if _has_equal_placeholder_counts(*pair) else "several plural forms" for pair in pairs
    ]


def _has_equal_placeholder_counts(original: str, translation: str) -> bool:
    return all(original.count(marker) == translation.count(marker) for marker in "%{")


@lru_cache(maxsize=16)
def _evaluate_plural_rule(plural_rule: str) -> tuple[int, int]:
    """Return the form indices for 1 and for 100, which is beyond any dual form.

    The two indices are equal if `plural_rule` is missing or invalid.
    """
    expression = re.search(r"plural\s*=([^;]+)", plural_rule)
    try:
        get_form_index = gettext.c2py(expression[1].strip() if expression else "0")
        return get_form_index(1), get_form_index(100)
    except (ValueError, ArithmeticError, SyntaxError):
        return 0, 0


def _detect_file_direction(
    header: dict[str, str], path: str, languages: tuple[str, str]
) -> Direction:
    def get_header_tag(field: str) -> str:
        value = header.get(field, "")
        return load_language_names(languages).get(normalize_name(value), value)

    return detect_catalog_direction(
        source_tag=get_header_tag("x-source-language"),
        target_tag=get_header_tag("language"),
        path=path,
        languages=languages,
    )


def detect_catalog_direction(
    *, source_tag: str, target_tag: str, path: str, languages: tuple[str, str]
) -> Direction:
    """Return the direction of the message catalog `path` relative to `languages`.

    `source_tag` and `target_tag` are what the catalog declares, and may be empty. A catalog in
    other languages raises `OtherLanguagesError`.
    """
    if get_primary_subtag(source_tag) in ("c", "posix"):
        source_tag = "en"
    target_tag = (
        target_tag
        or infer_target_language(path, languages, source_tag or "en")
        or infer_target_language(path, languages, source_tag)
        or ""
    )
    # By gettext convention the originals are in American English, unless the translations are.
    if not source_tag and parse_subtags(target_tag)[:2] not in (("en",), ("en", "us")):
        source_tag = "en"
    if direction := detect_direction(source_tag, target_tag, languages):
        return direction
    raise OtherLanguagesError(
        f"{path} translates {source_tag or 'another language'} to "
        f"{target_tag or 'another language'}, not between {languages[0]} and {languages[1]}. "
        "Check the language pair, or declare the languages in the file: Language and "
        "X-Source-Language in gettext, language and sourcelanguage in Qt. An undeclared target "
        "language is inferred from the path."
    )


def _read_messages(path: str, encoding: str) -> Iterator[Message | None]:
    """Yield each message of `path`, or None for an obsolete message."""
    entry_lines: list[str] = []
    has_msgstr = False
    entry_length = 0
    line_number = 0

    def parse_entry(last_line_number: int) -> list[Message]:
        return _parse_entry(entry_lines, encoding, f"{path}, line {last_line_number}")

    lines = chain.from_iterable(decode_line_batches(ByteRange(path), encoding))
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if has_msgstr and line.startswith(("#", "msgctxt", "msgid")):
            yield from parse_entry(line_number - 1)
            entry_lines.clear()
            has_msgstr = False
            entry_length = 0
        if line.startswith("#~"):
            entry_lines.clear()  # The preceding flags belong to the obsolete message.
            if re.match(r"#~\s*msgid\s", line):
                yield None
        elif line.startswith("#,"):
            entry_lines.append(line)
        elif line and not line.startswith("#"):
            match = STRING_LINE_PATTERN.fullmatch(line)
            if not match:
                raise _create_syntax_error(
                    f"{path}, line {line_number}", f"{line[:60]!r} is not one quoted string"
                )
            keyword = match[1] or ""
            string = match[2] or '""'  # The string of a keyword may start on the next line.
            entry_lines.append(f"{keyword} {string}".lstrip())
            has_msgstr = has_msgstr or line.startswith("msgstr")
        entry_length = entry_length + len(line) if entry_lines else 0
        if entry_length > MAX_CORPUS_LINE_BYTES:
            raise _create_syntax_error(
                f"{path}, line {line_number}",
                f"an entry of over {MAX_CORPUS_LINE_BYTES:,} characters",
            )
    yield from parse_entry(line_number)


def _parse_entry(entry_lines: list[str], encoding: str, location: str) -> list[Message]:
    collector = _MessageCollector()
    try:
        parser = PoFileParser(collector, abort_invalid=True)
        parser.parse(_decode_byte_escapes(entry_lines, encoding))
    except UnicodeError as error:
        raise _create_syntax_error(location, f"escaped bytes that are not {encoding}") from error
    except (PoFileError, ValueError) as error:
        raise _create_syntax_error(
            location, "an entry with a missing or unknown keyword"
        ) from error
    if entry_lines and not collector.messages:
        raise _create_syntax_error(location, "an entry with no msgid")
    return collector.messages


def _create_syntax_error(location: str, cause: str) -> InputError:
    return InputError(
        f"{location}, cannot be read as gettext: {cause}. "
        "Fix that entry; `msgfmt --check` lists all syntax errors."
    )


def _detect_encoding(path: str, default_encoding: str) -> str:
    """Return the charset in the header of `path`, unless the first chunk contradicts it."""
    first_chunk = next(read_chunks(ByteRange(path)), b"")
    declaration = CHARSET_DECLARATION_PATTERN.search(first_chunk)
    if not declaration:
        return default_encoding
    candidates = [declaration[1].decode()]
    if not first_chunk.isascii():
        # Editors save as UTF-8 without updating the header, and other encodings are invalid UTF-8.
        candidates.insert(0, "utf-8")
    for encoding in candidates:
        with suppress(LookupError, UnicodeError):  # A template declares the charset `CHARSET`.
            is_ascii_compatible = declaration[0].decode(encoding).isascii()
            if is_ascii_compatible and codecs.lookup(encoding).name != "ascii":
                codecs.getincrementaldecoder(encoding)().decode(first_chunk)
                return encoding
    return default_encoding


def _decode_byte_escapes(entry_lines: list[str], encoding: str) -> list[str]:
    """Return `entry_lines` with `\\303\\251` decoded to `é`. Babel decodes the other escapes."""

    def decode_match(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        raw_bytes = match[1].encode().decode("unicode_escape").encode("latin-1")
        text = raw_bytes.decode(encoding)
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")

    if not entry_lines:
        return []
    # Join continuation lines, because the bytes of one character may span two lines.
    entry = "\n".join(entry_lines).replace('"\n"', "")
    return ESCAPED_BYTES_PATTERN.sub(decode_match, entry).split("\n")
