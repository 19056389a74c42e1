"""Bring a store up to date with a domain's images, computing only what is missing."""

import json
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from . import replacement
from .backbones import Backbone
from .decoding import UnreadableImage, decode
from .encoder import Encoder, Request
from .errors import InputError, some
from .listing import Listing
from .locking import locked
from .provenance import Provenance
from .store import BLOCK_ROWS, PENDING, UNREADABLE, DamagedStore, Store, is_store
from .survey import Donors, Survey, known_digests, survey

MAX_VIEWS = 64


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
) -> tuple[Store, int]:
    """Fill shard I of N of the store. Returns it, and how many images went through the backbone.

    A lone process holds the lock throughout. Shards hold it only to lay the store out, write a block, and finish.
    """
    if not 1 <= views <= MAX_VIEWS:
        raise InputError(f"--views must be between 1 and {MAX_VIEWS}, not {views}.")
    job = _Job(path.resolve(), listing.root, extractor, views, donors)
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
        computed = job.fill(store, shard, progress)
        with locked(job.path):
            return job.conclude(found), computed


@dataclass(frozen=True)
class _Job:
    path: Path
    root: Path
    extractor: Extractor
    views: int
    donors: Sequence[Path]

    def open_earlier(self) -> Store | None:
        replacement.recover(self.path)
        if not is_store(self.path):
            return None
        try:
            earlier = Store(self.path, writable=True)
            earlier.stamps(), earlier.index
        except DamagedStore:
            return None
        wanted, held = self.extractor.provenance, earlier.provenance
        if not wanted.same_features(held):
            made = f"{held.backbone} features ({held.precision}; {held.preprocessing})" if held else "imported features"
            raise InputError(
                f"{self.path} holds {made}, not those of {wanted.backbone} ({wanted.precision}; "
                f"{wanted.preprocessing}). Repeat its options, choose another --out, or remove it."
            )
        return earlier

    def prepare(self, found: Survey, shard: tuple[int, int]) -> tuple[Survey, Store]:
        earlier = self.open_earlier()
        found = found.without_unreadable(earlier)
        store = self.lay_out(found, earlier)
        if store is earlier and (store.finished or shard[1] == 1):
            for block in store.damaged_blocks():
                store.reopen_block(block)
        return found, store

    def lay_out(self, found: Survey, earlier: Store | None) -> Store:
        if not found.index.paths:
            reasons = [f"{entry['path']} ({entry['reason']})" for entry in found.skipped]
            raise InputError(f"None of the images in {self.root} can be read: {some(reasons, 3)}.")
        manifest: dict = {
            "recipe": self.extractor.provenance.to_json(),
            "root": str(self.root),
            "skipped": found.skipped,
        }
        if earlier and (earlier.manifest["index"], earlier.views) == (found.index.checksum, self.views):
            store = earlier
            if json.loads(json.dumps(manifest)) != {key: store.manifest[key] for key in manifest}:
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

    def fill(self, store: Store, shard: tuple[int, int], progress: Callable[[int, int], None]) -> int:
        if store.finished:
            return 0
        index, states = store.index, store.states()
        mine = range(shard[0] % shard[1], store.block_count, shard[1])
        blocks = [block for block in mine if (states[store.span(block)] == PENDING).any()]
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
                donors.fill(features, index.digests[span])
                missing = np.asarray(np.isnan(features).any(axis=2))
                rows = np.flatnonzero(missing.any(axis=1)).tolist()
                total -= len(features) - len(rows)
                if rows:
                    waiting.append((block, features, deque(rows)))
                else:
                    write(block, features)
                for row in rows:
                    file, digest = self.root / index.paths[span.start + row], bytes(index.digests[span.start + row])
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
                if not rows:
                    write(*waiting.popleft()[:2])
                done += 1
                progress(done, total)
        return computed

    def _encode(self, requests: Iterator[Request]) -> Generator[np.ndarray | UnreadableImage, None, None]:
        if (first := next(requests, None)) is not None:
            yield from self.extractor.encoder.encode(chain([first], requests))

    def conclude(self, found: Survey) -> Store:
        """Once every block is written, drop the rows of unreadable images and mark the store finished."""
        store = Store(self.path, writable=True)
        if not store.finished:
            states = store.states()
            if (states == PENDING).any():
                return store
            unreadable = np.flatnonzero(states == UNREADABLE)
            if len(unreadable):
                index = store.index
                found = found.without(
                    {bytes(index.digests[row]).hex(): self._why(index.paths[row]) for row in unreadable}
                )
                store = self.lay_out(found, store)
                self.fill(store, (0, 1), lambda done, total: None)
                return self.conclude(found)
        replacement.finish(store)
        return store

    def _why(self, path: str) -> str:
        try:
            decode(self.root / path, self.extractor.provenance.preprocessing.resize)
        except UnreadableImage as problem:
            return str(problem)
        return "could not be read during extraction; save it again"
