"""What a server refuses before it reads a request: other sites' pages, and too many bytes."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Collection
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse

MOST_BYTES = 64 << 20  # Of one request.


class Guard:
    """A page of another site names that site as its origin, or else as the host, if it has pointed its name here.

    No site can do that with an address, so a server that is open to other machines may be called by any of its own.
    """

    def __init__(self, app: Any, host: str, allowed: Collection[str], advice: str) -> None:
        self.app = app
        self.advice = advice
        self.allowed = _host_names(allowed)
        address = _address(host)
        self.is_open = host != "localhost" and not (address and address.is_loopback)
        machine = socket.gethostname().lower()
        self.names = {"localhost", *self.allowed, *([host.lower(), machine, f"{machine}.local"] * self.is_open)}

    def refusal(self, host: str, origin: str | None) -> str | None:
        name = _name_in(f"//{host}")
        address = _address(name)
        if not (name and name in self.names) and not (address and (self.is_open or address.is_loopback)):
            return f"unida does not answer to this host name. {self.advice}"
        if origin is not None and origin.partition("://")[2] != host and _name_in(origin) not in self.allowed - {""}:
            return f"Pages of other sites may not use unida. {self.advice}"
        return None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = {name.decode("latin-1"): value.decode("latin-1").lower() for name, value in scope["headers"]}
        if refusal := self.refusal(headers.get("host", ""), headers.get("origin")):
            return await JSONResponse({"detail": refusal}, 403)(scope, receive, send)
        said = int(headers.get("content-length", 0))
        received = 0

        async def counted() -> Any:
            """It stops as soon as the request says, or turns out, to be too large."""
            nonlocal received
            message = {} if said > MOST_BYTES else await receive()
            received += len(message.get("body", b""))
            if max(said, received) > MOST_BYTES:
                raise HTTPException(413, f"A request may have {MOST_BYTES >> 20} MB. Send fewer or smaller images.")
            return message

        try:
            await self.app(scope, counted, send)
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # An answer may have begun.
                await JSONResponse({"detail": "unida is stopping."}, 503)(scope, receive, send)


def origins_of(allowed: Collection[str]) -> str:
    """A pattern for the origins of the pages of these hosts, at any port."""
    names = (f"[{name}]" if ":" in name else name for name in _host_names(allowed) if name)
    return rf"https?://({'|'.join(map(re.escape, names))})(:\d+)?"


def _host_names(given: Collection[str]) -> set[str]:
    return {_name_in(name if "//" in name else f"//{name}") for name in given}


def _name_in(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None
