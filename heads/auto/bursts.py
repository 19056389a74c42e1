"""Counting a burst of nearly identical frames as one image.

One frame of each burst becomes an anchor: a row of the neighbour graph, whose scores the other frames share.
"""

import numpy as np
import torch
from torch import Tensor

from ...retrieval.search import Search
from ..core.linear import class_means

# The squared distance between two frames of a burst is at most this share of that between two source images of a class.
_BURST_DISTANCE = 0.15
_ROUNDING = 0.005  # Features in half precision move a row by less than this.
_BLOCK = 512  # Frames that are compared pair by pair.


def same_burst_cosine(source: Tensor, labels: Tensor) -> float:
    """The cosine from which two rows of the head's space are frames of one burst."""
    return 1 - _BURST_DISTANCE * distance_within_classes(source, labels) / 2


def distance_within_classes(source: Tensor, labels: Tensor) -> float:
    """The mean squared distance between two rows of one class. With one row of each, half of that between classes."""
    classes = len(labels.unique())
    if len(source) == classes:
        return float(source.var(0, correction=0).sum())
    offsets = source - class_means(source, labels, int(labels.max()) + 1)[labels]
    return 2 * float(offsets.square().sum()) / (len(source) - classes)


def merge_bursts(rows: Tensor, cosines: Tensor, same: float, search: Search) -> tuple[Tensor, Tensor]:
    """The numbers of the rows that are kept, and for each row the place of its nearest among those.

    A row is kept unless its cosine to an earlier kept one is at least `same`. So a slow pan is many bursts.
    `cosines` is (rows, k): each row's to its nearest neighbours.
    """
    numbers = torch.arange(len(rows), device=rows.device)
    frames = numbers[(cosines >= same).any(1)]
    if not len(frames):
        return numbers, numbers

    kept_frames = numbers[:0]
    for block in frames.split(_BLOCK):
        if len(kept_frames):
            to_the_kept, _ = search.nearest(rows[block], rows[kept_frames], 1)
            block = block[to_the_kept[:, 0] < same]
        kept_frames = torch.cat([kept_frames, block[_first_of_each_burst(rows[block], same)]])

    _, nearest = search.nearest(rows[frames], rows[kept_frames], 1)
    numbers[frames] = kept_frames[nearest[:, 0]]
    return numbers.unique(return_inverse=True)


def detail_of(rows: Tensor, their_anchors: Tensor) -> Tensor:
    """(rows, dimension): what sets each frame apart from its anchor. It fades out where only rounding does."""
    difference = rows - their_anchors
    length = torch.linalg.vector_norm(difference, dim=1, keepdim=True)
    beyond_rounding = (length / _ROUNDING - 1).clamp(0, 1)
    return (difference * beyond_rounding).half()


def _first_of_each_burst(frames: Tensor, same: float) -> Tensor:
    """Whether each of a few frames is kept, when each kept one drops the later ones that are close to it."""
    is_close = (frames @ frames.T >= same).cpu().numpy()
    is_kept = np.ones(len(frames), bool)
    for place in range(len(frames)):
        if is_kept[place]:
            is_kept[place + 1 :] &= ~is_close[place, place + 1 :]
    return torch.from_numpy(is_kept).to(frames.device)
