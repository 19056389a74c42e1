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

from ..backbones.preprocessing import Preprocessing
from ..cores import usable_cores
from ..files.decoding import UnreadableImage
from .decoders import WORTH_PROCESSES, Decoder, decoder_for
from .encoder import Encoder
from .negatives import Negatives
from .views import Decoded, Request, Views, decode_views

Result = list[np.ndarray | None] | UnreadableImage  # For each part, any (views, final + middle) features.
_DECODED_TOGETHER = 8  # Images in one task beside a GPU. More share the cost of a task, and wait in memory.


class Feeder:
    """On the CPU each core decodes and runs its own batches. With a GPU the cores only decode.

    `parts` has the preprocessing of each part of the features. `encoder_of` gives the network of the part with that
    number, and is only asked if some image needs it.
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
        waiting = self._loading_encoders(requests)
        first = next(waiting, None)
        if first is None:
            return
        waiting = chain([first], waiting)

        encoders = list(self._encoders.values())  # Those that the first request needs.
        batch = max(encoder.batch for encoder in encoders)
        if encoders[0].device.type == "cpu":
            yield from self._on_the_cpu(waiting, batch)
        else:
            yield from self._beside_a_gpu(waiting, batch)

    def _on_the_cpu(self, requests: Iterator[Request], batch: int) -> Iterator[Result]:
        def decode_and_run(group: list[Request]) -> list[Result]:
            return self._run(self._decoded(group, decode_views))

        cores = torch.get_num_threads()
        groups = _in_groups(requests, batch)
        with closing(_in_threads(decode_and_run, groups, cores, ahead=2 * cores)) as results:
            yield from chain.from_iterable(results)

    def _beside_a_gpu(self, requests: Iterator[Request], batch: int) -> Iterator[Result]:
        cores = usable_cores()  # Not torch's number of threads, which leaves out every second one.
        first = list(islice(requests, WORTH_PROCESSES))
        groups = _in_groups(chain(first, requests), _DECODED_TOGETHER)
        ahead = 2 * max(cores, batch // _DECODED_TOGETHER)
        with decoder_for(first, cores) as decoder:
            decoding = _in_threads(partial(self._decoded, decoder=decoder), groups, cores, ahead)
            with closing(decoding):
                images = chain.from_iterable(decoding)
                for group in _in_groups(images, batch):
                    yield from self._run(group)

    def _loading_encoders(self, requests: Iterable[Request]) -> Iterator[Request]:
        """The requests, each once the networks that it needs are ready."""
        for request in requests:
            for part, views in enumerate(request.views):
                if views and part not in self._encoders:
                    self._encoders[part] = self._encoder_of(part)
            yield request

    def _decoded(self, group: list[Request], decoder: Decoder) -> list[Decoded]:
        """The views of each image. A pass for plain views keeps their negatives, and one for negatives reads those."""
        if not self._negatives:
            return decoder(group, self._parts)
        kept = [self._negatives.get(request, self._parts) for request in group]
        lacking = [request for request, views in zip(group, kept, strict=True) if views is None]
        decoded = decoder(lacking, self._parts)

        is_plain_pass = not any(preprocessing.negative for preprocessing in self._parts)
        for request, views in zip(lacking, decoded, strict=True):
            if is_plain_pass and not isinstance(views, UnreadableImage):
                self._negatives.put(request, self._parts, views)
        fresh = iter(decoded)
        return [next(fresh) if views is None else views for views in kept]

    def _run(self, group: list[Decoded]) -> list[Result]:
        readable = [image for image in group if not isinstance(image, UnreadableImage)]
        of_each_part = [self._features(part, readable) for part in range(len(self._parts))]
        of_each_image = zip(*of_each_part, strict=True)
        return [image if isinstance(image, UnreadableImage) else list(next(of_each_image)) for image in group]

    def _features(self, part: int, images: list[Views]) -> list[np.ndarray | None]:
        """One part's features of each image, or None where none of its views is wanted."""
        views = [view for image in images for view in image[part]]
        if not views:
            return [None] * len(images)
        rows = self._encoders[part].features(views)
        ends = np.cumsum([len(image[part]) for image in images])
        return [own if len(own) else None for own in np.split(rows, ends[:-1])]


def _in_groups(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while group := list(islice(items, size)):
        yield group


def _in_threads(
    work: Callable[[Any], Any], items: Iterator[Any], threads: int, ahead: int
) -> Generator[Any, None, None]:
    """As `map`, on one core for each thread, and at most so many items `ahead` of the reader."""
    pending = deque[Future]()
    threads_before = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        while True:
            for item in islice(items, ahead - len(pending)):
                pending.append(pool.submit(work, item))
            if not pending:
                return
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads_before)
