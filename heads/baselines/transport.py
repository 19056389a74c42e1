"""UniOT's two transport problems. Each runs for a fixed number of rounds, so that no step waits for the device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

# These are the values of the authors' code.
_BALANCED_EPSILON = 0.05  # The weight of the entropy in the balanced problem.
_BALANCED_ROUNDS = 3
_EPSILON = 0.01  # ε: the weight of the entropy in the unbalanced problem.
_KAPPA = 0.5  # κ: the weight of its marginals.

_POWER = _KAPPA / (_KAPPA + _EPSILON)  # Of an unbalanced Sinkhorn update. A balanced one has 1.


def balanced_assignment(cosines: Tensor) -> Tensor:
    """(images, clusters) shares that sum to one for each image, and about equally for each cluster."""
    shares = (cosines / _BALANCED_EPSILON).exp()
    for _ in range(_BALANCED_ROUNDS):
        shares = normalize(shares, p=1, dim=0)
        shares = normalize(shares, p=1, dim=1)
    return shares


@dataclass(frozen=True)
class Coupling:
    """An unbalanced transport plan from images to classes, held so that any image's row can be worked out alone."""

    scaling: Tensor  # (classes,): the classes' Sinkhorn scaling.
    mean_row: Tensor  # What the average image sends in all.
    masses: Tensor  # (classes,): each class's share of all that arrives.

    @classmethod
    def solve(cls, cosines: Tensor, copies: Tensor, prior: Tensor, rounds: int) -> "Coupling":
        """Each row of (images, classes) `cosines` counts as so many `copies`. `prior` is the classes' marginal, β."""
        gibbs = (cosines.double() / _EPSILON).exp()
        copies = copies.double()
        prior = prior.double()

        def sent_to_classes(class_scaling: Tensor) -> Tensor:
            image_scaling = copies * (gibbs @ class_scaling) ** -_POWER
            return image_scaling @ gibbs

        scaling = torch.ones_like(prior)
        for _ in range(rounds):  # Constant factors are left out, since the plan is scaled to sum to one.
            scaling = (prior / sent_to_classes(scaling)) ** _POWER

        arrived = scaling * sent_to_classes(scaling)
        masses = arrived / arrived.sum()
        return cls(scaling, mean_row=arrived.sum() / copies.sum(), masses=masses.float())

    def rows(self, cosines: Tensor) -> Tensor:
        return plan_rows(cosines, self.scaling, self.mean_row)

    def confident(self, cosines: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's class, and 1.0 where both the image and that class have more than the average mass."""
        most, classes = self.rows(cosines).max(1)
        image_is_confident = most > 1
        class_is_common = self.masses[classes] >= 1 / len(self.masses)
        return classes, (image_is_confident & class_is_common).float()


def plan_rows(cosines: Tensor, scaling: Tensor, mean_row: Tensor) -> Tensor:
    """What each image sends to each class under a `Coupling`: (images, classes), where the average row sums to one."""
    # In logarithms, because an exported file may run where there is no double precision.
    logits = cosines / _EPSILON + scaling.log().float()
    shares = logits.softmax(1)
    log_total = logits.amax(1, keepdim=True) - shares.amax(1, keepdim=True).log()
    log_sent = (1 - _POWER) * log_total - mean_row.log().float()
    return shares * log_sent.exp()


def filled_coupling(features: Tensor, prototypes: Tensor, prior: Tensor, gamma: float, rounds: int) -> Coupling:
    """Adaptive filling: first make as many images lie within `gamma` of a class (positives) as do not (negatives).

    Where the authors draw the extra images at random, every candidate here counts as its expected number of copies.
    """
    cosines = features @ prototypes.T
    once = torch.ones_like(cosines[:, 0])
    positive_share = (cosines.amax(1) > gamma).float().mean()
    surplus = 2 * positive_share - 1  # The positives less the negatives, as a share of the images.

    # Too few positives are made up with copies of the confident images.
    _, confident = Coupling.solve(cosines, once, prior, rounds).confident(cosines)
    positive_copies = confident * (-surplus).clamp_min(0) * len(once) / confident.sum().clamp_min(1)

    # Too few negatives are made up with blends of each image and its farthest prototype.
    blends = normalize(features + prototypes[cosines.argmin(1)], dim=1)
    negative_copies = once * surplus.clamp_min(0)

    all_cosines = torch.cat([cosines, blends @ prototypes.T])
    copies = torch.cat([once + positive_copies, negative_copies])
    return Coupling.solve(all_cosines, copies, prior, rounds)
