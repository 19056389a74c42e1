"""Each domain's own centre, found so that the sizes of its classes do not move it."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...core.linear import class_means, thinned

_SAMPLE = 1536  # Target rows among which crowding is measured. The cost grows with their square.
_SHARPNESS = 4  # The power of a cosine that counts as being alike. A lower one counts other classes too.
_THINNING = 1.5  # An image weighs its crowd to minus this. At 1 a large class, which is also wider, still weighs more.
# In the development sets, a target of several classes stays under the first value of each pair, and a target of a
# single source class mostly passes the second.
_ONE_SIDED = 1.3, 2.0  # How far the target lies along that class's direction, in its own standard deviations.
_ALIGNED = 0.25, 0.4  # The cosine of that direction and the offset between the domains.


def own_centres(source: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The centres of the source and the target, from unit-length samples. Their offset is the domain shift."""
    present, labels = labels.unique(return_inverse=True)
    means = class_means(source, labels, len(present))
    source_centre, target = means.mean(0), thinned(target, _SAMPLE)
    centre = _uncrowded(target - (source_centre + target.mean(0)) / 2) @ target
    return source_centre, centre - _sole_class(means - source_centre, target - source_centre, centre - source_centre)


def _uncrowded(rows: Tensor) -> Tensor:
    """Weights that sum to one, and give each cluster about as much as any other."""
    rows = normalize(rows, dim=1)
    cosines = (rows @ rows.T).fill_diagonal_(0)
    crowd = 1 + (cosines / cosines.amax(1).median().clamp_min(1e-6)).clamp(0, 1).pow(_SHARPNESS).sum(1)
    return normalize(crowd**-_THINNING, p=1, dim=0)


def _sole_class(classes: Tensor, target: Tensor, offset: Tensor) -> Tensor:
    """The part of the `offset` that is no domain shift, but the one class that nearly all the target belongs to."""
    directions = normalize(classes, dim=1)
    cosine, best = (directions @ normalize(offset, dim=0)).max(0)
    along = target @ directions[best]
    one_sided = along.mean() / along.std(correction=0).clamp_min(1e-6)
    share = _ramp(one_sided, *_ONE_SIDED) * _ramp(cosine, *_ALIGNED)
    return share * (offset @ directions[best]) * directions[best]


def _ramp(value: Tensor, low: float, high: float) -> Tensor:
    return torch.clamp((value - low) / (high - low), 0, 1)
