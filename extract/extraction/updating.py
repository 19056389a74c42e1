"""Bring a store up to date with a domain's images, computing only what is missing."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, log
from ..files.writing import locked
from ..images import ImageSet
from ..stores import replacement
from ..stores.store import BLOCK_ROWS, DamagedStore, Store, is_store, read_manifest
from .digests import read_digests, without, without_unreadable
from .extractor import Extractor
from .filling import fill

MAX_VIEWS = 64
_ELSEWHERE = "Choose another `out=`, or add `overwrite=True`."


def require_views(views: int) -> None:
    if not 1 <= views <= MAX_VIEWS:
        raise InputError(f"`views=` must be between 1 and {MAX_VIEWS}, not {views}.")


def update_store(
    path: Path,
    listing: ImageSet,
    extractor: Extractor,
    views: int = 1,
    other_stores: Sequence[Path] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
    overwrite: bool = False,
    part_paths: Sequence[Path] = (),
) -> tuple[Store, int]:
    """Returns the finished store, and how many images went through the backbone.

    A store of other images or other features is only replaced with `overwrite`. Without that, a store that lacks the
    middle features goes on without them. Joined features are put together from a store for each part, at `part_paths`.
    """
    job = _Job(path.resolve(), listing, extractor, views, [*other_stores, *part_paths], overwrite)
    with locked(job.path):
        images, stamps, store = job.prepare()
        computed = 0
        if part_paths and not store.finished:
            computed = job.update_parts(part_paths, images, stamps, progress)
        computed += fill([store], extractor, job.other_stores, progress=progress)[0]
        return job.conclude(images, stamps), computed


def store_for_shards(
    path: Path, arguments: list[str], listing: Callable[[], ImageSet], extractor: Extractor, views: int, overwrite: bool
) -> Store:
    """The store, laid out. The first shard lists and reads every file, while the others wait and then need not.

    `arguments` is how the command named its images, by which a later shard knows that the layout is its own.
    """
    path = path.resolve()
    with locked(path):
        replacement.recover(path, overwrite)
        with suppress(InputError):  # Whatever is wrong with the store is dealt with below.
            store = Store(path, writable=True)
            same_command = (store.manifest.get("given"), store.views) == (arguments, views)
            if same_command and not store.finished and extractor.provenance.same_features(store.provenance):
                return store
        store = _Job(path, listing().as_files(), extractor, views, (), overwrite).prepare()[2]
        if not store.finished:
            store.update_manifest(given=arguments)
        return store


@dataclass(frozen=True)
class _Job:
    path: Path
    listing: ImageSet
    extractor: Extractor
    views: int
    other_stores: Sequence[Path]
    overwrite: bool

    def __post_init__(self) -> None:
        require_views(self.views)

    def open_earlier(self) -> ImageSet | None:
        """The images of the store that is there, if it is whole enough to go on from."""
        replacement.recover(self.path, self.overwrite)
        if not is_store(self.path):
            return None
        try:
            store = Store(self.path, writable=True)
            store.stamps()
            earlier = ImageSet.of_store(store)
        except DamagedStore:
            if not (self.overwrite or self._made_from_here(read_manifest(self.path))):
                raise InputError(f"{self.path} is damaged, and was made from other images. {_ELSEWHERE}") from None
            return None
        wanted = self.extractor.provenance
        held = store.provenance
        if wanted.same_recipe(held):
            return earlier
        if self.overwrite:
            return None
        made = f"{held.title} features ({held.precision}; {held.preprocessing})" if held else "imported features"
        raise InputError(
            f"{self.path} holds {made}, not those of {wanted.title} ({wanted.precision}; {wanted.preprocessing}). "
            "Repeat its options, choose another `out=`, or add `overwrite=True`."
        )

    def _origin(self) -> dict[str, Any]:
        origin = self.listing.origin
        return {"root": str(origin.root), "list": origin.list_file and str(origin.list_file)}

    def _made_from_here(self, manifest: dict[str, Any]) -> bool:
        return all(manifest.get(key) == value for key, value in self._origin().items())

    def _require_own(self, earlier: ImageSet, images: ImageSet) -> None:
        """A store belongs to the folder or list that it was made from, and wherever most of its images have gone."""
        if self.overwrite or self._made_from_here(read_manifest(self.path)):
            return
        held = set(map(bytes, earlier.digests))
        listed = set(map(bytes, images.digests))
        origin = Path(earlier.origin.list_file or earlier.origin.root or "")
        sizes = len(held), len(listed)
        if 2 * len(held & listed) <= (max(sizes) if origin.exists() else min(sizes)):
            raise InputError(f"{self.path} holds the features of other images, those of {origin}. {_ELSEWHERE}")

    def prepare(self) -> tuple[ImageSet, dict[str, int], Store]:
        earlier = self.open_earlier()
        images, stamps = read_digests(self.listing, earlier)
        if earlier:
            self._require_own(earlier, images)
        images = without_unreadable(images, earlier)
        return images, stamps, self._ready_to_fill(images, stamps, earlier)

    def _ready_to_fill(self, images: ImageSet, stamps: Mapping[str, int], earlier: ImageSet | None) -> Store:
        before = earlier.origin.store if earlier else None
        store = self.lay_out(images, stamps, before)
        if store is before:
            for block in store.damaged_blocks():
                store.reopen_block(block)
        return store

    def update_parts(
        self, paths: Sequence[Path], images: ImageSet, stamps: Mapping[str, int], progress: Callable[[int, int], None]
    ) -> int:
        """All in one pass over the images. Returns how many went through some backbone."""
        parts = zip(paths, self.extractor.parts, strict=True)
        jobs = [replace(self, path=path.resolve(), extractor=part, overwrite=True) for path, part in parts]
        with ExitStack() as locks:
            for path in sorted(job.path for job in jobs):  # In one order, so that no two commands wait for each other.
                locks.enter_context(locked(path))
            stores = [job._ready_to_fill(images, stamps, job.open_earlier()) for job in jobs]
            computed, _ = fill(stores, self.extractor, self.other_stores, progress=progress)
            for job in jobs:
                job.conclude(images, stamps)
        return computed

    def lay_out(self, images: ImageSet, stamps: Mapping[str, int], earlier: Store | None) -> Store:
        extractor = self.extractor
        origin = images.origin
        gains_middle = self.overwrite and extractor.has_middle and not (earlier and earlier.middle)
        parts = earlier.parts if earlier and not gains_middle else extractor.widths(self.other_stores)
        dimension, middle = map(sum, zip(*parts, strict=True))
        manifest = {"recipe": extractor.provenance.to_json(), **self._origin()}
        manifest |= {"numbers": origin.numbers, "skipped": origin.skipped}
        if extractor.parts:
            manifest["parts"] = parts
        if earlier and self._can_go_on(earlier, images, middle):
            store = earlier
            if json.loads(json.dumps(manifest)) != {key: store.manifest.get(key) for key in manifest}:
                store.update_manifest(**manifest)
        else:
            layout = images.paths, images.labels, images.digests, self.views, dimension, BLOCK_ROWS, middle
            store = replacement.swap_in(self.path, lambda new: Store.create(new, *layout, **manifest))
        in_order = np.array([stamps[path] for path in images.paths], np.int64)
        if not np.array_equal(store.stamps(), in_order):
            store.write_stamps(in_order)
        return store

    def _can_go_on(self, earlier: Store, images: ImageSet, middle: int) -> bool:
        if not self.extractor.provenance.same_features(earlier.provenance):
            log.info("%s holds rougher int8 features, so every image is extracted again.", self.path)
            return False
        same_images = earlier.manifest["index"] == images.origin.checksum
        same_layout = same_images and earlier.views == self.views and earlier.middle == middle
        return same_layout and not any(map(earlier.is_stale, images.paths))

    def conclude(self, images: ImageSet, stamps: Mapping[str, int]) -> Store:
        """Try the failed images again, drop those that still fail, and finish."""
        store = Store(self.path, writable=True)
        if not store.finished:
            _, problems = fill([store], self.extractor, self.other_stores)
            if problems:
                images = without(images, problems)
                self.lay_out(images, stamps, store)
                fill([Store(self.path, writable=True)], self.extractor, self.other_stores)
                return self.conclude(images, stamps)
        replacement.finish(store)
        return store
