"""Which images are most worth a person's check."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.linear import distinct, distinct_values
from ..core.metrics import UNKNOWN
from ..core.scores import Scores

MOST_CANDIDATES = 4096
MOST_ANSWERED = 1000
LEAST_DOUBT = 0.05  # A head can be sure and wrong about a whole cluster, so no image is beyond doubt.
_FEW_ANSWERS = 10  # With so many, an outcome is half as scarce.
NOISE = 0.3
_REACH = 0.3  # The cosine distance over which an answer's influence falls by a factor of e.
_BELIEFS = 0.3  # Their share in how alike two images are.
_BELIEF_WIDTH = 64  # More classes than this share columns.


def doubt(scores: Scores) -> Tensor:
    """The chance that the likeliest outcome is wrong. Unknown is half in doubt at best, as its class may get a name."""
    best, _, unknown = _beliefs(scores)[1].unbind(1)
    return 1 - torch.maximum(best, unknown.clamp_max(0.5))


def scarcity(scores: Scores, answers: Tensor) -> Tensor:
    """From 1 down to 0, as each image's likely outcomes get `answers`. Those are counted by outcome, unknown last."""
    outcomes, chances = _beliefs(scores)
    return (normalize(chances, p=1, dim=1) * _FEW_ANSWERS / (_FEW_ANSWERS + answers[outcomes])).sum(1)


def as_questions(scores: Scores) -> Tensor:
    """Rows of unit length, which are close for images that look alike and are torn between the same answers."""
    outcomes, chances = _beliefs(scores)
    columns = torch.where(outcomes == UNKNOWN, _BELIEF_WIDTH, outcomes % _BELIEF_WIDTH)
    beliefs = chances.new_zeros(len(chances), _BELIEF_WIDTH + 1).scatter_add_(1, columns, chances)
    beliefs = normalize(beliefs.clamp_min(0).sqrt(), dim=1)
    return torch.cat([(1 - _BELIEFS) ** 0.5 * scores.embedding, _BELIEFS**0.5 * beliefs], 1)


def _beliefs(scores: Scores) -> tuple[Tensor, Tensor]:
    """(images, 3) outcomes and about their chances: the two best classes, and unknown."""
    assert scores.unknown_chance is not None
    known = 1 - scores.unknown_chance
    best = scores.confidence
    runner_up = scores.closest
    second = torch.zeros_like(best)
    if scores.runner_up is not None:
        runner_up = scores.runner_up
        second = torch.minimum(best, 1 - best)
    outcomes = torch.stack([scores.closest, runner_up, torch.full_like(runner_up, UNKNOWN)], 1)
    return outcomes, torch.stack([known * best, known * second, scores.unknown_chance], 1)


def open_frames(embedding: Tensor, labels: Tensor, answered: Tensor) -> Tensor:
    """The rows to ask among, and those with answers: one of each burst for each of the `labels` that its frames have.

    So an answered burst is only asked about again while some of its frames are predicted otherwise.
    """
    answered_first = (~answered).int().argsort(stable=True)
    kinds = distinct(embedding)[1] * 2**32 + labels
    return answered_first[distinct_values(kinds[answered_first])[0]]


def kernel(first: Tensor, second: Tensor) -> Tensor:
    return (first @ second.T).sub_(1).div_(_REACH).exp_()


def most_useful(rows: Tensor, doubts: Tensor, scarcities: Tensor, checked: Tensor) -> Iterator[int]:
    """The places of the `rows` that are not `checked`, the most useful first.

    Each in turn is the one whose label would remove the most of a Gaussian process's variance over the unchecked rows,
    weighted by their doubt. Both they and it count by their scarcity, so questions turn to the rare classes.
    """
    places = (~checked).nonzero()[:, 0]
    answered = rows[checked]
    covariance = kernel(rows[places], rows[places])
    scarcities = scarcities[places]
    weights = (LEAST_DOUBT + doubts[places]) * scarcities
    if len(answered):
        noisy = kernel(answered, answered) + NOISE * torch.eye(len(answered), device=rows.device)
        explained = torch.linalg.solve_triangular(
            torch.linalg.cholesky(noisy), kernel(answered, rows[places]), upper=False
        )
        covariance.addmm_(explained.T, explained, alpha=-1)
    removable = covariance.square() @ weights
    left = torch.ones_like(places, dtype=torch.bool)
    for _ in range(len(places)):
        gains = scarcities * removable / (covariance.diagonal() + NOISE)
        row = int(torch.where(left, gains, -torch.inf).argmax())
        yield int(places[row])
        step = covariance[row] / (covariance[row, row] + NOISE).sqrt()
        removable += step * (step * (step.square() @ weights) - 2 * (covariance @ (step * weights)))
        covariance.addr_(step, step, alpha=-1)
        left[row] = False
