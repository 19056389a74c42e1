"""Predicting for a whole domain of new images."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backbones.options import ImageOptions
from ..domains.cache import open_domains
from ..domains.opening import find_domain
from ..extract.errors import InputError, counted
from ..formats import run_files
from ..heads.core.features import UNCHECKED, Features
from ..heads.model.model import Model
from ..heads.model.predictions import Predictions
from ..runs import integrity
from ..runs.outputs import table_file
from ..runs.predictions import each_prediction, has_boxes, prediction_rows, write_attributes, write_predictions
from ..runs.stored import Method, StoredRun
from ..tasks.features import cached_features
from ..tasks.selection import SelectedImages
from .drift import drift_warning, score_quantiles

log = logging.getLogger("unida")


@dataclass(frozen=True)
class Predicted:
    run: StoredRun
    images: SelectedImages
    predictions: Predictions
    audited: np.ndarray

    def rows(self) -> Iterator[tuple[Any, ...]]:
        images = self.images
        return prediction_rows(images.paths, images.listed_order, self.run.record, self.predictions, self.audited)


def predict_domain(
    run: StoredRun,
    domain: str | Path,
    out: str | Path | None,
    attributes_out: str | Path | None,
    method: Method,
    options: ImageOptions,
) -> Predicted:
    """Write the tables that are asked for, and warn of what the run's promises do not cover."""
    if attributes_out is not None and not run.record.attributes:
        raise InputError(f"{run.path} predicts no attributes. Adapt with `attributes=` first.")
    table, attribute_table = (table_file(run.record, file) if file else None for file in (out, attributes_out))
    named = [Path(file).expanduser().resolve() for file in (domain, out, attributes_out) if file]
    if len(set(named)) < len(named):
        raise InputError("The new images' list, `out=` and `attributes_out=` must be different files. Rename one.")
    model = run.model(options, method)
    images, features, labels = opened_for(run, model, domain, options)
    predictions = model.label(features, labels)
    predicted = Predicted(run, images, predictions, integrity.audited_images(run.path, run.record)(images.digests))
    _warn(predicted)
    if table:
        write_predictions(table, predicted.rows(), has_boxes(images.paths))
    if attribute_table:
        write_attributes(attribute_table, images, run.record.attributes or [], predictions)
    return predicted


def opened_for(
    run: StoredRun, model: Model, domain: str | Path, options: ImageOptions, only: Collection[str] | None = None
) -> tuple[SelectedImages, Features, torch.Tensor | None]:
    """A domain's images, their features as the model takes them, and the labels of any that were checked."""
    listed = find_domain(domain, options.root, labelled=False)
    middle = model.head.reads_middle(model.head.settings)
    (opened,) = open_domains([listed], options, 1, (str(run.path), run.provenance()), middle)
    kept = ["" if only is None or path in only else None for path in opened.index.paths]
    if "" not in kept:
        raise InputError(f"{domain} no longer holds the images of {run.path}. Adapt again.")
    images = SelectedImages.of([opened], [kept], by_label=False)
    features = cached_features(images, 1, options.torch_device, middle)
    require_dimension(run, domain, features.dimension - features.middle, model.dimension)
    if not (checked := integrity.checked_labels(run.path, run.record)):
        return images, features, None
    found = [checked.get(bytes(digest), UNCHECKED) for digest in images.digests]
    return images, features, torch.tensor(found, device=features.device)


def require_dimension(run: StoredRun, domain: str | Path, dimension: int, wanted: int) -> None:
    if dimension != wanted:
        raise InputError(
            f"{domain} holds features of dimension {dimension}, but {run.path} was trained on dimension {wanted}. "
            "Make both with the same network."
        )


def _warn(predicted: Predicted) -> None:
    run, predictions = predicted.run, predicted.predictions
    quantiles = run.record.unknown_score_quantiles
    if quantiles is None and not integrity.damage(run.path, run.record, run_files.PREDICTIONS):
        quantiles = score_quantiles(np.array([row["unknown_score"] for row in each_prediction(run.path, run.record)]))
    if quantiles and (warning := drift_warning(quantiles, predictions.scores.unknown_score.cpu().numpy())):
        log.warning("%s", warning)
    if predictions.sure is not None and (others := int((~predicted.audited).sum())):
        log.warning(
            "The promise of precision covers only the images that were audited, and not %s here. Their most certain "
            "predictions are marked unaudited, which promises nothing. To audit them, use `unida update` and then "
            "`unida review --random 150`.",
            counted(others, "image"),
        )
