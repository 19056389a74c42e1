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
from ..core.stand_in import StandIn, start_stand_ins, with_stand_ins
from ..core.training import Monitor
from . import correction
from .audit import least_certainty, still_a_sample
from .completing import complete_findings
from .correction import Corrector
from .describer import Describer
from .grouping import find_groups
from .holding_out import held_out, still_in_force
from .model import Model, Predictions
from .naming import split_by_names
from .prior import Prior
from .trial import Trial

# A target of more images than the first is fitted on a sample of the second. docs/performance.md measures that.
HELD_WHOLE = 200_000
SAMPLE = 60_000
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
    fitted_on, sample = _task_to_fit_on(task, first.settings.fit_on)

    # An audit holds only if nothing but the corrector, which is fitted again without its images, has learnt from it.
    for_the_heads = replace(fitted_on, checked=None, latest=None)
    stand_ins = start_stand_ins(heads, for_the_heads)
    for_the_heads = with_stand_ins(stand_ins, for_the_heads)
    fit_stack = first.fit_stack if first.stacks else Head.fit_stack  # An inherited one would go round the head's `fit`.
    all_scores = fit_stack(heads, for_the_heads, monitor)

    results: list[tuple[Model, Predictions] | Exception] = []
    for run, (head, scores) in enumerate(zip(heads, all_scores, strict=True)):
        if isinstance(scores, Exception):
            results.append(scores)
        else:
            model = _bare_model(head, scores, fitted_on, stand_ins[run] if stand_ins else None)
            results.append(complete(model, scores, fitted_on, task, sample))
    return results


def fit_model(head: Head, task: Task, monitor: Monitor) -> tuple[Model, Predictions]:
    (result,) = fit_models([head], task, monitor)
    if isinstance(result, Exception):
        raise result
    return result


def fit_on_top(model: Model, task: Task, scores: Scores | None = None) -> tuple[Model, Predictions]:
    """Go on from a stored model, whose head stays as it is. So does its corrector, if it has one.

    A caller that has the head's `scores` of the whole target may hand them in.
    """
    fitted_on, sample = _task_to_fit_on(task, model.head.settings.fit_on)
    if scores is None or sample is not None:
        scores = model.score_all(fitted_on.target)
    return complete(model, scores, fitted_on, task, sample)


def complete(
    model: Model, scores: Scores, fitted_on: Task, whole: Task, sample: Tensor | None = None
) -> tuple[Model, Predictions]:
    """Add all that lies on top of the head. The `scores` are of `fitted_on`: the `whole` task, or a `sample`."""
    head = model.head
    model = replace(model, centres=scores.embedding[:0], describer=None, sure_from=None)
    model.head_findings = head.findings.to_json()
    model, checked, held_out_scores = _learn_answers(model, scores, fitted_on)
    labels = checked.labels if checked else None
    _group_and_describe(model, fitted_on, scores, labels)
    blind = _blind_to_the_audit(model, scores, fitted_on, checked)

    if sample is None:
        predictions = replace(model.decide(scores, labels), blind=blind)
    else:
        checked = _in_the_whole_target(checked, sample, whole.target.rows) if checked else None
        all_labels = checked.labels if checked else None
        predictions = model.predict(whole.target, all_labels)
        # An image that the head was fitted on scores a little differently, so a share must be set on them all.
        unknown_score = predictions.scores.unknown_score
        estimate = correction.THRESHOLD if checked else float(head.threshold_for(unknown_score))
        threshold = _threshold(head.settings.reject, estimate, unknown_score)
        if threshold != model.threshold:
            model.threshold = threshold
            _group_and_describe(model, fitted_on, scores, labels)
            predictions = model.predict(whole.target, all_labels)
        of_the_sample = replace(model.decide(scores, labels), blind=blind)
        predictions = replace(predictions, sample=(sample, of_the_sample))

    if checked:
        predictions = _apply_audit(model, checked, held_out_scores, predictions, whole.latest)
    complete_findings(
        head.findings,
        replace(whole, checked=checked),
        predictions.prediction,
        predictions.scores.unknown_score,
        correction.THRESHOLD if checked else head.threshold,
        heads_share=float((scores.unknown_score > head.threshold).float().mean()),
    )
    return model, predictions


def with_corrector(model: Model, scores: Scores, prior: Prior, checked: Checked) -> tuple[Model, Trial | None]:
    """The model with a corrector of the head's `scores`, and with the threshold that the setting reject then gives."""
    corrector, trial = Corrector.fit(scores, prior, checked)
    threshold = correction.THRESHOLD
    reject = model.head.settings.reject
    if reject != "auto":
        threshold = _threshold(reject, threshold, corrector.correct(scores).unknown_score)
    return replace(model, corrector=corrector, threshold=threshold), trial


def _bare_model(head: Head, scores: Scores, task: Task, stand_in: StandIn | None) -> Model:
    """A model with nothing on top of its head, which gave these `scores` for the task's target."""
    head.checked_scores(scores, task.target.rows, task.classes)
    return Model(
        head,
        dimension=task.source.dimension - task.source.middle,
        threshold=_threshold(head.settings.reject, float(head.threshold), scores.unknown_score),
        centres=scores.embedding[:0],
        scale=torch.tensor([float(head.threshold), scores.spread()], dtype=torch.float64),
        classes=task.classes,
        stand_in=stand_in.eval() if stand_in else None,
    )


