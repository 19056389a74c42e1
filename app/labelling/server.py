"""The page's addresses. None of them answers without the token."""

import json
from collections.abc import Awaitable, Callable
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
from .desk import Desk, Request
from .views import Json

HOST = "127.0.0.1"
_SIDES = {"small": 320, "large": 1280}
_USE_THE_ADDRESS = "Open the whole address that `unida label` printed, with its token."
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def page_server(desk: Desk, access: Access) -> FastAPI:
    """The token is in every address and in no cookie, since a browser sends its cookies to every port of a host."""
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def with_the_token(request: fastapi.Request, answer: Callable[..., Awaitable[Response]]) -> Response:
        if access.lets_in(request.query_params.get("token", "")):
            response = await answer(request)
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
        return page_response(Path(__file__).with_name("page.html"), title=desk.folder.out.resolve().name)

    @app.get("/pictures/{size}/{key}")
    def picture(size: Literal["small", "large"], key: str) -> Response:
        if not (content := desk.sitting.images.jpeg(key, _SIDES[size])):
            raise HTTPException(404, "There is no such picture.")
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @app.post("/step")
    def step(request: Request) -> Response:
        return _replying(lambda: desk.reply(request))

    @app.get("/counts")
    def counts() -> Response:
        return _replying(desk.counts)

    return app


def _replying(reply: Callable[[], Json]) -> Response:
    try:
        status = 200
        content = reply()
    except (InputError, MethodError) as error:
        status = 409
        content = {"detail": as_flags(str(error))}
    except OSError as error:
        status = 507
        content = {"detail": f"Not saved: {error}. Mend that, and try again."}
    return Response(json.dumps(content), status, media_type="application/json")  # As ASCII, which any path has.
