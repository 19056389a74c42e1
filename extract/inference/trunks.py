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
from .decoded_images import DecodedImages, remove_unused
from .encoder import batch_for
from .live import LiveBackbone


def view_draws(digests: Iterable[bytes], views: int, margin: int) -> Tensor:
    """(images, views) draws for `crop_and_flip`. As in a store, view 0 is plain and odd views are mirrored."""
    offsets = 2 * margin + 1
    centre = margin * offsets + margin

    def draw(digest: bytes, view: int) -> int:
        crop = centre
        if view > 0:
            chance = random.Random(digest + view.to_bytes(2)).random()
            crop = int(chance * offsets**2)
        mirrored = view % 2
        return 2 * crop + mirrored

    return torch.tensor([[draw(digest, view) for view in range(views)] for digest in digests])


class TrunkFile:
    """The trunk's output for each view of the decoded `images`, in their order. `size` is the file's, in bytes.

    `made_by` describes all else that decides the output, and goes into the file's name.
    """

    def __init__(self, images: DecodedImages, backbone: LiveBackbone, views: int, made_by: str) -> None:
        self.images = images
        self.backbone = backbone
        self.views = views
        key = hashlib.sha256(f"{images.file.name} {made_by} {views}".encode()).hexdigest()[:16]
        self.path: Path = images.file.with_name(f"{key}.trunk")
        self._example = backbone.trunk(self._pixels(slice(1)), None)  # It tells the shape and type of one output.
        self.size = len(images.pixels) * views * self._example.nbytes

    @property
    def is_whole(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == self.size

    def open(self, progress: Callable[[int, int], None]) -> np.ndarray:
        """The file as (images × views, bytes), for `as_output`. The first process writes it, while the others wait."""
        with locked(self.path):
            if not self.is_whole:
                remove_unused(self.path.parent)
                self._write(progress)
            os.utime(self.path)  # So that it is not removed as unused.
            return np.memmap(self.path, np.uint8, "r").reshape(-1, self._example.nbytes)

    def as_output(self, rows: Tensor) -> Tensor:
        """Rows of the file as the trunk gave them. Numbers keep their type, and maps stay channels-last."""
        shape = _as_stored(self._example).shape[1:]
        output = rows.view(self._example.dtype).unflatten(1, shape)
        return output.movedim(-1, 1) if output.ndim == 4 else output

    def _write(self, progress: Callable[[int, int], None]) -> None:
        backbone = self.backbone
        count = len(self.images.pixels)
        draws = view_draws(self.images.row, self.views, backbone.margin).to(backbone.device)
        batch = batch_for(backbone.device, backbone.size, on_cpu=8)
        with replacing(self.path) as partial, partial.open("wb") as out:
            for start in range(0, count, batch):
                rows = slice(start, min(count, start + batch))
                pixels = self._pixels(rows)
                views = [backbone.trunk(pixels, draws[rows, view]) for view in range(self.views)]
                output = torch.stack([_as_stored(view) for view in views], dim=1)
                content = output.contiguous().view(torch.uint8).cpu()
                out.write(content.numpy().data)
                progress(rows.stop, count)

    def _pixels(self, rows: slice) -> Tensor:
        pixels = np.array(self.images.pixels[rows])  # A copy, since torch takes no array that is read-only.
        return torch.from_numpy(pixels).to(self.backbone.device)


def _as_stored(output: Tensor) -> Tensor:
    """Maps with their channels last, and tokens or features as they are."""
    return output.movedim(1, -1) if output.ndim == 4 else output
