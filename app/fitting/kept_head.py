"""An update that brings no images keeps its parent's head, so that it changes only what it was told."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..heads.core.features import Task
from ..heads.core.head import version_of
from ..heads.core.metrics import UNKNOWN
from ..heads.model.correction import Corrector
from ..heads.model.fitting import fit_on_top
from ..heads.model.model import Model, Predictions
from ..runs import integrity
from ..tasks.pair import DomainPair
from .parent import Parent


@dataclass(frozen=True)
class KeptHead:
    """`model` is the parent's. Without `new_answers`, what that has learnt from its answers stays too."""

    parent: Parent
    model: Model
    new_answers: bool

    @classmethod
    def of(cls, parent: Parent, new_answers: bool) -> "KeptHead | None":
        """None for a head that can only predict, as one of an earlier version of its method does."""
        run = parent.run
        method, findings = run.method(parent.method), run.head_findings()
        if findings is None or run.record.method_version != version_of(method):
            return None
        model = run.model(parent.options, parent.method)
        model.head.threshold, model.head.findings = float(model.scale[0]), findings
        model.head.search.used.update(run.record.search)
        return cls(parent, model, new_answers)

    def task(self, pair: DomainPair) -> Task:
        return pair.cached_task(1, self.model.head.device, self.model.reads_middle)

    def fit(self, pair: DomainPair, task: Task) -> tuple[Model, Predictions]:
        numbers = self._numbers(pair)
        of_the_source = numbers[: self.model.classes]
        of_the_head = of_the_source if self.model.numbers is None else of_the_source[self.model.numbers]
        model = replace(self.model, numbers=of_the_head, classes=len(pair.classes))
        if of_the_head.tolist() == list(range(len(of_the_head))):
            model.numbers = None

        corrector = model.corrector
        none_merged = sorted(numbers.tolist()) == list(range(len(pair.classes) + len(pair.new_classes)))
        if self.new_answers or (corrector and not (isinstance(corrector, Corrector) and none_merged)):
            return fit_on_top(replace(model, corrector=None, threshold=model.heads_threshold), task)
        model, predictions = fit_on_top(replace(model, corrector=corrector and corrector.renumbered(numbers)), task)
        return model, self._as_before(predictions, pair, numbers)

    def _numbers(self, pair: DomainPair) -> Tensor:
        """The present number of each of the parent's classes. One that has lost its last answer is unknown."""
        number = {name: place for place, name in enumerate([*pair.classes, *pair.new_classes])}
        names = map(self.parent.renamed, self.parent.run.record.class_names)
        return torch.tensor([number.get(name, UNKNOWN) for name in names], device=self.model.head.device)

    def _as_before(self, predictions: Predictions, pair: DomainPair, numbers: Tensor) -> Predictions:
        """Remembered features are rounded, which must not tip an image that lies between two classes."""
        table, own = self.parent.run.table, np.flatnonzero(pair.targets.origin_of == 0)
        rows = table.rows_of(integrity.path_keys(pair.targets.paths[row] for row in own))
        before = torch.tensor([*numbers.tolist(), UNKNOWN])[table.prediction[rows]]
        prediction = predictions.prediction.cpu().index_copy(0, torch.from_numpy(own), before)
        return replace(predictions, prediction=prediction.to(numbers.device))
