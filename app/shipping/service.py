"""A run as a web service. This module needs the extra `serve`."""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, File, HTTPException, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from ..extract.errors import InputError, log
from ..formats.run_record import RunRecord
from ..predicting.predictor import BatchPredictor, Prepared
from ..runs.predictions import Row
from ..version import __version__
from .keeping import Keeper

MOST_BYTES, MOST_IMAGES = 64 << 20, 256  # Of one request.
_BATCH = 32
_AT_WORK = 32  # Requests whose images are decoded and in memory. Others wait, with their uploads on disk.
_DECODERS = 4
_RECENT = 1000  # The images over which the share of unknowns is taken.


class Prediction(BaseModel):
    """An image's row of predictions.csv. `path` is the name that it was uploaded under."""

    path: str | None
    prediction: str
    closest: str
    unknown_score: float
    group: int | None
    confidence: float
    status: str | None
    runner_up: str | None
    group_name: str | None


class _Batcher:
    """The images that arrive while the network is busy go through it together, whichever request they are from."""

    def __init__(self, predictor: BatchPredictor) -> None:
        self._batches, self._thread = predictor, ThreadPoolExecutor(1)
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
        self.registry, self.recent = prometheus.CollectorRegistry(), deque[bool](maxlen=_RECENT)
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


class _SizeLimit:
    """Refuses a request as soon as it says, or turns out, to be too large."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        said, received = int(dict(scope.get("headers", ())).get(b"content-length", 0)), 0

        async def counted() -> Any:
            nonlocal received
            message = {} if said > MOST_BYTES else await receive()
            received += len(message.get("body", b""))
            if max(said, received) > MOST_BYTES:
                raise HTTPException(413, f"A request may have {MOST_BYTES >> 20} MB. Send fewer or smaller images.")
            return message

        await self.app(scope, counted, send)


def service_for(predictor: BatchPredictor, run: Path, record: RunRecord, keep: Path | None) -> FastAPI:
    batcher, metrics, keeper = _Batcher(predictor), _Metrics(record), Keeper(keep) if keep else None
    at_work, decoders = asyncio.Semaphore(_AT_WORK), ThreadPoolExecutor(_DECODERS)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work(metrics.batches.observe))
        yield
        worker.cancel()

    app = FastAPI(title=f"unida: {run.resolve().name}", version=__version__, lifespan=lifespan)
    app.add_middleware(_SizeLimit)

    def prepared(uploads: list[UploadFile]) -> list[Prepared]:
        images, problems = [], []
        for place, upload in enumerate(uploads):
            try:
                images.append(predictor.prepare(upload.file.read(), f"Image {place}, {upload.filename!r},"))
            except InputError as error:
                problems.append(str(error))
        if problems:
            metrics.refused.inc(len(problems))
            raise HTTPException(422, " ".join(problems))
        return images

    refusals: dict[int | str, Any] = {413: {"description": "Too many images or bytes."}}

    @app.post("/predict", response_model=list[Prediction], responses=refusals)
    async def predict(images: Annotated[list[UploadFile], File()]) -> list[Row]:
        """One answer for each of the `images`, in their order. An image that cannot be read is named, with 422."""
        if len(images) > MOST_IMAGES:
            raise HTTPException(413, f"A request may have {MOST_IMAGES} images, and not {len(images)}. Send fewer.")
        with metrics.seconds.time():
            async with at_work:
                ready = await asyncio.wrap_future(decoders.submit(prepared, images))
                rows = await asyncio.gather(*map(batcher.answer, ready))
        for upload, row in zip(images, rows, strict=True):
            metrics.count(row)
            if keeper and keeper.wants(row):
                await run_in_threadpool(keeper.save, upload.file, upload.filename or "")
        return [row | {"path": upload.filename} for upload, row in zip(images, rows, strict=True)]

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The service only answers once its model is ready."""
        return {"status": "ok", "run": run.resolve().name, "identity": record.identity, "classes": record.class_names}

    @app.get("/metrics", response_class=Response)
    async def measured() -> Response:
        """In Prometheus's text format. `unida_unknown_share` drifts from `unida_run_unknown_share` if the images do."""
        return Response(prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    return app


def listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another `host=` or `port=`."
        ) from None


def run_service(app: FastAPI, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    log.info(
        "Serving on http://%s:%d. Try it at /docs, and stop it with Ctrl-C.", f"[{host}]" if ":" in host else host, port
    )
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
