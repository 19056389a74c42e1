"""Features in memory that stand in for a store, as those that a run remembers do."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..extract.stores.provenance import Provenance


class HeldFeatures:
    """It has as much of a store as a pair of domains reads. `features` is (images, final + middle)."""

    views = 1

    def __init__(self, features: np.ndarray, parts: Sequence[tuple[int, int]], provenance: Provenance | None) -> None:
        self._features, self.parts, self.provenance = features[:, None], list(parts), provenance
        self.rows, self.manifest = len(features), dict[str, Any]()
        self.dimension, self.middle = map(sum, zip(*parts, strict=True))

    def blocks(self, views: int, middle: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        yield slice(0, self.rows), self._features[..., : self.dimension + middle * self.middle]
