"""The negatives of a first pass's views, kept so that a second pass need not decode again."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import IO, NamedTuple

import numpy as np

from ..backbones.preprocessing import Preprocessing, Squares
from .views import Request, Views


class _Key(NamedTuple):
    digest: bytes | None
    preprocessing: Preprocessing
    view: int


class _Entry(NamedTuple):
    start: int  # Where the view's pixels begin in the file.
    shares: np.ndarray


class Negatives:
    """Keeps negatives in a scratch `file`, with one byte for each pixel. Threads may share it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._entries: dict[_Key, _Entry] = {}

    def put(self, request: Request, parts: Sequence[Preprocessing], views: Views) -> None:
        """Keep the negatives of the plain `views` that were made for the request."""
        for preprocessing, numbers, of_the_part in zip(parts, request.views, views, strict=True):
            in_negative = replace(preprocessing, negative=True)
            for number, view in zip(numbers, of_the_part, strict=True):
                self._write(_Key(request.digest, in_negative, number), view.negative())

    def get(self, request: Request, parts: Sequence[Preprocessing]) -> Views | None:
        """Each part's views, if all that the request wants were kept."""
        keys = []
        for preprocessing, numbers in zip(parts, request.views, strict=True):
            keys.append([_Key(request.digest, preprocessing, number) for number in numbers])
        if not all(key in self._entries for key in chain.from_iterable(keys)):
            return None
        return [[self._read(key) for key in of_a_part] for of_a_part in keys]

    def _write(self, key: _Key, negative: Squares) -> None:
        grey = negative.pixels[..., :1]
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            self._entries[key] = _Entry(start, negative.shares)
            self._file.write(grey.tobytes())

    def _read(self, key: _Key) -> Squares:
        start, shares = self._entries[key]
        size = key.preprocessing.size
        with self._lock:
            self._file.seek(start)
            content = self._file.read(len(shares) * size**2)
        grey = np.frombuffer(content, np.uint8).reshape(-1, size, size, 1)
        return Squares(grey.repeat(3, axis=3), shares)
