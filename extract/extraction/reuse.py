"""Finding features that other stores already hold."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from ..errors import InputError
from ..images import ImageSet, starts_of
from ..stores.provenance import Provenance
from ..stores.store import Store
from .joining import Widths, join


def holds_any(store: Store, digests: np.ndarray) -> bool:
    """Whether the store has any of these images. Most stores of a cache have none, and need not be read further."""
    return bool(np.isin(starts_of(store.digests()), starts_of(digests)).any())


class StoredFeatures:
    """The features that stores of this provenance have of the `wanted` digests, so that none is computed twice.

    Another store is only a short cut, so one that cannot be read is passed over.
    """

    def __init__(self, paths: Sequence[Path], provenance: Provenance, wanted: np.ndarray) -> None:
        self.widths: Widths | None = None  # Those of the widest store, if there is any.
        self._rows: dict[bytes, dict[Store, int]] = defaultdict(dict)  # For each digest, its row in each store.
        self._provenance = provenance
        self._parts = [StoredFeatures(paths, part, wanted) for part in provenance.parts]
        for path in paths:
            with suppress(InputError, OSError):
                store = Store(path)
                if provenance.same_features(store.provenance):
                    self._add(store, wanted)

    def _add(self, store: Store, wanted: np.ndarray) -> None:
        widths = Widths(store.dimension, store.middle)
        self.widths = max(self.widths, widths) if self.widths else widths
        if not (len(wanted) and holds_any(store, wanted)):
            return
        images = ImageSet.of_store(store)
        for row in np.flatnonzero(images.among(wanted)).tolist():
            if not store.is_stale(images.paths[row]):
                self._rows[bytes(images.digests[row])].setdefault(store, row)

    def fill(self, features: np.ndarray, digests: np.ndarray) -> None:
        """Overwrite the NaN views in (rows, views, width) `features` with those that the stores have."""
        self._copy(features, digests)
        if self._parts:
            self._join_from_parts(features, digests)

    def _copy(self, features: np.ndarray, digests: np.ndarray) -> None:
        # A store is read a block at a time. For each block, this maps a row of `features` to its row in the block.
        blocks: dict[tuple[Store, int], dict[int, int]] = defaultdict(dict)
        for row, digest in enumerate(digests):
            for store, stored_row in self._rows.get(bytes(digest), {}).items():
                block, row_in_block = divmod(stored_row, store.block_rows)
                blocks[store, block][row] = row_in_block

        for (store, block), rows in blocks.items():
            with suppress(InputError, OSError):
                _copy_from_block(store, block, list(rows.values()), features, list(rows))

    def _join_from_parts(self, features: np.ndarray, digests: np.ndarray) -> None:
        """Joined features can also be put together from the stores of their parts."""
        widths = [part.widths for part in self._parts if part.widths]
        every_part_has_a_store = len(widths) == len(self._parts)
        if not (every_part_has_a_store and np.isnan(features).any()):
            return

        rows, views, _ = features.shape
        of_each_part = []
        for part, (final, middle) in zip(self._parts, widths, strict=True):
            stored = np.full((rows, views, final + middle), np.nan, np.float32)
            part.fill(stored, digests)
            of_each_part.append(torch.from_numpy(stored))
        joined = join(self._provenance, of_each_part, [width.final for width in widths]).numpy()
        if joined.shape == features.shape:  # A part's store may lack the middle features.
            usable = np.isnan(features).any(axis=2) & np.isfinite(joined).all(axis=2)
            features[usable] = joined[usable]


def _copy_from_block(store: Store, block: int, rows_in_block: list[int], features: np.ndarray, rows: list[int]) -> None:
    """Overwrite what is NaN in these `rows` of `features` with the block's values."""
    views = min(store.views, features.shape[1])
    width = features.shape[2]
    current = features[rows, :views]
    if not np.isnan(current).any() or store.width(middle=True) < width:
        return
    stored = store.features(store.span(block), views, middle=width > store.dimension)[rows_in_block]
    if not store.was_replaced():
        features[rows, :views] = np.where(np.isnan(current), stored, current)
