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

Answers = dict[int, int]  # For some rows of the target, the class that the user has given.


def whole_tasks(data_set: DataSet) -> list[FieldTask]:
    """Every ordered pair of the domains, with all their classes, or else by the set's preset."""
    pairs = data_set.pairs("opda") if data_set.has_preset else data_set.pairs_of(Split())
    return [data_set.field_task(pair) for pair in pairs]


@dataclass(frozen=True)
class Fitted:
    """A task and its head, which answers do not change, so it is fitted once.

    A user who `names` the classes that the source lacks numbers them on from the source's. Another calls them unknown.
    """

    data_set: DataSet | None  # Without a set, the default head is as shipped.
    task: FieldTask
    model: Model
    scores: Scores
    names: bool = False

    @classmethod
    def of(cls, data_set: DataSet | None, task: FieldTask, names: bool = False) -> "Fitted":
        if data_set:
            model, predictions = data_set.fit(task)
        else:
            head = Auto(Auto.Settings(), task.source.features.device)
            model, predictions = fit_model(head, task.task_for(middle=True), Monitor())
        return cls(data_set, task, model, predictions.scores, names)

    @functools.cached_property
    def heads_task(self) -> Task:
        """The task as the head sees it."""
        return self.task.task_for(middle=True)

    @functools.cached_property
    def truth(self) -> np.ndarray:
        """The right answer for each target image."""
        truth = self.task.truth()
        if self.names:
            is_new = truth == UNKNOWN
            _, among_the_new = np.unique(self.task.target.labels[is_new], return_inverse=True)
            truth[is_new] = self.heads_task.classes + among_the_new
        return truth

    def right_answers(self, rows: Sequence[int]) -> Answers:
        return {row: int(self.truth[row]) for row in rows}

    def checked(self, given: Answers) -> tuple[Checked, Tensor]:
        """The answers as the learner takes them, and the way back from its predictions to the numbers of `truth`.

        The learner numbers only the classes that the source has or that some answer names, without gaps.
        """
        classes = sorted({*range(self.heads_task.classes), *given.values()} - {UNKNOWN})
        numbers = {label: number for number, label in enumerate(classes)} | {UNKNOWN: UNKNOWN}
        rows = torch.tensor(list(given), dtype=torch.long)
        labels = torch.full((len(self.truth),), UNCHECKED)
        labels[rows] = torch.tensor([numbers[label] for label in given.values()], dtype=torch.long)
        checked = Checked(labels, rows, audited=torch.zeros_like(rows, dtype=torch.bool), classes=len(classes))

        device = self.model.head.device
        to_truth = torch.tensor([*classes, UNKNOWN], device=device)  # UNKNOWN is -1, so it picks the last.
        return checked.to(device), to_truth

    def learn(
        self,
        given: Answers,
        audited: Collection[int] = (),
        precision: float | None = None,
        foreseen: Tensor | None = None,
    ) -> tuple[Model, Predictions]:
        """As `unida update --checked`. The `audited` rows were drawn at random, and the rest is as in `Checked`."""
        checked, to_truth = self.checked(given)
        at_random = checked.audited.new_tensor([row in audited for row in given])
        checked = replace(checked, audited=at_random, precision=precision, foreseen=foreseen)
        model, predictions = self._complete(checked)
        return model, replace(predictions, prediction=to_truth[predictions.prediction])

    def predicted_after(self, given: Answers) -> np.ndarray:
        """Each target image's class after these answers, in the numbers of `truth`."""
        _, predictions = self.learn(given)
        return predictions.prediction.cpu().numpy()

    def _complete(self, checked: Checked) -> tuple[Model, Predictions]:
        task = replace(self.heads_task, checked=checked if len(checked.rows) else None)
        return complete(self.model, self.scores, task, task)

    def target(self) -> Target:
        """The target as the page of `unida label` has it."""
        everything = torch.ones_like(self.scores.closest, dtype=torch.bool)
        return Target(self.model, self.scores, self.model.prior(self.heads_task), everything)

    def review(
        self,
        count: int,
        at_a_time: int,
        slips: np.random.Generator | None = None,
        among: Sequence[int] | None = None,
        given: Answers | None = None,
    ) -> Answers:
        """As `unida review`, in rounds, until there are `count` answers with those `given`.

        With `slips`, one answer in ten is another of the target's classes. Only rows `among` some are asked about.
        """
        given = dict(given or {})
        askable = torch.arange(len(self.truth)) if among is None else torch.tensor(sorted(among))
        for start in range(len(given), min(count, len(askable)), at_a_time):
            checked, _ = self.checked(given)
            _, predictions = self._complete(checked)
            of_the_askable = predictions.only(askable.to(self.model.head.device))
            sample = review_sample(askable, of_the_askable, checked.classes)
            rows = list(most_useful_in(sample, min(at_a_time, count - start)))
            given |= self.right_answers(rows)
            if slips:
                given |= self._wrong_answers(rows, slips)
        return given

    def _wrong_answers(self, rows: Sequence[int], random: np.random.Generator) -> Answers:
        """For one of every ten rows, another of the target's classes."""
        wrong = {}
        for start in range(0, len(rows), 10):
            row = int(random.choice(rows[start : start + 10]))
            other_classes = np.setdiff1d(self.truth, self.truth[row])
            wrong[row] = int(random.choice(other_classes))
        return wrong

    def at_random(self, seed: int) -> list[int]:
        """Every row of the target, in a random order."""
        return np.random.default_rng(seed).permutation(len(self.truth)).tolist()
