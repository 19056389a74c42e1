"""Bring a store up to date with a domain's images, computing only what is missing."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..inputs.folders import Listing
from ..locking import locked
from ..stores import replacement
from ..stores.store import BLOCK_ROWS, DamagedStore, Store, is_store, read_manifest
from .digests import Survey, known_digests, survey
from .extractor import Extractor
from .filling import fill

log = logging.getLogger("unida")

MAX_VIEWS = 64
_ELSEWHERE = "Choose another `out=`, or add `overwrite=True`."


def update_store(
    path: Path,
    listing: Listing,
    extractor: Extractor,
    views: int = 1,
    donors: Sequence[Path] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
    overwrite: bool = False,
    upgrade: bool = False,
) -> tuple[Store, int]:
    """Returns the finished store, and how many images went through the backbone.

    A store of other images or other features is only replaced with `overwrite`. One from before middle features were
    kept goes on without them, unless `upgrade` asks for every image to be extracted again.
    """
    job = _Job(path.resolve(), listing, extractor, views, donors, overwrite, upgrade)
    with locked(job.path):
        found, store = job.prepare()
        computed, _ = fill(store, extractor, donors, progress=progress)
        return job.conclude(found), computed


def store_for_shards(
    path: Path, given: list[str], listing: Callable[[], Listing], extractor: Extractor, views: int, overwrite: bool
) -> Store:
    """The store, laid out. The first shard lists and reads every file, while the others wait and then need not.

    `given` is how the command named its images, by which a later shard knows that the layout is its own.
    """
    path = path.resolve()
    with locked(path):
        replacement.recover(path, overwrite)
        with suppress(InputError):  # Whatever is wrong with the store is dealt with below.
            store = Store(path, writable=True)
            own = (store.manifest.get("given"), store.views) == (given, views)
            if own and not store.finished and extractor.provenance.same_features(store.provenance):
                return store
        store = _Job(path, listing(), extractor, views, (), overwrite, upgrade=overwrite).prepare()[1]
        if not store.finished:
            store.update_manifest(given=given)
        return store


@dataclass(frozen=True)
class _Job:
    path: Path
    listing: Listing
    extractor: Extractor
    views: int
    donors: Sequence[Path]
    overwrite: bool
    upgrade: bool

    def __post_init__(self) -> None:
        if not 1 <= self.views <= MAX_VIEWS:
            raise InputError(f"`views=` must be between 1 and {MAX_VIEWS}, not {self.views}.")

    def open_earlier(self) -> Store | None:
        """The store that is there, if it is whole enough to go on from."""
        replacement.recover(self.path, self.overwrite)
        if not is_store(self.path):
            return None
        try:
            earlier = Store(self.path, writable=True)
            earlier.stamps(), earlier.index
        except DamagedStore:
            if not (self.overwrite or self._made_from_here(read_manifest(self.path))):
                raise InputError(f"{self.path} is damaged, and was made from other images. {_ELSEWHERE}") from None
            return None
        wanted, held = self.extractor.provenance, earlier.provenance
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
        return {"root": str(self.listing.root), "list": self.listing.file and str(self.listing.file)}

    def _made_from_here(self, manifest: dict[str, Any]) -> bool:
        return all(manifest.get(key) == value for key, value in self._origin().items())

    def _require_own(self, earlier: Store, found: Survey) -> None:
        """A store belongs to the folder or list that it was made from, and wherever most of its images have gone."""
        if self.overwrite or self._made_from_here(earlier.manifest):
            return
        held, given = set(map(bytes, earlier.index.digests)), set(map(bytes, found.index.digests))
        origin = earlier.manifest.get("list") or earlier.manifest["root"]
        sizes = sorted([len(held), len(given)])
        if 2 * len(held & given) <= (sizes[1] if Path(origin).exists() else sizes[0]):
            raise InputError(f"{self.path} holds the features of other images, those of {origin}. {_ELSEWHERE}")

    def prepare(self) -> tuple[Survey, Store]:
        earlier = self.open_earlier()
        found = survey(self.listing, known_digests(earlier))
        if earlier:
            self._require_own(earlier, found.require_most())
        found = found.without_unreadable(earlier)
        store = self.lay_out(found, earlier)
        if store is earlier:
            for block in store.damaged_blocks():
                store.reopen_block(block)
        return found, store

    def lay_out(self, found: Survey, earlier: Store | None) -> Store:
        manifest = {"recipe": self.extractor.provenance.to_json(), **self._origin()}
        manifest |= {"numbers": self.listing.numbers, "skipped": found.skipped}
        outdated = earlier and earlier.provenance and not self.extractor.provenance.same_features(earlier.provenance)
        if earlier and outdated:
            log.info("%s holds the int8 features of an earlier release, so every image is extracted again.", self.path)
        outdated = outdated or (earlier and any(map(earlier.misread, earlier.index.paths)))
        kept = earlier and (earlier.middle or not (self.upgrade and self.extractor.has_middle))
        parts = earlier.parts if earlier and kept else self.extractor.widths(self.donors)
        dimension, middle = map(sum, zip(*parts, strict=True))
        manifest |= {"parts": parts} if self.extractor.parts else {}
        layout = found.index.checksum, self.views, middle
        if earlier and not outdated and (earlier.manifest["index"], earlier.views, earlier.middle) == layout:
            store = earlier
            if json.loads(json.dumps(manifest)) != {key: store.manifest.get(key) for key in manifest}:
                store.update_manifest(**manifest)
        else:
            shape = (self.views, dimension, BLOCK_ROWS, middle)
            store = replacement.swap_in(self.path, lambda new: Store.create(new, found.index, *shape, **manifest))
        if not np.array_equal(store.stamps(), found.stamps):
            store.write_stamps(found.stamps)
        return store

    def conclude(self, found: Survey) -> Store:
        """Try the failed images again, drop those that still fail, and finish."""
        store = Store(self.path, writable=True)
        if not store.finished:
            _, problems = fill(store, self.extractor, self.donors)
            if problems:
                found = found.without(problems)
                self.lay_out(found, store)
                fill(Store(self.path, writable=True), self.extractor, self.donors)
                return self.conclude(found)
        replacement.finish(store)
        return store
