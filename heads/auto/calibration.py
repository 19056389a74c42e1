"""From the default head's scores to probabilities. scripts/fit_gates.py fits the weights by their likelihood.

The gates are fitted to score well, which counts a rare unknown as much as a common class. So their odds are no
probabilities, and they say the same in a far domain as in a near one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .gates import weighed

_MOST_ODDS = 6  # Beyond these log-odds of the gates, no image is any surer.
_USUAL_SHARPNESS = 3


@dataclass(frozen=True)
class Calibration:
    """`unknown` and `sharpness` each weigh two `clues`. A run warns if its mean confidence is under `doubtful`."""

    unknown: Tensor
    sharpness: Tensor
    doubtful: Tensor

    def __call__(self, relative_scores: Tensor, clues: Tensor) -> tuple[Tensor, Tensor]:
        """The logit of being unknown, and the (images, classes) logits of each class if the image is known."""
        sharpness = _USUAL_SHARPNESS * softplus(weighed(clues[:, 2:], self.sharpness))
        return weighed(clues[:, :2], self.unknown), relative_scores * sharpness[:, None]


def clues(odds: Tensor, clear_level: Tensor, spread: Tensor, gap: Tensor) -> Tensor:
    """(images, 4). The gates deserve more trust the better the clear images match, and scores that `spread` widely
    speak of unknowns. Matches that are clear in spite of a wide `gap` are seldom of the wrong class.
    """
    of_the_task = torch.stack([spread, clear_level, gap]).expand(len(odds), -1)
    return torch.cat([(odds.clamp(-_MOST_ODDS, _MOST_ODDS) * clear_level)[:, None], of_the_task], 1)
