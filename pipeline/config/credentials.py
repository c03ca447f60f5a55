"""Parses the metadata database URL, and keeps passwords out of messages."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from backwords.trainer.utils.errors import InputError

MYSQL_PORT = 3306
MASK = "***"
PASSWORD_VARIABLE = "BACKWORDS_METADATA_PASSWORD"
# The value is never quoted: in a malformed URL, any part may be the password.
INVALID_URL_MESSAGE = (
    "`metadata.url` must have the form mysql://USER@HOST:PORT/DATABASE. Its value is not shown, "
    f"since it may contain a password. Put the password in {PASSWORD_VARIABLE}, or "
    "percent-encode it."
)

# A password may contain "/", "@" and spaces. `pathlib` collapses the "//" after the scheme.
_URL_PASSWORD_PATTERN = re.compile(r"(\w:/+[^\s:/@]*:).*@")
_SCHEMELESS_PASSWORD_PATTERN = re.compile(r"(\w:)(?!/)\S+@")


class DatabaseUrl(NamedTuple):
    """The fields of ML Metadata's MySQL connection config."""

    host: str
    port: int
    database: str
    user: str
    password: str

    def __repr__(self) -> str:
        return f"mysql://{self.user}@{self.host}:{self.port}/{self.database}"


def parse_database_url(url: str) -> DatabaseUrl:
    """Return the percent-decoded fields of `url`, or raise an InputError that omits `url`."""
    try:
        parts = urlsplit(url)
        port = parts.port or MYSQL_PORT
    except ValueError:
        raise InputError(INVALID_URL_MESSAGE) from None
    # An unescaped "?" or "#" in the password ends the authority there, and leaves no path.
    if not parts.hostname or not parts.path:
        raise InputError(INVALID_URL_MESSAGE)
    return DatabaseUrl(
        host=parts.hostname,
        port=port,
        database=parts.path.lstrip("/"),
        user=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
    )


def redact_passwords(text: str) -> str:
    """Return `text` with the password of each USER:PASSWORD@HOST replaced by a mask."""
    for pattern in (_URL_PASSWORD_PATTERN, _SCHEMELESS_PASSWORD_PATTERN):
        text = pattern.sub(rf"\1{MASK}@", text)
    return text


def redact_key(key: str) -> str:
    """Return `key` up to its first invalid character, after which a value may follow."""
    return re.sub(r"[^\w.-].*", "...", key, flags=re.DOTALL)
