"""Weighing several opinions by how well they predicted answers that they had not seen."""

import torch
from torch import Tensor

_MOST_STEPS = 30  # Only a bound on the time, since a small step ends the search sooner.
_SETTLED = 1e-3  # A step of less than this, in units of the usual weights, is the last.


def weigh(opinions: Tensor, barred: Tensor, right: Tensor, worth: Tensor, usual: Tensor) -> Tensor:
    """The (candidates,) weights of (answers, choices, candidates) `opinions`, whose weighted sum is a logit.

    This is a conditional logit model, fitted by Newton's method. Each answer has its `right` choice, counts by its
    `worth`, and could not have been one of its `barred` choices. Each weight has a normal prior whose mean and standard
    deviation are both its `usual` value, so a few answers move it little and many decide it.
    """
    # The search is for factors on the usual weights, whose prior is then a normal one around 1.
    opinions = opinions * usual
    of_the_right = opinions[torch.arange(len(right), device=right.device), right]
    factors = torch.ones_like(usual)
    for _ in range(_MOST_STEPS):
        chances = (opinions @ factors).masked_fill(barred, -torch.inf).softmax(1)
        expected = (chances[:, None] @ opinions)[:, 0]
        gradient = worth @ (of_the_right - expected) - (factors - 1)

        root_weights = (worth[:, None] * chances).sqrt()
        deviations = ((opinions - expected[:, None]) * root_weights[:, :, None]).flatten(0, 1)
        curvature = deviations.T @ deviations + torch.eye(len(usual), device=usual.device)

        step = torch.linalg.solve(curvature, gradient)
        # Far from the optimum a full step overshoots, so none is longer than half of the prior's deviation.
        factors = factors + step / (2 * step.norm()).clamp_min(1)
        if step.norm() < _SETTLED:
            break
    return factors * usual
