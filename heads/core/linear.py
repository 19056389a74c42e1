"""The linear algebra that the methods share: class means, ridge regression and principal directions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.sums import sums_by

_BLOCK_ROWS = 16384  # Rows handled at once, which bounds the memory of the temporaries.
_SAME_ROW = 1e-5  # Rows that differ by less than this in every column differ only by rounding.
_SPARE_DIRECTIONS = 32  # Subspace iteration finds its last directions poorly, so it seeks more than are wanted.
_ITERATIONS = 3  # Each makes the directions more exact, and costs two products with all the rows.
_LEAST_SINGULAR_VALUE = 1e-4  # Relative to the greatest. A direction below it is taken to have no variance.


def quickest_type(device: torch.device) -> torch.dtype:
    """The type for products that need few digits. A CPU with bf16 is four times as fast in it. A GPU has no need."""
    has_bf16 = getattr(
        torch.cpu, "_is_avx512_bf16_supported", lambda: False
    )  # It is private, so a release may lack it.
    return torch.bfloat16 if device.type == "cpu" and has_bf16() else torch.float32


def class_means(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Each class's mean row, as (classes, dimension), with zeros for a class that has no rows."""
    sums = sums_by(labels, rows, classes)
    return sums / torch.bincount(labels, minlength=classes).clamp_min(1)[:, None]


def thinned(rows: Tensor, most: int) -> Tensor:
    """At most so many rows, at a regular stride. Rows are in hash order, so this is a fair sample."""
    stride = max(1, math.ceil(len(rows) / most))
    return rows[::stride]


def distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The numbers of the distinct rows, in order, and each row's place among those."""
    return distinct_values(_keys(rows))


def distinct_values(values: Tensor) -> tuple[Tensor, Tensor]:
    """Where each distinct value first occurs, in order, and each value's place among those."""
    _, kinds = values.unique(return_inverse=True)
    first_occurrence = first_of_each(kinds)[kinds]
    return first_occurrence.unique(return_inverse=True)


def find_rows(rows: Tensor, among: Tensor) -> Tensor:
    """Each row's place `among` others, or -1. Rounding never gives a wrong place, but may rarely hide the right one."""
    keys, order = _keys(among).sort()
    midpoints = (keys[1:] + keys[:-1]) / 2
    nearest = order[torch.searchsorted(midpoints, _keys(rows))]
    is_same = (rows - among[nearest]).abs().amax(1) < _SAME_ROW
    return torch.where(is_same, nearest, -1)


def _keys(rows: Tensor) -> Tensor:
    """One number for each row: its length along a fixed random direction."""
    generator = torch.Generator().manual_seed(0)
    direction = torch.randn(rows.shape[1], generator=generator, dtype=torch.float64).to(rows.device)
    return torch.cat([(block * direction).sum(1) for block in rows.split(_BLOCK_ROWS)])


def first_of_each(kinds: Tensor) -> Tensor:
    """The place at which each kind first occurs. The kinds must count from 0 without a gap."""
    places = torch.arange(len(kinds), device=kinds.device)
    firsts = torch.bincount(kinds)  # Only its shape and type matter.
    return firsts.scatter_reduce_(0, kinds, places, "amin", include_self=False)


def balanced_weights(labels: Tensor) -> Tensor:
    """A weight for each row, such that each class's rows weigh 1 together."""
    return 1 / torch.bincount(labels)[labels]


def place_in_class(labels: Tensor) -> Tensor:
    """How many rows of its class come before each row. The labels must be sorted."""
    sizes = torch.bincount(labels)
    starts = sizes.cumsum(0) - sizes
    return torch.arange(len(labels), device=labels.device) - starts[labels]


def ridge(rows: Tensor, weights: Tensor, moments: Tensor, penalty: float) -> Tensor:
    """Weighted ridge regression: (dimension, outputs), given `moments` = Σ weight · row ⊗ output."""
    gram = (rows.T @ (rows * weights[:, None])).double()
    gram.diagonal().add_(penalty)
    return torch.linalg.solve(gram, moments.double()).float()


def class_directions(rows: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """A ridge classifier's weights (dimension, classes), each at unit length."""
    means = class_means(rows, labels, int(labels.max()) + 1)
    weights = ridge(rows, balanced_weights(labels), means.T, penalty)
    return normalize(weights, dim=0)


def best_two(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's best score, its second best, and its best class."""
    tops = [(block @ weights).topk(2) for block in rows.split(_BLOCK_ROWS)]
    best, second = torch.cat([top.values for top in tops]).unbind(1)
    closest = torch.cat([top.indices[:, 0] for top in tops])
    return best, second, closest


def principal_directions(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The top right singular vectors (dimension, at most `count`) of `rows`, and their singular values.

    Subspace iteration with a fixed start: several times quicker than a full decomposition, and repeatable.
    Directions with no variance are left out.
    """
    size = min(count + _SPARE_DIRECTIONS, *rows.shape)
    basis = torch.randn(rows.shape[1], size, generator=torch.Generator().manual_seed(0)).to(rows.device)
    for _ in range(_ITERATIONS):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q

    reduced = (rows @ basis).double()
    variances, rotation = torch.linalg.eigh(reduced.T @ reduced)  # The least comes first.
    values = variances.flip(0).clamp_min(0).sqrt().float()
    directions = basis @ rotation.flip(1).float()

    rank = int((values > _LEAST_SINGULAR_VALUE * values[0]).sum())
    kept = max(1, min(count, rank))
    directions = directions[:, :kept]

    # A direction's sign is arbitrary, so its largest entry is made positive.
    largest = directions.abs().argmax(0, keepdim=True)
    signs = directions.gather(0, largest).sign()
    return directions * signs, values[:kept]


def shrinking(scatter: Tensor, strength: float) -> Tensor:
    """A square map that shrinks each direction by how much of the (dimension, dimension) `scatter` lies along it."""
    mean_variance = scatter.diagonal().mean().clamp_min(1e-9)
    variances, rotation = torch.linalg.eigh(scatter.double() / mean_variance)
    shrunk = rotation / (1 + strength * variances.clamp_min(0)).sqrt()
    # Rotating back makes the map unique, where near-equal variances leave their directions open.
    return (shrunk @ rotation.T).float()
