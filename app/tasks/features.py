"""A selection of stored images as a source of features."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..domains.opening import OpenDomain
from ..heads.core.features import ArrayFeatures, Features, Parts
from .selection import SelectedImages

HELD_WHOLE_BYTES = 256 << 20  # A larger store is read block by block at each pass.


def cached_features(
    selection: SelectedImages, views: int | None, device: torch.device, middle: bool = False
) -> Features:
    """At most `views` views of each image, or all that the stores have. `middle` adds any middle features."""
    stores = [domain.store for domain in selection.domains if domain.store]
    views = min(views or stores[0].views, *(store.views for store in stores))
    extra = selection.middle if middle else 0
    width = stores[0].dimension + extra
    parts = [(final, own if extra else 0) for final, own in stores[0].parts]
    if sum(4 * store.rows * views * store.dimension for store in stores) > HELD_WHOLE_BYTES:
        return _Streamed(selection, views, width, extra, parts, device)
    array = np.empty((len(selection), views, width), np.float32)
    for part, domain in enumerate(selection.domains):
        mine = selection.parts == part
        array[mine] = _whole(domain, views)[selection.rows[mine], :, :width]
    return ArrayFeatures(torch.from_numpy(array).to(device), extra, parts)


def _whole(domain: OpenDomain, views: int) -> np.ndarray:
    assert domain.store is not None
    if max(domain.loaded, default=0) < views:
        domain.loaded.clear()
        domain.loaded[views] = np.concatenate([block for _, block in domain.store.blocks(views, middle=True)])
    return domain.loaded[max(domain.loaded)][:, :views]


class _Streamed(Features):
    def __init__(
        self, selection: SelectedImages, views: int, dimension: int, middle: int, parts: Parts, device: torch.device
    ) -> None:
        self.selection, self.middle, self.parts = selection, middle, parts
        self.rows, self.views, self.dimension, self.device = len(selection), views, dimension, device

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        for part, domain in enumerate(self.selection.domains):
            assert domain.store is not None
            mine = np.flatnonzero(self.selection.parts == part)
            numbers = np.full(domain.store.rows, -1)
            numbers[self.selection.rows[mine]] = mine
            for span, block in domain.store.blocks(views, self.middle > 0):
                kept = numbers[span] >= 0
                if kept.any():
                    block = block if kept.all() else block[kept]
                    yield torch.from_numpy(numbers[span][kept]).to(self.device), torch.from_numpy(block).to(self.device)
