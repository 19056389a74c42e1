"""Which images are most worth a person's check."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.linear import distinct, distinct_values
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from .answered import paired

# The images without an answer and with one that a run keeps for a review. Choosing holds a matrix of all their pairs.
MOST_CANDIDATES = 4096
MOST_ANSWERED = 1000

LEAST_DOUBT = 0.05  # A head can be sure and wrong about a whole cluster, so no image is beyond doubt.
_FEW_ANSWERS = 10  # With so many, an outcome is half as scarce.

# Of the Gaussian process by which an answer is expected to settle other images.
NOISE = 0.3  # The variance of an answer, beside a kernel of at most 1.
_REACH = 0.3  # The cosine distance over which an answer's influence falls by a factor of e.
_CHANCES_SHARE = 0.3  # Of how alike two images are, this share is from their likely outcomes, and the rest from looks.
_CLASS_COLUMNS = 64  # More classes than this share columns, so that a row stays short.


class _Likeliest(NamedTuple):
    """Both are (images, 3), for the closest class, the runner-up and unknown."""

    outcomes: Tensor  # Unknown is UNKNOWN here.
    chances: Tensor  # The runner-up's is the most that it can be.


def doubt(scores: Scores) -> Tensor:
    """The chance that the likeliest outcome is wrong. Unknown is half in doubt at best, as its class may get a name."""
    of_the_closest, _, of_unknown = _likeliest(scores).chances.unbind(1)
    return 1 - torch.maximum(of_the_closest, of_unknown.clamp_max(0.5))


def scarcity(scores: Scores, answers: Tensor) -> Tensor:
    """From 1 down to 0, as each image's likely outcomes get `answers`. Those are counted by outcome, unknown last."""
    outcomes, chances = _likeliest(scores)
    shares = normalize(chances, p=1, dim=1)
    return (shares * _FEW_ANSWERS / (_FEW_ANSWERS + answers[outcomes])).sum(1)


def as_questions(scores: Scores) -> Tensor:
    """Rows of unit length, which are close for images that look alike and are torn between the same answers."""
    outcomes, chances = _likeliest(scores)
    columns = torch.where(outcomes == UNKNOWN, _CLASS_COLUMNS, outcomes % _CLASS_COLUMNS)
    table = chances.new_zeros(len(chances), _CLASS_COLUMNS + 1).scatter_add_(1, columns, chances)
    roots = normalize(table.clamp_min(0).sqrt(), dim=1)
    return torch.cat([(1 - _CHANCES_SHARE) ** 0.5 * scores.embedding, _CHANCES_SHARE**0.5 * roots], 1)


def _likeliest(scores: Scores) -> _Likeliest:
    assert scores.unknown_chance is not None
    best = scores.confidence
    if scores.runner_up is None:
        runner_up = scores.closest
        second_best = torch.zeros_like(best)
    else:
        runner_up = scores.runner_up
        second_best = torch.minimum(best, 1 - best)
    known = 1 - scores.unknown_chance
    return _Likeliest(
        outcomes=torch.stack([scores.closest, runner_up, torch.full_like(runner_up, UNKNOWN)], 1),
        chances=torch.stack([known * best, known * second_best, scores.unknown_chance], 1),
    )


def open_frames(embedding: Tensor, labels: Tensor, answered: Tensor) -> Tensor:
    """The rows to ask among, and those with answers: one of each burst for each of the `labels` that its frames have.

    So an answered burst is only asked about again while some of its frames are predicted otherwise.
    """
    _, burst_of = distinct(embedding)
    answered_first = (~answered).int().argsort(stable=True)
    first_of_each_kind, _ = distinct_values(paired(burst_of, labels)[answered_first])
    return answered_first[first_of_each_kind]


def kernel(first: Tensor, second: Tensor) -> Tensor:
    return (first @ second.T).sub_(1).div_(_REACH).exp_()


def most_useful(rows: Tensor, doubts: Tensor, scarcities: Tensor, checked: Tensor) -> Iterator[int]:
    """The places of the `rows` that are not `checked`, the most useful first.

    Each in turn is the one whose label would remove the most of a Gaussian process's variance over the unchecked rows,
    weighted by their doubt. Both they and it count by their scarcity, so questions turn to the rare classes.
    """
    places = (~checked).nonzero()[:, 0]
    covariance = _posterior_covariance(rows[places], rows[checked])
    scarcities = scarcities[places]
    weights = (LEAST_DOUBT + doubts[places]) * scarcities
    removable = covariance.square() @ weights
    is_left = torch.ones_like(places, dtype=torch.bool)
    for _ in range(len(places)):
        gains = scarcities * removable / (covariance.diagonal() + NOISE)
        best = int(torch.where(is_left, gains, -torch.inf).argmax())
        yield int(places[best])

        # Its answer takes step ⊗ step from the covariance. `removable` follows without squaring the whole of that.
        step = covariance[best] / (covariance[best, best] + NOISE).sqrt()
        removable += step * (step * (step.square() @ weights) - 2 * (covariance @ (step * weights)))
        covariance.addr_(step, step, alpha=-1)
        is_left[best] = False


def _posterior_covariance(unanswered: Tensor, answered: Tensor) -> Tensor:
    """The Gaussian process's covariance between the unanswered rows, given the answered ones."""
    covariance = kernel(unanswered, unanswered)
    if len(answered):
        noisy = kernel(answered, answered) + NOISE * torch.eye(len(answered), device=answered.device)
        root = torch.linalg.cholesky(noisy)
        explained = torch.linalg.solve_triangular(root, kernel(answered, unanswered), upper=False)
        covariance.addmm_(explained.T, explained, alpha=-1)
    return covariance
