"""A fitted head with what every method gets on top: the threshold, checked labels, groups and attributes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ..core.errors import MethodError
from ..core.features import UNCHECKED, Checked, Features, Task
from ..core.head import Head
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from ..core.training import Monitor, under
from . import correction
from .audit import least_certainty, still_a_sample
from .completing import complete_findings
from .correction import Corrector, certainty, still_standing
from .describer import Describer
from .grouping import NO_GROUP, find_groups, group_of
from .naming import split_by_names
from .predictions import Predictions as Predictions
from .sampling import fitting_rows, sampled

_DECIDED_TOGETHER = 64  # Small blocks.


@dataclass
class Model:
    head: Head
    dimension: int  # Of the final features that it takes.
    threshold: float
    centres: Tensor
    describer: Describer | None = None
    corrector: Corrector | None = None
    sure_from: float | None = None  # The least certainty of a sure prediction.
    classes: int | None = None  # The source's, where a head's scores are to be held to them.

    def predict(self, features: Features, labels: Tensor | None = None) -> Predictions:
        return self.decide(self.head.score_all(features), labels)

    def label(self, features: Features, labels: Tensor | None = None) -> Predictions:
        """As `predict`, in chunks and without the embeddings, so that an image takes a few bytes of memory."""
        if type(self.head).score_all is not Head.score_all:  # A method of one's own may score a set in its own way.
            return self.predict(features, labels)

        def chunks() -> Iterator[tuple[Tensor, Predictions]]:
            parts = self.head.score_parts(features)
            while some := list(islice(parts, _DECIDED_TOGETHER)):
                rows = torch.cat([numbers for numbers, _ in some])
                places = torch.arange(len(rows), device=rows.device).split([len(numbers) for numbers, _ in some])
                scores = Scores.gather(zip(places, (part for _, part in some), strict=True), len(rows))
                yield rows, self.decide(scores, None if labels is None else labels[rows])

        return Predictions.gather_bare(chunks(), features.rows)

    def decide(self, scores: Scores, labels: Tensor | None = None) -> Predictions:
        """From the head's own scores. An image whose entry in `labels` is not UNCHECKED keeps that label."""
        self.head.sound(scores, len(scores.closest), self.classes)
        scores = self.corrector.correct(scores) if self.corrector else scores
        prediction, checked = _prediction(scores, self.threshold), None
        if labels is not None:
            checked = labels != UNCHECKED
            prediction, scores = torch.where(checked, labels, prediction), _led_by(scores, labels)
        unknown, settings = prediction == UNKNOWN, self.head.settings
        group = torch.full_like(prediction, NO_GROUP)
        if unknown.any():
            group[unknown] = group_of(scores.embedding[unknown], self.centres, settings)
        attributes = None
        if self.describer is not None:
            style = settings.attribute_pull, settings.attribute_contrast
            attributes = self.describer.describe(scores, unknown, group, *style)
        sure = None if self.sure_from is None else certainty(scores, self.threshold) >= self.sure_from
        return Predictions(scores, prediction, group, attributes, checked, sure)

    def state(self) -> dict[str, Tensor]:
        state = {"cut": torch.tensor(self.threshold, dtype=torch.float64), "width": torch.tensor(self.dimension)}
        state["centres"] = self.centres
        if self.sure_from is not None:
            state["sure_from"] = torch.tensor(self.sure_from, dtype=torch.float64)
        for prefix, part in (
            ("head", self.head.state()),
            ("describer", vars(self.describer) if self.describer else {}),
            ("corrector", vars(self.corrector) if self.corrector else {}),
        ):
            state |= {f"{prefix}.{name}": value for name, value in part.items() if value is not None}
        return {name: value.detach().cpu().contiguous().clone() for name, value in state.items()}

    @classmethod
    def from_state(cls, head: Head, state: dict[str, Tensor]) -> "Model":
        state = {name: value.to(head.device) for name, value in state.items()}
        head.load_state(under("head", state))
        describer, corrector = under("describer", state), under("corrector", state)
        return cls(
            head,
            int(state["width"]),
            float(state["cut"]),
            state["centres"],
            Describer(**describer) if describer else None,
            Corrector(**corrector) if corrector else None,
            float(state["sure_from"]) if "sure_from" in state else None,
        )


def require_attributes(method: type[Head], given: bool) -> None:
    if method.needs_attributes and not given:
        raise MethodError(f"{method.name} needs a table of the source classes' attributes. Give `attributes=`.")


def require_words(method: type[Head], given: bool) -> None:
    if method.needs_words and not given:
        raise MethodError(
            f"{method.name} reads the classes' names, so it needs a SigLIP or CLIP backbone and the setting text. "
            "Add `backbone='google/siglip-base-patch16-224'`."
        )


