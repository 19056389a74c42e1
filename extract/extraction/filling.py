"""Computing the features that a store lacks, in one shard's share of it."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files.decoding import UnreadableImage
from ..files.writing import locked
from ..inference.encoder import Request
from ..stores import replacement
from ..stores.store import FINISHED, Store
from .extractor import Extractor
from .reuse import StoredFeatures


def fill(
    store: Store,
    extractor: Extractor,
    other_stores: Sequence[Path],
    shard: tuple[int, int] = (0, 1),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[int, dict[str, UnreadableImage]]:
    """How many images were extracted, and what was wrong with each of the others."""
    problems: dict[str, UnreadableImage] = {}
    finished = {} if store.finished else {block: store.states_of(block) == FINISHED for block in store.share(shard)}
    blocks = [block for block, rows in finished.items() if not rows.all()]
    if not blocks:
        return 0, problems
    first, root = store.span(blocks[0]).start, Path(store.manifest["root"])
    share = slice(first, store.span(blocks[-1]).stop)
    paths, digests = store.paths(share), store.digests(share)
    others = [path for path in other_stores if path.resolve() != store.path]
    offered = StoredFeatures([*replacement.predecessors(store.path), *others], extractor.provenance, digests)
    total, done, computed = sum(len(finished[block]) for block in blocks), 0, 0
    # The encoder works ahead, across blocks. These are the blocks that still wait for some of its features.
    waiting: deque[tuple[int, np.ndarray, deque[int]]] = deque()

    def write(block: int, features: np.ndarray) -> None:
        with locked(store.path, announce=False):
            if store.was_replaced():
                raise InputError(f"Another command changed {store.path} meanwhile. Run this one again.")
            store.write_block(block, features)

    def requests() -> Iterator[Request]:
        nonlocal total
        for block in blocks:
            kept, start = finished[block], store.span(block).start - first
            features = np.full((len(kept), store.views, store.width(middle=True)), np.nan, np.float32)
            if kept.any():
                features[kept] = store.features(store.span(block), store.views, middle=True)[kept]
            offered.fill(features, digests[start : start + len(kept)])
            missing = np.asarray(np.isnan(features).any(axis=2))
            rows = np.flatnonzero(missing.any(axis=1)).tolist()
            total -= len(features) - len(rows)
            if rows:
                waiting.append((block, features, deque(rows)))
            else:
                write(block, features)
            for row in rows:
                views = np.flatnonzero(missing[row]).tolist()
                yield Request(root / paths[start + row], bytes(digests[start + row]), views)

    with closing(_encode(extractor, requests())) as results:
        for result in results:
            block, features, rows = waiting[0]
            row = rows.popleft()
            if isinstance(result, np.ndarray):
                if not np.isfinite(result).all():
                    raise InputError("The backbone's output is not finite. Check its weights; try `precision='fp32'`.")
                features[row, np.isnan(features[row]).any(axis=1)] = result[:, : features.shape[2]]
                computed += 1
            else:
                problems[paths[store.span(block).start - first + row]] = result
            if not rows:
                write(*waiting.popleft()[:2])
            done += 1
            progress(done, total)
    return computed, problems


def _encode(extractor: Extractor, requests: Iterator[Request]) -> Generator[np.ndarray | UnreadableImage, None, None]:
    if (first := next(requests, None)) is not None:
        yield from extractor.encode(chain([first], requests))
