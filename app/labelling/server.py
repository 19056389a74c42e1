"""The page's server. It listens on localhost, and answers only the page itself."""

import json
import re
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ..extract.errors import InputError
from ..formats.files import fingerprint
from ..heads.core.errors import MethodError
from ..pages.thumbnails import jpeg
from ..pages.writing import page_text
from ..system.notes import as_flags
from .views import Json, Views

USUAL_PORT = 8640
_LOCAL = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")  # With any port, since a tunnel may bring the page to another.
_PICTURE = re.compile(r"/(small|large)/(\w+)/([\w-]+)")
_SIDES = {"small": 320, "large": 1280}
_MOST_BYTES = 1 << 16
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class PageServer(ThreadingHTTPServer):
    """Its `key` tells its own page from one that an earlier sitting left open at the same address."""

    views: Views
    request_queue_size = 64

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.lock = threading.Lock()

    @classmethod
    def on(cls, port: int | None) -> "PageServer":
        """The usual port lets an open page find its server again after a restart."""
        if port is None:
            with suppress(OSError):
                return cls(USUAL_PORT)
        try:
            return cls(port or 0)
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on port {port} ({error}). Choose another `port=`.") from None

    @property
    def key(self) -> str:
        return fingerprint([self.views.sitting.run.record.identity, str(self.views.folder.out.resolve())])

    def page(self) -> str:
        title = self.views.folder.out.resolve().name
        return page_text(Path(__file__).with_name("page.html"), title=title, key=self.key)

    def reply(self, request: Json) -> Json:
        """Take the request's step, if it has one, and give the view that it asks for."""
        if request["key"] != self.key:
            raise InputError("This page is from another sitting. Reload it.")
        with self.lock:
            self._take(request.get("step") or {"kind": None})
            return {"overview": self.views.overview(), "view": self._view(request["view"])}

    def _take(self, step: Json) -> None:
        sitting = self.views.sitting
        match step:
            case {"kind": "answer", "images": list(images), "name": str(name)}:
                sitting.answer(images, name, step.get("taken_out", ()), bool(step.get("is_new")))
            case {"kind": "skip", "images": list(images)}:
                sitting.skip(images)
            case {"kind": "add", "name": str(name)}:
                sitting.add(name)
            case {"kind": "rename", "old": str(old), "name": str(name)}:
                sitting.rename(old, name)
            case {"kind": "audit"}:
                sitting.start_audit()
            case {"kind": "undo" | "redo" as kind, "step": int(number)}:
                sitting.undo(number, redo=kind == "redo")
            case {"kind": "save" | "finish"}:
                self.views.folder.save(sitting)
            case {"kind": kind} if kind is not None:
                raise KeyError(kind)

    def _view(self, view: Json) -> Json:
        page, of_class = max(0, int(view.get("page", 0))), view.get("class")
        match view:
            case {"name": "questions" | "grids" as name}:
                return self.views.task(name == "grids", of_class, page)
            case {"image": str(image)} if self.views.sitting.images.is_askable(image):
                return self.views.question(image)
            case {"name": "answers"}:
                return self.views.answers(of_class, page)
            case {"name": "history"}:
                return self.views.history(page)
        return {"kind": view["name"]}

    def handle_error(self, request: Any, client_address: Any) -> None:
        with suppress(ConnectionError, TimeoutError):  # A browser drops the pictures that it no longer needs.
            raise


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal is for the user."""

    def do_GET(self) -> None:
        if not self._from_the_page():
            return
        if self.path == "/":
            return self._send(HTTPStatus.OK, "text/html; charset=utf-8", self.server.page().encode(errors="replace"))
        asked = _PICTURE.fullmatch(self.path)
        picture = asked and asked[2] == self.server.key and self.server.views.picture(asked[3])
        if asked and picture and (content := jpeg(picture, _SIDES[asked[1]], best=92)):
            return self._send(HTTPStatus.OK, "image/jpeg", content, "private, max-age=3600")
        self._refuse(HTTPStatus.NOT_FOUND, "There is no such page or picture.")

    def do_POST(self) -> None:
        if not self._from_the_page():
            return
        length = self.headers.get("Content-Length", "")
        if self.path != "/step" or self.headers.get_content_type() != "application/json":
            return self._refuse(HTTPStatus.NOT_FOUND, "Only JSON can be posted, to /step.")
        if not length.isdecimal() or int(length) > _MOST_BYTES:
            return self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A step has at most {_MOST_BYTES} bytes.")
        try:
            request = json.loads(self.rfile.read(int(length)))
            reply = self.server.reply(request)
        except (InputError, MethodError) as error:
            return self._refuse(HTTPStatus.CONFLICT, as_flags(str(error)))
        except OSError as error:
            return self._refuse(HTTPStatus.INSUFFICIENT_STORAGE, f"Not saved: {error}. Mend that, and try again.")
        except (ValueError, TypeError, KeyError, AttributeError):
            return self._refuse(HTTPStatus.BAD_REQUEST, "That is no step of this page. Reload it.")
        self._send(HTTPStatus.OK, "application/json", json.dumps(reply).encode())
        if (request.get("step") or {}).get("kind") == "finish":
            self.server.shutdown()

    def _from_the_page(self) -> bool:
        """Another site's script names that site as its origin, or else as the host, if its name was pointed here."""
        host = self.headers.get("Host", "").lower()
        own_origin = self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if _LOCAL.fullmatch(host) and own_origin:
            return True
        self._refuse(HTTPStatus.FORBIDDEN, "Only the page on localhost may ask.")
        return False

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, "application/json", json.dumps({"error": message}).encode())

    def _send(self, status: HTTPStatus, kind: str, content: bytes, caching: str = "no-store") -> None:
        self.send_response(status)
        about = {"Content-Type": kind, "Content-Length": str(len(content)), "Cache-Control": caching}
        for name, value in (_HEADERS | about).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
