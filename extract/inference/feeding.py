"""From image files to the features of one or more networks. Each file is decoded once, for all of them."""

import multiprocessing
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import torch
from joblib.externals.loky import ProcessPoolExecutor

from ..backbones.preprocessing import Preprocessing, Squares
from ..cores import usable_cores
from ..files.decoding import UnreadableImage
from .encoder import Encoder
from .views import Decoded, Request, decode_views

Result = list[np.ndarray | None] | UnreadableImage  # For each part, any (views, final + middle) features.
_Decoder = Callable[[Sequence[Request], Sequence[Preprocessing]], list[Decoded]]
_View = tuple[bytes | None, Preprocessing, int]  # An image's digest, how it is cut, and the view's number.
_USEFUL_THREADS = 4
_WORTH_PROCESSES = 1000  # Images. Threads decode these in about the time that processes take to start.
_DECODED_TOGETHER = 8


class Negatives:
    """A first pass puts the negatives of its views aside in a `file`, so that a second need not decode again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._places: dict[_View, tuple[int, np.ndarray]] = {}

    def put(self, request: Request, parts: Sequence[Preprocessing], views: list[list[Squares]]) -> None:
        for steps, numbers, own in zip(parts, request.views, views, strict=True):
            for number, view in zip(numbers, own, strict=True):
                key = request.digest, replace(steps, negative=True), number
                grey = view.negative().pixels[..., :1]
                with self._lock:
                    self._places[key] = self._file.seek(0, 2), view.shares
                    self._file.write(grey.tobytes())

    def get(self, request: Request, parts: Sequence[Preprocessing]) -> list[list[Squares]] | None:
        """Each part's views, if all that are wanted were put aside."""
        wanted = zip(parts, request.views, strict=True)
        keys = [[(request.digest, steps, number) for number in numbers] for steps, numbers in wanted]
        if not all(key in self._places for key in chain.from_iterable(keys)):
            return None
        return [[self._read(key) for key in of_a_part] for of_a_part in keys]

    def _read(self, key: _View) -> Squares:
        start, shares = self._places[key]
        size = key[1].size
        with self._lock:
            self._file.seek(start)
            grey = np.frombuffer(self._file.read(len(shares) * size**2), np.uint8)
        return Squares(grey.reshape(-1, size, size, 1).repeat(3, 3), shares)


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
        waiting = chain([first], waiting)
        batch = max(encoder.batch for encoder in self._encoders.values())
        if next(iter(self._encoders.values())).device.type == "cpu":
            yield from self._on_the_cpu(waiting, batch)
        else:
            yield from self._beside_a_gpu(waiting, batch)

    def _on_the_cpu(self, requests: Iterator[Request], batch: int) -> Iterator[Result]:
        def decode_and_run(group: list[Request]) -> list[Result]:
            return self._run(self._decoded(group, decode_views))

        cores = torch.get_num_threads()
        with closing(_in_threads(decode_and_run, _in_groups(requests, batch), cores, 2 * cores)) as groups:
            yield from chain.from_iterable(groups)

    def _beside_a_gpu(self, requests: Iterator[Request], batch: int) -> Iterator[Result]:
        cores = usable_cores()  # Not torch's number of threads, which leaves out every second one.
        sample = list(islice(requests, _WORTH_PROCESSES))
        groups = _in_groups(chain(sample, requests), _DECODED_TOGETHER)
        ahead = 2 * max(cores, batch // _DECODED_TOGETHER)
        with _decoder_for(sample, cores) as decoder:
            decoding = _in_threads(partial(self._decoded, decoder=decoder), groups, cores, ahead)
            with closing(decoding):
                for group in _in_groups(chain.from_iterable(decoding), batch):
                    yield from self._run(group)

    def _with_networks(self, request: Request) -> Request:
        for place, views in enumerate(request.views):
            if views and place not in self._encoders:
                self._encoders[place] = self._encoder_of(place)
        return request

    def _decoded(self, group: list[Request], decoder: _Decoder) -> list[Decoded]:
        if not self._negatives:
            return decoder(group, self._parts)
        kept = [self._negatives.get(request, self._parts) for request in group]
        lacking = [request for request, views in zip(group, kept, strict=True) if views is None]
        decoded = decoder(lacking, self._parts)
        for request, views in zip(lacking, decoded, strict=True):
            if isinstance(views, list) and not any(steps.negative for steps in self._parts):
                self._negatives.put(request, self._parts, views)
        fresh = iter(decoded)
        return [next(fresh) if views is None else views for views in kept]

    def _run(self, group: list[Decoded]) -> list[Result]:
        readable = [image for image in group if isinstance(image, list)]
        of_each_part = [self._features(place, readable) for place in range(len(self._parts))]
        of_each_image = zip(*of_each_part, strict=True)
        return [list(next(of_each_image)) if isinstance(image, list) else image for image in group]

    def _features(self, place: int, images: list[list[list[Squares]]]) -> list[np.ndarray | None]:
        """One part's features of each image, or None where none of its views is wanted."""
        views = [view for image in images for view in image[place]]
        if not views:
            return [None] * len(images)
        ends = np.cumsum([len(image[place]) for image in images])
        rows = self._encoders[place].features(views)
        return [own if len(own) else None for own in np.split(rows, ends[:-1])]


@contextmanager
def _decoder_for(sample: Sequence[Request], cores: int) -> Iterator[_Decoder]:
    """Threads take turns in Python between Pillow's calls, and more than about four only wait for each other.

    So many images go to processes. Those in an archive do not, since each process would have to unpack it.
    """
    worth_it = len(sample) >= _WORTH_PROCESSES and cores > _USEFUL_THREADS and sample[0].path.is_file()
    if not worth_it or multiprocessing.current_process().daemon:  # A daemon may not start processes.
        yield decode_views
        return
    # Unlike multiprocessing, loky does not run the user's script again. With a timeout, none outlives a killed command.
    leave_ctrl_c_to_us = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(
        cores, timeout=30, initializer=leave_ctrl_c_to_us, env={"OPENBLAS_NUM_THREADS": "1"}
    ) as pool:
        yield lambda requests, parts: pool.submit(decode_views, requests, parts).result()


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
