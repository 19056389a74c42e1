"""What the learner knows before any answer."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..core.scores import Scores

_BEST_MATCHES = 0.99  # The quantile of the target's scores that counts as its best, without resting on one image.


@dataclass(frozen=True)
class Prior:
    means: Tensor  # (classes, dimension): the source's, in the head's space. A class that the source lacks has zeros.
    threshold: float  # The head's, on its unknown scores,
    spread: float  # and how widely those spread.

    def has(self, outcomes: Tensor) -> Tensor:
        """Whether each outcome is a class of the source."""
        return torch.isin(outcomes, self.means.any(1).nonzero())

    def within_reach_of(self, target: Scores) -> "Prior":
        """The prior with its means shortened until the target's best matches reach them.

        A mean of few images, or of a far domain, is long in ways that no target image shares. Its class would then lose
        all its images to the first class that gets an answer.
        """
        means = self.means[self.means.any(1)]
        best_scores = (target.own_rows() @ means.T).amax(1)
        score_of_a_mean = means.square().sum(1).mean()
        factor = (best_scores.quantile(_BEST_MATCHES) / score_of_a_mean).clamp(0.01, 1)
        return replace(self, means=self.means * factor)