def fit_models(heads: Sequence[Head], task: Task, monitor: Monitor) -> list[tuple[Model, Predictions] | Exception]:
    """Fit one head, or a stack of one method's heads. A run that fails alone gives its error."""
    if task.classes < 2:
        raise MethodError("The source has only one class, and at least two are needed. Add a folder of other images.")
    require_attributes(type(heads[0]), task.attributes is not None)
    require_words(type(heads[0]), task.words is not None)
    # An audit holds only if nothing but the corrector, which can leave an image out again, has learnt from it.
    first, rows = heads[0], fitting_rows(task, heads[0].settings.fit_on)
    fitting = task if rows is None else sampled(task, rows)
    blind = replace(fitting, checked=None, own=None)
    results = first.fit_stack(heads, blind, monitor) if first.stacks else [head.fit(blind, monitor) for head in heads]
    whole = None if rows is None else (task, rows)
    pairs = zip(heads, results, strict=True)
    return [found if isinstance(found, Exception) else complete(head, fitting, found, whole) for head, found in pairs]


def fit_model(head: Head, task: Task, monitor: Monitor) -> tuple[Model, Predictions]:
    (result,) = fit_models([head], task, monitor)
    if isinstance(result, Exception):
        raise result
    return result


def complete(
    head: Head, task: Task, scores: Scores, whole: tuple[Task, Tensor] | None = None
) -> tuple[Model, Predictions]:
    """The model around a fitted head, whose `scores` are the target's.

    If the task is a sample, `whole` is the task that it was taken from and its rows there, and all of that is labelled.
    """
    head.sound(scores, task.target.rows, task.classes)
    threshold = _threshold(head.settings.reject, float(head.threshold), scores.unknown_score)
    model = Model(head, task.source.dimension - task.source.middle, threshold, scores.embedding[:0])
    checked, audit = task.checked and still_standing(task.checked, scores, threshold), None
    if checked:
        checked = replace(checked, audited=still_a_sample(checked, scores.embedding, head.search))
        audit = _learn(model, checked, scores)
    task, labels = replace(task, checked=checked), checked.labels if checked else None
    _group_and_describe(model, task, scores, labels)
    predictions = model.decide(scores, labels)
    if whole:
        (task, rows), sample = whole, predictions
        if checked:
            labels = checked.labels.new_full((task.target.rows,), UNCHECKED).index_copy(0, rows, checked.labels)
            checked = replace(checked, labels=labels, rows=rows[checked.rows])
        task, predictions = replace(task, checked=checked), model.label(task.target, labels)
        predictions = replace(predictions, sample=(rows, sample))
    if checked and audit and checked.precision is not None:
        certain, others = certainty(predictions.scores, model.threshold), checked.labels == UNCHECKED
        others = others if task.own is None else others & task.own
        model.sure_from = least_certainty(*audit, certain[others].cpu().numpy(), checked.precision)
        predictions = replace(predictions, sure=certain >= model.sure_from)
    if checked and head.findings.unknown_share is None:  # What the head's own range was drawn around.
        head.findings.unknown_share = float((scores.unknown_score > head.threshold).float().mean())
    own_threshold = correction.THRESHOLD if checked else head.threshold
    complete_findings(head.findings, task, predictions.prediction, predictions.scores.unknown_score, own_threshold)
    return model, predictions


def _group_and_describe(model: Model, task: Task, scores: Scores, labels: Tensor | None) -> None:
    head = model.head
    unknowns = scores.embedding[model.decide(scores, labels).prediction == UNKNOWN]
    model.centres = find_groups(unknowns, head.settings, head.search)
    if task.words and head.reads_words and head.settings.text and not head.settings.groups:
        group = model.decide(scores, labels).group
        model.centres = split_by_names(task.words, task.target, scores.embedding, group, model.centres, head.search)
    if task.attributes is not None:
        model.describer = Describer.fit(head, task, scores, model.decide(scores, labels).group, len(model.centres))


def _learn(model: Model, checked: Checked, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Returns how certain each audited image's prediction is without its own label, and whether it is right."""
    model.corrector, left_out = Corrector.fit(scores, model.threshold, checked)
    corrected = model.corrector.correct(scores)
    model.threshold = _threshold(model.head.settings.reject, correction.THRESHOLD, corrected.unknown_score)
    right = (_prediction(left_out, model.threshold) == checked.labels[checked.rows[checked.audited]]).cpu().numpy()
    model.head.findings.audit = (int(right.sum()), len(right)) if len(right) else None
    return certainty(left_out, model.threshold).cpu().numpy(), right


def _prediction(scores: Scores, threshold: float) -> Tensor:
    return torch.where(scores.unknown_score > threshold, UNKNOWN, scores.closest)


def _led_by(scores: Scores, labels: Tensor) -> Scores:
    """With each checked image's class as its closest."""
    assert scores.runner_up is not None
    overruled = (labels >= 0) & (labels != scores.closest)
    return replace(
        scores,
        closest=torch.where(overruled, labels, scores.closest),
        runner_up=torch.where(overruled, scores.closest, scores.runner_up),
        unknown_score=torch.where(labels == UNCHECKED, scores.unknown_score, (labels == UNKNOWN).float()),
        confidence=torch.where(labels >= 0, 1.0, scores.confidence),
    )


def _threshold(reject: str, estimate: float, unknown_score: Tensor) -> float:
    if reject == "auto":
        return estimate
    share = 0.0 if reject == "never" else float(reject)
    kept = len(unknown_score) - round(share * len(unknown_score))
    if not share or not kept:
        return math.inf if kept else -math.inf
    return float(unknown_score.sort().values[kept - 1 : kept + 1].double().mean())
