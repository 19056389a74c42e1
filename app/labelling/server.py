"""The page's addresses. None of them answers without the token."""

import json
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Literal

import fastapi
from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse, RedirectResponse

from ..extract.errors import InputError
from ..heads.core.errors import MethodError
from ..pages.guard import Guard
from ..pages.serving import page_response
from ..system.notes import as_flags
from .access import Access
from .controller import Controller, Request
from .views import Json

HOST = "127.0.0.1"
_SIDES = {"small": 320, "large": 1280}  # The most pixels of a tile, and of a question's picture.
_USE_THE_ADDRESS = "Open the whole address that `unida label` printed, with its token."
# The page loads nothing from elsewhere, and no other site may frame it, load its pictures or learn its address.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def page_server(controller: Controller, access: Access) -> FastAPI:
    """Make the web app. The token is in every address, since a browser would send a cookie to every port of a host."""
    # Where OpenTelemetry is set up, FastAPI would send it each address. Its older releases ignore this argument.
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})

    @app.middleware("http")
    async def with_the_token(request: fastapi.Request, call_next: Callable[..., Awaitable[Response]]) -> Response:
        if access.lets_in(request.query_params.get("token", "")):
            response = await call_next(request)
        elif access.redeems(request.query_params.get("ticket", "")):
            response = RedirectResponse(f"/?token={access.token}")
        else:
            response = JSONResponse({"detail": _USE_THE_ADDRESS}, 403)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    app.add_middleware(Guard, host=HOST, allowed=(), advice=_USE_THE_ADDRESS)

    @app.get("/")
    def page() -> Response:
        return page_response(Path(__file__).with_name("page.html"), title=controller.folder.out.resolve().name)

    @app.get("/pictures/{size}/{key}")
    def picture(size: Literal["small", "large"], key: str) -> Response:
        content = controller.state.images.jpeg(key, _SIDES[size])
        if not content:
            raise HTTPException(404, "There is no such picture.")
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @app.post("/step")
    def step(request: Request) -> Response:
        return _replying(lambda: controller.reply(request))

    @app.get("/counts")
    def counts() -> Response:
        return _replying(controller.counts)

    return app


def _replying(reply: Callable[[], Json]) -> Response:
    """Give the reply as JSON, or an error in words that the page can show."""
    try:
        status = HTTPStatus.OK
        content = reply()
    except (InputError, MethodError) as error:
        status = HTTPStatus.CONFLICT
        content = {"detail": as_flags(str(error))}
    except OSError as error:
        status = HTTPStatus.INSUFFICIENT_STORAGE
        content = {"detail": f"Not saved: {error}. Mend that, and try again."}
    # JSONResponse writes UTF-8, which fails for a path that is not valid Unicode. This escapes it.
    return Response(json.dumps(content), status, media_type="application/json")
