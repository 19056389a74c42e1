"""A simulated user, whom the target's labels play. Only the answers that it gives reach the learner."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unida.heads.core.features import UNCHECKED, Checked, Task
from unida.heads.core.metrics import UNKNOWN
from unida.heads.core.scores import Scores
from unida.heads.model.choosing import most_useful
from unida.heads.model.fitting import complete
from unida.heads.model.model import Model, Predictions
from unida.heads.model.tuning import TUNING, Tuning
from unida.runs.samples import review_sample
from unida.tasks.splits import Split

from .data_sets import DataSet
from .field_tasks import FieldTask

LEFT_OUT = Path(__file__).with_name("left_out_learner.json")
Given = dict[int, int]  # For some rows of the target, the class that the user has given.


def tuning_for(images: DataSet) -> Tuning:
    """The constants that were fitted without this set, if it is in the shipped fit."""
    fitted = json.loads(LEFT_OUT.read_text()).get(images.name) if images.left_out else None
    return Tuning(**fitted) if fitted else TUNING


def whole_tasks(images: DataSet) -> list[FieldTask]:
    """Every ordered pair of the domains, with all their classes, or else by the set's preset."""
    pairs = images.pairs("opda") if images.has_preset else images.pairs_of(Split())
    return list(map(images.field_task, pairs))


@dataclass(frozen=True)
class Fitted:
    """A task and its head, which answers do not change, so it is fitted once.

    A user who `names` the classes that the source lacks numbers them on from the source's. Another calls them unknown.
    """

    images: DataSet
    task: FieldTask
    model: Model
    scores: Scores
    tuning: Tuning
    names: bool = False

    @classmethod
    def of(cls, images: DataSet, task: FieldTask, names: bool = False) -> "Fitted":
        model, predictions = images.fit(task)
        return cls(images, task, model, predictions.scores, tuning_for(images), names)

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

    def learn(self, given: Given, audited: int = 0, precision: float | None = None) -> tuple[Model, Predictions]:
        """As `unida update --checked`. The last `audited` of the answers were drawn at random."""
        checked, outcomes = self.checked(given)
        checked.audited[len(given) - audited :] = True
        task = replace(self.seen, checked=replace(checked, precision=precision) if given else None)
        model, predictions = complete(self.model.head, self.scores, task, task, tuning=self.tuning)
        return model, replace(predictions, prediction=outcomes[predictions.prediction])

    def review(self, count: int, at_a_time: int, slips: np.random.Generator | None = None) -> Given:
        """As `unida review`, in rounds. With `slips`, one answer in ten is another of the target's classes."""
        given: Given = {}
        for start in range(0, min(count, len(self.truth)), at_a_time):
            sample = review_sample(torch.arange(len(self.truth)), self.learn(given)[1])
            asked = min(at_a_time, count - start)
            places = most_useful(sample["embedding"].float(), sample["doubt"], sample["checked"], asked)
            rows = sample["paths"][places].tolist()
            given |= self.rightly(rows)
            for first in range(0, len(rows) if slips else 0, 10):
                row = int(slips.choice(rows[first : first + 10]))
                given[row] = int(slips.choice(np.setdiff1d(self.truth, given[row])))
        return given

    def at_random(self, seed: int) -> list[int]:
        return np.random.default_rng(seed).permutation(len(self.truth)).tolist()
