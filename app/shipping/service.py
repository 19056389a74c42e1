"""A run as a web service. This module needs the extra `serve`."""

import asyncio
import socket
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import prometheus_client as prometheus
from fastapi import FastAPI, File, Request, Response, UploadFile
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from ..extract.errors import log
from ..pages.guard import MOST_BYTES, Guard, origins_of
from ..pages.serving import page_response, server_for
from ..predicting.predictor import BatchPredictor
from ..runs.predictions import Row
from ..runs.record import RunRecord
from ..system.version import __version__
from .answering import Answerer
from .uploads import MOST_IMAGES, MOST_PIXELS, MOST_PIXELS_AN_IMAGE

_REFUSALS: dict[int | str, Any] = {
    403: {"description": "The request names a foreign host, or comes from another site's page."},
    413: {
        "description": f"It has over {MOST_IMAGES} images, {MOST_BYTES >> 20} MB or {MOST_PIXELS:,} pixels to decode, "
        f"or one image has over {MOST_PIXELS_AN_IMAGE:,}."
    },
    422: {"description": "It has no images, or one that cannot be read, which is named."},
}


class Prediction(BaseModel):
    """An image's row of predictions.csv."""

    path: str | None = Field(description="The name that the image was uploaded under.")
    prediction: str = Field(description="A class, or unknown.")
    closest: str = Field(description="The likeliest class, even for an unknown image.")
    unknown_score: float = Field(description="The higher it is, the more likely the image is of no class.")
    group: int | None = Field(description="An unknown image's group from 1, or 0 if it is in none.")
    confidence: float = Field(description="The chance that the prediction is right.")
    status: str | None = Field(description="Whether a person has checked the image, or an audit stands for it.")
    runner_up: str | None = Field(description="The next class after the closest.")
    group_name: str | None = Field(description="The group's name, if it has one.")


def service_for(
    predictor: BatchPredictor, run: Path, record: RunRecord, keep: Path | None, host: str, allowed: Collection[str]
) -> FastAPI:
    """The service of a run. It saves doubtful images in `keep`, and answers to the `allowed` names beside its own."""
    answerer = Answerer(predictor, record, keep)
    name = run.resolve().name

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(answerer.batcher.work())
        yield
        worker.cancel()

    # FastAPI's own pages load their scripts from the internet.
    app = FastAPI(title=f"unida: {name}", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    _add_guard(app, host, allowed)
    _add_api(app, answerer, name, record)
    _add_pages(app, answerer, name, record, keeps=keep is not None)
    return app


def _add_guard(app: FastAPI, host: str, allowed: Collection[str]) -> None:
    advice = "To allow it, start the service with --allow-host NAME."
    app.add_middleware(Guard, host=host, allowed=allowed, advice=advice)
    if allowed:  # A browser only shows their pages an answer that says it may.
        app.add_middleware(
            CORSMiddleware, allow_origin_regex=origins_of(allowed), allow_methods=["GET", "POST"], allow_headers=["*"]
        )


def _add_api(app: FastAPI, answerer: Answerer, name: str, record: RunRecord) -> None:
    """The routes for programs. Their functions' names and docstrings are published in the OpenAPI description."""

    @app.post("/predict", response_model=list[Prediction], responses=_REFUSALS)
    async def predict(images: Annotated[list[UploadFile], File()]) -> list[Row]:
        """One answer for each file in the multipart field `images`, in their order."""
        return await answerer.predict(images)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The run's name, identity and classes. The service only answers once its model is ready."""
        return {"status": "ok", "run": name, "identity": record.identity, "classes": record.class_names}

    @app.get("/metrics", response_class=Response)
    async def measured() -> Response:
        """In Prometheus's text format. `unida_unknown_share` drifts from `unida_run_unknown_share` if the images do."""
        text = prometheus.generate_latest(answerer.metrics.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)


def _add_pages(app: FastAPI, answerer: Answerer, name: str, record: RunRecord, keeps: bool) -> None:
    """The routes for people."""
    templates = Path(__file__).parent

    @app.get("/", include_in_schema=False)
    def front_page() -> HTMLResponse:
        return page_response(templates / "service.html", name=name, classes=record.class_names, keeps=keeps)

    @app.post("/preview", include_in_schema=False)
    async def preview(image: Annotated[UploadFile, File()]) -> Response:
        """A JPEG for the front page, since most browsers cannot show a HEIC or a TIFF."""
        return Response(await answerer.preview(image), media_type="image/jpeg")

    @app.get("/docs", include_in_schema=False)
    def docs(request: Request) -> HTMLResponse:
        return page_response(templates / "service_docs.html", described=app.openapi(), address=request.base_url)


def run_service(app: FastAPI, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    if ":" in host:  # IPv6
        host = f"[{host}]"
    log.info("Serving on http://%s:%d. Open that to drop photos on it, and stop it with Ctrl-C.", host, port)
    server_for(app).run([listener])
