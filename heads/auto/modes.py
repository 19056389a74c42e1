"""Whether scores fall into a low mode and a high one."""

from torch import Tensor

_ROUNDS = 10  # Two means on a line settle within these.


def two_modes(best: Tensor, start: float) -> tuple[float, float]:
    """Two-means on the scores: the point midway between the means, and the share of the variance that they explain."""
    middle, explained = start, 0.0
    for _ in range(_ROUNDS):
        low, high = best[best < middle], best[best >= middle]
        if len(low) < 3 or not len(high):
            break
        middle, gap = float(low.mean() + high.mean()) / 2, float(high.mean() - low.mean())
        explained = len(low) * len(high) / len(best) ** 2 * gap**2 / float(best.var(correction=0))
    return middle, explained
