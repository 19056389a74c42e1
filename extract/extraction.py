"""Bring a store up to date with a domain's images, computing only what is missing."""

import json
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import replacement
from .backbones import Backbone
from .decoding import UnreadableImage
from .encoder import Encoder, Request
from .errors import InputError
from .listing import Listing
from .locking import locked
from .provenance import Provenance
from .store import BLOCK_ROWS, FINISHED, PENDING, DamagedStore, Store, is_store, read_manifest
from .survey import Donors, Survey, known_digests, survey

MAX_VIEWS = 64
_ELSEWHERE = "Choose another --out, or add --overwrite."


@dataclass(frozen=True)
class Extractor:
    """A backbone with its provenance. The network is only built if some image needs it."""

    backbone: Backbone
    provenance: Provenance
    device: torch.device

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.backbone.build(), self.provenance.preprocessing, self.provenance.precision, self.device)


def update_store(
    path: Path,
    listing: Listing,
    extractor: Extractor,
    views: int = 1,
    shard: tuple[int, int] = (0, 1),
    donors: Sequence[Path] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
    overwrite: bool = False,
) -> tuple[Store, int]:
    """Fill shard I of N of the store. Returns it, and how many images went through the backbone.

    A lone process holds the lock throughout. Shards hold it only to lay the store out, write a block, and finish.
    A store of other images or other features is only replaced with `overwrite`.
    """
    if not 1 <= views <= MAX_VIEWS:
        raise InputError(f"--views must be between 1 and {MAX_VIEWS}, not {views}.")
    job = _Job(path.resolve(), listing, extractor, views, donors, overwrite)
    with locked(job.path) if shard[1] == 1 else nullcontext():
        with locked(job.path):
            known = known_digests(job.open_earlier())
            if not known:  # The first shard reads every file while the others wait, so that they need not.
                found, store = job.prepare(survey(listing, known), shard)
        if known:
            found = survey(listing, known)
            with locked(job.path):
                found, store = job.prepare(found, shard)
        del known
        computed, _ = job.fill(store, shard, progress)
        with locked(job.path):
            return job.conclude(found), computed


@dataclass(frozen=True)
class _Job:
    path: Path
    listing: Listing
    extractor: Extractor
    views: int
    donors: Sequence[Path]
    overwrite: bool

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
        if wanted.same_features(held):
            return earlier
        if self.overwrite:
            return None
        made = f"{held.backbone} features ({held.precision}; {held.preprocessing})" if held else "imported features"
        raise InputError(
            f"{self.path} holds {made}, not those of {wanted.backbone} ({wanted.precision}; {wanted.preprocessing}). "
            "Repeat its options, choose another --out, or add --overwrite."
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

    def prepare(self, found: Survey, shard: tuple[int, int]) -> tuple[Survey, Store]:
        if earlier := self.open_earlier():
            self._require_own(earlier, found.require_most())
        found = found.without_unreadable(earlier)
        store = self.lay_out(found, earlier)
        if store is earlier and (store.finished or shard[1] == 1):
            for block in store.damaged_blocks():
                store.reopen_block(block)
        return found, store

    def lay_out(self, found: Survey, earlier: Store | None) -> Store:
        manifest = {"recipe": self.extractor.provenance.to_json(), **self._origin()}
        manifest |= {"numbers": self.listing.numbers, "skipped": found.skipped}
        if earlier and (earlier.manifest["index"], earlier.views) == (found.index.checksum, self.views):
            store = earlier
            if json.loads(json.dumps(manifest)) != {key: store.manifest.get(key) for key in manifest}:
                store.update_manifest(**manifest)
        else:
            dimension = (
                earlier.dimension if earlier else Donors(self.donors, self.extractor.provenance, np.empty(0)).dimension
            )
            shape = (self.views, dimension or self.extractor.encoder.dimension, BLOCK_ROWS)
            store = replacement.swap_in(self.path, lambda new: Store.create(new, found.index, *shape, **manifest))
        if not np.array_equal(store.stamps(), found.stamps):
            store.write_stamps(found.stamps)
        return store

    def fill(
        self, store: Store, shard: tuple[int, int], progress: Callable[[int, int], None]
    ) -> tuple[int, dict[str, UnreadableImage]]:
        """How many images were extracted, and what was wrong with each of the others."""
        problems: dict[str, UnreadableImage] = {}
        if store.finished:
            return 0, problems
        index, states = store.index, store.states()
        mine = range(shard[0] % shard[1], store.block_count, shard[1])
        blocks = [block for block in mine if (states[store.span(block)] != FINISHED).any()]
        if not blocks:
            return 0, problems
        others = [path for path in self.donors if path.resolve() != self.path]
        donors = Donors([*replacement.predecessors(self.path), *others], self.extractor.provenance, index.digests)
        total, done, computed = sum(len(states[store.span(block)]) for block in blocks), 0, 0
        # The encoder works ahead, across blocks. These are the blocks that still wait for some of its predictions.
        waiting: deque[tuple[int, np.ndarray, deque[int]]] = deque()

        def write(block: int, features: np.ndarray) -> None:
            with locked(self.path, announce=False):
                if store.was_replaced():
                    raise InputError(f"Another command changed {self.path} meanwhile. Run this one again.")
                store.write_block(block, features)

        def requests() -> Iterator[Request]:
            nonlocal total
            for block in blocks:
                span = store.span(block)
                features = np.full((span.stop - span.start, store.views, store.dimension), np.nan, np.float32)
                if (kept := states[span] == FINISHED).any():
                    features[kept] = store.features(span, store.views)[kept]
                donors.fill(features, index.digests[span])
                missing = np.asarray(np.isnan(features).any(axis=2))
                rows = np.flatnonzero(missing.any(axis=1)).tolist()
                total -= len(features) - len(rows)
                if rows:
                    waiting.append((block, features, deque(rows)))
                else:
                    write(block, features)
                for row in rows:
                    file, digest = (
                        self.listing.root / index.paths[span.start + row],
                        bytes(index.digests[span.start + row]),
                    )
                    yield Request(file, digest, np.flatnonzero(missing[row]).tolist())

        with closing(self._encode(requests())) as results:
            for result in results:
                block, features, rows = waiting[0]
                row = rows.popleft()
                if isinstance(result, np.ndarray):
                    if not np.isfinite(result).all():
                        raise InputError(
                            "The backbone's output is not finite. Check its weights; try --precision fp32."
                        )
                    features[row, np.isnan(features[row]).any(axis=1)] = result
                    computed += 1
                else:
                    problems[index.paths[store.span(block).start + row]] = result
                if not rows:
                    write(*waiting.popleft()[:2])
                done += 1
                progress(done, total)
        return computed, problems

    def _encode(self, requests: Iterator[Request]) -> Generator[np.ndarray | UnreadableImage, None, None]:
        if (first := next(requests, None)) is not None:
            yield from self.extractor.encoder.encode(chain([first], requests))

    def conclude(self, found: Survey) -> Store:
        """Once every block is written, try the failed images again, drop those that still fail, and finish."""
        store = Store(self.path, writable=True)
        if not store.finished:
            if (store.states() == PENDING).any():
                return store
            _, problems = self.fill(store, (0, 1), lambda done, total: None)
            if problems:
                found = found.without(problems)
                self.lay_out(found, store)
                self.fill(Store(self.path, writable=True), (0, 1), lambda done, total: None)
                return self.conclude(found)
        replacement.finish(store)
        return store
