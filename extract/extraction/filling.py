"""Computing the features that stores lack, in one shard's share of them."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files.decoding import UnreadableImage
from ..files.writing import locked
from ..inference.views import Request
from ..stores import replacement
from ..stores.store import FINISHED, Store
from .extractor import Extractor
from .reuse import StoredFeatures


def fill(
    stores: Sequence[Store],
    extractor: Extractor,
    other_stores: Sequence[Path],
    shard: tuple[int, int] = (0, 1),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[int, dict[str, UnreadableImage]]:
    """How many images were extracted, and what was wrong with each of the others.

    `stores` is the extractor's own store, or one of the same images for each of its parts.
    """
    joins = len(stores) < len(extractor.parts)
    gaps = [_Gaps(store, other_stores, shard) for store in stores]
    asked: deque[tuple[str, list[int]]] = deque()  # Each image's path, and the stores that wait for it.

    def requests() -> Iterator[Request]:
        merged = heapq.merge(*(one.missing(place) for place, one in enumerate(gaps)))
        for (_, path, digest), wanted in groupby(merged, lambda gap: gap[:3]):
            views = {place: numbers for *_, place, numbers in wanted}
            asked.append((path, list(views)))
            of_parts = [views.get(0 if joins else place, []) for place in range(len(extractor.parts) or 1)]
            yield Request(Path(stores[0].manifest["root"], path), digest, of_parts)

    problems = dict[str, UnreadableImage]()
    done = 0
    with closing(extractor.feeder().encode(requests())) as results:
        for result in results:
            path, places = asked.popleft()
            if isinstance(result, UnreadableImage):
                problems[path] = result
                result = [None] * len(stores)
            elif joins:
                result = [extractor.joined(result)]
            for place in places:
                gaps[place].take(result[place])
            done += 1
            progress(done, max(done, *(one.total for one in gaps)))
    return done - len(problems), problems


class _Gaps:
    """What one store lacks. Features are taken in the order in which they were found missing."""

    def __init__(self, store: Store, other_stores: Sequence[Path], shard: tuple[int, int]) -> None:
        self._store = store
        self._others = [path for path in other_stores if path.resolve() != store.path]
        states = {} if store.finished else {block: store.states_of(block) == FINISHED for block in store.share(shard)}
        self._finished = {block: rows for block, rows in states.items() if not rows.all()}
        self.total = sum(map(len, self._finished.values()))  # It falls as other stores turn out to have features.
        # The networks work ahead, across blocks. These are the blocks that still wait, with their rows that do.
        self._waiting: deque[tuple[int, np.ndarray, deque[int]]] = deque()

    def missing(self, mark: int) -> Iterator[tuple[int, str, bytes, int, list[int]]]:
        """For each image that no other store has: its row, path and digest, the `mark`, and the views that it lacks."""
        store = self._store
        if not self._finished:
            return
        first = store.span(min(self._finished)).start
        share = slice(first, store.span(max(self._finished)).stop)
        paths = store.paths(share)
        digests = store.digests(share)
        assert store.provenance is not None
        offered = StoredFeatures([*replacement.predecessors(store.path), *self._others], store.provenance, digests)
        for block, kept in self._finished.items():
            start = store.span(block).start - first
            features = np.full((len(kept), store.views, store.width(middle=True)), np.nan, np.float32)
            if kept.any():
                features[kept] = store.features(store.span(block), store.views, middle=True)[kept]
            offered.fill(features, digests[start : start + len(kept)])
            missing = np.asarray(np.isnan(features).any(axis=2))
            rows = np.flatnonzero(missing.any(axis=1)).tolist()
            self.total -= len(features) - len(rows)
            if rows:
                self._waiting.append((block, features, deque(rows)))
            else:
                self._write(block, features)
            for row in rows:
                views = np.flatnonzero(missing[row]).tolist()
                yield first + start + row, paths[start + row], bytes(digests[start + row]), mark, views

    def take(self, computed: np.ndarray | None) -> None:
        """The next image's features, or None if it could not be read."""
        block, features, rows = self._waiting[0]
        row = rows.popleft()
        if computed is not None:
            if not np.isfinite(computed).all():
                raise InputError("The backbone's output is not finite. Check its weights; try `precision='fp32'`.")
            features[row, np.isnan(features[row]).any(axis=1)] = computed[:, : features.shape[2]]
        if not rows:
            self._waiting.popleft()
            self._write(block, features)

    def _write(self, block: int, features: np.ndarray) -> None:
        with locked(self._store.path, announce=False):
            if self._store.was_replaced():
                raise InputError(f"Another command changed {self._store.path} meanwhile. Run this one again.")
            self._store.write_block(block, features)
