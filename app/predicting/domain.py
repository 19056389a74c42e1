"""Predicting for a whole domain of new images, and noticing if they are unlike the run's target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..backbones.options import ImageOptions
from ..domains.opening import find_domain, with_features
from ..extract.errors import InputError, counted, log
from ..extract.images import ImageSet
from ..heads.model.model import Predictions
from ..runs.outputs import table_file
from ..runs.predictions import has_boxes, prediction_rows, write_attributes, write_predictions
from ..runs.stored import Method, StoredRun
from ..tasks.features import features_of

_QUANTILES = np.linspace(0.01, 0.99, 50)
# A new image outscores a target image half of the time if both are alike, and somewhat more as it was not adapted to.
_MUCH_HIGHER = 0.62
_CHANCE = 0.6  # Over the root of the count, this is two standard errors of a mean rank.


@dataclass(frozen=True)
class Predicted:
    run: StoredRun
    images: ImageSet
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
    listed = find_domain(domain, options.root, labelled=False)
    images = with_features([listed], options, like=run.origin_of_features(model.dimension))[0].by_content()
    features = features_of(images, 1, options.torch_device, model.reads_middle)
    predictions = model.predict(features, run.checked_labels(images.digests, features.device))
    predicted = Predicted(run, images, predictions, run.audited(images.digests))
    _warn(predicted)
    if table:
        write_predictions(table, predicted.rows(), has_boxes(images.paths))
    if attribute_table:
        write_attributes(attribute_table, images, run.record.attributes or [], predictions)
    return predicted


def _warn(predicted: Predicted) -> None:
    run, predictions = predicted.run, predicted.predictions
    quantiles = run.score_quantiles()
    if quantiles and (warning := drift_warning(quantiles, predictions.scores.unknown_score.cpu().numpy())):
        log.warning("%s", warning)
    if predictions.sure is not None and (others := int((~predicted.audited).sum())):
        log.warning(
            "The promise of precision covers only the images that were audited, and not %s here. Their most certain "
            "predictions are marked unaudited, which promises nothing. To audit them, use `unida update` and then "
            "`unida review --random 150`.",
            counted(others, "image"),
        )


def score_quantiles(unknown_scores: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in np.quantile(unknown_scores, _QUANTILES)]


def drift_warning(quantiles: Sequence[float], unknown_scores: np.ndarray) -> str | None:
    ranks = sum(np.searchsorted(quantiles, unknown_scores, side) for side in ("left", "right")) / (2 * len(quantiles))
    if np.mean(ranks) <= _MUCH_HIGHER + _CHANCE / len(unknown_scores) ** 0.5:
        return None
    return (
        f"These images are much stranger than the run's target: their median unknown score is "
        f"{np.median(unknown_scores):.2f}, and the target's was {np.median(quantiles):.2f}. If they come from another "
        "domain, adapt to that one. The run's accuracy and precision do not hold for them."
    )
