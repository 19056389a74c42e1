"""Simulated users who audit, label on and audit again, with the real learner."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from unida.answers.drawing import draw_audit
from unida.heads.model.asking import Beliefs, Offer, Target
from unida.heads.model.audit import LARGEST_SHARE, least_rows, share_interval
from unida.heads.model.model import Model, Predictions
from unida.labelling.draft import PRECISION
from unida.labelling.state import AUDIT_SIZE
from unida.runs.samples import most_useful_in, review_sample

from .answering import Answers, Fitted
from .promises import Outcome


class RunState(NamedTuple):
    right: np.ndarray  # Which images are predicted rightly.
    sure: np.ndarray  # Which images have no answer and are called sure.
    audit: tuple[int, int] | None  # How many of the audit's predictions were right, and out of how many.


@dataclass
class Auditor:
    """A user who answers rightly, and notes what the run states at each `look`. The actions can be chained."""

    fitted: Fitted
    seed: int
    given: Answers = field(default_factory=dict)
    audited: set[int] = field(default_factory=set)
    foreseen: list[int] = field(default_factory=list)  # As in `Checked`.
    looks: list[Outcome] = field(default_factory=list)

    @property
    def left(self) -> np.ndarray:
        """Which images have no answer yet."""
        return ~np.isin(np.arange(len(self.fitted.truth)), list(self.given))

    @cached_property
    def _target(self) -> Target:
        return self.fitted.target()

    def audit(self, only: np.ndarray | bool = True) -> "Auditor":
        """Answer a random sample of the images that are left, or of those of them that `only` allows."""
        left = int(self.left.sum())
        audited = len(self.audited)
        room = int(LARGEST_SHARE * (left + audited)) - audited
        size = max(0, min(AUDIT_SIZE, left // 2, room))
        no_digests = np.zeros((len(self.left), 16), np.uint8)  # So no image counts as a copy of another.
        rows = draw_audit(no_digests, self.left & only, size, self.seed).tolist()

        _, predictions = self._learn()
        right = predictions.prediction.cpu().numpy() == self.fitted.truth
        for row in rows:
            if right[row] and len(self.audited) >= least_rows(PRECISION):
                self.foreseen.append(row)
            else:
                self.foreseen = []
            self.given |= self.fitted.right_answers([row])
            self.audited.add(row)
        return self

    @property
    def _none_skipped(self) -> torch.Tensor:
        return torch.zeros_like(self._target.askable)

    def _blind_beliefs(self) -> Beliefs:
        """What the page believes when it chooses what to ask, which takes no notice of the audit's answers."""
        checked, _ = self.fitted.checked(self.given)
        audited = torch.zeros_like(self._target.askable)
        audited[list(self.audited)] = True
        return self._target.learn(checked.labels, checked.classes, audited)

    def _take(self, offer: Offer | None) -> None:
        """What is taken out of a grid is asked about next, so all of its images get their right answer."""
        if offer and self.left.sum() > len(offer.rows):
            self.given |= self.fitted.right_answers(offer.rows)
            self.audited -= set(offer.covers)
            self.foreseen = []

    def questions(self, count: int) -> "Auditor":
        for _ in range(count):
            self._take(self._blind_beliefs().question(self._none_skipped))
        return self

    def grids(self, share: float, thrifty: bool = False) -> "Auditor":
        """Confirm grids for this share of the images that are left.

        A `thrifty` user takes whichever of the first three grids costs the audit the fewest images.
        """
        until = (1 - share) * self.left.sum()
        considered = 3 if thrifty else 1
        while self.left.sum() > until:
            offered = self._blind_beliefs().grids(self._none_skipped)[:considered]
            cheapest = min(offered, key=lambda grid: len(grid.covers) / len(grid.rows), default=None)
            before = len(self.given)
            self._take(cheapest)
            if len(self.given) == before:
                break
        return self

    def review(self, count: int) -> "Auditor":
        """Answer so many questions of `unida review`."""
        checked, _ = self.fitted.checked(self.given)
        _, predictions = self._learn()
        sample = review_sample(torch.arange(len(self.left)), predictions, checked.classes)
        for row, covers in most_useful_in(sample, count, self.audited).items():
            self._take(Offer([row], covers))
        return self

    def _learn(self) -> tuple[Model, Predictions]:
        foreseen = self._target.scores.closest.new_tensor(self.foreseen)
        return self.fitted.learn(self.given, self.audited, PRECISION, foreseen=foreseen)

    def run(self) -> RunState:
        """The run that the answers so far make."""
        model, predictions = self._learn()
        right = predictions.prediction.cpu().numpy() == self.fitted.truth
        sure = predictions.sure.cpu().numpy() & self.left
        return RunState(right, sure, model.head.findings.audit)

    def look(self) -> "Auditor":
        """Note whether the precision and the range of the accuracy that the run now states are true."""
        right, sure, audit = self.run()
        low, high = share_interval(*audit, int(self.left.sum())) if audit else (0, 1)
        false_precision = right[sure].sum() < PRECISION * sure.sum()
        false_range = not low <= right[self.left].mean() <= high
        self.looks.append(Outcome(false_precision, false_range, sure=sure.sum() / self.left.sum()))
        return self

    def outcome(self) -> Outcome:
        return Outcome.of_looks(self.looks)

    def more_right_answers(self) -> Outcome:
        """A second audit that happens to meet only right predictions."""
        before = self.run()
        after = self.audit(only=before.right).run()
        sure_before = (before.sure & self.left).sum()
        return Outcome(fewer_sure=after.sure.sum() < sure_before, sure=after.sure.sum() / self.left.sum())


USERS: dict[str, Callable[[Auditor], Outcome]] = {
    "audits twice": lambda user: user.questions(40).audit().look().audit().look().outcome(),
    "audits first": lambda user: user.audit().look().questions(30).look().audit().look().outcome(),
    "grids in between": lambda user: user.questions(40).audit().look().grids(0.4).look().audit().look().outcome(),
    "thrifty grids": lambda user: user.questions(40).audit().look().grids(0.4, True).look().audit().look().outcome(),
    "a review in between": lambda user: user.questions(20).audit().look().review(40).look().audit().look().outcome(),
    "more right answers": lambda user: user.questions(40).audit().more_right_answers(),
}
