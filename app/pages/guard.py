"""What a server refuses before it reads a request: other sites' pages, and too many bytes."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 64 << 20  # A larger request is refused, which bounds the memory that one can take.


class Guard:
    """ASGI middleware that refuses the requests of other sites' pages, and any request that is too large.

    Such a page names its site in the header Origin. Or it names it in Host, if the site has pointed its own name at
    this machine (DNS rebinding). No site can do that with an IP address, so a server that is open to other machines
    may be called by any address.

    `host` is where the server listens, `allowed` are further hosts to trust, and `advice` ends each refusal.
    """

    def __init__(self, app: ASGIApp, host: str, allowed: Collection[str], advice: str) -> None:
        self.app = app
        self.advice = advice
        self.allowed = _host_names(allowed)
        self.is_open_to_others = not _is_loopback(host)
        self.own_names = {"localhost", *self.allowed}
        if self.is_open_to_others:
            machine = socket.gethostname().lower()
            self.own_names |= {host.lower(), machine, f"{machine}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = {name.decode("latin-1"): value.decode("latin-1").lower() for name, value in scope["headers"]}
        if refusal := self.refusal(headers.get("host", ""), headers.get("origin")):
            return await JSONResponse({"detail": refusal}, 403)(scope, receive, send)

        declared_bytes = int(headers.get("content-length", 0))
        try:
            await self.app(scope, _limited(receive, declared_bytes), send)
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # A response may have begun.
                await JSONResponse({"detail": "unida is stopping."}, 503)(scope, receive, send)

    def refusal(self, host: str, origin: str | None) -> str | None:
        """Give the reason to refuse a request with these headers, or None if it may pass."""
        if not self._answers_to(_name_in(f"//{host}")):
            return f"unida does not answer to this host name. {self.advice}"
        if origin is None:
            return None
        is_own_page = origin.partition("://")[2] == host
        if is_own_page or _name_in(origin) in self.allowed:
            return None
        return f"Pages of other sites may not use unida. {self.advice}"

    def _answers_to(self, name: str) -> bool:
        if name and name in self.own_names:
            return True
        address = _address(name)
        return address is not None and (self.is_open_to_others or address.is_loopback)


def _limited(receive: Receive, declared_bytes: int) -> Receive:
    """Wrap `receive` so that it stops as soon as the request is declared, or turns out, to be too large."""
    received_bytes = 0

    async def receive_within_the_limit() -> Message:
        nonlocal received_bytes
        _refuse_too_many(declared_bytes)
        message = await receive()
        received_bytes += len(message.get("body", b""))
        _refuse_too_many(received_bytes)
        return message

    return receive_within_the_limit


def _refuse_too_many(size: int) -> None:
    if size > MOST_BYTES:
        raise HTTPException(413, f"A request may have {MOST_BYTES >> 20} MB. Send fewer or smaller images.")


def origins_of(allowed: Collection[str]) -> str:
    """Give a pattern for the origins of the pages of these hosts, at any port."""
    names = (f"[{name}]" if ":" in name else name for name in _host_names(allowed))
    any_name = "|".join(map(re.escape, names))
    return rf"https?://({any_name})(:\d+)?"


def _host_names(given: Collection[str]) -> set[str]:
    """Give the bare names of hosts that may come with a scheme or a port."""
    urls = (name if "//" in name else f"//{name}" for name in given)
    return {_name_in(url) for url in urls} - {""}


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" or (address is not None and address.is_loopback)


def _name_in(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None