def _threshold(reject: str, estimate: float, unknown_score: Tensor) -> float:
    """The threshold that the setting `reject` asks for: the `estimate`, or one that rejects a share of the images."""
    if reject == "auto":
        return estimate
    share = 0.0 if reject == "never" else float(reject)
    kept = len(unknown_score) - round(share * len(unknown_score))
    if not kept:
        return -math.inf
    if not share:
        return math.inf
    on_either_side = unknown_score.sort().values[kept - 1 : kept + 1]
    return float(on_either_side.double().mean())


def _learn_answers(model: Model, scores: Scores, task: Task) -> tuple[Model, Checked | None, Scores | None]:
    """The model with a corrector, the answers that still hold, and the `held_out` scores of the audited ones."""
    if not task.checked:
        return model, None, None
    prior = model.prior(task)
    checked = still_in_force(task.checked, scores, prior)
    if not checked:
        return model.bare(), None, None
    if not model.corrector:
        model, _ = with_corrector(model, scores, prior, checked.to_learn)
    checked = replace(checked, audited=still_a_sample(checked, scores.embedding, model.head.search))
    held_out_scores = held_out(scores, prior, checked) if checked.audited.any() else None
    return model, checked, held_out_scores


def _group_and_describe(model: Model, task: Task, scores: Scores, labels: Tensor | None) -> None:
    """Set the model's `centres`, and its `describer` if the task has attributes."""
    head = model.head
    settings = head.settings
    unknowns = scores.embedding[model.decide(scores, labels).prediction == UNKNOWN]
    model.centres = find_groups(unknowns, settings, head.search)
    if task.words and head.reads_words and settings.text and not settings.groups:
        group = model.decide(scores, labels).group
        model.centres = split_by_names(task.words, task.target, scores.embedding, group, model.centres, head.search)
    if task.attributes is not None:
        group = model.decide(scores, labels).group
        with_its_source = replace(task, source=model.for_the_head(task.source))
        model.describer = Describer.fit(head, with_its_source, scores, group, len(model.centres))


def _blind_to_the_audit(model: Model, scores: Scores, task: Task, checked: Checked | None) -> Predictions | None:
    """The predictions as they would be without the audit's answers, or None if there is no audit."""
    if not checked or not checked.audited.any():
        return None
    other_answers = checked.without(checked.rows[checked.audited])
    model = model.bare()
    if len(other_answers.rows):
        model, _ = with_corrector(model, scores, model.prior(task), other_answers)
    return model.decide(scores, other_answers.labels)


def _apply_audit(
    model: Model, checked: Checked, held_out_scores: Scores | None, predictions: Predictions, latest: Tensor | None
) -> Predictions:
    """Record the audit's result in the model. If a precision was asked for, say which predictions are sure."""
    if held_out_scores:
        answers = checked.labels[checked.rows[checked.audited]]
        right = held_out_scores.prediction(model.threshold) == answers
        of_the_audit = model.certainty(held_out_scores)
        model.head.findings.audit = (int(right.sum()), len(right))
    else:
        right = checked.audited[:0]
        of_the_audit = predictions.confidence[:0]
        model.head.findings.audit = None
    if checked.precision is None:
        return predictions

    promised = checked.labels == UNCHECKED
    if latest is not None:
        promised &= latest
    certainty = model.certainty(predictions.scores)
    model.sure_from = least_certainty(
        of_the_audit.cpu().numpy(), right.cpu().numpy(), certainty[promised].cpu().numpy(), checked.precision
    )
    return replace(predictions, sure=certainty >= model.sure_from)


def _task_to_fit_on(task: Task, fit_on: int) -> tuple[Task, Tensor | None]:
    """The task and None. For a large target: the task on a fair sample and the checked images, and their rows."""
    whole = task.target
    if whole.backbone is not None or whole.rows <= (fit_on or HELD_WHOLE):
        return task, None
    rows = whole.spread(fit_on or SAMPLE)
    if task.checked:
        checked_rows = (task.checked.labels != UNCHECKED).nonzero()[:, 0]
        rows = torch.cat([rows, checked_rows]).unique()

    target: Features = SomeFeatures(whole, rows)
    size_in_bytes = 4 * len(rows) * whole.views * whole.dimension
    if size_in_bytes <= _HELD_BYTES:
        target = ArrayFeatures(whole.take_views(rows, whole.views), whole.middle, whole.parts)
    checked = task.checked.only(rows) if task.checked else None
    latest = None if task.latest is None else task.latest[rows]
    return replace(task, target=target, checked=checked, latest=latest), rows


def _in_the_whole_target(checked: Checked, sample: Tensor, images: int) -> Checked:
    """From answers about the rows of a `sample` to the same answers about a target of so many images."""
    labels = checked.labels.new_full((images,), UNCHECKED).index_copy(0, sample, checked.labels)
    return replace(checked, labels=labels, rows=sample[checked.rows])
