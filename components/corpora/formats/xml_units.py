"""Streams the translation units of an XML file, and extracts their text."""

import html
import re
import sys
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, TypeAlias

from lxml import etree

from backwords.components.corpora.archives import MAX_COMPRESSION_RATIO, split_member_path
from backwords.components.corpora.records import ByteRange
from backwords.components.corpora.streams import read_chunks
from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import get_file_size

Element: TypeAlias = etree._Element

XML_CHUNK_BYTES = 1 << 16
# Only the current unit is in memory, so this bounds memory use at any compression ratio.
MAX_UNIT_BYTES = 8 << 20
# Trados embeds the original document in Base64, by default if it has up to 20 MB.
MAX_EMBEDDED_FILE_BYTES = 160 << 20
MAX_FILE_BYTES = 1 << 40  # This bounds the running time.
PARSER_OPTIONS: dict[str, Any] = {
    "resolve_entities": "internal",
    "load_dtd": False,
    "no_network": True,
    "remove_comments": True,
    "remove_pis": True,
    "huge_tree": True,  # libxml2 would otherwise reject an embedded file of over 10 MB.
}
# A reference to a control character that XML forbids. The NUL bytes are those of UTF-16.
CONTROL_REFERENCE_PATTERN = re.compile(
    rb"&\0?#\0?(?:x\0?(?:0\0?){0,6}(?:1\0?)?[0-9a-fA-F]|(?:0\0?){0,6}(?:[12]\0?\d|3\0?[01]|\d))\0?;"
)
MAX_REFERENCE_BYTES = 32
MAX_INLINE_DEPTH = 256  # `huge_tree` allows a depth that exceeds Python's recursion limit.

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These inline elements contain the markup of the original document, not text.
MARKUP_ELEMENTS = {"bpt", "ept", "it", "ut"}
PLACEHOLDER_ELEMENTS = ("ph", "x")
VARIABLE_PATTERN = re.compile(
    r"""%(\d+\$|\(\w+\))?[-+#]?\d*(\.\d+)?l{0,2}[a-zA-Z@]  # %s, %1$d, %(name)s
    | %\d+ | %\w+%
    | [$%]?\{([\w.]+(:[^{}]*)?)?\}  # {0}, {name}, ${HOME}; not RTF's {\line}
    | \{\{[^{}]+\}\}""",
    re.VERBOSE,
)
ENTITY_PATTERN = re.compile(r"&#?\w{1,10};")


