"""From image files to the features of one or more networks. Each file is decoded once, for all of them."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from ..backbones.preprocessing import Preprocessing, Squares
from ..cores import usable_cores
from ..files.decoding import UnreadableImage
from .decoders import WORTH_PROCESSES, Decoder, decoder_for
from .encoder import Encoder
from .negatives import Negatives
from .views import Decoded, Request, decode_views

Result = list[np.ndarray | None] | UnreadableImage  # For each part, any (views, final + middle) features.
_DECODED_TOGETHER = 8


class Feeder:
    """On the CPU each core decodes and runs its own batches. With a GPU the cores only decode.

    `encoder_of` gives the network of the part with that place, and is only asked if some image needs it.
    """

    def __init__(
        self, parts: Sequence[Preprocessing], encoder_of: Callable[[int], Encoder], negatives: Negatives | None = None
    ) -> None:
        self._parts = parts
        self._encoder_of = encoder_of
        self._negatives = negatives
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
        first = list(islice(requests, WORTH_PROCESSES))
        groups = _in_groups(chain(first, requests), _DECODED_TOGETHER)
        ahead = 2 * max(cores, batch // _DECODED_TOGETHER)
        with decoder_for(first, cores) as decoder:
            decoding = _in_threads(partial(self._decoded, decoder=decoder), groups, cores, ahead)
            with closing(decoding):
                for group in _in_groups(chain.from_iterable(decoding), batch):
                    yield from self._run(group)

    def _with_networks(self, request: Request) -> Request:
        for place, views in enumerate(request.views):
            if views and place not in self._encoders:
                self._encoders[place] = self._encoder_of(place)
        return request

    def _decoded(self, group: list[Request], decoder: Decoder) -> list[Decoded]:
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


def _in_groups(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(items, size)), [])


def _in_threads(
    work: Callable[[Any], Any], items: Iterator[Any], threads: int, ahead: int
) -> Generator[Any, None, None]:
    """As `map`, on one core for each thread, and at most so many items `ahead` of the reader."""
    pending = deque[Future]()
    before = torch.get_num_threads()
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
