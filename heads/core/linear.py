"""Class means and ridge regression, with every class weighing the same."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def class_means(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, dimension), with zeros for a class that has no rows."""
    sums = rows.new_zeros(classes, rows.shape[1]).index_add_(0, labels, rows)
    return sums / torch.bincount(labels, minlength=classes).clamp_min(1)[:, None]


def thinned(rows: Tensor, most: int) -> Tensor:
    """At most so many rows, at a regular stride. Rows are in hash order, so this is a fair sample."""
    return rows[:: max(1, -(-len(rows) // most))]


def balanced_weights(labels: Tensor) -> Tensor:
    """Each class's rows weigh 1 together."""
    return 1 / torch.bincount(labels)[labels]


def place_in_class(labels: Tensor) -> Tensor:
    """For sorted labels: how many rows of its class come before each row."""
    sizes = torch.bincount(labels)
    return torch.arange(len(labels), device=labels.device) - (sizes.cumsum(0) - sizes)[labels]


def ridge(rows: Tensor, weights: Tensor, moments: Tensor, penalty: float) -> Tensor:
    """Weighted ridge regression: (dimension, outputs), given `moments` = Σ weight · row ⊗ output."""
    gram = (rows.T @ (rows * weights[:, None])).double()
    gram.diagonal().add_(penalty)
    return torch.linalg.solve(gram, moments.double()).float()


def class_directions(rows: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """A ridge classifier's weights (dimension, classes), each at unit length."""
    means = class_means(rows, labels, int(labels.max()) + 1)
    return normalize(ridge(rows, balanced_weights(labels), means.T, penalty), dim=0)


def best_two(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's best score, its second best, and its best class."""
    tops = [(part @ weights).topk(2) for part in rows.split(16384)]
    values = torch.cat([top.values for top in tops])
    return values[:, 0], values[:, 1], torch.cat([top.indices[:, 0] for top in tops])
