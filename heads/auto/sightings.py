"""Counting what a target shows, and not its files: a burst is one sighting, and no class outweighs the rest."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.search import Search
from ..core.linear import class_means, principal_directions, thinned

# Squared distances between frames, as shares of that between two source images of one class.
_SAME_IN_FEATURES = 0.25
_SAME_IN_THE_SPACE = 0.15
_ALIKE = 0.35  # Of a large squared distance within the domain. Images this close count as of one crowd.
_USUAL_CROWD = 0.3  # A share of a domain that one class may well have.
_SLACK = 1.5  # A target's crowd may have this many times the odds of the source's largest before it is thinned.
_REMOTE = 4  # Times the usual squared distance from the middle.
_CROWD_WIDTH = 16  # In more directions than these, images of one class are hardly closer than others.
_SKETCH = 256  # Random directions, which keep squared distances to within about a tenth.
_BLOCK = 512


def same_sighting(source: Tensor, labels: Tensor) -> float:
    """The cosine above which two rows of the head's space are frames of one burst."""
    return 1 - _SAME_IN_THE_SPACE * _within_classes(source, labels) / 2


def sightings(rows: Tensor, cosines: Tensor, same: float, search: Search) -> tuple[Tensor, Tensor]:
    """The numbers of the rows that stand for all, and for each row the place of its own among those.

    A row stands for itself unless an earlier one that does is the `same` or closer. So a slow pan is many sightings.
    `cosines` are those to each row's nearest neighbours.
    """
    numbers = torch.arange(len(rows), device=rows.device)
    frames = numbers[(cosines >= same).any(1)]
    firsts = numbers[:0]
    if not len(frames):
        return numbers, numbers
    for block in frames.split(_BLOCK):
        if len(firsts):
            block = block[search.nearest(rows[block], rows[firsts], 1)[0][:, 0] < same]
        close = (rows[block] @ rows[block].T >= same).cpu().numpy()
        stands = np.ones(len(block), bool)
        for place in range(len(block)):
            if stands[place]:
                stands[place + 1 :] &= ~close[place, place + 1 :]
        firsts = torch.cat([firsts, block[torch.from_numpy(stands).to(rows.device)]])
    numbers[frames] = firsts[search.nearest(rows[frames], rows[firsts], 1)[1][:, 0]]
    return numbers.unique(return_inverse=True)


def fair_weights(source: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Two weights for each row of a sample of the target: as one frame of its burst, and as one of its crowd.

    The second is 1 unless the target is far more lopsided than the source, or the row is far from all others.
    """
    source = _sketched(normalize(source, dim=1))
    target = _sketched(normalize(target, dim=1))
    radius = _SAME_IN_FEATURES * _within_classes(source, labels)
    as_a_frame = 1 / _within(target, target, radius).clamp_min(1)
    crowds, large = _crowds(source, source, math.inf)
    usual = max(_USUAL_CROWD, float(crowds.quantile(0.9)))
    # Beside a very far class, all the others would seem to be one crowd. The source tells how far apart classes lie.
    crowds, _ = _crowds(target, target[drawn(as_a_frame)], _SLACK * large)
    in_a_crowd = (_SLACK * usual / (1 - usual) * (1 - crowds) / crowds).clamp_max(1).square()
    in_a_crowd = in_a_crowd / in_a_crowd.max()
    return as_a_frame, in_a_crowd * _for_distance(target, as_a_frame * in_a_crowd)


def _for_distance(rows: Tensor, weights: Tensor) -> Tensor:
    """Less than 1 for rows that are so remote that even a few of them would pull the centre away."""
    typical = drawn(weights / weights.max())
    distances = (rows - rows[typical].median(0).values).square().sum(1).clamp_min(1e-12)
    return (_REMOTE * distances[typical].median() / distances).clamp_max(1)


def drawn(weights: Tensor) -> Tensor:
    """The numbers of a sample in which each row is as often as its weight says, without chance."""
    order = weights.argsort(stable=True)
    passed = (weights[order].double().cpu().cumsum(0) + 0.5).floor().to(weights.device)  # A GPU adds in no fixed order.
    return order[passed.diff(prepend=passed.new_zeros(1)) > 0].sort().values


def _crowds(rows: Tensor, domain: Tensor, most: float) -> tuple[Tensor, float]:
    """The share of the `domain` that is alike to each row, and a large squared distance in it of at `most` so much."""
    domain = thinned(domain, _BLOCK)
    directions = principal_directions(domain - domain.mean(0), _CROWD_WIDTH)[0]
    rows = rows @ directions
    domain = domain @ directions
    large = min(most, float(torch.cdist(domain, domain).square().quantile(0.9)))
    return (_within(rows, domain, _ALIKE * large) / len(domain)).clamp(1e-3, 0.99), large


def _within(rows: Tensor, others: Tensor, squared_distance: float) -> Tensor:
    """How many of the `others` are that close to each row."""
    return torch.cat([(torch.cdist(part, others).square() <= squared_distance).sum(1) for part in rows.split(_BLOCK)])


def _within_classes(source: Tensor, labels: Tensor) -> float:
    """The mean squared distance between two rows of one class. With one row of each, half of that between classes."""
    classes = len(labels.unique())
    if len(source) == classes:
        return float(source.var(0, correction=0).sum())
    offsets = source - class_means(source, labels, int(labels.max()) + 1)[labels]
    return 2 * float(offsets.square().sum()) / (len(source) - classes)


def _sketched(rows: Tensor) -> Tensor:
    if rows.shape[1] <= _SKETCH:
        return rows
    directions = torch.randn(rows.shape[1], _SKETCH, generator=torch.Generator().manual_seed(0)) / _SKETCH**0.5
    return rows @ directions.to(rows.device)
