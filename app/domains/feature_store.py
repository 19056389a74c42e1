"""A store as users see it."""

import shlex
from functools import cached_property
from pathlib import Path

import numpy as np

from ..extract.errors import some
from ..extract.images import ImageSet
from ..extract.stores.migration import shortcomings
from ..extract.stores.store import Store


class FeatureStore:
    """`paths` and `labels` have one entry per image. An image without a class has the label ""."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._store = Store(path)

    def __repr__(self) -> str:
        store = self._store
        return f"<FeatureStore {self.path}: {store.rows} images × {store.views} views × {store.dimension}>"

    @cached_property
    def _images(self) -> ImageSet:
        return ImageSet.of_store(self._store)

    @property
    def paths(self) -> list[str]:
        return list(self._images.paths)

    @property
    def labels(self) -> list[str]:
        return list(self._images.labels)

    @property
    def features(self) -> np.ndarray:
        """Everything, read and checked: (images, views, dimension)."""
        store = self._store
        features = np.empty((store.rows, store.views, store.dimension), np.float32)
        for rows, block in store.blocks(store.views):
            features[rows] = block
        return features

    def summary(self, *, check: bool = True) -> str:
        """What made the store and what state it is in. `check` reads every feature, to find damage."""
        store = self._store
        classes = sorted(set(self._images.labels) - {""})
        lines = [
            ("store", f"{self.path} (format {store.manifest['format_version']})"),
            ("state", self._state(check)),
            ("features", f"{store.rows} images × {store.views} views × {store.dimension}"),
        ]
        if store.middle:
            lines.append(("middle", f"{store.middle} more of each view, from an earlier layer"))
        lines.append(("classes", f"{len(classes)}: {some(classes, 8)}" if classes else "none"))
        lines += self._origin()
        if advice := mending_advice(self._images):
            lines.append(("outdated", advice))
        lines += [("skipped", f"{entry['path']}: {entry['reason']}") for entry in store.manifest["skipped"]]
        return "\n".join(f"{name:<14}{value}" for name, value in lines)

    def _state(self, check: bool) -> str:
        store = self._store
        damaged = store.damaged_blocks() if check else []
        if damaged:
            return f"damaged in {len(damaged)} of {store.block_count} blocks; run its command again to repair it"
        if not store.finished:
            return f"unfinished: {store.count_extracted()} of {store.rows} images are extracted"
        return "finished"

    def _origin(self) -> list[tuple[str, str]]:
        manifest = self._store.manifest
        provenance = self._store.provenance
        if provenance is None:
            return [("origin", f"imported from {manifest['file']}")]
        return [
            ("images", manifest["root"]),
            ("backbone", provenance.title),
            ("weights", f"SHA-256 {provenance.weights[:16]}"),
            ("preprocessing", str(provenance.preprocessing)),
            ("precision", provenance.precision),
        ]


def mending_advice(images: ImageSet) -> str | None:
    """What the images' store lacks that a new one would have, with the command that mends it."""
    store = images.origin.store
    if store is None:
        return None
    faults = shortcomings(store.manifest, images.paths)
    if not faults:
        return None
    path = shlex.quote(str(store.path))
    command = f"unida extract {path} --out {path} --views {store.views} --overwrite"
    return f"{store.path} {', and '.join(faults)}. To mend it, run: {command}"
