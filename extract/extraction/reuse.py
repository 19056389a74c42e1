"""Finding features that other stores already hold."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ..errors import InputError
from ..images import ImageSet, starts_of
from ..stores.provenance import Provenance
from ..stores.store import Store
from .joining import join


def holds_any(store: Store, digests: np.ndarray) -> bool:
    """Most stores of a cache have none of the images, and need not be read further."""
    return bool(np.isin(starts_of(store.digests()), starts_of(digests)).any())


class StoredFeatures:
    """Other stores with the same provenance. An image's features are copied from them, never computed twice."""

    def __init__(self, paths: Sequence[Path], provenance: Provenance, wanted: np.ndarray) -> None:
        self.widths: tuple[int, int] | None = None  # The final and the middle features', where a store has them.
        self._places: dict[bytes, list[tuple[Store, int]]] = defaultdict(list)
        self._provenance = provenance
        self._parts = [StoredFeatures(paths, part, wanted) for part in provenance.parts]
        for path in paths:
            try:
                store = Store(path)
                if not provenance.same_features(store.provenance):
                    continue
                self.widths = max(self.widths or (0, 0), (store.dimension, store.middle))
                if len(wanted) and holds_any(store, wanted):
                    images = ImageSet.of_store(store)
                    for row in np.flatnonzero(images.among(wanted)).tolist():
                        places = self._places[bytes(images.digests[row])]
                        if not store.is_stale(images.paths[row]) and not (places and places[-1][0] is store):
                            places.append((store, row))
            except (InputError, OSError):  # Another store is only a short cut.
                continue

    def fill(self, features: np.ndarray, digests: np.ndarray) -> None:
        """Overwrite the NaN views in `features` (rows, views, dimension) with those that the stores have."""
        self._copy(features, digests)
        widths = [part.widths for part in self._parts if part.widths]
        if not widths or len(widths) < len(self._parts) or not np.isnan(features).any():
            return
        # Joined features can also be put together from the stores of their parts.
        offered = [np.full((*features.shape[:2], final + middle), np.nan, np.float32) for final, middle in widths]
        for part, rows in zip(self._parts, offered, strict=True):
            part.fill(rows, digests)
        joined = join(self._provenance, list(map(torch.from_numpy, offered)), [final for final, _ in widths]).numpy()
        if joined.shape == features.shape:  # A part's store may lack the middle features.
            usable = np.isnan(features).any(axis=2) & np.isfinite(joined).all(axis=2)
            features[usable] = joined[usable]

    def _copy(self, features: np.ndarray, digests: np.ndarray) -> None:
        wanted: dict[tuple[Store, int], list[tuple[int, int]]] = defaultdict(list)
        for row, digest in enumerate(digests):
            for store, place in self._places.get(bytes(digest), ()):
                block, offset = divmod(place, store.block_rows)
                wanted[store, block].append((row, offset))
        for (store, block), pairs in wanted.items():
            rows, offsets = map(list, zip(*pairs, strict=True))
            views = min(store.views, features.shape[1])
            have = features[rows, :views]
            if np.isnan(have).any() and store.width(middle=True) >= have.shape[2]:
                try:
                    offered = store.features(store.span(block), views, have.shape[2] > store.dimension)[offsets]
                    if not store.was_replaced():
                        features[rows, :views] = np.where(np.isnan(have), offered, have)
                except (InputError, OSError):
                    continue
