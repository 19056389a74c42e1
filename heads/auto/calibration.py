"""From the default head's scores to probabilities. scripts/fit_gates.py fits the weights by their likelihood.

The gates are fitted to score well, which counts a rare unknown as much as a common class. So their odds are no
probabilities, and they say the same in a far domain as in a near one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .gates import linear

# The columns of the table that `clues` makes.
UNKNOWN_CLUES = slice(0, 2)
SHARPNESS_CLUES = slice(2, 4)

_MOST_ODDS = 6  # Beyond these log-odds of the gates, no image is any surer.
_USUAL_SHARPNESS = 3  # The unit of the fitted sharpness, which the stored weights assume.


@dataclass(frozen=True)
class Calibration:
    """Two linear functions of the `clues`: for the logit of being `unknown`, and for the `sharpness` of the classes.

    A run warns if its mean confidence is under `doubtful`.
    """

    unknown: Tensor
    sharpness: Tensor
    doubtful: Tensor

    def __call__(self, relative_scores: Tensor, clues: Tensor) -> tuple[Tensor, Tensor]:
        """The logit of being unknown, and the (images, classes) logits of each class if the image is known."""
        unknown_logit = linear(clues[:, UNKNOWN_CLUES], self.unknown)
        sharpness = _USUAL_SHARPNESS * softplus(linear(clues[:, SHARPNESS_CLUES], self.sharpness))
        return unknown_logit, relative_scores * sharpness[:, None]


def clues(odds: Tensor, clear_level: Tensor, spread: Tensor, gap: Tensor) -> Tensor:
    """The (images, 4) inputs of a calibration, from the gates' (images,) log-odds and three values of the task.

    The gates deserve more trust the better the clear images match, and scores that `spread` widely speak of unknowns.
    Matches that are clear in spite of a wide `gap` between the domains are seldom of the wrong class.
    """
    trusted_odds = odds.clamp(-_MOST_ODDS, _MOST_ODDS) * clear_level
    of_the_task = torch.stack([spread, clear_level, gap]).expand(len(odds), -1)
    return torch.cat([trusted_odds[:, None], of_the_task], 1)
