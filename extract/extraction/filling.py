"""Computing the features that stores lack, in one shard's share of them."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..files.decoding import UnreadableImage
from ..files.writing import locked
from ..inference.views import Request
from ..stores import replacement
from ..stores.store import FINISHED, Store
from .extractor import Extractor
from .reuse import StoredFeatures


class _Image(NamedTuple):
    row: int
    path: str
    digest: bytes


class _Gap(NamedTuple):
    """The views of an image that a store lacks. Gaps sort by their image's row."""

    image: _Image
    store: int  # Its number among the stores that are filled together.
    views: list[int]


class _Asked(NamedTuple):
    """An image whose features are on their way."""

    path: str
    stores: list[int]  # The numbers of those that wait for it.


@dataclass(frozen=True)
class _OpenBlock:
    """A block that is not written yet, because some of its `rows` still wait for their features."""

    number: int
    features: np.ndarray  # (rows, views, width), with NaN for what is missing.
    rows: deque[int]


def fill(
    stores: Sequence[Store],
    extractor: Extractor,
    other_stores: Sequence[Path],
    shard: tuple[int, int] = (0, 1),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[int, dict[str, UnreadableImage]]:
    """Fill the stores. Returns how many images were extracted, and what was wrong with each of the others.

    `stores` is the extractor's own store, or one of the same images for each of its parts.
    """
    parts = range(len(extractor.each_part))
    parts_share_a_store = len(stores) < len(parts)
    store_of_part = [0 if parts_share_a_store else part for part in parts]
    fillers = [_Filler(store, number, other_stores, shard) for number, store in enumerate(stores)]
    asked: deque[_Asked] = deque()

    def requests() -> Iterator[Request]:
        """One for each image, with the views that any of the stores lacks."""
        gaps = heapq.merge(*(filler.gaps() for filler in fillers))
        for image, gaps_of_image in groupby(gaps, key=lambda gap: gap.image):
            views_by_store = {gap.store: gap.views for gap in gaps_of_image}
            asked.append(_Asked(image.path, list(views_by_store)))
            views = [views_by_store.get(store, []) for store in store_of_part]
            yield Request(Path(stores[0].manifest["root"], image.path), image.digest, views)

    problems = dict[str, UnreadableImage]()
    done = 0
    with closing(extractor.feeder().encode(requests())) as results:
        for result in results:
            image = asked.popleft()
            features: Sequence[np.ndarray | None]  # For each store.
            if isinstance(result, UnreadableImage):
                problems[image.path] = result
                features = [None] * len(stores)
            else:
                features = [extractor.joined(result)] if parts_share_a_store else result
            for store in image.stores:
                fillers[store].take(features[store])
            done += 1
            total = max(filler.total for filler in fillers)
            progress(done, max(done, total))
    return done - len(problems), problems


class _Filler:
    """Finds the gaps of one store, and then takes their features in the same order. `number` goes into each gap."""

    def __init__(self, store: Store, number: int, other_stores: Sequence[Path], shard: tuple[int, int]) -> None:
        self._store = store
        self._number = number
        self._others = [path for path in other_stores if path.resolve() != store.path]
        self._blocks = _unfinished_blocks(store, shard)
        # The images to extract. The number falls as the stores turn out to have the features of some.
        self.total = sum(len(is_finished) for is_finished in self._blocks.values())
        self._open_blocks: deque[_OpenBlock] = deque()  # There may be several, since the networks work ahead.

    def gaps(self) -> Iterator[_Gap]:
        """What no other store has. A block that the others can fill is written on the way."""
        if not self._blocks:
            return
        store = self._store
        share = slice(store.span(min(self._blocks)).start, store.span(max(self._blocks)).stop)
        paths = store.paths(share)
        digests = store.digests(share)
        assert store.provenance is not None
        others = StoredFeatures([*replacement.predecessors(store.path), *self._others], store.provenance, digests)

        for block, is_finished in self._blocks.items():
            start = store.span(block).start - share.start
            features = self._finished_features(block, is_finished)
            others.fill(features, digests[start : start + len(features)])
            is_missing = np.asarray(np.isnan(features).any(axis=2))  # (rows, views)
            rows = np.flatnonzero(is_missing.any(axis=1)).tolist()
            self.total -= len(features) - len(rows)
            if not rows:
                self._write(block, features)
                continue

            self._open_blocks.append(_OpenBlock(block, features, deque(rows)))
            for row in rows:
                in_share = start + row
                image = _Image(share.start + in_share, paths[in_share], bytes(digests[in_share]))
                yield _Gap(image, self._number, views=np.flatnonzero(is_missing[row]).tolist())

    def take(self, computed: np.ndarray | None) -> None:
        """Take the (views, width) features of the next gap, or None if its image could not be read."""
        block = self._open_blocks[0]
        row = block.rows.popleft()
        if computed is not None:
            if not np.isfinite(computed).all():
                raise InputError("The backbone's output is not finite. Check its weights; try `precision='fp32'`.")
            missing_views = np.isnan(block.features[row]).any(axis=1)
            width = block.features.shape[2]  # A store may go on without the middle features.
            block.features[row, missing_views] = computed[:, :width]
        if not block.rows:
            self._open_blocks.popleft()
            self._write(block.number, block.features)

    def _finished_features(self, block: int, is_finished: np.ndarray) -> np.ndarray:
        """The block's (rows, views, width) features, with NaN in the rows that are not finished."""
        store = self._store
        features = np.full((len(is_finished), store.views, store.width(middle=True)), np.nan, np.float32)
        if is_finished.any():
            features[is_finished] = store.features(store.span(block), store.views, middle=True)[is_finished]
        return features

    def _write(self, block: int, features: np.ndarray) -> None:
        with locked(self._store.path, announce=False):
            if self._store.was_replaced():
                raise InputError(f"Another command changed {self._store.path} meanwhile. Run this one again.")
            self._store.write_block(block, features)


def _unfinished_blocks(store: Store, shard: tuple[int, int]) -> dict[int, np.ndarray]:
    """For each block of the shard that has work left, whether each of its rows is finished."""
    if store.finished:
        return {}
    blocks = {}
    for block in store.share(shard):
        is_finished = store.states_of(block) == FINISHED
        if not is_finished.all():
            blocks[block] = is_finished
    return blocks
