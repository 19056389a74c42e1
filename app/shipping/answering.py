"""What the service does with a request's images: it decodes them, predicts in batches, counts, and keeps some."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import prometheus_client as prometheus
from fastapi import HTTPException, UploadFile

from ..extract.errors import InputError
from ..extract.files.decoding import UnreadableImage, decode_bytes
from ..pages.thumbnails import as_jpeg
from ..predicting.predictor import BatchPredictor, Prepared
from ..runs.predictions import Row
from ..runs.record import RunRecord
from .keeping import Keeper
from .uploads import MOST_IMAGES, Decoders, content_of, name_of

_MOST_IN_A_BATCH = 32  # A larger batch would keep its first image waiting longer.
_MOST_REQUESTS_AT_WORK = 32  # Their images are decoded and in memory. Others wait, with their uploads on disk.
_PREVIEW_SIDE = 320  # Pixels: about twice the width of a picture on the page, for dense screens.
# The share of unknowns is taken over so many. Fewer would follow a drift sooner, with more noise.
_RECENT_IMAGES = 1000


class Answerer:
    def __init__(self, predictor: BatchPredictor, record: RunRecord, keep: Path | None) -> None:
        self.metrics = Metrics(record)
        self.batcher = Batcher(predictor, self.metrics)
        self._predictor = predictor
        self._keeper = Keeper(keep) if keep else None
        self._decoders = Decoders(predictor.largest_side)
        self._at_work = asyncio.Semaphore(_MOST_REQUESTS_AT_WORK)

    async def predict(self, uploads: list[UploadFile]) -> list[Row]:
        if len(uploads) > MOST_IMAGES:
            raise HTTPException(413, f"A request may have {MOST_IMAGES} images, and not {len(uploads)}. Send fewer.")
        with self.metrics.seconds.time():
            async with self._at_work:
                pixel_counts = await self._decoders.count_pixels(uploads)
                images = await self._prepare_all(uploads, pixel_counts)
                rows = await asyncio.gather(*map(self.batcher.row_for, images))

        for upload, pixels, row in zip(uploads, pixel_counts, rows, strict=True):
            self.metrics.count(row)
            if self._keeper and self._keeper.wants(row):
                await self._decoders.run(pixels, _keep, self._keeper, upload)
        return [row | {"path": upload.filename} for upload, row in zip(uploads, rows, strict=True)]

    async def _prepare_all(self, uploads: list[UploadFile], pixel_counts: list[int]) -> list[Prepared]:
        """If any upload cannot be read, the request is refused with the names of all those."""
        images = []
        problems = []
        for place, upload in enumerate(uploads):
            outcome = await self._decoders.run(pixel_counts[place], self._prepared_or_problem, upload, place)
            if isinstance(outcome, Prepared):
                images.append(outcome)
            else:
                problems.append(outcome)
        if problems:
            self.metrics.refused.inc(len(problems))
            raise HTTPException(422, " ".join(problems))
        return images

    def _prepared_or_problem(self, upload: UploadFile, place: int) -> Prepared | str:
        try:
            return self._predictor.prepare(content_of(upload), name_of(upload, place))
        except InputError as error:
            return str(error)

    async def preview(self, upload: UploadFile) -> bytes:
        """The upload as a small JPEG."""
        async with self._at_work:
            (pixels,) = await self._decoders.count_pixels([upload])
            return await self._decoders.run(pixels, _preview, upload)


def _keep(keeper: Keeper, upload: UploadFile) -> None:
    keeper.save(content_of(upload))


def _preview(upload: UploadFile) -> bytes:
    try:
        image = decode_bytes(content_of(upload), _PREVIEW_SIDE)
        return as_jpeg(image, _PREVIEW_SIDE)
    except UnreadableImage as problem:
        raise HTTPException(422, f"{name_of(upload)} cannot be used: {problem}.") from None


class Metrics:
    """The counts and times that the service gives to Prometheus."""

    def __init__(self, record: RunRecord) -> None:
        self.registry = prometheus.CollectorRegistry()
        self._recent_are_unknown: deque[bool] = deque(maxlen=_RECENT_IMAGES)
        ours: dict[str, Any] = {"namespace": "unida", "registry": self.registry}
        self._images = prometheus.Counter("images", "Images that were answered.", ["prediction"], **ours)
        self.refused = prometheus.Counter("refused_images", "Images that could not be read.", **ours)
        self.seconds = prometheus.Histogram("request_seconds", "The time to answer a request.", **ours)
        self.batches = prometheus.Summary("batch_images", "Images that went through the network together.", **ours)
        recent_share = prometheus.Gauge(
            "unknown_share", f"The share of unknowns among the last {_RECENT_IMAGES} images.", **ours
        )
        recent_share.set_function(self._recent_unknown_share)
        run_share = prometheus.Gauge("run_unknown_share", "The share of unknowns in the run's own target.", **ours)
        run_share.set(record.unknown_images / record.target.images)

    def count(self, row: Row) -> None:
        self._images.labels(row["prediction"]).inc()
        self._recent_are_unknown.append(row["group"] is not None)

    def _recent_unknown_share(self) -> float:
        recent = self._recent_are_unknown
        return sum(recent) / len(recent) if recent else float("nan")


class _Waiting(NamedTuple):
    image: Prepared
    row: asyncio.Future[Row]


class Batcher:
    """The images that arrive while the network is busy go through it together, whichever request they are from."""

    def __init__(self, predictor: BatchPredictor, metrics: Metrics) -> None:
        self._predictor = predictor
        self._metrics = metrics
        self._thread = ThreadPoolExecutor(1)
        self._queue: asyncio.Queue[_Waiting] = asyncio.Queue()

    def row_for(self, image: Prepared) -> Awaitable[Row]:
        row = asyncio.get_running_loop().create_future()
        self._queue.put_nowait(_Waiting(image, row))
        return row

    async def work(self) -> None:
        """Predict for one batch after another, until this is cancelled."""
        while True:
            batch = [await self._queue.get()]
            while len(batch) < _MOST_IN_A_BATCH and not self._queue.empty():
                batch.append(self._queue.get_nowait())
            self._metrics.batches.observe(len(batch))
            await self._predict(batch)

    async def _predict(self, batch: list[_Waiting]) -> None:
        images = [waiting.image for waiting in batch]
        job = asyncio.wrap_future(self._thread.submit(self._predictor.rows, images))
        await asyncio.wait([job])  # Unlike `await job`, this raises nothing. An error belongs to the requests.
        error = job.exception()
        for place, waiting in enumerate(batch):
            if waiting.row.done():  # Its client has gone.
                continue
            if error:
                waiting.row.set_exception(error)
            else:
                waiting.row.set_result(job.result()[place])
