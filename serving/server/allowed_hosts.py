"""Validates Host and Origin headers, against DNS rebinding and cross-site requests."""

import re
from collections.abc import Iterable

from aiohttp import web
from grpc import StatusCode

from backwords.serving.protocol import is_loopback_host
from backwords.serving.server.errors import RequestError
from backwords.trainer.utils.errors import InputError

# A host name, an IPv4 address or a bracketed IPv6 address, and an optional port.
_AUTHORITY = re.compile(r"(?:(?P<name>[\w.-]+)|\[(?P<ipv6>[0-9a-f:.]+)\])(?::\d+)?", re.ASCII)


def parse_allowed_hosts(values: Iterable[str]) -> set[str]:
    """Return the normalized host names in the `values` of `--allowed-host`, without ports."""
    names = set()
    for value in values:
        name = _parse_host(value) or _parse_host(f"[{value}]")
        if name is None:
            raise InputError(
                f"--allowed-host {value!r} is not a host name. "
                "Give a name such as mt.example.org, without a scheme, path or wildcard."
            )
        names.add(name)
    return names


def validate_headers(request: web.Request, allowed_hosts: set[str]) -> None:
    """Raise `RequestError` if the Host or Origin of `request` names a foreign host.

    Loopback, the address that the client connected to, and `allowed_hosts` are accepted on any
    port. So is a missing header: a browser always sends Host, and Origin with a cross-site POST.
    """
    local_address = request.get_extra_info("sockname", [None])[0]
    for header in ("Host", "Origin"):
        for value in request.headers.getall(header, []):
            name = _parse_host(value if header == "Host" else value.partition("://")[2])
            if name and (name in allowed_hosts or name == local_address or is_loopback_host(name)):
                continue
            remedy = f" To accept it, start the server with --allowed-host {name}." if name else ""
            message = f"The {header} header {value!r} is not allowed.{remedy}"
            raise RequestError(message, StatusCode.PERMISSION_DENIED)


def _parse_host(authority: str) -> str | None:
    match = _AUTHORITY.fullmatch(authority.lower())
    if match is None:
        return None
    return match["ipv6"] or match["name"].removesuffix(".")
