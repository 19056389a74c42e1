"""Simulated audits of the kinds that people really make, and how often what is promised from them fails.

Here each image's certainty and whether it is right are simply drawn. `auditing.py` has the real learner.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from unida.heads.core.features import UNCHECKED, Checked
from unida.heads.model.audit import least_certainty, share_interval, still_a_sample
from unida.retrieval.search import Search

PRECISION = 0.95


class Outcome(NamedTuple):
    """Of one user, or the mean of many. What a case does not look at is NaN."""

    false_precision: float = np.nan  # Whether any that was stated was false.
    false_range: float = np.nan  # The share of the stated ranges of the accuracy that were.
    fewer_sure: float = np.nan  # Whether more right answers in the audit ever left fewer images sure or answered.
    sure: float = np.nan  # The share of the images without an answer that are sure at the end.


@dataclass
class Target:
    """The images are in the order in which an audit draws them."""

    certainty: np.ndarray
    right: np.ndarray
    audited: np.ndarray
    left: np.ndarray

    def audit(self, count: int) -> None:
        drawn = np.flatnonzero(self.left)[:count]
        self.audited[drawn] = True
        self.left[drawn] = False

    def label(self, ranked: np.ndarray, count: int, blind: bool) -> None:
        """The first so many that have no answer. A choice that is `blind` takes the audited ones among them too."""
        taken = ranked[: np.searchsorted(self.left[ranked].cumsum(), count) + 1]
        self.left[taken] = False
        self.audited[taken] &= not blind

    def sure(self) -> np.ndarray:
        certainty = self.certainty
        audited = self.audited
        least = least_certainty(certainty[audited], self.right[audited], certainty[self.left], PRECISION)
        return self.left & (certainty >= least)

    def misses_the_precision(self, sure: np.ndarray) -> bool:
        return self.right[sure].sum() < PRECISION * sure.sum()

    def misses_the_range(self) -> bool:
        low, high = share_interval(int(self.right[self.audited].sum()), int(self.audited.sum()), int(self.left.sum()))
        return not low <= self.right[self.left].mean() <= high


@dataclass(frozen=True)
class Targets:
    """`chance` is that of being right at each certainty. Without it, so many `errors` lie anywhere."""

    images: int
    chance: Callable[[np.ndarray], np.ndarray | float] | None = None
    errors: int = 0
    tied: float = 0.0  # The share of the images whose certainty is exactly 0.

    def draw(self, random: np.random.Generator) -> Target:
        certainty = random.random(self.images) * (random.random(self.images) >= self.tied)
        if self.chance:
            right = random.random(self.images) < self.chance(certainty)
        else:
            right = random.permutation(self.images) >= self.errors
        return Target(certainty, right, np.zeros(self.images, bool), np.ones(self.images, bool))


@dataclass(frozen=True)
class UntilSure:
    """The audit grows through `sizes`, and the user stops as soon as something is sure."""

    targets: Targets
    sizes: Sequence[int]

    def __call__(self, random: np.random.Generator) -> Outcome:
        target = self.targets.draw(random)
        for size in self.sizes:
            target.audit(size - target.audited.sum())
            if (sure := target.sure()).any():
                break
        return Outcome(
            target.misses_the_precision(sure), target.misses_the_range(), sure=sure.sum() / target.left.sum()
        )


@dataclass(frozen=True)
class LabellingOn:
    """An audit, some labels, and a second audit, with a look at the result after each.

    `grids` take so many of the most certain images, and `questions` so many of the least.
    """

    targets: Targets
    grids: int = 0
    questions: int = 0
    blind: bool = True

    def __call__(self, random: np.random.Generator) -> Outcome:
        target = self.targets.draw(random)
        ranked = np.argsort(target.certainty)

        def label() -> None:
            for order, count in ((ranked[::-1], self.grids), (ranked, self.questions)):
                if count:
                    target.label(order, count, self.blind)

        false_precisions = []
        false_ranges = []
        for step in (lambda: target.audit(150), label, lambda: target.audit(min(150, target.left.sum() // 2))):
            step()
            sure = target.sure()
            false_precisions.append(target.misses_the_precision(sure))
            false_ranges.append(target.misses_the_range())
        return Outcome(any(false_precisions), np.mean(false_ranges), sure=sure.sum() / target.left.sum())


@dataclass(frozen=True)
class MoreRightAnswers:
    """After the first of the `sizes`, every prediction that the audit meets is right."""

    targets: Targets
    sizes: Sequence[int]

    def __call__(self, random: np.random.Generator) -> Outcome:
        target = self.targets.draw(random)
        target.right[self.sizes[0] : self.sizes[-1]] = True
        sure = np.zeros_like(target.left)
        lost = False
        for size in self.sizes:
            target.audit(size - target.audited.sum())
            before = sure
            sure = target.sure()
            lost |= (before & target.left & ~sure).any()
        return Outcome(fewer_sure=lost, sure=sure.sum() / target.left.sum())


def after_a_group(random: np.random.Generator) -> Outcome:
    """Half of the target is one group, which a file names after the audit."""
    grouped = random.random(600) < 0.5
    embedding = normalize(torch.from_numpy(random.normal(0, 0.3, (600, 8)) + np.eye(8)[grouped.astype(int)]).float())
    right = grouped | (random.random(600) < 0.65)
    audited = np.arange(600) < 150
    rows = np.flatnonzero(audited | grouped)
    labels = torch.from_numpy(np.where(audited | grouped, 0, UNCHECKED))
    rounds = torch.from_numpy(np.where(audited, 1, 2 * grouped))
    checked = Checked(labels, torch.from_numpy(rows), torch.from_numpy(audited[rows]), 2, rounds=rounds)
    sample = np.isin(np.arange(600), rows[still_a_sample(checked, embedding, Search("torch")).numpy()])
    return Outcome(false_range=Target(np.zeros(600), right, sample, ~audited & ~grouped).misses_the_range())


_EASY = Targets(1200, lambda certainty: 1 - 0.3 * (1 - certainty) ** 6)
_HARD = Targets(1200, lambda certainty: 1 - 0.4 * (1 - certainty) ** 3)
_TIED = Targets(1200, lambda certainty: np.where(certainty > 0, 0.995, 0.78), tied=0.46)
_JUST_SHORT = Targets(3000, lambda certainty: 0.945)
CASES: dict[str, Callable[[np.random.Generator], Outcome]] = {
    "an easy target": UntilSure(_EASY, [150]),
    "46% tie at 0": UntilSure(_TIED, [150]),
    "200 images, 6 errors": UntilSure(Targets(200, errors=6), [100]),
    "topped up three times": UntilSure(_JUST_SHORT, [45, 150, 300, 450]),
    "topped up one by one": UntilSure(_JUST_SHORT, range(45, 601)),
    "audited twice": LabellingOn(_JUST_SHORT),
    "grids in between": LabellingOn(_HARD, grids=600),
    "questions in between": LabellingOn(_HARD, questions=300),
    "both, just short": LabellingOn(_JUST_SHORT, grids=900, questions=100),
    "a group named later": after_a_group,
    **{
        f"right answers, {images} images": MoreRightAnswers(replace(_EASY, images=images), sizes)
        for images, sizes in ((215, range(107, 144, 4)), (400, range(100, 267, 15)), (1200, range(60, 451, 30)))
    },
}
NOT_BLIND = LabellingOn(_HARD, grids=600, blind=False)  # What the page would promise if it chose around the audit.


def simulate(case: Callable[[np.random.Generator], Outcome], draws: int) -> Outcome:
    return Outcome(*np.mean([case(np.random.default_rng(draw)) for draw in range(draws)], axis=0))