def read_root_name(path: str) -> str:
    """Return the local name of the root element of the XML file `path`, or raise `InputError`."""
    parser = etree.XMLPullParser(events=["start"], **PARSER_OPTIONS)
    for chunk in chain(islice(_read_xml_chunks(path), MAX_UNIT_BYTES // XML_CHUNK_BYTES), [b""]):
        _feed_parser(parser, chunk, path)
        for _, root in parser.read_events():
            return get_local_name(root)
    return ""


def read_units(path: str, root_name: str, unit_names: tuple[str, ...]) -> Iterator[Element]:
    """Yield each element of the XML file `path` that has one of `unit_names`, in any namespace.

    An element is valid only until the next one is requested. Invalid XML, or a root element other
    than `root_name`, raises `InputError`.
    """
    if (actual_root_name := read_root_name(path)) != root_name:
        raise InputError(
            f"{path} is not {root_name.upper()}: its root element is <{actual_root_name}>. "
            "Rename it with the extension of its format."
        )
    tags = [f"{{*}}{name}" for name in (*unit_names, "internal-file")]
    parser = etree.XMLPullParser(events=["start", "end"], tag=tags, **PARSER_OPTIONS)
    unit_bytes = 0
    embedded_file = None  # the open <internal-file>, if any
    for chunk in chain(_read_xml_chunks(path), [b""]):
        is_embedded_text = embedded_file is not None and len(embedded_file) == 0
        max_bytes = MAX_EMBEDDED_FILE_BYTES if is_embedded_text else MAX_UNIT_BYTES
        if unit_bytes > max_bytes:
            raise InputError(
                f"{path} contains over {max_bytes:,} bytes of XML in which no "
                f"<{unit_names[0]}> ends. Export it again by sentence, without embedded files."
            )
        unit_bytes += len(chunk)
        _feed_parser(parser, chunk, path)
        for event, element in parser.read_events():
            if element.tag.endswith("internal-file"):
                embedded_file = element if event == "start" else None
            elif event == "end":
                yield element
            if event == "end":
                unit_bytes = 0
                _free_parsed_elements(element)


def parse_placeholder_code(code: str) -> str:
    """Return the variable (`%s`) or escaped character (`&#39;`) in `code`, or an empty string."""
    if ENTITY_PATTERN.fullmatch(code):
        return html.unescape(code)
    return code if VARIABLE_PATTERN.fullmatch(code.strip()) else ""


def get_placeholder_text(placeholder: Element) -> str:
    """Return the variable or character that `placeholder` represents, or an empty string."""
    codes = (*map(placeholder.get, ("equiv-text", "equiv", "disp")), placeholder.text)
    return next(filter(None, map(parse_placeholder_code, filter(None, codes))), "")


def extract_text_pair(
    source: Element, target: Element, get_text: Callable[[Element], str] = get_placeholder_text
) -> tuple[str, str]:
    """Return the text of `source` and `target` without inline tags, but with their variables.

    `get_text` returns the text that a placeholder element represents.
    """
    if not len(source) and not len(target):
        return source.text or "", target.text or ""
    # Often only the source contains the text of a variable, and the target refers to it by id.
    texts_by_id = {
        placeholder_id: text
        for placeholder in source.iter(*(f"{{*}}{name}" for name in PLACEHOLDER_ELEMENTS))
        if (placeholder_id := placeholder.get("id")) and (text := get_text(placeholder))
    }

    def get_target_text(placeholder: Element) -> str:
        return get_text(placeholder) or texts_by_id.get(placeholder.get("id", ""), "")

    return _extract_text(source, get_text), _extract_text(target, get_target_text)


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return str(element.tag).rpartition("}")[2]


def _feed_parser(parser: etree.XMLPullParser, chunk: bytes, path: str) -> None:
    """Pass `chunk` of `path` to `parser`. An empty chunk ends the document."""
    try:
        parser.feed(chunk)
        if not chunk:
            parser.close()
    except etree.XMLSyntaxError as error:
        raise InputError(_describe_syntax_error(path, error)) from error


def _read_xml_chunks(path: str) -> Iterator[bytes]:
    """Yield the non-empty chunks of `path`, with references to control characters replaced."""
    stored_path, member_name = split_member_path(path)
    stored_bytes = 0 if member_name else get_file_size(stored_path)
    decompressed_bytes = 0
    remainder = b""
    for chunk in read_chunks(ByteRange(path), XML_CHUNK_BYTES, MAX_COMPRESSION_RATIO):
        decompressed_bytes += len(chunk)
        if max(stored_bytes, decompressed_bytes) > MAX_FILE_BYTES:
            raise InputError(
                f"{path} contains over {MAX_FILE_BYTES:,} bytes of XML. Export it in several files."
            )
        content = CONTROL_REFERENCE_PATTERN.sub(_replace_control_reference, remainder + chunk)
        # The last bytes may start a reference that the next chunk completes.
        remainder = content[-MAX_REFERENCE_BYTES:]
        if len(content) > MAX_REFERENCE_BYTES:
            yield content[:-MAX_REFERENCE_BYTES]
    if remainder:
        yield remainder


def _replace_control_reference(match: re.Match[bytes]) -> bytes:
    """Return a reference to a tab, of the same length and encoding, unless `match` is valid.

    Trados exports the manual line breaks of Word as `&#xB;`, which no XML parser accepts.
    """
    digits = match[0].replace(b"\0", b"")[2:-1]
    code_point = int(digits[1:], 16) if digits.startswith(b"x") else int(digits)
    if chr(code_point) in "\t\n\r":
        return match[0]
    leading_bytes, _, trailing_bytes = re.sub(rb"[0-9a-fA-F]", b"0", match[0]).rpartition(b"0")
    return leading_bytes + b"9" + trailing_bytes


def _free_parsed_elements(unit: Element) -> None:
    """Clear `unit`, and remove the preceding siblings of `unit` and of its ancestors."""
    unit.clear(keep_tail=True)
    element = unit
    while (parent := element.getparent()) is not None:
        while element.getprevious() is not None:
            del parent[0]
        element = parent


def _describe_syntax_error(path: str, error: etree.XMLSyntaxError) -> str:
    cause = " ".join(error.msg.split())
    if character := re.search(r"(?:Char value|Char) (0x[0-9A-F]+|\d+)", cause):
        remedy = f"XML does not allow the character U+{int(character[1], 0):04X}: delete it."
    elif "encoding" in cause.lower():
        remedy = (
            "XML is read in the encoding that its first line declares, regardless of "
            "data.encoding: correct that line."
        )
    elif "entity" in cause.lower():
        remedy = (
            "Replace each entity with its text, and write & as &amp;. External entities are never "
            "loaded, and internal entities may not multiply the size of the file."
        )
    else:
        remedy = "It may be truncated: export it again, or fix that line."
    return f"{path} cannot be read as XML ({cause}). {remedy}"


def _extract_text(element: Element, get_text: Callable[[Element], str], depth: int = 0) -> str:
    text = element.text or ""
    for child in element:
        name = get_local_name(child)
        tail = child.tail or ""
        if name in PLACEHOLDER_ELEMENTS:
            if variable := get_text(child):
                text += variable
            elif text[-1:].strip() and tail[:1].isalnum():
                text += " "  # The placeholder is often a line break or a tab between two words.
        elif name == "cp":
            text += _decode_code_point(child.get("hex", ""))
        elif name == "byte":  # Qt's notation for a control character
            text += " "
        elif name not in MARKUP_ELEMENTS and not _is_deleted(child) and depth < MAX_INLINE_DEPTH:
            text += _extract_text(child, get_text, depth + 1)
        text += tail
    return text


def _is_deleted(element: Element) -> bool:
    """Return whether `element` is a tracked deletion of Trados or memoQ."""
    return element.get("mtype") == "x-sdl-deleted" or element.get("{MQXliff}tctype") == "del"


def _decode_code_point(hex_digits: str) -> str:
    """Return the character `hex_digits`, or an empty string if it is not a Unicode scalar value.

    XLIFF 2 uses `<cp hex="...">` for characters that XML forbids.
    """
    try:
        code_point = int(hex_digits, 16)
    except ValueError:
        return ""
    is_scalar_value = 0 <= code_point < 0xD800 or 0xE000 <= code_point <= sys.maxunicode
    return chr(code_point) if is_scalar_value else ""
