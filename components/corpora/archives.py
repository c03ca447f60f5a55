"""Lists and opens the members of ZIP archives, within limits on their expanded size.

The path of a member is that of its archive, a slash, and its name: `en-fr.zip/train.en`.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from backwords.trainer.utils.errors import InputError
from backwords.trainer.utils.file_io import get_file_size, is_file, open_for_reading

MAX_MEMBER_COUNT = 10_000
# Text compresses by a factor of about 3, and translation memories and workbooks by 5 to 30.
MAX_COMPRESSION_RATIO = 200
# `zipfile` decompresses the other methods without a bound on memory, or not at all.
SUPPORTED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
ENCRYPTED_FLAG = 0x1
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


class ExpansionLimit(NamedTuple):
    """The limits on the decompressed size of a file."""

    max_bytes: int
    ratio_threshold_bytes: int  # the size above which `MAX_COMPRESSION_RATIO` applies
    remedy: str


ARCHIVE_LIMIT = ExpansionLimit(
    max_bytes=1 << 40,
    ratio_threshold_bytes=64 << 20,
    remedy="If you trust the archive, extract it and pass the directory.",
)


def split_member_path(path: str) -> tuple[str, str]:
    """Return the file that stores `path`, and the member's name, which is empty for other files."""
    for match in re.finditer(r"\.zip(?=/)", path, re.IGNORECASE):
        if is_file(path[: match.end()]):
            return path[: match.end()], path[match.end() + 1 :]
    return path, ""


def list_members(archive_path: str) -> list[str]:
    """Return the sorted paths of the files in `archive_path`, except for hidden files."""
    with _open_archive(archive_path) as archive:
        validate_archive(archive, archive_path, ARCHIVE_LIMIT)
        return sorted(
            f"{archive_path}/{name}"
            for name in set(archive.namelist())
            if not name.endswith("/") and not re.search(r"(^|/)\.(?!/)", name)
        )


@contextmanager
def open_file_or_member(path: str) -> Iterator[IO[bytes]]:
    """Yield the file or archive member `path` as a seekable binary stream."""
    stored_path, member_name = split_member_path(path)
    if not member_name:
        with open_for_reading(path) as file:
            yield file
        return
    with _open_archive(stored_path) as archive, archive.open(member_name) as member:
        yield member


def validate_archive(archive: zipfile.ZipFile, path: str, limit: ExpansionLimit) -> None:
    """Raise `InputError` if `archive`, at `path`, exceeds `limit` or cannot be decompressed.

    The declared sizes suffice, because `zipfile` returns no more data than a member declares.
    """
    members = archive.infolist()
    if len(members) > MAX_MEMBER_COUNT:
        raise InputError(
            f"{path} has {len(members):,} members, and the limit is {MAX_MEMBER_COUNT:,}. "
            f"{limit.remedy}"
        )
    validate_expanded_size(path, sum(member.file_size for member in members), limit)
    for member in members:
        if member.flag_bits & ENCRYPTED_FLAG or member.compress_type not in SUPPORTED_METHODS:
            raise InputError(
                f"{path} has a member, {member.filename}, that is encrypted or is compressed with "
                f"a method other than Deflate. {limit.remedy}"
            )


def validate_expanded_size(path: str, expanded_bytes: int, limit: ExpansionLimit) -> None:
    """Raise `InputError` if `expanded_bytes`, the decompressed size of `path`, exceeds `limit`."""
    stored_bytes = get_file_size(split_member_path(path)[0])
    if expanded_bytes > limit.max_bytes:
        description = f"{limit.max_bytes:,} bytes"
    elif expanded_bytes > max(limit.ratio_threshold_bytes, MAX_COMPRESSION_RATIO * stored_bytes):
        description = f"{MAX_COMPRESSION_RATIO} times its size"
    else:
        return
    raise InputError(
        f"{path} expands to {expanded_bytes:,} bytes, and the limit is {description}. "
        f"{limit.remedy}"
    )


@contextmanager
def _open_archive(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with open_for_reading(path) as file, zipfile.ZipFile(file) as archive:
            yield archive
    except ZIP_ERRORS as error:
        raise InputError(
            f"{path} is truncated, corrupt or not a .zip file ({error}). Copy or download it again."
        ) from error
