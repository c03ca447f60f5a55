"""Downloads files with caching, retries, resumption and checksums, and extracts archives."""

import gzip
import hashlib
import os
import posixpath
import re
import shutil
import sys
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

import platformdirs
import requests
import tenacity
from filelock import FileLock
from tqdm import tqdm

from backwords.components.corpora.formats.line_aligned import SGML_SEGMENT_REGEX
from backwords.trainer.utils.errors import InputError

MAX_ATTEMPTS = 6
INITIAL_BACKOFF_SECONDS = 2.0
TIMEOUT_SECONDS = 60
DOWNLOAD_CHUNK_BYTES = 1 << 16
SGML_SEGMENT_PATTERN = re.compile(SGML_SEGMENT_REGEX.encode())


def get_cache_path(url: str, checksum: str) -> Path:
    """Return the cache path of the file at `url`, whose `checksum` is `ALGORITHM:DIGEST`.

    The directory is named after the digest, so a different file with the same name is never reused.
    """
    cache_directory = os.environ.get("BACKWORDS_CACHE") or platformdirs.user_cache_dir("backwords")
    file_name = url.rpartition("/")[2]
    digest = _get_expected_checksum(file_name, checksum).partition(":")[2]
    return Path(cache_directory).expanduser().absolute() / digest[:16] / file_name


def download_file(url: str, checksum: str) -> Path:
    """Return the cache path of `url`, downloading it and verifying `checksum` if it is absent."""
    path = get_cache_path(url, checksum)
    # Only a verified file is renamed to `path`, which avoids hashing gigabytes on every run.
    if path.exists():
        return path
    if mirror := os.environ.get("BACKWORDS_MIRROR"):
        url = mirror.rstrip("/") + urlsplit(url).path
    expected_checksum = _get_expected_checksum(path.name, checksum)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():  # The previous holder of the lock may have downloaded it.
                _download_and_verify(url, path, expected_checksum)
    except requests.RequestException as error:
        raise InputError(
            f"{url} could not be downloaded ({error}). Run the command again to resume, or set "
            "BACKWORDS_MIRROR to a server that has a copy."
        ) from error
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error}). Free disk space, or set BACKWORDS_CACHE to "
            "another directory."
        ) from error
    return path


def get_extracted_path(archive_path: Path, member: str) -> Path:
    """Return the path to which `extract_members` writes `member` of `archive_path`."""
    file_name = posixpath.basename(member).removesuffix(".gz").removesuffix(".sgm")
    return archive_path.with_name(file_name)


def extract_members(archive_path: Path, members: Sequence[str]) -> None:
    """Extract only `members` of the tar file `archive_path` to its directory, as plain text.

    The output paths are derived from `members`, so the archive cannot influence them.
    """
    try:
        with FileLock(f"{archive_path}.lock"), tarfile.open(archive_path) as archive:
            missing_members = {
                member
                for member in members
                if not get_extracted_path(archive_path, member).exists()
            }
            while missing_members and (entry := archive.next()):
                member = entry.name.removeprefix("./")
                is_requested_file = member in missing_members and entry.isfile()
                if is_requested_file and (content := archive.extractfile(entry)):
                    _write_member(content, member, get_extracted_path(archive_path, member))
                    missing_members.remove(member)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{archive_path} is truncated or corrupt ({error}). Delete it and run the command "
            "again to download it."
        ) from error
    except OSError as error:
        raise InputError(
            f"{archive_path} cannot be extracted ({error}). Free disk space, or set "
            "BACKWORDS_CACHE to another directory."
        ) from error
    if missing_members:
        raise InputError(
            f"{archive_path} does not contain {min(missing_members)}. Delete it, and check that "
            "any BACKWORDS_MIRROR serves archives with the same layout as the published ones."
        )


def _get_expected_checksum(file_name: str, published_checksum: str) -> str:
    """Return the checksum of `file_name` in BACKWORDS_CHECKSUMS, or else `published_checksum`."""
    checksums_path = os.environ.get("BACKWORDS_CHECKSUMS")
    if not checksums_path:
        return published_checksum
    try:
        lines = Path(checksums_path).read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError as error:
        raise InputError(
            f"BACKWORDS_CHECKSUMS={checksums_path} cannot be read ({error.strerror}). "
            "Unset it, or set it to a file that contains the output of sha256sum."
        ) from error
    for line in lines:
        digest, _, listed_path = line.partition(" ")
        if Path(listed_path.lstrip(" *")).name == file_name:
            return f"sha256:{digest}"
    return published_checksum


def _get_partial_path(path: Path) -> Path:
    return path.with_name(path.name + ".part")


def _download_and_verify(url: str, path: Path, expected_checksum: str) -> None:
    print(f"Downloading {url} to {path}.", file=sys.stderr)
    partial_path = _get_partial_path(path)
    call_with_retries = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient_error),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=INITIAL_BACKOFF_SECONDS),
        reraise=True,
    )
    call_with_retries(_resume_download, url, partial_path)

    algorithm, _, expected_digest = expected_checksum.partition(":")
    with partial_path.open("rb") as file:
        actual_digest = hashlib.file_digest(file, algorithm).hexdigest()
    if actual_digest != expected_digest.lower():
        partial_path.unlink()
        raise InputError(
            f"{url} does not have the checksum {expected_checksum}, and was discarded. Run the "
            "command again, or set BACKWORDS_MIRROR to a server that has an unmodified copy."
        )
    partial_path.replace(path)


def _is_transient_error(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in (408, 429) or error.response.status_code >= 500
    # The exceptions of requests that are also ValueErrors report an invalid URL or header.
    return isinstance(error, requests.RequestException) and not isinstance(error, ValueError)


def _resume_download(url: str, partial_path: Path) -> None:
    """Append the rest of `url` to `partial_path`, or restart if the server ignores `Range`."""
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    headers = {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if offset and response.status_code == requests.codes.range_not_satisfiable:
            return  # The file is already complete.
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            offset = 0
        remaining_bytes = int(response.headers.get("Content-Length", 0))
        progress_bar = tqdm(
            desc=partial_path.stem,
            initial=offset,
            total=offset + remaining_bytes if remaining_bytes else None,
            unit="B",
            unit_scale=True,
            disable=None,
        )
        with progress_bar, partial_path.open("ab" if offset else "wb") as file:
            for chunk in response.iter_content(DOWNLOAD_CHUNK_BYTES):
                progress_bar.update(file.write(chunk))


def _write_member(content: IO[bytes], member: str, output_path: Path) -> None:
    partial_path = _get_partial_path(output_path)
    with partial_path.open("wb") as file:
        if member.endswith(".sgm"):
            matches = filter(None, map(SGML_SEGMENT_PATTERN.fullmatch, content))
            file.writelines(match[1] + b"\n" for match in matches)
        elif member.endswith(".gz"):
            with gzip.open(content) as decompressed:
                shutil.copyfileobj(decompressed, file)
        else:
            shutil.copyfileobj(content, file)
    partial_path.replace(output_path)
