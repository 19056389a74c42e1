"""A simulated user, whom the target's labels play. Only the answers that it gives reach the learner."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unida.heads.auto.head import Auto
from unida.heads.core.features import UNCHECKED, Checked, Task
from unida.heads.core.metrics import UNKNOWN
from unida.heads.core.scores import Scores
from unida.heads.core.training import Monitor
from unida.heads.model.asking import Target
from unida.heads.model.fitting import complete, fit_model
from unida.heads.model.model import Model, Predictions
from unida.runs.samples import most_useful_in, review_sample
from unida.tasks.splits import Split

from .data_sets import DataSet
from .field_tasks import FieldTask

Given = dict[int, int]  # For some rows of the target, the class that the user has given.


def whole_tasks(images: DataSet) -> list[FieldTask]:
    """Every ordered pair of the domains, with all their classes, or else by the set's preset."""
    pairs = images.pairs("opda") if images.has_preset else images.pairs_of(Split())
    return list(map(images.field_task, pairs))


@dataclass(frozen=True)
class Fitted:
    """A task and its head, which answers do not change, so it is fitted once.

    A user who `names` the classes that the source lacks numbers them on from the source's. Another calls them unknown.
    """

    images: DataSet | None  # Without a set, the default head is as shipped.
    task: FieldTask
    model: Model
    scores: Scores
    names: bool = False

    @classmethod
    def of(cls, images: DataSet | None, task: FieldTask, names: bool = False) -> "Fitted":
        if images:
            model, predictions = images.fit(task)
        else:
            head = Auto(Auto.Settings(), task.source.features.device)
            model, predictions = fit_model(head, task.task_for(middle=True), Monitor())
        return cls(images, task, model, predictions.scores, names)

    @functools.cached_property
    def seen(self) -> Task:
        return self.task.task_for(middle=True)

    @functools.cached_property
    def truth(self) -> np.ndarray:
        truth = self.task.truth()
        if self.names:
            new = truth == UNKNOWN
            truth[new] = self.seen.classes + np.unique(self.task.target.labels[new], return_inverse=True)[1]
        return truth

    def rightly(self, rows: Sequence[int]) -> Given:
        return {row: int(self.truth[row]) for row in rows}

    def checked(self, given: Given) -> tuple[Checked, Tensor]:
        """The answers, which only number the classes that they reach, and for each outcome its number in `truth`."""
        classes = sorted({*range(self.seen.classes), *given.values()} - {UNKNOWN})
        number = {name: place for place, name in enumerate(classes)} | {UNKNOWN: UNKNOWN}
        labels = torch.full((len(self.truth),), UNCHECKED)
        labels[list(given)] = torch.tensor([number[label] for label in given.values()], dtype=torch.long)
        rows = torch.tensor(list(given), dtype=torch.long)
        checked = Checked(labels, rows, torch.zeros_like(rows, dtype=torch.bool), len(classes))
        return checked.to(self.model.head.device), torch.tensor([*classes, UNKNOWN], device=self.model.head.device)

    def learn(
        self, given: Given, audited: Collection[int] = (), precision: float | None = None, **more: Tensor | None
    ) -> tuple[Model, Predictions]:
        """As `unida update --checked`. The `audited` rows were drawn at random, and `more` is for `Checked`."""
        checked, outcomes = self.checked(given)
        at_random = checked.audited.new_tensor([row in audited for row in given])
        model, predictions = self._complete(replace(checked, audited=at_random, precision=precision, **more))
        return model, replace(predictions, prediction=outcomes[predictions.prediction])

    def _complete(self, checked: Checked) -> tuple[Model, Predictions]:
        task = replace(self.seen, checked=checked if len(checked.rows) else None)
        return complete(self.model, self.scores, task, task)

    def target(self) -> Target:
        """As the page of `unida label` has it."""
        everything = torch.ones_like(self.scores.closest, dtype=torch.bool)
        return Target(self.model, self.scores, self.model.prior(self.seen), everything)

    def review(
        self,
        count: int,
        at_a_time: int,
        slips: np.random.Generator | None = None,
        among: Sequence[int] | None = None,
        given: Given | None = None,
    ) -> Given:
        """As `unida review`, in rounds, until there are `count` answers with those `given`.

        With `slips`, one answer in ten is another of the target's classes. Only rows `among` some are asked about.
        """
        given = dict(given or {})
        askable = torch.arange(len(self.truth)) if among is None else torch.tensor(sorted(among))
        for start in range(len(given), min(count, len(askable)), at_a_time):
            checked = self.checked(given)[0]
            predictions = self._complete(checked)[1].only(askable.to(self.model.head.device))
            sample = review_sample(askable, predictions, checked.classes)
            asked = min(at_a_time, count - start)
            rows = list(most_useful_in(sample, asked))
            given |= self.rightly(rows)
            for first in range(0, len(rows) if slips else 0, 10):
                row = int(slips.choice(rows[first : first + 10]))
                given[row] = int(slips.choice(np.setdiff1d(self.truth, given[row])))
        return given

    def at_random(self, seed: int) -> list[int]:
        return np.random.default_rng(seed).permutation(len(self.truth)).tolist()
