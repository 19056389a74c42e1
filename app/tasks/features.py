"""A set of images as the features that a head reads."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..extract.images import ImageSet
from ..heads.core.features import ArrayFeatures, Features, Parts

HELD_WHOLE_BYTES = 256 << 20  # A larger store is read block by block at each pass.


def features_of(images: ImageSet, views: int | None, device: torch.device, middle: bool = False) -> Features:
    """At most `views` views of each image, or all that there are. `middle` adds any middle features."""
    views = min(views or images.views, images.views)
    parts = images.origin.parts if middle and images.middle else [(final, 0) for final, _ in images.origin.parts]
    streamed = _Streamed(images, views, parts, device)
    stores = [origin.store for origin in images.origins if origin.store]
    if sum(4 * store.rows * views * store.dimension for store in stores) > HELD_WHOLE_BYTES:
        return streamed
    array = np.empty((len(images), views, streamed.dimension), np.float32)
    for number, origin in enumerate(images.origins):
        of_origin = images.origin_of == number
        array[of_origin] = origin.features(views)[images.rows[of_origin], :, : streamed.dimension]
    return ArrayFeatures(torch.from_numpy(array).to(device), streamed.middle, parts)


class _Streamed(Features):
    def __init__(self, images: ImageSet, views: int, parts: Parts, device: torch.device) -> None:
        self.images = images
        self.views = views
        self.parts = parts
        self.device = device
        self.rows = len(images)
        self.middle = sum(middle for _, middle in parts)
        self.dimension = images.origin.dimension + self.middle

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        for number, origin in enumerate(self.images.origins):
            of_origin = np.flatnonzero(self.images.origin_of == number)
            rows = self.images.rows[of_origin]
            if origin.store is None:
                if len(rows):
                    yield self._sent(of_origin, origin.features(views)[rows, :, : self.dimension])
                continue
            images = np.full(origin.store.rows, -1)
            images[rows] = of_origin
            for span, block in origin.store.blocks(views, self.middle > 0):
                kept = images[span] >= 0
                if kept.any():
                    yield self._sent(images[span][kept], block if kept.all() else block[kept])

    def _sent(self, images: np.ndarray, block: np.ndarray) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(images).to(self.device), torch.from_numpy(block).to(self.device)
