"""Predicting for a whole domain of new images, and noticing if they are unlike the run's target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..backbones.options import ImageOptions
from ..domains.class_names import UNKNOWN_NAME, Names
from ..domains.opening import find_domains, with_features
from ..extract.errors import InputError, counted, log
from ..extract.images import ImageSet, digest_array
from ..heads.core.features import Features, gathered
from ..heads.core.metrics import UNKNOWN
from ..heads.model.model import Model, Predictions
from ..runs.outputs import table_file
from ..runs.predictions import has_boxes, prediction_rows, score_quantiles, write_attributes, write_predictions
from ..runs.stored import Method, StoredRun
from ..tasks.features import features_of

# A new image outscores a target image half of the time if both are alike, and somewhat more as it was not adapted to.
_MUCH_HIGHER = 0.62
_COMPARED = 1000  # Images.
_CHANCE = 0.6  # Over the root of the count, this is two standard errors of a mean rank.


@dataclass(frozen=True)
class Predicted:
    run: StoredRun
    images: ImageSet
    predictions: Predictions
    audited: np.ndarray
    likeliest: dict[str, Tensor]  # The `answers` and their `chances`, each (images, top). Unknown is the last answer.

    def rows(self) -> Iterator[tuple[Any, ...]]:
        order = self.images.listed_order
        record = self.run.record
        rows = prediction_rows(self.images.paths, order, record, self.predictions, self.audited)
        if not self.likeliest:
            return rows
        names = np.array([*record.class_names, UNKNOWN_NAME], object)
        answers, chances = (self.likeliest[name].cpu().numpy() for name in ("answers", "chances"))
        pairs = (zip(names[answers[at]], chances[at].astype(float).round(4).tolist(), strict=True) for at in order)
        return ((*row, *chain.from_iterable(more)) for row, more in zip(rows, pairs, strict=True))


def predict_domain(
    run: StoredRun,
    domain: str | Path,
    out: str | Path | None,
    attributes_out: str | Path | None,
    method: Method,
    options: ImageOptions,
    top: int | None = None,
) -> Predicted:
    """Write the tables that are asked for, and warn of what the run's promises do not cover."""
    if attributes_out is not None and not run.record.attributes:
        raise InputError(f"{run.path} predicts no attributes. Adapt with `attributes=` first.")
    if top is not None and top < 1:
        raise InputError(f"`top=` cannot be {top}. Give how many of the likeliest answers you want, such as 3.")
    top = min(top or 0, len(run.record.class_names) + 1)
    table, attribute_table = (table_file(run.record, file) if file else None for file in (out, attributes_out))
    named = [Path(file).expanduser().resolve() for file in (domain, out, attributes_out) if file]
    if len(set(named)) < len(named):
        raise InputError("The new images' list, `out=` and `attributes_out=` must be different files. Rename one.")
    model = run.model(options, method)
    scored = bool(options.label_column or options.label_level)
    (listed,) = find_domains([(domain, "optional" if scored else "none")], options)
    images = with_features([listed], options, like=run.origin_of_features(model.dimension))[0].by_content()
    features = features_of(images, 1, options.torch_device, model.reads_middle)
    labels = run.checked_labels(images.digests, features.device)
    likeliest = _likeliest(model, features, labels, top) if top else {}
    predicted = Predicted(run, images, model.predict(features, labels), run.audited(images.digests), likeliest)
    _warn_of_drift(predicted, model, features)
    _warn_of_the_promise(predicted)
    if scored and any(images.labels):
        _say_accuracy(predicted)
    if table:
        write_predictions(table, predicted.rows(), has_boxes(images.paths), top)
    if attribute_table:
        write_attributes(attribute_table, images, run.record.attributes or [], predicted.predictions)
    return predicted


def _likeliest(model: Model, features: Features, labels: Tensor | None, top: int) -> dict[str, Tensor]:
    best = ((rows, table.topk(top)) for rows, table in model.chances(features, labels))
    return gathered(((rows, {"answers": of.indices, "chances": of.values}) for rows, of in best), features.rows)


def _say_accuracy(predicted: Predicted) -> None:
    classes = predicted.run.record.class_names
    labels = predicted.images.labels
    names = Names(classes, "the run")
    right = {label: classes.index(name) if (name := names.find(label)) else UNKNOWN for label in set(labels) - {""}}
    pairs = zip(labels, predicted.predictions.prediction.tolist(), strict=True)
    hits = [right[label] == prediction for label, prediction in pairs if label]
    log.info(
        "%d of %s with a label are right. A new class is right as unknown.", sum(hits), counted(len(hits), "image")
    )


def _warn_of_drift(predicted: Predicted, model: Model, features: Features) -> None:
    """Answers make the run's own images look less strange than any new ones. So the head alone judges both."""
    run = predicted.run
    if model.corrector:
        remembered = _remembered_target(run, model)
        quantiles = score_quantiles(_scores_by_the_head(model, remembered)) if remembered else []
        scores = _scores_by_the_head(model, features)
    else:
        quantiles = run.score_quantiles()
        scores = predicted.predictions.scores.unknown_score.cpu().numpy()
    if quantiles and (warning := drift_warning(quantiles, scores)):
        log.warning("%s", warning)


def _remembered_target(run: StoredRun, model: Model) -> Features | None:
    """All of it, or else the fair sample that is remembered beside its answered images."""
    if not (memory := run.remembered()):
        return None
    kept = memory.latest
    unanswered = kept & ~memory.past.among(digest_array(run.answers.by_digest))
    if kept.sum() < run.record.target.images and unanswered.any():
        kept = unanswered
    return features_of(memory.past.only(np.flatnonzero(kept)), 1, model.head.device, model.reads_middle)


def _scores_by_the_head(model: Model, features: Features) -> np.ndarray:
    return model.score_all(features.only(features.spread(_COMPARED))).unknown_score.cpu().numpy()


def _warn_of_the_promise(predicted: Predicted) -> None:
    if predicted.predictions.sure is not None and (others := int((~predicted.audited).sum())):
        log.warning(
            "The promise of precision covers only the images that were audited, and not %s here. Their most certain "
            "predictions are marked unaudited, which promises nothing. To audit them, use `unida update` and then "
            "`unida review --random 150`.",
            counted(others, "image"),
        )


def drift_warning(quantiles: Sequence[float], unknown_scores: np.ndarray) -> str | None:
    ranks = sum(np.searchsorted(quantiles, unknown_scores, side) for side in ("left", "right")) / (2 * len(quantiles))
    if np.mean(ranks) <= _MUCH_HIGHER + _CHANCE / len(unknown_scores) ** 0.5:
        return None
    return (
        f"These images are much stranger than the run's target: their median unknown score is "
        f"{np.median(unknown_scores):.2f}, and the target's was {np.median(quantiles):.2f}. If they come from another "
        "domain, adapt to that one. The run's accuracy and precision do not hold for them."
    )
