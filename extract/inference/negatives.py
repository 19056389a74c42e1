"""The negatives of a first pass's views, kept so that a second pass need not decode again."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import IO

import numpy as np

from ..backbones.preprocessing import Preprocessing, Squares
from .views import Request

_View = tuple[bytes | None, Preprocessing, int]  # An image's digest, how it is cut, and the view's number.


class Negatives:
    """They are put aside in a scratch `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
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
