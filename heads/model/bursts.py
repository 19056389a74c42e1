"""When an answer about one frame of a burst holds for its other frames.

A head may give nearly identical images one embedding. They count as one only while nothing speaks against it, because
images of a fixed camera can also differ in just the detail that matters.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ...retrieval.sums import sums_by
from ..core.linear import class_means, first_of_each
from ..core.scores import Scores
from .answered import find_again, varied
from .prior import Prior

_FRAMES_PER_ANSWER = 12  # Against the head, one answer speaks for so many frames,
_ENOUGH_ANSWERS = 10  # and so many answers speak for any number.
_ODD = 2  # A frame is odd if its squared distance from its burst's middle is so many times the usual one.
_COPIES = 1e-5  # A squared distance that only rounding explains.
_MOST_KEPT = 1024  # Answered bursts. A run stores these, and compares every image with them.


@dataclass(frozen=True)
class Bursts:
    """The answered bursts. An image that has no other frames is a burst of one."""

    embedding: Tensor  # (bursts, dimension)
    shares: Tensor  # (bursts, outcomes): the part of their frames' chances that the answers fix. It sums to at most 1.

    def apply(self, scores: Scores, chances: Tensor) -> Tensor:
        """Give each frame its burst's shares. The learner's (images, outcomes) `chances` fill what those leave."""
        burst, sameness = find_again(scores, self.embedding)
        shares = sameness * self.shares[burst]
        return shares + (1 - shares.sum(1, keepdim=True)) * chances


def fit_bursts(
    scores: Scores, burst_of: Tensor, prior: Prior, rows: Tensor, labels: Tensor, outcomes: int
) -> tuple[Bursts, Tensor]:
    """The bursts of the answered `rows`, and the places of the answers to learn from.

    `burst_of` numbers the burst of every image that has `scores`. An answered burst is in one of three states:

    - Split: its answers differ. Then its frames no longer count as one, and each answer teaches.
    - Settled: they agree, and the head or enough of them vouch for the rest. All frames take the label, and one answer
      teaches.
    - Neither: they are too few, or about odd frames. Then they teach nothing yet, and the other frames are in doubt.
    """
    # From here on, only the answered bursts count, and are numbered from 0.
    answered_bursts, burst_of_answer = burst_of[rows].unique(return_inverse=True)
    frames = torch.isin(burst_of, answered_bursts).nonzero()[:, 0]
    burst_of_frame = torch.searchsorted(answered_bursts, burst_of[frames])
    count = len(answered_bursts)
    first_answer = first_of_each(burst_of_answer)
    burst_labels = labels[first_answer]
    burst_scores = scores[rows[first_answer]]

    frame_rows = scores[frames].own_rows()
    middles = class_means(frame_rows, burst_of_frame, count)
    variances = class_means((frame_rows - middles[burst_of_frame]).square(), burst_of_frame, count).sum(1)
    distances = (scores[rows].own_rows() - middles[burst_of_answer]).square().sum(1)
    is_typical = distances <= _ODD * variances[burst_of_answer] + _COPIES
    typical_answers = sums_by(burst_of_answer, is_typical.float(), count)
    needed_answers = (torch.bincount(burst_of_frame) / _FRAMES_PER_ANSWER).clamp_max(_ENOUGH_ANSWERS)

    disagrees = labels != burst_labels[burst_of_answer]
    is_split = sums_by(burst_of_answer, disagrees.float(), count) > 0
    is_foreseen = _head_agrees(burst_scores, burst_labels, prior)
    is_settled = ~is_split & (is_foreseen | (variances <= _COPIES) | (typical_answers >= needed_answers))

    shares = _fixed_shares(burst_labels, is_settled, is_split, typical_answers, outcomes)
    kept = varied(burst_labels, burst_scores.closest, _MOST_KEPT)
    teaches = is_split[burst_of_answer].index_fill(0, first_answer[is_settled], True)
    return Bursts(burst_scores.embedding[kept], shares[kept]), teaches.nonzero()[:, 0]


def _head_agrees(answered: Scores, labels: Tensor, prior: Prior) -> Tensor:
    """Whether the head foresaw each answer. It is right to call a new class unknown."""
    is_rejected = answered.unknown_score > prior.threshold
    return torch.where(is_rejected, ~prior.has(labels), labels == answered.closest)


def _fixed_shares(labels: Tensor, is_settled: Tensor, is_split: Tensor, answers: Tensor, outcomes: int) -> Tensor:
    """(bursts, outcomes): a share for the label of a settled burst, and one for doubt. A split burst has neither."""
    # Even a settled burst may hide another class, and each answer makes that less likely.
    doubt = torch.where(is_settled, 1 / (_FRAMES_PER_ANSWER + answers), 0.5).masked_fill(is_split, 0)
    for_the_label = torch.where(is_settled, 1 - 2 * doubt, 0)
    return for_the_label[:, None] * one_hot(labels, outcomes) + doubt[:, None] * _undecided(outcomes, labels.device)


def _undecided(outcomes: int, device: torch.device) -> Tensor:
    """Chances that favour neither a class nor unknown, so that mixing them in changes no prediction."""
    chances = torch.full((outcomes,), 0.5 / (outcomes - 1), device=device)
    chances[-1] = 0.5
    return chances
