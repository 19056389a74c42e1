"""A set of images as the features that a head reads."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..extract.images import ImageSet
from ..heads.core.features import ArrayFeatures, Features, Parts

HELD_WHOLE_BYTES = 256 << 20  # A larger store is read block by block at each pass, which saves memory and costs time.
_BYTES_A_VALUE = 4  # float32


def features_of(images: ImageSet, views: int | None, device: torch.device, middle: bool = False) -> Features:
    """The features of at most `views` views of each image, or of all that there are.

    `middle` adds those of the backbone's middle layer, if the images have them.
    """
    views = min(views or images.views, images.views)
    parts = images.origin.parts
    if not (middle and images.middle):
        parts = [(final, 0) for final, _ in parts]
    streamed = _StreamedFeatures(images, views, parts, device)

    stores = [origin.store for origin in images.origins if origin.store]
    values = sum(store.rows * views * store.dimension for store in stores)
    if values * _BYTES_A_VALUE > HELD_WHOLE_BYTES:
        return streamed

    array = np.empty((len(images), views, streamed.dimension), np.float32)
    for number, origin in enumerate(images.origins):
        of_origin = images.origin_of == number
        array[of_origin] = origin.features(views)[images.rows[of_origin], :, : streamed.dimension]
    return ArrayFeatures(torch.from_numpy(array).to(device), streamed.middle, parts)


class _StreamedFeatures(Features):
    """Features that stay in their stores, and are read again at each pass."""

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
            images = np.flatnonzero(self.images.origin_of == number)
            rows = self.images.rows[images]
            if origin.store is None:
                if len(rows):
                    yield self._on_device(images, origin.features(views)[rows, :, : self.dimension])
                continue

            image_of_row = np.full(origin.store.rows, -1)  # A store may hold images that take no part.
            image_of_row[rows] = images
            for span, block in origin.store.blocks(views, self.middle > 0):
                kept = image_of_row[span] >= 0
                if kept.any():
                    features = block if kept.all() else block[kept]  # Indexing would copy the whole block.
                    yield self._on_device(image_of_row[span][kept], features)

    def _on_device(self, images: np.ndarray, features: np.ndarray) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(images).to(self.device), torch.from_numpy(features).to(self.device)
