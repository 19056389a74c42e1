"""An update that brings no images keeps its parent's head, so that it changes only what it was told."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..heads.core.features import Task
from ..heads.core.findings import Findings
from ..heads.core.head import version_of
from ..heads.core.metrics import UNKNOWN
from ..heads.core.scores import Scores
from ..heads.model.correction import Corrector
from ..heads.model.fitting import fit_on_top
from ..heads.model.model import Model, Predictions
from ..runs import integrity
from ..tasks.pair import DomainPair
from .parent import Parent


@dataclass(frozen=True)
class KeptHead:
    """`model` and its head's `findings` are the parent's. Without `new_answers`, what it has learnt stays too."""

    parent: Parent
    model: Model
    findings: Findings
    new_answers: bool

    @classmethod
    def of(cls, parent: Parent, new_answers: bool) -> "KeptHead | None":
        """None for a head that can only predict, as one of an earlier version of its method does."""
        run = parent.run
        method = run.method(parent.method)
        findings = run.head_findings()
        if findings is None or run.record.method_version != version_of(method):
            return None
        model = run.model(parent.options, parent.method)
        model.head.threshold = float(model.scale[0])
        model.head.search.used.update(run.record.search)
        return cls(parent, model, findings, new_answers)

    def task(self, pair: DomainPair) -> Task:
        return pair.cached_task(1, self.model.head.device, self.model.reads_middle)

    def renumbered(self, pair: DomainPair) -> Model:
        """The model, whose head now gives the numbers of the pair's classes."""
        of_the_source = self._numbers(pair)[: self.model.classes]
        of_the_head = of_the_source if self.model.numbers is None else of_the_source[self.model.numbers]
        model = replace(self.model, numbers=of_the_head, classes=len(pair.classes))
        if of_the_head.tolist() == list(range(len(of_the_head))):
            model.numbers = None
        return model

    def renumbered_scores(self, scores: Scores, pair: DomainPair) -> Scores:
        """From the scores of the parent's model to those of the `renumbered` one."""
        return scores.renumbered(self._numbers(pair)[: self.model.classes], len(pair.classes))

    def fit(self, pair: DomainPair, task: Task, scores: Scores | None = None) -> tuple[Model, Predictions]:
        """`scores` are the `renumbered` head's of the task's target, if the caller has them."""
        model = self.renumbered(pair)
        numbers = self._numbers(pair)
        model.head.findings = deepcopy(self.findings)
        corrector = model.corrector
        none_merged = sorted(numbers.tolist()) == list(range(len(pair.classes) + len(pair.new_classes)))
        can_be_renumbered = isinstance(corrector, Corrector) and none_merged  # One of an earlier format cannot.
        if self.new_answers or (corrector and not can_be_renumbered):
            return fit_on_top(model.bare(), task, scores)
        model = replace(model, corrector=corrector.renumbered(numbers) if corrector else None)
        model, predictions = fit_on_top(model, task, scores)
        return model, self._as_before(predictions, pair, numbers)

    def _numbers(self, pair: DomainPair) -> Tensor:
        """The present number of each of the parent's classes. One that has lost its last answer is unknown."""
        number = {name: place for place, name in enumerate([*pair.classes, *pair.new_classes])}
        names = map(self.parent.renamed, self.parent.run.record.class_names)
        return torch.tensor([number.get(name, UNKNOWN) for name in names], device=self.model.head.device)

    def _as_before(self, predictions: Predictions, pair: DomainPair, numbers: Tensor) -> Predictions:
        """Remembered features are rounded, which must not tip an image that lies between two classes."""
        table = self.parent.run.table
        own = np.flatnonzero(pair.targets.origin_of == 0)
        rows = table.rows_of(integrity.path_keys(pair.targets.paths[row] for row in own))
        before = torch.tensor([*numbers.tolist(), UNKNOWN])[table.prediction[rows]]
        prediction = predictions.prediction.cpu().index_copy(0, torch.from_numpy(own), before)
        return replace(predictions, prediction=prediction.to(numbers.device))
