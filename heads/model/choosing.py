"""Which images are most worth a person's check."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.scores import Scores

MOST_CANDIDATES, MOST_ANSWERED = 4096, 1000
LEAST_DOUBT = 0.05  # A head can be sure and wrong about a whole cluster, so no image is beyond doubt.
NOISE = 0.15
_REACH = 0.3  # The cosine distance over which an answer's influence falls by a factor of e.
_BELIEFS = 0.3  # Their share in how alike two images are.
_BELIEF_WIDTH = 64  # More classes than this share columns.


def doubt(scores: Scores) -> Tensor:
    """The chance that the likeliest answer is wrong."""
    assert scores.unknown_chance is not None
    return 1 - torch.maximum(scores.unknown_chance, (1 - scores.unknown_chance) * scores.confidence)


def as_questions(scores: Scores) -> Tensor:
    """Rows of unit length, which are close for images that look alike and are torn between the same answers."""
    assert scores.unknown_chance is not None
    known = (1 - scores.unknown_chance)[:, None]
    best = scores.confidence[:, None]
    beliefs = known.new_zeros(len(known), _BELIEF_WIDTH)
    beliefs.scatter_add_(1, scores.closest[:, None] % _BELIEF_WIDTH, known * best)
    if scores.runner_up is not None:
        beliefs.scatter_add_(1, scores.runner_up[:, None] % _BELIEF_WIDTH, known * torch.minimum(best, 1 - best))
    beliefs = normalize(torch.cat([beliefs, 1 - known], 1).clamp_min(0).sqrt(), dim=1)
    return torch.cat([(1 - _BELIEFS) ** 0.5 * scores.embedding, _BELIEFS**0.5 * beliefs], 1)


def kernel(first: Tensor, second: Tensor) -> Tensor:
    return ((first @ second.T - 1) / _REACH).exp()


def most_useful(rows: Tensor, doubts: Tensor, checked: Tensor, count: int) -> list[int]:
    """The places of at most `count` of the `rows` that are not `checked`, the most useful first.

    Each in turn is the one whose label would remove the most of a Gaussian process's variance over the unchecked rows,
    weighted by their doubt.
    """
    places, answered = (~checked).nonzero()[:, 0], rows[checked]
    covariance, weights = kernel(rows[places], rows[places]), LEAST_DOUBT + doubts[places]
    if len(answered):
        noisy = kernel(answered, answered) + NOISE * torch.eye(len(answered), device=rows.device)
        explained = torch.linalg.solve_triangular(
            torch.linalg.cholesky(noisy), kernel(answered, rows[places]), upper=False
        )
        covariance.addmm_(explained.T, explained, alpha=-1)
    removable, left, chosen = covariance.square() @ weights, torch.ones_like(places, dtype=torch.bool), list[int]()
    for _ in range(min(count, len(places))):
        row = int(torch.where(left, removable / (covariance.diagonal() + NOISE), -torch.inf).argmax())
        step = covariance[row] / (covariance[row, row] + NOISE).sqrt()
        removable += step * (step * (step.square() @ weights) - 2 * (covariance @ (step * weights)))
        covariance.addr_(step, step, alpha=-1)
        left[row] = False
        chosen.append(int(places[row]))
    return chosen
