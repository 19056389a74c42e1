"""Decoding the files of a request to the service, within limits on time and memory."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fastapi import HTTPException, UploadFile

from ..extract.files.decoding import pixels_to_decode

# These two bound the work of one request.
MOST_IMAGES = 256
MOST_PIXELS = 500_000_000
MOST_PIXELS_AN_IMAGE = 52_000_000  # A phone's 50 megapixels, which take up to 0.7 GB to decode.
_MOST_PIXELS_IN_PARALLEL = 4_000_000  # Images of more pixels are decoded one at a time, to bound the memory.
_DECODING_THREADS = 4  # More would take cores from the network.

T = TypeVar("T")


class Decoders:
    """Threads that work on uploads. A job is one image, so that a request that is given up leaves little behind."""

    def __init__(self, side: int) -> None:
        """`side` is the size down to which a JPEG may be reduced as it is decoded."""
        self._side = side
        self._for_small_images = ThreadPoolExecutor(_DECODING_THREADS)
        self._for_large_images = ThreadPoolExecutor(1)

    async def count_pixels(self, uploads: list[UploadFile]) -> list[int]:
        """The pixels to decode of each upload, as its header gives them. A request with too many is refused."""

        def read_headers() -> list[int]:
            return [pixels_to_decode(content_of(upload), self._side) for upload in uploads]

        counts = await self.run(0, read_headers)
        for place, count in enumerate(counts):
            if count > MOST_PIXELS_AN_IMAGE:
                name = name_of(uploads[place], place)
                raise HTTPException(413, f"{name} has over {MOST_PIXELS_AN_IMAGE:,} pixels. Scale it down.")
        if sum(counts) > MOST_PIXELS:
            raise HTTPException(413, f"A request may have {MOST_PIXELS:,} pixels. Send fewer or smaller images.")
        return counts

    def run(self, pixels: int, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        """Call `work`, which decodes so many `pixels`, in a thread."""
        threads = self._for_large_images if pixels > _MOST_PIXELS_IN_PARALLEL else self._for_small_images
        return asyncio.wrap_future(threads.submit(work, *arguments))


def content_of(upload: UploadFile) -> bytes:
    upload.file.seek(0)
    return upload.file.read()


def name_of(upload: UploadFile, place: int = 0) -> str:
    """What a message calls the upload."""
    return f"The file {upload.filename!r}" if upload.filename else f"File number {place + 1}"
