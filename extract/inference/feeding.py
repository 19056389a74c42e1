"""From image files to the features of one or more networks. Each file is decoded once, for all of them."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import Image

from ..backbones.preprocessing import Preprocessing, Squares
from ..cores import usable_cores
from ..files.decoding import UnreadableImage, decode
from .encoder import Encoder

Result = list[np.ndarray | None] | UnreadableImage  # For each part, any (views, final + middle) features.
_Decoded = list[list[Squares]] | UnreadableImage  # For each part, its views.


@dataclass(frozen=True)
class Request:
    """One image, and for each part of the features the numbers of the views that are wanted."""

    path: Path
    digest: bytes | None
    views: Sequence[Sequence[int]]


class Negatives:
    """A first pass puts the negatives of its views aside in a `file`, so that a second need not decode again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._places: dict[tuple[bytes, Preprocessing, int], tuple[int, np.ndarray]] = {}

    def put(self, digest: bytes, steps: Preprocessing, number: int, view: Squares) -> None:
        grey = view.negative().pixels[..., :1]
        with self._lock:
            self._places[digest, replace(steps, negative=True), number] = self._file.seek(0, 2), view.shares
            self._file.write(grey.tobytes())

    def get(self, digest: bytes, steps: Preprocessing, number: int) -> Squares | None:
        if (place := self._places.get((digest, steps, number))) is None:
            return None
        with self._lock:
            self._file.seek(place[0])
            grey = np.frombuffer(self._file.read(len(place[1]) * steps.size**2), np.uint8)
        return Squares(grey.reshape(-1, steps.size, steps.size, 1).repeat(3, 3), place[1])


def views_of(
    image: Image.Image, digest: bytes, parts: Sequence[Preprocessing], numbers: Sequence[Sequence[int]]
) -> list[list[Squares]]:
    """Each part's views with these `numbers`. A negative is made of the plain view, which is cut only once."""
    plain = [replace(steps, negative=False) for steps in parts]
    wanted = {(steps, number) for steps, some in zip(plain, numbers, strict=True) for number in some}
    cut = {(steps, number): steps.squares(image, number, digest) for steps, number in wanted}
    return [
        [cut[own, number].negative() if steps.negative else cut[own, number] for number in some]
        for steps, own, some in zip(parts, plain, numbers, strict=True)
    ]


class Feeder:
    """On the CPU each core decodes and runs its own batches. With a GPU the cores only decode.

    `encoder_of` gives the network of the part with that place, and is only asked if some image needs it.
    """

    def __init__(
        self, parts: Sequence[Preprocessing], encoder_of: Callable[[int], Encoder], negatives: Negatives | None = None
    ) -> None:
        self._parts, self._encoder_of, self._negatives = parts, encoder_of, negatives
        self._encoders: dict[int, Encoder] = {}

    def encode(self, requests: Iterable[Request]) -> Generator[Result, None, None]:
        """For each request in turn, its features or the reason why there are none."""
        waiting: Iterator[Request] = map(self._with_networks, requests)
        if (first := next(waiting, None)) is None:
            return
        waiting, batch = chain([first], waiting), max(encoder.batch for encoder in self._encoders.values())
        if next(iter(self._encoders.values())).device.type == "cpu":
            cores = torch.get_num_threads()
            groups = _in_threads(self._decode_and_run, _in_groups(waiting, batch), cores, 2 * cores)
            with closing(groups):
                yield from chain.from_iterable(groups)
        else:  # Not torch's number of threads, which leaves out every second one.
            cores = usable_cores()
            with closing(_in_threads(self.decoded, waiting, cores, 2 * max(cores, batch))) as images:
                for group in _in_groups(images, batch):
                    yield from self._run(group)

    def _with_networks(self, request: Request) -> Request:
        for place, views in enumerate(request.views):
            if views and place not in self._encoders:
                self._encoders[place] = self._encoder_of(place)
        return request

    def decoded(self, request: Request) -> _Decoded:
        digest, wanted = request.digest or b"", list(zip(self._parts, request.views, strict=True))
        if self._negatives:
            kept: Any = [[self._negatives.get(digest, steps, number) for number in views] for steps, views in wanted]
            if all(chain.from_iterable(kept)):
                return kept
        try:
            image = decode(request.path, max(steps.resize for steps in self._parts), request.digest)
        except UnreadableImage as problem:
            return problem
        views = views_of(image, digest, self._parts, request.views)
        if self._negatives and not any(steps.negative for steps in self._parts):
            for (steps, numbers), own in zip(wanted, views, strict=True):
                for number, view in zip(numbers, own, strict=True):
                    self._negatives.put(digest, steps, number, view)
        return views

    def _decode_and_run(self, group: list[Request]) -> list[Result]:
        return self._run(list(map(self.decoded, group)))

    def _run(self, group: list[_Decoded]) -> list[Result]:
        readable, rows = [image for image in group if isinstance(image, list)], {}
        for place in range(len(self._parts)):
            if views := [view for image in readable for view in image[place]]:
                rows[place] = self._encoders[place].features(views)
        return [
            [np.stack(list(islice(rows[place], len(views)))) if views else None for place, views in enumerate(image)]
            if isinstance(image, list)
            else image
            for image in group
        ]


def _in_groups(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(items, size)), [])


def _in_threads(
    work: Callable[[Any], Any], items: Iterator[Any], threads: int, ahead: int
) -> Generator[Any, None, None]:
    """As `map`, on one core for each thread, and at most so many items `ahead` of the reader."""
    pending, before = deque[Future](), torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        while True:
            pending.extend(pool.submit(work, item) for item in islice(items, ahead - len(pending)))
            if not pending:
                return
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
