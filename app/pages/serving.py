"""What `unida label` and `unida serve` share as servers."""

import socket
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from ..extract.errors import InputError
from .writing import page_text

_GRACE_SECONDS = 3  # How long open requests may go on once the server is told to stop.


def listening(host: str, port: int) -> socket.socket:
    """Open a socket for a server. Port 0 is any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        options = "`port=`" if host == "127.0.0.1" else "`host=` or `port=`"
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another {options}.") from None
    # asyncio does this only for sockets of its own. Without it, each small reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def server_for(app: FastAPI) -> uvicorn.Server:
    """Make a server that leaves the logging of the calling program as it is."""
    config = uvicorn.Config(app, log_config=None, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS)
    return uvicorn.Server(config)


def page_response(template: Path, **values: Any) -> HTMLResponse:
    text = page_text(template, **values)
    return HTMLResponse(text.encode(errors="replace"), headers={"X-Frame-Options": "DENY"})
