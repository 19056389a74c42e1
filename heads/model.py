"""A fitted head with what every method gets on top: the threshold, groups of unknowns and attributes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..retrieval.kmeans import assign
from .describer import Describer
from .errors import MethodError
from .features import Features, Task
from .grouping import find_groups
from .head import Head, Scores
from .metrics import UNKNOWN
from .training import Monitor, under

_ABSENT_BELOW = 0.1  # Of the images that the class would have if all classes had equally many.


@dataclass(frozen=True)
class Predictions:
    """`prediction` is a source class or -1 for unknown. `group` counts from 0, largest first, and is -1 if known."""

    scores: Scores
    prediction: Tensor
    group: Tensor
    attributes: Tensor | None


@dataclass
class Model:
    head: Head
    dimension: int  # Of the features that it takes.
    threshold: float
    centres: Tensor
    describer: Describer | None

    def predict(self, features: Features) -> Predictions:
        return self.decide(self.head.score_all(features))

    def decide(self, scores: Scores) -> Predictions:
        unknown = scores.unknown_score > self.threshold
        group = torch.full_like(scores.closest, -1)
        if unknown.any():  # A run that met no unknowns has no centres, and puts new ones in one group.
            group[unknown] = assign(scores.embedding[unknown], self.centres)[1] if len(self.centres) else 0
        prediction = torch.where(unknown, UNKNOWN, scores.closest)
        attributes, settings = None, self.head.settings
        if self.describer is not None:
            style = settings.attribute_pull, settings.attribute_contrast
            attributes = self.describer.describe(scores, unknown, group, *style)
        return Predictions(scores, prediction, group, attributes)

    def state(self) -> dict[str, Tensor]:
        state = {"cut": torch.tensor(self.threshold, dtype=torch.float64), "width": torch.tensor(self.dimension)}
        state["centres"] = self.centres
        for prefix, part in (
            ("head", self.head.state()),
            ("describer", vars(self.describer) if self.describer else {}),
        ):
            state |= {f"{prefix}.{name}": value for name, value in part.items()}
        return {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}

    @classmethod
    def from_state(cls, head: Head, state: dict[str, Tensor]) -> "Model":
        state = {name: value.to(head.device) for name, value in state.items()}
        head.load_state(under("head", state))
        describer = under("describer", state)
        dimension, threshold = int(state["width"]), float(state["cut"])
        return cls(head, dimension, threshold, state["centres"], Describer(**describer) if describer else None)


def require_attributes(method: type[Head], given: bool) -> None:
    if method.needs_attributes and not given:
        raise MethodError(f"{method.name} needs a table of the source classes' attributes. Give --attributes.")


def fit_models(heads: Sequence[Head], task: Task, monitor: Monitor) -> list[tuple[Model, Predictions] | Exception]:
    """Fit one head, or a stack of one method's heads. A run that fails alone gives its error."""
    if task.classes < 2:
        raise MethodError("The source has only one class, and at least two are needed. Add a folder of other images.")
    require_attributes(type(heads[0]), task.attributes is not None)
    first = heads[0]
    results = first.fit_stack(heads, task, monitor) if first.stacks else [head.fit(task, monitor) for head in heads]
    pairs = zip(heads, results, strict=True)
    return [scores if isinstance(scores, Exception) else _complete(head, task, scores) for head, scores in pairs]


def fit_model(head: Head, task: Task, monitor: Monitor) -> tuple[Model, Predictions]:
    (result,) = fit_models([head], task, monitor)
    if isinstance(result, Exception):
        raise result
    return result


def _complete(head: Head, task: Task, scores: Scores) -> tuple[Model, Predictions]:
    threshold = _threshold(head, scores.unknown_score)
    unknowns = scores.embedding[scores.unknown_score > threshold]
    centres = find_groups(unknowns, head.settings.groups, head.search, head.settings.seed)
    model = Model(head, task.source.dimension, threshold, centres, None)
    if task.attributes is not None:
        model.describer = Describer.fit(head, task, scores, model.decide(scores).group, len(centres))
    predictions, findings = model.decide(scores), head.findings
    known = predictions.prediction[predictions.prediction != UNKNOWN]
    if findings.unknown_share is None:
        findings.unknown_share = float((scores.unknown_score > head.threshold).float().mean())
    if findings.absent_classes is None:
        counts = torch.bincount(known, minlength=task.classes)
        findings.absent_classes = (counts <= _ABSENT_BELOW * len(known) / task.classes).nonzero()[:, 0].tolist()
    return model, predictions


def _threshold(head: Head, unknown_score: Tensor) -> float:
    if head.settings.reject == "auto":
        return float(head.threshold)
    share = 0.0 if head.settings.reject == "never" else float(head.settings.reject)
    kept = len(unknown_score) - round(share * len(unknown_score))
    if not share or not kept:
        return math.inf if kept else -math.inf
    return float(unknown_score.sort().values[kept - 1 : kept + 1].double().mean())
