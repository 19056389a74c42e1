"""The frozen trunk's output for a few views of each image, in a file beside the decoded images."""

import hashlib
import os
import random
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..files.writing import locked, replacing
from .canvases import Canvases, remove_unused
from .encoder import batch_for
from .live import LiveBackbone


def view_draws(digests: Iterable[bytes], views: int, margin: int) -> Tensor:
    """(images, views) draws for `crop_and_flip`. As in a store, view 0 is plain and odd views are mirrored."""
    places = 2 * margin + 1
    centre = margin * places + margin

    def crop(digest: bytes, view: int) -> int:
        return int(random.Random(digest + view.to_bytes(2)).random() * places**2) if view else centre

    return torch.tensor([[2 * crop(digest, view) + view % 2 for view in range(views)] for digest in digests])


class TrunkFile:
    """`made_by` holds all that decides the trunk's output. The rows are those of `canvases`."""

    def __init__(self, canvases: Canvases, backbone: LiveBackbone, views: int, made_by: str) -> None:
        self.canvases = canvases
        self.backbone = backbone
        self.views = views
        key = hashlib.sha256(f"{canvases.file.name} {made_by} {views}".encode()).hexdigest()[:16]
        self.path: Path = canvases.file.with_name(f"{key}.trunk")
        self._example = backbone.trunk(self._pixels(slice(1)), None)
        self.size = len(canvases.pixels) * views * self._example.nbytes

    @property
    def is_whole(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == self.size

    def open(self, progress: Callable[[int, int], None]) -> np.ndarray:
        """(images × views, bytes), for `as_output`. The first process writes it, while the others wait."""
        with locked(self.path):
            if not self.is_whole:
                remove_unused(self.path.parent)
                self._write(progress)
            os.utime(self.path)
            return np.memmap(self.path, np.uint8, "r").reshape(-1, self._example.nbytes)

    def as_output(self, rows: Tensor) -> Tensor:
        """Rows of the file as the trunk gave them. Numbers keep their type, and maps stay channels-last."""
        shape = self._example.movedim(1, -1).shape[1:] if self._example.ndim == 4 else self._example.shape[1:]
        output = rows.view(self._example.dtype).unflatten(1, shape)
        return output.movedim(-1, 1) if output.ndim == 4 else output

    def _write(self, progress: Callable[[int, int], None]) -> None:
        backbone = self.backbone
        count = len(self.canvases.pixels)
        draws = view_draws(self.canvases.row, self.views, backbone.margin).to(backbone.device)
        together = batch_for(backbone.device, backbone.size, on_cpu=8)
        with replacing(self.path) as partial, partial.open("wb") as out:
            for start in range(0, count, together):
                rows = slice(start, min(count, start + together))
                pixels = self._pixels(rows)
                views = [backbone.trunk(pixels, draws[rows, view]) for view in range(self.views)]
                output = torch.stack([view.movedim(1, -1) if view.ndim == 4 else view for view in views], dim=1)
                out.write(output.contiguous().view(torch.uint8).cpu().numpy().data)
                progress(rows.stop, count)

    def _pixels(self, rows: slice) -> Tensor:
        return torch.from_numpy(np.array(self.canvases.pixels[rows])).to(self.backbone.device)
