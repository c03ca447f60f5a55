"""Reads compiled gettext catalogs."""

import struct
from collections.abc import Iterator

import polib
from babel.messages import Message

from backwords.components.corpora.formats.po import extract_catalog_entries
from backwords.components.corpora.records import ByteRange, CorpusEntry
from backwords.components.corpora.streams import read_chunks
from backwords.trainer.utils.errors import InputError

MAX_MO_BYTES = 64 << 20  # The whole catalog is held in memory.
BYTE_ORDERS = {b"\xde\x12\x04\x95": "<", b"\x95\x04\x12\xde": ">"}  # by magic number


def read_mo(path: str, languages: tuple[str, str]) -> Iterator[CorpusEntry]:
    """Return the entries of the MO file `path`, in the direction of `languages`."""
    content = bytearray()
    for chunk in read_chunks(ByteRange(path)):
        content += chunk
        if len(content) > MAX_MO_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_MO_BYTES:,} bytes. Convert it to .po with `msgunfmt`."
            )
    try:
        _validate_string_tables(content)
        catalog = polib.mofile(bytes(content))
    except (OSError, ValueError, struct.error) as error:
        raise InputError(
            f"{path} cannot be read as a compiled gettext catalog ({error}). Compile it again with "
            "`msgfmt`, or pass its .po file."
        ) from error
    return extract_catalog_entries(_convert_messages(catalog), path, languages)


def _validate_string_tables(content: bytearray) -> None:
    """Raise `ValueError` for strings that polib would silently truncate, or copy many times."""
    byte_order = BYTE_ORDERS.get(bytes(content[:4]))
    if not byte_order:
        raise ValueError("it does not start with the format's magic number")
    string_count, *table_offsets = struct.unpack_from(f"{byte_order}3I", content, 8)
    total_length = 0
    for table_offset in table_offsets:
        for position in range(table_offset, table_offset + 8 * string_count, 8):
            length, offset = struct.unpack_from(f"{byte_order}2I", content, position)
            total_length += length
            if offset + length > len(content) or total_length > MAX_MO_BYTES:
                raise ValueError("its strings are larger than the file")


def _convert_messages(catalog: polib.MOFile) -> Iterator[Message]:
    yield Message("", "\n".join(f"{key}: {value}" for key, value in catalog.metadata.items()))
    for entry in catalog:
        if entry.msgid_plural:
            forms = [entry.msgstr_plural[index] for index in sorted(entry.msgstr_plural)]
            yield Message((entry.msgid, entry.msgid_plural), forms, context=entry.msgctxt)
        else:
            yield Message(entry.msgid, entry.msgstr, context=entry.msgctxt)
