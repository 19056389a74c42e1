"""Bring a store up to date with a domain's images, computing only what is missing."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, log
from ..files.writing import locked
from ..images import ImageSet
from ..stores import replacement
from ..stores.store import BLOCK_ROWS, DamagedStore, Store, as_saved, is_store, read_manifest
from .digests import Stamps, read_digests, without, without_unreadable
from .extractor import Extractor
from .filling import fill

MAX_VIEWS = 64  # Each view costs another pass through the backbone, and as much disk again.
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
    """Make or update the store at `path`. Returns it finished, and how many images went through the backbone.

    A store of other images or other features is only replaced with `overwrite`. Without that, a store that lacks the
    middle features goes on without them. Joined features are put together from a store for each part, at `part_paths`.
    """
    job = _Job(path.resolve(), listing, extractor, views, [*other_stores, *part_paths], overwrite)
    with locked(job.path):
        images, stamps, store = job.prepare()
        computed = 0
        if part_paths and not store.finished:
            computed = job.update_parts(part_paths, images, stamps, progress)
        computed_now, _ = fill([store], extractor, job.other_stores, progress=progress)
        return job.conclude(images, stamps), computed + computed_now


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
            same_command = store.manifest.get("given") == arguments and store.views == views
            if same_command and not store.finished and extractor.provenance.same_features(store.provenance):
                return store

        job = _Job(path, listing().as_files(), extractor, views, other_stores=(), overwrite=overwrite)
        _, _, store = job.prepare()
        if not store.finished:
            store.update_manifest(given=arguments)
        return store


@dataclass(frozen=True)
class _Job:
    """The update of one store: `prepare` lays it out, the caller fills it, and `conclude` finishes it."""

    path: Path
    listing: ImageSet
    extractor: Extractor
    views: int
    other_stores: Sequence[Path]
    overwrite: bool

    def __post_init__(self) -> None:
        require_views(self.views)

    def prepare(self) -> tuple[ImageSet, Stamps, Store]:
        """The images that can be used, their stamps, and a store with a row for each."""
        earlier = self._open_earlier()
        images, stamps = read_digests(self.listing, earlier)
        if earlier:
            self._require_same_domain(earlier, images)
        images = without_unreadable(images, earlier)
        return images, stamps, self._ready_to_fill(images, stamps, earlier)

    def update_parts(
        self, paths: Sequence[Path], images: ImageSet, stamps: Stamps, progress: Callable[[int, int], None]
    ) -> int:
        """Update the store of each part, in one pass over the images. Returns how many went through some backbone."""
        parts = zip(paths, self.extractor.parts, strict=True)
        jobs = [replace(self, path=path.resolve(), extractor=part, overwrite=True) for path, part in parts]
        with ExitStack() as locks:
            for path in sorted(job.path for job in jobs):  # In one order, so that no two commands wait for each other.
                locks.enter_context(locked(path))
            stores = [job._ready_to_fill(images, stamps, job._open_earlier()) for job in jobs]
            computed, _ = fill(stores, self.extractor, self.other_stores, progress=progress)
            for job in jobs:
                job.conclude(images, stamps)
        return computed

    def conclude(self, images: ImageSet, stamps: Stamps) -> Store:
        """Try the failed images again, drop those that still fail, and finish."""
        store = Store(self.path, writable=True)
        if not store.finished:
            _, problems = fill([store], self.extractor, self.other_stores)
            if problems:
                images = without(images, problems)
                self._lay_out(images, stamps, store)
                fill([Store(self.path, writable=True)], self.extractor, self.other_stores)
                return self.conclude(images, stamps)
        replacement.finish(store)
        return store

    def _open_earlier(self) -> ImageSet | None:
        """The images of the store that is there, if it is whole enough to go on from."""
        replacement.recover(self.path, self.overwrite)
        if not is_store(self.path):
            return None
        try:
            store = Store(self.path, writable=True)
            store.stamps()  # Damage to them is to be found now.
            earlier = ImageSet.of_store(store)
        except DamagedStore:
            if not (self.overwrite or self._was_made_from_this_listing()):
                raise InputError(f"{self.path} is damaged, and was made from other images. {_ELSEWHERE}") from None
            return None

        wanted = self.extractor.provenance
        held = store.provenance
        if wanted.same_recipe(held):
            return earlier
        if self.overwrite:
            return None
        content = f"{held.title} features ({held.precision}; {held.preprocessing})" if held else "imported features"
        raise InputError(
            f"{self.path} holds {content}, not those of {wanted.title} ({wanted.precision}; {wanted.preprocessing}). "
            "Repeat its options, choose another `out=`, or add `overwrite=True`."
        )

    def _whereabouts(self) -> dict[str, Any]:
        """The entries of a manifest that say which folder or list the images come from."""
        origin = self.listing.origin
        return {"root": str(origin.root), "list": str(origin.list_file) if origin.list_file else None}

    def _was_made_from_this_listing(self) -> bool:
        manifest = read_manifest(self.path)
        return all(manifest.get(key) == value for key, value in self._whereabouts().items())

    def _require_same_domain(self, earlier: ImageSet, images: ImageSet) -> None:
        """A store belongs to the folder or list that it was made from, and wherever most of its images have gone."""
        if self.overwrite or self._was_made_from_this_listing():
            return
        held = set(map(bytes, earlier.digests))
        listed = set(map(bytes, images.digests))
        origin = Path(earlier.origin.list_file or earlier.origin.root or "")
        # A domain that has moved may also have grown or shrunk. One that is still there must be nearly the same.
        has_moved = not origin.exists()
        compared = min(len(held), len(listed)) if has_moved else max(len(held), len(listed))
        if 2 * len(held & listed) <= compared:
            raise InputError(f"{self.path} holds the features of other images, those of {origin}. {_ELSEWHERE}")

    def _ready_to_fill(self, images: ImageSet, stamps: Stamps, earlier: ImageSet | None) -> Store:
        """The store, laid out and with its damaged blocks pending again."""
        earlier_store = earlier.origin.store if earlier else None
        store = self._lay_out(images, stamps, earlier_store)
        if store is earlier_store:
            for block in store.damaged_blocks():
                store.reopen_block(block)
        return store

    def _lay_out(self, images: ImageSet, stamps: Stamps, earlier: Store | None) -> Store:
        """The `earlier` store if it has just the rows and widths that are needed, or else a new one in its place."""
        widths = self._widths(earlier)
        dimension = sum(final for final, _ in widths)
        middle = sum(middle for _, middle in widths)
        manifest = self._manifest(images, widths)

        def create(path: Path) -> None:
            Store.create(
                path, images.paths, images.labels, images.digests, self.views, dimension, BLOCK_ROWS, middle, **manifest
            )

        if earlier and self._can_go_on(earlier, images, middle):
            store = earlier
            if any(store.manifest.get(key) != value for key, value in as_saved(manifest).items()):
                store.update_manifest(**manifest)
        else:
            store = replacement.swap_in(self.path, create)

        stamp_of_row = np.array([stamps[path] for path in images.paths], np.int64)
        if not np.array_equal(store.stamps(), stamp_of_row):
            store.write_stamps(stamp_of_row)
        return store

    def _widths(self, earlier: Store | None) -> Sequence[tuple[int, int]]:
        """How many final and middle features each backbone is to have in the store."""
        if earlier:
            gains_middle = self.overwrite and self.extractor.has_middle and not earlier.middle
            if not gains_middle:
                return earlier.parts
        return self.extractor.widths(self.other_stores)

    def _manifest(self, images: ImageSet, widths: Sequence[tuple[int, int]]) -> dict[str, Any]:
        manifest = {
            "recipe": self.extractor.provenance.to_json(),
            **self._whereabouts(),
            "numbers": images.origin.numbers,
            "skipped": images.origin.skipped,
        }
        if self.extractor.parts:
            manifest["parts"] = widths
        return manifest

    def _can_go_on(self, earlier: Store, images: ImageSet, middle: int) -> bool:
        if not self.extractor.provenance.same_features(earlier.provenance):
            log.info("%s holds rougher int8 features, so every image is extracted again.", self.path)
            return False
        same_images = earlier.manifest["index"] == images.origin.checksum
        same_shape = earlier.views == self.views and earlier.middle == middle
        return same_images and same_shape and not any(map(earlier.is_stale, images.paths))
