"""Predicting for a whole domain of new images."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..backbones.options import ImageOptions
from ..domains.class_names import UNKNOWN_NAME, Names
from ..domains.opening import find_domains, with_features
from ..extract.errors import InputError, counted, log
from ..extract.images import ImageSet
from ..heads.core.features import Features, gathered
from ..heads.core.metrics import UNKNOWN
from ..heads.model.model import Model, Predictions
from ..runs.outputs import table_file
from ..runs.predictions import has_boxes, prediction_rows, write_attributes, write_predictions
from ..runs.stored import Method, StoredRun
from ..tasks.features import features_of
from .drift import warn_of_drift


class Likeliest(NamedTuple):
    """Each image's few likeliest answers, the best first. Both are (images, top)."""

    answers: Tensor  # The numbers of classes. Unknown comes after the last class.
    chances: Tensor


@dataclass(frozen=True)
class Predicted:
    """What a run says of some new images."""

    run: StoredRun
    images: ImageSet
    predictions: Predictions
    audited: np.ndarray  # Whether the run's audit stands for each image.
    likeliest: Likeliest | None

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """The table's rows, in the order in which the images were listed."""
        order = self.images.listed_order
        rows = prediction_rows(self.images.paths, order, self.run.record, self.predictions, self.audited)
        if self.likeliest is None:
            return rows
        more_cells = self._likeliest_cells(self.likeliest)
        return ((*row, *cells) for row, cells in zip(rows, more_cells, strict=True))

    def _likeliest_cells(self, likeliest: Likeliest) -> Iterator[list[str | float]]:
        """For each row: the first class and its probability, the second and its probability, and so on."""
        names = [*self.run.record.class_names, UNKNOWN_NAME]
        answers = likeliest.answers.cpu().numpy()
        chances = likeliest.chances.cpu().numpy()
        for image in self.images.listed_order:
            rounded = chances[image].astype(float).round(4).tolist()
            cells: list[str | float] = []
            for answer, chance in zip(answers[image], rounded, strict=True):
                cells += [names[answer], chance]
            yield cells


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
    table = table_file(run.record, out) if out else None
    attribute_table = table_file(run.record, attributes_out) if attributes_out else None
    files = [Path(file).expanduser().resolve() for file in (domain, out, attributes_out) if file]
    if len(set(files)) < len(files):
        raise InputError("The new images' list, `out=` and `attributes_out=` must be different files. Rename one.")

    predicted = _predict(run, domain, run.model(options, method), options, top)

    if table:
        write_predictions(table, predicted.rows(), has_boxes(predicted.images.paths), top)
    if attribute_table:
        write_attributes(attribute_table, predicted.images, run.record.attributes or [], predicted.predictions)
    return predicted


def _predict(run: StoredRun, domain: str | Path, model: Model, options: ImageOptions, top: int) -> Predicted:
    reads_labels = bool(options.label_column or options.label_level)
    (listed,) = find_domains([(domain, "optional" if reads_labels else "none")], options)
    (images,) = with_features([listed], options, like=run.origin_of_features(model.dimension))
    images = images.by_content()
    features = features_of(images, 1, options.torch_device, model.reads_middle)

    checked_labels = run.checked_labels(images.digests, features.device)
    likeliest = _likeliest(model, features, checked_labels, top) if top else None
    predictions = model.predict(features, checked_labels)
    predicted = Predicted(run, images, predictions, run.audited(images.digests), likeliest)

    warn_of_drift(run, model, features, predictions)
    _warn_of_unaudited(predicted)
    if reads_labels and any(images.labels):
        _say_accuracy(predicted)
    return predicted


def _likeliest(model: Model, features: Features, checked_labels: Tensor | None, top: int) -> Likeliest:
    def parts() -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        for rows, chances in model.chances(features, checked_labels):
            best = chances.topk(top)
            yield rows, {"answers": best.indices, "chances": best.values}

    return Likeliest(**gathered(parts(), features.rows))


def _warn_of_unaudited(predicted: Predicted) -> None:
    promises_precision = predicted.predictions.sure is not None
    unaudited = int((~predicted.audited).sum())
    if promises_precision and unaudited:
        log.warning(
            "The promise of precision covers only the images that were audited, and not %s here. Their most certain "
            "predictions are marked unaudited, which promises nothing. To audit them, use `unida update` and then "
            "`unida review --random 150`.",
            counted(unaudited, "image"),
        )


def _say_accuracy(predicted: Predicted) -> None:
    classes = predicted.run.record.class_names
    labels = predicted.images.labels
    names = Names(classes, "the run")
    right_answer = {}
    for label in set(labels) - {""}:
        name = names.find(label)
        right_answer[label] = classes.index(name) if name else UNKNOWN

    predictions = predicted.predictions.prediction.tolist()
    hits = [right_answer[label] == prediction for label, prediction in zip(labels, predictions, strict=True) if label]
    log.info(
        "%d of %s with a label are right. A new class is right as unknown.", sum(hits), counted(len(hits), "image")
    )
