"""Weights for a sample of the target, so that no burst, large class or outlier decides the head's space and levels.

The target has no labels, so the size of an image's class is judged by its cluster: the images that lie close to it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.linear import principal_directions, thinned
from .bursts import distance_within_classes

# All distances here are squared.
_BURST_DISTANCE = 0.25  # Between two frames' features, as a share of that between two source images of one class.
_CLUSTER_DISTANCE = 0.35  # Between two images of a cluster, as a share of a large distance within the domain.
_LARGE = 0.9  # The quantile that counts as a large distance, and as a large cluster.
_USUAL_CLUSTER = 0.3  # A share of a domain that one class may well have.
_SLACK = 1.5  # The target's clusters may have so many times the source's odds and distances before that counts.
_OUTLYING = 4  # Times the median distance from the target's middle.

_CLUSTER_DIRECTIONS = 16  # In more directions than these, images of one class are hardly closer than others.
_SKETCH = 256  # Random directions, which keep squared distances to within about a tenth.
_REFERENCE_ROWS = 512  # Of a domain, among which a cluster is counted. More would cost time for a finer share.
_BLOCK = 512  # Rows whose distances to all others are held at once.


class TargetWeights(NamedTuple):
    """Two (rows,) weights from 0 to 1, whose product is a row's weight."""

    of_burst: Tensor  # One over the number of frames in the row's burst.
    of_cluster: Tensor  # 1, unless the target is far more lopsided than the source, or the row is an outlier.


def target_weights(source: Tensor, labels: Tensor, target: Tensor) -> TargetWeights:
    """From the (rows, dimension) features of a sample of each domain."""
    source = _sketch(normalize(source, dim=1))
    target = _sketch(normalize(target, dim=1))
    burst_distance = _BURST_DISTANCE * distance_within_classes(source, labels)
    of_burst = 1 / _count_within(target, target, burst_distance).clamp_min(1)
    of_cluster = _cluster_weights(source, target, of_burst)
    of_outlier = _outlier_weights(target, of_burst * of_cluster)
    return TargetWeights(of_burst, of_cluster * of_outlier)


def systematic_sample(weights: Tensor) -> Tensor:
    """The numbers of some rows, of which each is taken as often as its weight from 0 to 1 says, without chance.

    A row is taken whenever the running sum of the sorted weights, rounded, goes up.
    """
    order = weights.argsort(stable=True)
    running_sum = weights[order].double().cpu().cumsum(0)  # A GPU adds in no fixed order.
    taken_so_far = (running_sum + 0.5).floor().to(weights.device)
    is_taken = taken_so_far.diff(prepend=taken_so_far.new_zeros(1)) > 0
    return order[is_taken].sort().values


def _cluster_weights(source: Tensor, target: Tensor, of_burst: Tensor) -> Tensor:
    """Less than 1 for the target's rows whose cluster is far larger than any of the source's."""
    source_shares, large_distance = _cluster_shares(source, source, math.inf)
    usual_share = max(_USUAL_CLUSTER, float(source_shares.quantile(_LARGE)))
    allowed_odds = _SLACK * usual_share / (1 - usual_share)

    # Beside a very far class, all the others would seem to be one cluster. The source tells how far apart classes lie.
    without_bursts = target[systematic_sample(of_burst)]
    shares, _ = _cluster_shares(target, without_bursts, _SLACK * large_distance)
    weights = (allowed_odds * (1 - shares) / shares).clamp_max(1).square()
    return weights / weights.max()


def _cluster_shares(rows: Tensor, domain: Tensor, largest_distance: float) -> tuple[Tensor, float]:
    """The share of the `domain` that is in each row's cluster, and the large distance by which that was judged."""
    domain = thinned(domain, _REFERENCE_ROWS)
    directions, _ = principal_directions(domain - domain.mean(0), _CLUSTER_DIRECTIONS)
    rows = rows @ directions
    domain = domain @ directions
    distances = torch.cdist(domain, domain).square()
    large_distance = min(largest_distance, float(distances.quantile(_LARGE)))
    shares = _count_within(rows, domain, _CLUSTER_DISTANCE * large_distance) / len(domain)
    return shares.clamp(1e-3, 0.99), large_distance  # So that their odds are finite.


def _outlier_weights(rows: Tensor, weights: Tensor) -> Tensor:
    """Less than 1 for rows that are so remote that even a few of them would pull the centre away."""
    typical = systematic_sample(weights / weights.max())
    middle = rows[typical].median(0).values
    distances = (rows - middle).square().sum(1).clamp_min(1e-12)
    return (_OUTLYING * distances[typical].median() / distances).clamp_max(1)


def _count_within(rows: Tensor, others: Tensor, distance: float) -> Tensor:
    """How many of the `others` are that close to each row."""
    return torch.cat([(torch.cdist(block, others).square() <= distance).sum(1) for block in rows.split(_BLOCK)])


def _sketch(rows: Tensor) -> Tensor:
    """Wide rows in fewer columns, by a fixed random projection."""
    if rows.shape[1] <= _SKETCH:
        return rows
    directions = torch.randn(rows.shape[1], _SKETCH, generator=torch.Generator().manual_seed(0)) / _SKETCH**0.5
    return rows @ directions.to(rows.device)
