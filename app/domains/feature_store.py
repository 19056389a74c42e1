"""A store as users see it."""

import shlex
from functools import cached_property
from pathlib import Path

import numpy as np

from ..extract.errors import some
from ..extract.images import ImageSet
from ..extract.stores.migration import shortcomings
from ..extract.stores.store import FINISHED, Store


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
        provenance = self._store.provenance
        classes = sorted(set(self._images.labels) - {""})
        state = "finished"
        if check and (damaged := store.damaged_blocks()):
            state = f"damaged in {len(damaged)} of {store.block_count} blocks; run its command again to repair it"
        elif not store.finished:
            state = f"unfinished: {int((store.states() == FINISHED).sum())} of {store.rows} images are extracted"
        lines = {
            "store": f"{self.path} (format {store.manifest['format_version']})",
            "state": state,
            "features": f"{store.rows} images × {store.views} views × {store.dimension}",
            **({"middle": f"{store.middle} more of each view, from an earlier layer"} if store.middle else {}),
            "classes": f"{len(classes)}: {some(classes, 8)}" if classes else "none",
        }
        if provenance is None:
            lines["origin"] = f"imported from {store.manifest['file']}"
        else:
            lines |= {"images": store.manifest["root"], "backbone": provenance.title}
            lines |= {"weights": f"SHA-256 {provenance.weights[:16]}", "preprocessing": str(provenance.preprocessing)}
            lines["precision"] = provenance.precision
        if advice := mending_advice(self._images):
            lines["outdated"] = advice
        skipped = [("skipped", f"{entry['path']}: {entry['reason']}") for entry in store.manifest["skipped"]]
        return "\n".join(f"{name:<14}{value}" for name, value in [*lines.items(), *skipped])


def mending_advice(images: ImageSet) -> str | None:
    """What the images' store lacks that a new one would have, with the command that mends it."""
    store = images.origin.store
    if not (store and (faults := shortcomings(store.manifest, images.paths))):
        return None
    path = shlex.quote(str(store.path))
    command = f"unida extract {path} --out {path} --views {store.views} --overwrite"
    return f"{store.path} {', and '.join(faults)}. To mend it, run: {command}"
