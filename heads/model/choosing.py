"""Which images are most worth a person's check."""

import torch
from torch import Tensor

from .correction import PENALTY, kernel

MOST_CANDIDATES = 4096
_LEAST_DOUBT = 1  # A head can be sure and wrong about a whole cluster, so no image is beyond doubt.


def most_useful(embeddings: Tensor, doubts: Tensor, checked: Tensor, count: int) -> list[int]:
    """At most `count` rows that are not `checked`, the most useful first.

    The corrector is the mean of a Gaussian process. Each row in turn is the one whose label would remove the most of
    that process's variance over all the rows, weighted by their doubt.
    """
    covariance, weights = kernel(embeddings, embeddings), (_LEAST_DOUBT + doubts) * ~checked
    if checked.any():
        rows = covariance[checked]
        noisy = rows[:, checked] + PENALTY * torch.eye(len(rows), device=rows.device)
        covariance.addmm_(rows.T, torch.linalg.solve(noisy, rows), alpha=-1)
    removable, left, chosen = covariance.square() @ weights, ~checked, list[int]()
    for _ in range(min(count, int(left.sum()))):
        row = int(torch.where(left, removable / (covariance.diagonal() + PENALTY), -torch.inf).argmax())
        step = covariance[row] / (covariance[row, row] + PENALTY).sqrt()
        removable += step * (step * (step.square() @ weights) - 2 * (covariance @ (step * weights)))
        covariance.addr_(step, step, alpha=-1)
        left[row] = False
        chosen.append(row)
    return chosen
