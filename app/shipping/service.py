"""A run as a web service. This module needs the extra `serve`."""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import prometheus_client as prometheus
from fastapi import FastAPI, File, HTTPException, Request, Response, UploadFile
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from ..extract.errors import InputError, log
from ..extract.files.decoding import UnreadableImage, decode_bytes, pixels_to_decode
from ..pages.guard import MOST_BYTES, Guard, origins_of
from ..pages.serving import page_response, server_for
from ..pages.thumbnails import as_jpeg
from ..predicting.predictor import BatchPredictor, Prepared
from ..runs.predictions import Row
from ..runs.record import RunRecord
from ..system.version import __version__
from .keeping import Keeper

MOST_IMAGES, MOST_PIXELS = 256, 500_000_000  # Of one request.
MOST_PIXELS_AN_IMAGE = 52_000_000  # A phone's 50 megapixels, which take up to 0.7 GB to decode.
_LARGE = 4_000_000  # Images of more pixels are decoded one at a time.
_BATCH = 32
_PREVIEW = 320  # Pixels.
_AT_WORK = 32  # Requests whose images are decoded and in memory. Others wait, with their uploads on disk.
_DECODERS = 4
_RECENT = 1000  # The images over which the share of unknowns is taken.
_REFUSALS: dict[int | str, Any] = {
    403: {"description": "The request names a foreign host, or comes from another site's page."},
    413: {
        "description": f"It has over {MOST_IMAGES} images, {MOST_BYTES >> 20} MB or {MOST_PIXELS:,} pixels to decode, "
        f"or one image has over {MOST_PIXELS_AN_IMAGE:,}."
    },
    422: {"description": "It has no images, or one that cannot be read, which is named."},
}

T = TypeVar("T")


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


class _Batcher:
    """The images that arrive while the network is busy go through it together, whichever request they are from."""

    def __init__(self, predictor: BatchPredictor) -> None:
        self._batches = predictor
        self._thread = ThreadPoolExecutor(1)
        self._waiting: asyncio.Queue[tuple[Prepared, asyncio.Future[Row]]] = asyncio.Queue()

    def answer(self, image: Prepared) -> Awaitable[Row]:
        row = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((image, row))
        return row

    async def work(self, count: Callable[[int], None]) -> None:
        while True:
            batch = [await self._waiting.get()]
            batch += [self._waiting.get_nowait() for _ in range(min(_BATCH - 1, self._waiting.qsize()))]
            count(len(batch))
            done = asyncio.wrap_future(self._thread.submit(self._batches.rows, [image for image, _ in batch]))
            await asyncio.wait([done])
            for place, (_, row) in enumerate(batch):
                if not row.done():  # Its client may have gone.
                    row.set_exception(error) if (error := done.exception()) else row.set_result(done.result()[place])


class _Metrics:
    def __init__(self, record: RunRecord) -> None:
        self.registry = prometheus.CollectorRegistry()
        self.recent = deque[bool](maxlen=_RECENT)
        shared: dict[str, Any] = {"namespace": "unida", "registry": self.registry}
        self.images = prometheus.Counter("images", "Images that were answered.", ["prediction"], **shared)
        self.refused = prometheus.Counter("refused_images", "Images that could not be read.", **shared)
        self.seconds = prometheus.Histogram("request_seconds", "The time to answer a request.", **shared)
        self.batches = prometheus.Summary("batch_images", "Images that went through the network together.", **shared)
        share = prometheus.Gauge("unknown_share", f"The share of unknowns among the last {_RECENT} images.", **shared)
        share.set_function(lambda: sum(self.recent) / len(self.recent) if self.recent else float("nan"))
        usual = prometheus.Gauge("run_unknown_share", "The share of unknowns in the run's own target.", **shared)
        usual.set(record.unknown_images / record.target.images)

    def count(self, row: Row) -> None:
        self.images.labels(row["prediction"]).inc()
        self.recent.append(row["group"] is not None)


