"""Simulated audits of the kinds that people really make, and how often what is promised from them fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn.functional import normalize

from unida.heads.core.features import UNCHECKED, Checked
from unida.heads.model.audit import least_certainty, share_interval, still_a_sample
from unida.retrieval.search import Search

PRECISION = 0.95
Outcome = tuple[bool, float]  # Whether the promise failed, and the share of the other images that is sure.


@dataclass(frozen=True)
class Audits:
    """The audit grows through `sizes` until something is sure. `chance` is that of being right at each certainty.

    Without it, the target has just enough errors to break the promise, which is the worst case for a small one.
    """

    images: int
    sizes: Sequence[int]
    chance: Callable[[np.ndarray], np.ndarray | float] | None
    tied: float = 0.0  # The share of the images whose certainty is exactly 0.

    def __call__(self, random: np.random.Generator) -> Outcome:
        certainty = random.random(self.images) * (random.random(self.images) >= self.tied)
        if self.chance:
            right = random.random(self.images) < self.chance(certainty)
        else:
            right = random.permutation(self.images) > (1 - PRECISION) * (self.images - self.sizes[0]) + 1e-9
        for size in self.sizes:
            sure = certainty[size:] >= least_certainty(certainty[:size], right[:size], certainty[size:], PRECISION)
            if sure.any():
                return right[size:][sure].mean() < PRECISION, sure.mean()
        return False, 0.0


def after_a_group(random: np.random.Generator) -> Outcome:
    """Half of the target is one group, which is named after the audit. Here the promise is the 95% interval."""
    grouped = random.random(600) < 0.5
    embedding = normalize(torch.from_numpy(random.normal(0, 0.3, (600, 8)) + np.eye(8)[grouped.astype(int)]).float())
    right, audited = grouped | (random.random(600) < 0.65), np.arange(600) < 150
    rows = np.flatnonzero(audited | grouped)
    labels = torch.from_numpy(np.where(audited | grouped, 0, UNCHECKED))
    checked = Checked(labels, torch.from_numpy(rows), torch.from_numpy(audited[rows]), 2, None)
    checked = replace(checked, rounds=torch.from_numpy(np.where(audited, 1, 2 * grouped)))
    sample, others = rows[still_a_sample(checked, embedding, Search("torch")).numpy()], right[~audited & ~grouped]
    low, high = share_interval(int(right[sample].sum()), len(sample), len(others))
    return not low <= others.mean() <= high, 0.0


_SMALL, _TOPPED_UP = Audits(60, [45], None), Audits(3000, [45, 150, 300, 450], lambda c: 0.945)
# Each case, and the share of its draws that may fail.
CASES: dict[str, tuple[Callable[[np.random.Generator], Outcome], float]] = {
    "an easy target": (Audits(1200, [150], lambda c: 1 - 0.3 * (1 - c) ** 6), 0.1),
    "46% tie at 0": (Audits(1200, [150], lambda c: np.where(c > 0, 0.995, 0.78), tied=0.46), 0.1),
    **{f"{count} images": (replace(_SMALL, images=count), 0.1) for count in (60, 100, 150)},
    "150 images, 90 audited": (replace(_SMALL, images=150, sizes=[90]), 0.1),
    "topped up four times": (_TOPPED_UP, 0.1),
    "topped up by thirties": (replace(_TOPPED_UP, sizes=range(60, 601, 30)), 0.1),
    "a group named later": (after_a_group, 0.05),
}


def simulate(name: str, draws: int) -> np.ndarray:
    """The share of the draws that fail, and the mean share that is sure."""
    return np.mean([CASES[name][0](np.random.default_rng(draw)) for draw in range(draws)], axis=0)
