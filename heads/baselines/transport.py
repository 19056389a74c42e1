"""UniOT's two transport problems. They run for a fixed number of rounds, so that no step waits for the device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

ENTROPY, MARGINALS = 0.01, 0.5  # ε and κ of the unbalanced problem.
_POWER = MARGINALS / (MARGINALS + ENTROPY)


def balanced_assignment(cosines: Tensor) -> Tensor:
    """(images, clusters) shares that sum to one for each image, and about equally for each cluster."""
    shares = (cosines / 0.05).exp()
    for _ in range(3):
        shares = normalize(normalize(shares, p=1, dim=0), p=1, dim=1)
    return shares


@dataclass(frozen=True)
class Coupling:
    """An unbalanced transport plan from images to classes, held so that any image's row can be worked out alone.

    `scaling` is the classes' Sinkhorn scaling, `mean_row` what the average image sends, and `masses` each class's
    share of all that arrives.
    """

    scaling: Tensor
    mean_row: Tensor
    masses: Tensor

    @classmethod
    def solve(cls, cosines: Tensor, copies: Tensor, prior: Tensor, rounds: int) -> "Coupling":
        """Each row of (images, classes) `cosines` counts as so many `copies`. `prior` is the classes' marginal, β."""
        gibbs, copies, prior = (cosines.double() / ENTROPY).exp(), copies.double(), prior.double()
        scaling = torch.ones_like(prior)
        for _ in range(rounds):  # Constant factors are left out, since the plan is scaled to sum to one.
            scaling = (prior / ((copies * (gibbs @ scaling) ** -_POWER) @ gibbs)) ** _POWER
        arrived = scaling * ((copies * (gibbs @ scaling) ** -_POWER) @ gibbs)
        return cls(scaling, arrived.sum() / copies.sum(), (arrived / arrived.sum()).float())

    def rows(self, cosines: Tensor) -> Tensor:
        """(images, classes), where the average image's row sums to one."""
        scaled = (cosines.double() / ENTROPY).exp() * self.scaling
        return (scaled * scaled.sum(1, keepdim=True) ** -_POWER / self.mean_row).float()

    def confident(self, cosines: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's class, and 1.0 where both the image and that class have more than the average mass."""
        most, classes = self.rows(cosines).max(1)
        return classes, ((most > 1) & (self.masses[classes] >= 1 / len(self.masses))).float()


def filled_coupling(features: Tensor, prototypes: Tensor, prior: Tensor, gamma: float, rounds: int) -> Coupling:
    """Adaptive filling: first make as many images lie within `gamma` of a class as do not.

    Where the authors draw the extra images at random, every candidate here counts as its expected number of copies.
    """
    cosines = features @ prototypes.T
    ones, surplus = torch.ones_like(cosines[:, 0]), 2 * (cosines.amax(1) > gamma).float().mean() - 1
    confident = Coupling.solve(cosines, ones, prior, rounds).confident(cosines)[1]
    positives = confident * (-surplus).clamp_min(0) * len(ones) / confident.sum().clamp_min(1)
    negatives = normalize(features + prototypes[cosines.argmin(1)], dim=1) @ prototypes.T
    copies = torch.cat([ones + positives, ones * surplus.clamp_min(0)])
    return Coupling.solve(torch.cat([cosines, negatives]), copies, prior, rounds)