class _Decoders:
    """Each piece of work is one image, so that a request that is given up leaves little behind."""

    def __init__(self, predictor: BatchPredictor) -> None:
        self._side, self._small, self._large = predictor.largest_side, *map(ThreadPoolExecutor, (_DECODERS, 1))

    async def pixels(self, uploads: list[UploadFile]) -> list[int]:
        """Told from their headers. A request that is over its budget is refused."""
        counts = await self.run(0, lambda: [pixels_to_decode(_content(upload), self._side) for upload in uploads])
        if large := [place for place, count in enumerate(counts) if count > MOST_PIXELS_AN_IMAGE]:
            name = _name(large[0], uploads[large[0]])
            raise HTTPException(413, f"{name} has over {MOST_PIXELS_AN_IMAGE:,} pixels. Scale it down.")
        if sum(counts) > MOST_PIXELS:
            raise HTTPException(413, f"A request may have {MOST_PIXELS:,} pixels. Send fewer or smaller images.")
        return counts

    def run(self, pixels: int, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.wrap_future((self._large if pixels > _LARGE else self._small).submit(work, *arguments))


def _content(upload: UploadFile) -> bytes:
    upload.file.seek(0)
    return upload.file.read()


def _name(place: int, upload: UploadFile) -> str:
    return f"The file {upload.filename!r}" if upload.filename else f"File number {place + 1}"


def _preview(upload: UploadFile) -> bytes:
    try:
        return as_jpeg(decode_bytes(_content(upload), _PREVIEW), _PREVIEW)
    except UnreadableImage as problem:
        raise HTTPException(422, f"{_name(0, upload)} cannot be used: {problem}.") from None


def _page(template: str, **values: Any) -> HTMLResponse:
    return page_response(Path(__file__).with_name(template), **values)


def service_for(
    predictor: BatchPredictor, run: Path, record: RunRecord, keep: Path | None, host: str, allowed: Collection[str]
) -> FastAPI:
    batcher = _Batcher(predictor)
    metrics = _Metrics(record)
    keeper = Keeper(keep) if keep else None
    at_work = asyncio.Semaphore(_AT_WORK)
    decoders = _Decoders(predictor)
    name = run.resolve().name

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work(metrics.batches.observe))
        yield
        worker.cancel()

    # FastAPI's own pages load their scripts from the internet.
    app = FastAPI(title=f"unida: {name}", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(
        Guard, host=host, allowed=allowed, advice="To allow it, start the service with --allow-host NAME."
    )
    if allowed:  # A browser only shows their pages an answer that says it may.
        app.add_middleware(
            CORSMiddleware, allow_origin_regex=origins_of(allowed), allow_methods=["GET", "POST"], allow_headers=["*"]
        )

    def prepared(place: int, upload: UploadFile) -> Prepared | str:
        try:
            return predictor.prepare(_content(upload), _name(place, upload))
        except InputError as error:
            return str(error)

    @app.post("/predict", response_model=list[Prediction], responses=_REFUSALS)
    async def predict(images: Annotated[list[UploadFile], File()]) -> list[Row]:
        """One answer for each file in the multipart field `images`, in their order."""
        if len(images) > MOST_IMAGES:
            raise HTTPException(413, f"A request may have {MOST_IMAGES} images, and not {len(images)}. Send fewer.")
        with metrics.seconds.time():
            async with at_work:
                pixels = await decoders.pixels(images)
                ready = [await decoders.run(pixels[place], prepared, place, file) for place, file in enumerate(images)]
                if problems := [image for image in ready if isinstance(image, str)]:
                    metrics.refused.inc(len(problems))
                    raise HTTPException(422, " ".join(problems))
                rows = await asyncio.gather(*(batcher.answer(image) for image in ready if isinstance(image, Prepared)))
        for upload, count, row in zip(images, pixels, rows, strict=True):
            metrics.count(row)
            if keeper and keeper.wants(row):
                await decoders.run(count, lambda kept: keeper.save(_content(kept)), upload)
        return [row | {"path": upload.filename} for upload, row in zip(images, rows, strict=True)]

    @app.post("/preview", include_in_schema=False)
    async def preview(image: Annotated[UploadFile, File()]) -> Response:
        """For the page, since most browsers cannot show a HEIC or a TIFF."""
        async with at_work:
            (pixels,) = await decoders.pixels([image])
            return Response(await decoders.run(pixels, _preview, image), media_type="image/jpeg")

    @app.get("/", include_in_schema=False)
    def front_page() -> HTMLResponse:
        return _page("service.html", name=name, classes=record.class_names, keeps=keeper is not None)

    @app.get("/docs", include_in_schema=False)
    def docs(request: Request) -> HTMLResponse:
        return _page("service_docs.html", described=app.openapi(), address=request.base_url)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The run's name, identity and classes. The service only answers once its model is ready."""
        return {"status": "ok", "run": name, "identity": record.identity, "classes": record.class_names}

    @app.get("/metrics", response_class=Response)
    async def measured() -> Response:
        """In Prometheus's text format. `unida_unknown_share` drifts from `unida_run_unknown_share` if the images do."""
        return Response(prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    return app


def run_service(app: FastAPI, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    log.info(
        "Serving on http://%s:%d. Open that to drop photos on it, and stop it with Ctrl-C.",
        f"[{host}]" if ":" in host else host,
        port,
    )
    server_for(app).run([listener])
