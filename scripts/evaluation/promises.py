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

PRECISION = 0.95  # These two are what `unida label` uses.
_AUDIT_SIZE = 150


class Outcome(NamedTuple):
    """What came of one user's audits, or the mean over many users. What a case does not look at is NaN."""

    false_precision: float = np.nan  # Whether any precision that was stated was false.
    false_range: float = np.nan  # The share of the stated ranges of the accuracy that were false.
    fewer_sure: float = np.nan  # Whether more right answers in the audit ever left fewer images sure or answered.
    sure: float = np.nan  # The share of the images without an answer that are sure at the end.

    @classmethod
    def of_looks(cls, looks: Sequence["Outcome"]) -> "Outcome":
        """For a user who looked at the result several times."""
        return cls(
            false_precision=any(look.false_precision for look in looks),
            false_range=np.mean([look.false_range for look in looks]),
            sure=looks[-1].sure,
        )


@dataclass
class Target:
    """Each array has a value for each image, in the order in which an audit draws them."""

    certainty: np.ndarray
    right: np.ndarray
    audited: np.ndarray
    left: np.ndarray  # Whether it has no answer yet.

    def audit(self, count: int) -> None:
        drawn = np.flatnonzero(self.left)[:count]
        self.audited[drawn] = True
        self.left[drawn] = False

    def label(self, ranked: np.ndarray, count: int, blind: bool) -> None:
        """Answer the first `count` images of `ranked` that have no answer.

        A choice that is `blind` takes no notice of the audit, so the audited images among those leave the audit.
        """
        last = np.searchsorted(self.left[ranked].cumsum(), count)
        taken = ranked[: last + 1]
        self.left[taken] = False
        if blind:
            self.audited[taken] = False

    def sure(self) -> np.ndarray:
        certainty = self.certainty
        audited = self.audited
        least = least_certainty(certainty[audited], self.right[audited], certainty[self.left], PRECISION)
        return self.left & (certainty >= least)

    def look(self) -> Outcome:
        """Whether what would now be stated is true."""
        sure = self.sure()
        false_precision = self.right[sure].sum() < PRECISION * sure.sum()
        return Outcome(false_precision, self.misses_the_range(), sure=sure.sum() / self.left.sum())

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
        certainty = random.random(self.images)
        certainty[random.random(self.images) < self.tied] = 0
        if self.chance:
            right = random.random(self.images) < self.chance(certainty)
        else:
            right = random.permutation(self.images) >= self.errors
        return Target(certainty, right, audited=np.zeros(self.images, bool), left=np.ones(self.images, bool))


@dataclass(frozen=True)
class UntilSure:
    """The audit grows through `sizes`, and the user stops as soon as something is sure."""

    targets: Targets
    sizes: Sequence[int]

    def __call__(self, random: np.random.Generator) -> Outcome:
        target = self.targets.draw(random)
        for size in self.sizes:
            target.audit(size - target.audited.sum())
            if target.sure().any():
                break
        return target.look()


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
        target.audit(_AUDIT_SIZE)
        looks = [target.look()]

        least_certain_first = np.argsort(target.certainty)
        if self.grids:
            target.label(least_certain_first[::-1], self.grids, self.blind)
        if self.questions:
            target.label(least_certain_first, self.questions, self.blind)
        looks.append(target.look())

        target.audit(min(_AUDIT_SIZE, target.left.sum() // 2))
        looks.append(target.look())
        return Outcome.of_looks(looks)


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
    images = 600
    grouped = random.random(images) < 0.5
    centres = np.eye(8)[grouped.astype(int)]
    embedding = normalize(torch.from_numpy(random.normal(0, 0.3, (images, 8)) + centres).float())
    right = grouped | (random.random(images) < 0.65)

    audited = np.arange(images) < _AUDIT_SIZE
    answered = audited | grouped
    rows = np.flatnonzero(answered)
    labels = torch.from_numpy(np.where(answered, 0, UNCHECKED))
    rounds = torch.from_numpy(np.select([audited, grouped], [1, 2], default=0))
    checked = Checked(labels, torch.from_numpy(rows), torch.from_numpy(audited[rows]), classes=2, rounds=rounds)

    still_audited = rows[still_a_sample(checked, embedding, Search("torch")).numpy()]
    target = Target(np.zeros(images), right, audited=np.isin(np.arange(images), still_audited), left=~answered)
    return Outcome(false_range=target.misses_the_range())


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
    """The mean outcome of so many users."""
    outcomes = [case(np.random.default_rng(draw)) for draw in range(draws)]
    return Outcome(*np.mean(outcomes, axis=0))
