"""Fitting a head, on the whole target or on a sample of a large one, and the model around it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..core.errors import MethodError
from ..core.features import UNCHECKED, ArrayFeatures, Checked, Features, SomeFeatures, Task
from ..core.head import Head
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from ..core.stand_in import StandIn, start_stand_ins, through
from ..core.training import Monitor
from . import correction
from .audit import least_certainty, still_a_sample
from .candidates import Prior
from .completing import complete_findings
from .correction import Corrector
from .describer import Describer
from .grouping import find_groups
from .holding_out import held_out, still_standing
from .model import Model, Predictions
from .naming import split_by_names
from .trial import Trial

HELD_WHOLE, SAMPLE = 200_000, 60_000  # Images.
_HELD_BYTES = 1 << 30  # A sample with more features than this is read again at each pass.


def require_attributes(method: type[Head], at_hand: bool) -> None:
    if method.needs_attributes and not at_hand:
        raise MethodError(f"{method.name} needs a table of the source classes' attributes. Give `attributes=`.")


def require_words(method: type[Head], at_hand: bool) -> None:
    if method.needs_words and not at_hand:
        raise MethodError(
            f"{method.name} reads the classes' names, so it needs a SigLIP or CLIP backbone and the setting text. "
            "Add `backbone='google/siglip-base-patch16-224'`."
        )


def fit_models(heads: Sequence[Head], task: Task, monitor: Monitor) -> list[tuple[Model, Predictions] | Exception]:
    """Fit one head, or a stack of one method's heads. A run that fails alone gives its error."""
    if task.classes < 2:
        raise MethodError("The source has only one class, and at least two are needed. Add a folder of other images.")
    first = heads[0]
    require_attributes(type(first), task.attributes is not None)
    require_words(type(first), task.words is not None)
    sample = fitting_rows(task, first.settings.fit_on)
    fitted_on = task if sample is None else sampled(task, sample)
    # An audit holds only if nothing but the corrector, which is fitted again without its images, has learnt from it.
    blind = replace(fitted_on, checked=None, latest=None)
    stand_ins = start_stand_ins(heads, blind)
    blind = through(stand_ins, blind)
    fit_stack = first.fit_stack if first.stacks else Head.fit_stack  # An inherited one would go round the head's `fit`.
    results = fit_stack(heads, blind, monitor)
    of_each_head: Sequence[StandIn | None] = stand_ins or [None] * len(heads)
    return [
        result
        if isinstance(result, Exception)
        else complete(bare_model(head, result, fitted_on, stand_in), result, fitted_on, task, sample)
        for head, result, stand_in in zip(heads, results, of_each_head, strict=True)
    ]


def fit_model(head: Head, task: Task, monitor: Monitor) -> tuple[Model, Predictions]:
    (result,) = fit_models([head], task, monitor)
    if isinstance(result, Exception):
        raise result
    return result


def fit_on_top(model: Model, task: Task, scores: Scores | None = None) -> tuple[Model, Predictions]:
    """Go on from a stored model, whose head stays as it is. So does its corrector, if it has one.

    A caller that has the head's `scores` of the whole target may hand them in.
    """
    sample = fitting_rows(task, model.head.settings.fit_on)
    fitted_on = task if sample is None else sampled(task, sample)
    if scores is None or sample is not None:
        scores = model.score_all(fitted_on.target)
    return complete(model, scores, fitted_on, task, sample)


def bare_model(head: Head, scores: Scores, task: Task, stand_in: StandIn | None = None) -> Model:
    """Around a head that gave these `scores` for the task's target, and with nothing on top."""
    head.sound(scores, task.target.rows, task.classes)
    return Model(
        head,
        dimension=task.source.dimension - task.source.middle,
        threshold=_threshold(head.settings.reject, float(head.threshold), scores.unknown_score),
        centres=scores.embedding[:0],
        scale=torch.tensor([float(head.threshold), scores.spread()], dtype=torch.float64),
        classes=task.classes,
        stand_in=stand_in and stand_in.eval(),
    )


def complete(
    model: Model, scores: Scores, fitted_on: Task, whole: Task, sample: Tensor | None = None
) -> tuple[Model, Predictions]:
    """Add all that lies on top of the head. The `scores` are of `fitted_on`: the `whole` task, or a `sample`."""
    head = model.head
    model = replace(model, centres=scores.embedding[:0], describer=None, sure_from=None)
    model.head_findings = head.findings.to_json()
    model, checked, left_out = _learn_answers(model, scores, fitted_on)
    labels = checked.labels if checked else None
    _group_and_describe(model, fitted_on, scores, labels)

    predictions = model.decide(scores, labels)
    blind = _blind_to_the_audit(model, scores, fitted_on, checked)
    if sample is not None:
        of_the_sample = labels
        if checked:
            labels = checked.labels.new_full((whole.target.rows,), UNCHECKED).index_copy(0, sample, checked.labels)
            checked = replace(checked, labels=labels, rows=sample[checked.rows])
        everything = model.predict(whole.target, labels)
        # An image that the head was fitted on scores a little differently, so a share must be set on them all.
        unknown_score = everything.scores.unknown_score
        estimate = correction.THRESHOLD if checked else float(head.threshold_for(unknown_score))
        if (threshold := _threshold(head.settings.reject, estimate, unknown_score)) != model.threshold:
            model.threshold = threshold
            _group_and_describe(model, fitted_on, scores, of_the_sample)
            predictions = model.decide(scores, of_the_sample)
            everything = model.predict(whole.target, labels)
        predictions = replace(everything, sample=(sample, replace(predictions, blind=blind)))
    else:
        predictions = replace(predictions, blind=blind)

    if checked:
        predictions = _audited(model, checked, left_out, predictions, whole.latest)

    complete_findings(
        head.findings,
        replace(whole, checked=checked),
        predictions.prediction,
        predictions.scores.unknown_score,
        correction.THRESHOLD if checked else head.threshold,
        heads_share=float((scores.unknown_score > head.threshold).float().mean()),
    )
    return model, predictions


