"""When an answer about one frame of a burst holds for its other frames.

A head may give nearly identical images one embedding. They count as one only while nothing speaks against it, because
images of a fixed camera can also differ in just the detail that matters.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ...retrieval.sums import sums_by
from ..core.linear import class_means, distinct, first_of_each
from ..core.scores import Scores
from .candidates import Prior, find_again, varied

FRAMES_AN_ANSWER = 12  # Against the head, one answer speaks for so many frames,
ENOUGH_ANSWERS = 10  # and so many answers speak for any number.
_ODD = 2  # A frame is odd if its squared distance from its burst's middle is so many times the usual one.
_MOST_KEPT = 1024
_COPIES = 1e-5  # A squared distance that only rounding explains.


@dataclass(frozen=True)
class Bursts:
    """Some answered bursts' `embedding`, and the (bursts, outcomes) `shares` of their frames' chances that are fixed.

    An image that has no other frames is a burst of one.
    """

    embedding: Tensor
    shares: Tensor

    def apply(self, scores: Scores, chances: Tensor) -> Tensor:
        """The learner's (images, outcomes) `chances` fill what the shares leave."""
        burst, same = find_again(scores, self.embedding)
        shares = same * self.shares[burst]
        return shares + (1 - shares.sum(1, keepdim=True)) * chances


def hear_bursts(scores: Scores, prior: Prior, rows: Tensor, labels: Tensor, outcomes: int) -> tuple[Bursts, Tensor]:
    """The bursts of the answered `rows`, and the places of the answers to learn from.

    A burst is in one of three states:

    - Its answers differ. Then its frames no longer count as one, and each answer teaches.
    - They agree, and the head or enough of them vouch for the rest. All frames take the label, and one answer teaches.
    - They are too few, or about odd frames. Then they teach nothing yet, and the other frames are left in doubt.
    """
    of_frames, of_answers, frames = _answered_bursts(scores.embedding, rows)
    first = first_of_each(of_answers)
    count = len(first)
    split = sums_by(of_answers, (labels != labels[first][of_answers]).float(), count) > 0

    own_rows = scores[frames].own_rows()
    middles = class_means(own_rows, of_frames, count)
    usual = class_means((own_rows - middles[of_frames]).square(), of_frames, count).sum(1)
    distances = (scores[rows].own_rows() - middles[of_answers]).square().sum(1)
    voices = sums_by(of_answers, (distances <= _ODD * usual[of_answers] + _COPIES).float(), count)
    needed = (torch.bincount(of_frames) / FRAMES_AN_ANSWER).clamp_max(ENOUGH_ANSWERS)
    foreseen = _foreseen(scores[rows[first]], labels[first], prior)
    settled = ~split & (foreseen | (usual <= _COPIES) | (voices >= needed))

    # Even a settled burst may hide another class, and each answer makes that less likely.
    doubt = torch.where(settled, 1 / (FRAMES_AN_ANSWER + voices), 0.5) * ~split
    carried = torch.where(settled, 1 - 2 * doubt, 0)
    shares = carried[:, None] * one_hot(labels[first], outcomes) + doubt[:, None] * _undecided(outcomes, rows.device)
    kept = varied(labels[first], scores.closest[rows[first]], _MOST_KEPT)
    teaches = split[of_answers].index_fill(0, first[settled], True)
    return Bursts(scores.embedding[rows[first[kept]]], shares[kept]), teaches.nonzero()[:, 0]


def _answered_bursts(embedding: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of the bursts that have one of the `rows`: each frame's burst, each row's burst, and the frames' numbers."""
    burst = distinct(embedding)[1]
    answered, of_answers = burst[rows].unique(return_inverse=True)
    frames = torch.isin(burst, answered).nonzero()[:, 0]
    return torch.searchsorted(answered, burst[frames]), of_answers, frames


def _foreseen(answered: Scores, labels: Tensor, prior: Prior) -> Tensor:
    """Whether the head foresaw each answer. It is right to call a new class unknown."""
    return torch.where(answered.unknown_score > prior.threshold, ~prior.has(labels), labels == answered.closest)


def _undecided(outcomes: int, device: torch.device) -> Tensor:
    """Chances that favour neither a class nor unknown, so that mixing them in changes no prediction."""
    chances = torch.full((outcomes,), 0.5 / (outcomes - 1), device=device)
    chances[-1] = 0.5
    return chances
