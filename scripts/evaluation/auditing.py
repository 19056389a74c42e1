"""Simulated users who audit, label on and audit again, with the real learner."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from unida.answers.drawing import draw_audit
from unida.heads.model.asking import Beliefs, Offer, Target
from unida.heads.model.audit import LARGEST_SHARE, least_rows, share_interval
from unida.heads.model.model import Model, Predictions
from unida.labelling.draft import PRECISION
from unida.labelling.sitting import AUDIT_SIZE
from unida.runs.samples import most_useful_in, review_sample

from .answering import Fitted, Given
from .promises import Outcome


@dataclass
class Auditor:
    """It answers rightly, and notes what the run states at each `look`."""

    task: Fitted
    seed: int
    given: Given = field(default_factory=dict)
    audited: set[int] = field(default_factory=set)
    foreseen: list[int] = field(default_factory=list)  # As in `Checked`.
    looks: list[Outcome] = field(default_factory=list)

    @property
    def left(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.task.truth)), list(self.given))

    @cached_property
    def _target(self) -> Target:
        return self.task.target()

    def audit(self, only: np.ndarray | bool = True) -> "Auditor":
        left = int(self.left.sum())
        audited = len(self.audited)
        size = min(AUDIT_SIZE, left // 2, int(LARGEST_SHARE * (left + audited)) - audited)
        no_copies = np.zeros((len(self.left), 16), np.uint8)
        rows = draw_audit(no_copies, self.left & only, max(0, size), self.seed).tolist()
        right = self._predictions()[1].prediction.cpu().numpy() == self.task.truth
        for row in rows:
            self.foreseen = [*self.foreseen, row] if right[row] and len(self.audited) >= least_rows(PRECISION) else []
            self.given |= self.task.rightly([row])
            self.audited.add(row)
        return self

    def _blind_beliefs(self) -> Beliefs:
        checked, _ = self.task.checked(self.given)
        audited = torch.zeros_like(self._target.askable)
        audited[list(self.audited)] = True
        return self._target.learn(checked.labels, checked.classes, audited)

    def _take(self, offer: Offer | None) -> None:
        """The strays of a grid are asked about next, so all its images get their right answer."""
        if offer and self.left.sum() > len(offer.rows):
            self.given |= self.task.rightly(offer.rows)
            self.audited -= set(offer.covers)
            self.foreseen = []

    def questions(self, count: int) -> "Auditor":
        for _ in range(count):
            self._take(self._blind_beliefs().question(torch.zeros_like(self._target.askable)))
        return self

    def grids(self, share: float, thrifty: bool = False) -> "Auditor":
        """For this share of the images that are left. A `thrifty` user takes the cheapest of three, for the audit."""
        until = (1 - share) * self.left.sum()
        while self.left.sum() > until:
            offered = self._blind_beliefs().grids(torch.zeros_like(self._target.askable))[: 3 if thrifty else 1]
            before = len(self.given)
            self._take(min(offered, key=lambda grid: len(grid.covers) / len(grid.rows), default=None))
            if len(self.given) == before:
                break
        return self

    def review(self, count: int) -> "Auditor":
        """With `unida review`."""
        classes = self.task.checked(self.given)[0].classes
        sample = review_sample(torch.arange(len(self.left)), self._predictions()[1], classes)
        for row, covers in most_useful_in(sample, count, self.audited).items():
            self._take(Offer([row], covers))
        return self

    def _predictions(self) -> tuple[Model, Predictions]:
        foreseen = self._target.scores.closest.new_tensor(self.foreseen)
        return self.task.learn(self.given, self.audited, PRECISION, foreseen=foreseen)

    def run(self) -> tuple[np.ndarray, np.ndarray, tuple[int, int] | None]:
        """Which images are right, which are sure, and the audit's result."""
        model, predictions = self._predictions()
        right = predictions.prediction.cpu().numpy() == self.task.truth
        return right, predictions.sure.cpu().numpy() & self.left, model.head.findings.audit

    def look(self) -> "Auditor":
        right, sure, audit = self.run()
        low, high = share_interval(*audit, int(self.left.sum())) if audit else (0, 1)
        false_precision = right[sure].sum() < PRECISION * sure.sum()
        false_range = not low <= right[self.left].mean() <= high
        self.looks.append(Outcome(false_precision, false_range, sure=sure.sum() / self.left.sum()))
        return self

    def outcome(self) -> Outcome:
        false_precision, false_range, _, sure = zip(*self.looks, strict=True)
        return Outcome(any(false_precision), np.mean(false_range), sure=sure[-1])

    def more_right_answers(self) -> Outcome:
        """A second audit that happens to meet only right predictions."""
        right, before, _ = self.run()
        _, after, _ = self.audit(only=right).run()
        return Outcome(fewer_sure=after.sum() < (before & self.left).sum(), sure=after.sum() / self.left.sum())


USERS: dict[str, Callable[[Auditor], Outcome]] = {
    "audits twice": lambda user: user.questions(40).audit().look().audit().look().outcome(),
    "audits first": lambda user: user.audit().look().questions(30).look().audit().look().outcome(),
    "grids in between": lambda user: user.questions(40).audit().look().grids(0.4).look().audit().look().outcome(),
    "thrifty grids": lambda user: user.questions(40).audit().look().grids(0.4, True).look().audit().look().outcome(),
    "a review in between": lambda user: user.questions(20).audit().look().review(40).look().audit().look().outcome(),
    "more right answers": lambda user: user.questions(40).audit().more_right_answers(),
}