def taught(model: Model, scores: Scores, prior: Prior, checked: Checked) -> tuple[Model, Trial | None]:
    """With a corrector of the head's `scores`, and the threshold that the setting reject then asks for."""
    corrector, trial = Corrector.fit(scores, prior, checked)
    threshold = correction.THRESHOLD
    if (reject := model.head.settings.reject) != "auto":
        threshold = _threshold(reject, threshold, corrector.correct(scores).unknown_score)
    return replace(model, corrector=corrector, threshold=threshold), trial


def _learn_answers(model: Model, scores: Scores, task: Task) -> tuple[Model, Checked | None, Scores | None]:
    """The model with a corrector, the answers that stand, and the `held_out` scores of the audited ones."""
    if not task.checked:
        return model, None, None
    prior = model.prior(task)
    if not (checked := still_standing(task.checked, scores, prior)):
        return model.bare(), None, None
    if not model.corrector:
        model = taught(model, scores, prior, checked.lesson)[0]
    checked = replace(checked, audited=still_a_sample(checked, scores.embedding, model.head.search))
    return model, checked, held_out(scores, prior, checked) if checked.audited.any() else None


def _blind_to_the_audit(model: Model, scores: Scores, task: Task, checked: Checked | None) -> Predictions | None:
    """The predictions as they would be without the audit's answers, if there are any."""
    if not checked or not checked.audited.any():
        return None
    others = checked.without(checked.rows[checked.audited])
    model = model.bare()
    if len(others.rows):
        model = taught(model, scores, model.prior(task), others)[0]
    return model.decide(scores, others.labels)


def _group_and_describe(model: Model, task: Task, scores: Scores, labels: Tensor | None) -> None:
    head = model.head
    unknowns = scores.embedding[model.decide(scores, labels).prediction == UNKNOWN]
    model.centres = find_groups(unknowns, head.settings, head.search)
    if task.words and head.reads_words and head.settings.text and not head.settings.groups:
        group = model.decide(scores, labels).group
        model.centres = split_by_names(task.words, task.target, scores.embedding, group, model.centres, head.search)
    if task.attributes is not None:
        group = model.decide(scores, labels).group
        with_its_source = replace(task, source=model.for_the_head(task.source))
        model.describer = Describer.fit(head, with_its_source, scores, group, len(model.centres))


def _audited(
    model: Model, checked: Checked, left_out: Scores | None, predictions: Predictions, latest: Tensor | None
) -> Predictions:
    """Note the audit's result, and mark the sure predictions. `left_out` are the `held_out` scores."""
    right = checked.audited[:0]
    certainty = predictions.confidence[:0]
    if left_out:
        right = left_out.prediction(model.threshold) == checked.labels[checked.rows[checked.audited]]
        certainty = model.certainty(left_out)
    model.head.findings.audit = (int(right.sum()), len(right)) if left_out else None
    if checked.precision is None:
        return predictions
    promised = checked.labels == UNCHECKED
    if latest is not None:
        promised &= latest
    of_all = model.certainty(predictions.scores)
    others = of_all[promised].cpu().numpy()
    model.sure_from = least_certainty(certainty.cpu().numpy(), right.cpu().numpy(), others, checked.precision)
    return replace(predictions, sure=of_all >= model.sure_from)


def _threshold(reject: str, estimate: float, unknown_score: Tensor) -> float:
    if reject == "auto":
        return estimate
    share = 0.0 if reject == "never" else float(reject)
    kept = len(unknown_score) - round(share * len(unknown_score))
    if not share or not kept:
        return math.inf if kept else -math.inf
    return float(unknown_score.sort().values[kept - 1 : kept + 1].double().mean())


def fitting_rows(task: Task, most: int) -> Tensor | None:
    """A fair sample and every checked image, or None for the whole target. `most` is the setting fit_on."""
    target = task.target
    if target.backbone is not None or target.rows <= (most or HELD_WHOLE):
        return None
    rows = target.spread(most or SAMPLE)
    return torch.cat([rows, (task.checked.labels != UNCHECKED).nonzero()[:, 0]]).unique() if task.checked else rows


def sampled(task: Task, rows: Tensor) -> Task:
    whole = task.target
    target: Features = SomeFeatures(whole, rows)
    if 4 * len(rows) * whole.views * whole.dimension <= _HELD_BYTES:
        target = ArrayFeatures(whole.take_views(rows, whole.views), whole.middle, whole.parts)
    latest = None if task.latest is None else task.latest[rows]
    return replace(task, target=target, checked=task.checked and task.checked.only(rows), latest=latest)
