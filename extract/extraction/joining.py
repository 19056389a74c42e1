"""One row of features from those of several backbones, or of an image and its negative."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ..files.decoding import UnreadableImage
from ..inference.encoder import Encoder, Request
from ..stores.provenance import Provenance
from .digests import Donors

Widths = tuple[int, int]  # How many final and middle features one backbone gives.
_TOGETHER = 128  # Images that one backbone encodes before the next takes its turn.


def join(provenance: Provenance, features: Sequence[np.ndarray], dimensions: Sequence[int]) -> np.ndarray:
    """From each part's (..., final + middle) features, and how many are final, to all the final and all the middle.

    A backbone's views of an image and of its negative are summed, so that neither colour nor polarity decides. Each
    piece then has unit length, so that no backbone outweighs another.
    """
    if not provenance.parts:
        return features[0]
    pieces = defaultdict(list)
    for part, rows, dimension in zip(provenance.parts, features, dimensions, strict=True):
        pieces["final", part.weights].append(rows[..., :dimension])
        pieces["middle", part.weights].append(rows[..., dimension:])
    sums = (np.sum(pieces[key], axis=0) for key in sorted(pieces, key=lambda key: key[0]))
    return np.concatenate([rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-12) for rows in sums], -1)


def encode_joined(
    provenance: Provenance, encoders: Sequence[Encoder], requests: Iterable[Request]
) -> Iterator[np.ndarray | UnreadableImage]:
    """As `Encoder.encode`, through one encoder for each part."""
    waiting, dimensions = iter(requests), [encoder.dimension for encoder in encoders]
    while some := list(islice(waiting, _TOGETHER)):
        for results in zip(*(list(encoder.encode(some)) for encoder in encoders), strict=True):
            problem = next((result for result in results if isinstance(result, UnreadableImage)), None)
            yield problem or join(provenance, results, dimensions)


class JoinedDonors:
    """As `Donors`, but an image's features may also be put together from the stores of the parts."""

    def __init__(self, paths: Sequence[Path], provenance: Provenance, wanted: np.ndarray) -> None:
        self._provenance, self._whole = provenance, Donors(paths, provenance, wanted)
        self._parts = [Donors(paths, part, wanted) for part in provenance.parts]

    def fill(self, features: np.ndarray, digests: np.ndarray) -> None:
        self._whole.fill(features, digests)
        widths = [part.widths for part in self._parts if part.widths]
        if not widths or len(widths) < len(self._parts) or not np.isnan(features).any():
            return
        offered = [np.full((*features.shape[:2], sum(own)), np.nan, np.float32) for own in widths]
        for donors, rows in zip(self._parts, offered, strict=True):
            donors.fill(rows, digests)
        joined = join(self._provenance, offered, [own[0] for own in widths])
        if joined.shape == features.shape:  # A store from before middle features were kept has too few.
            usable = np.isnan(features).any(axis=2) & np.isfinite(joined).all(axis=2)
            features[usable] = joined[usable]
