"""The few images that a run keeps in view: for its map, for choosing what to review, and as examples of each class."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..extract.images import ImageSet
from ..formats import files, run_files
from ..heads.core.linear import class_means, place_in_class, thinned
from ..heads.model.choosing import MOST_CANDIDATES
from ..heads.model.correction import doubt
from ..heads.model.model import Model
from ..heads.model.predictions import Predictions
from . import integrity
from .memory import Memory, held_features
from .nearest import Nearest

_MAP_POINTS = 600  # Of each domain, kept for the report's t-SNE map.
EXAMPLES_A_CLASS = 3
_EXAMPLE_POOL = 12  # The images of a class among which the most typical are sought.
_MOST_CHECKED = 1000  # Of the checked images, kept so that a later review can look elsewhere.


def write_samples(
    run: Path, target: ImageSet, classes: Sequence[str], model: Model, predictions: Predictions, memory: Memory
) -> None:
    device, source = model.head.device, memory.source
    with torch.no_grad():
        features = torch.from_numpy(held_features(source)).to(device)
        embedded = torch.cat([model.head.embed_source(part) for part in features.split(1024)])
    number = {name: place for place, name in enumerate(classes)}
    labels = torch.tensor([number[label] for label in source.labels], device=device)
    rows, in_view = predictions.in_view()
    keys = torch.from_numpy(integrity.path_keys(target.paths[row] for row in rows.tolist()))

    sources, targets = _evenly(len(source), _MAP_POINTS, device), _evenly(len(rows), _MAP_POINTS, device)
    points = {
        "source": embedded[sources].half(),
        "source_class": labels[sources],
        "target": in_view.scores.embedding[targets].half(),
        "target_class": in_view.prediction[targets],
        "target_paths": keys[targets.cpu()],
    }
    files.write_tensors(run / run_files.MAP, points)
    files.write_tensors(run / run_files.SAMPLE, review_sample(keys, model, in_view))
    files.write_json(run / run_files.EXAMPLES, _examples(source, labels, embedded, classes))
    nearest = Nearest(source, labels, embedded.half())
    replace(nearest, keys=keys, of_target=nearest.to(in_view.scores)).write(run)


def _evenly(rows: int, most: int, device: torch.device) -> Tensor:
    return torch.arange(min(most, rows), device=device) * rows // min(most, rows)


def review_sample(keys: Tensor, model: Model, predictions: Predictions) -> dict[str, Tensor]:
    """`keys` are those of the images' paths. Images are in the order of their digests, so a stride is a fair sample."""
    numbers = torch.arange(len(keys), device=predictions.group.device)
    checked = torch.zeros_like(numbers, dtype=torch.bool) if predictions.checked is None else predictions.checked
    rows = torch.cat([thinned(numbers[~checked], MOST_CANDIDATES), thinned(numbers[checked], _MOST_CHECKED)])
    return {
        "paths": keys[rows.cpu()],
        "embedding": predictions.scores.embedding[rows].half(),
        "doubt": doubt(predictions.scores, model.threshold)[rows],
        "checked": checked[rows],
    }


def _examples(source: ImageSet, labels: Tensor, embedded: Tensor, classes: Sequence[str]) -> dict[str, list[list[str]]]:
    """For each class, the files and digests of its most typical images."""
    pool = (place_in_class(labels) < _EXAMPLE_POOL).nonzero()[:, 0]
    centres = normalize(class_means(embedded[pool], labels[pool], len(classes)), dim=1)
    typical = (embedded[pool] * centres[labels[pool]]).sum(1)
    examples = {name: list[list[str]]() for name in classes}
    for image in pool[typical.argsort(descending=True, stable=True)].tolist():
        file, digest = source.picture(image)
        kept = examples[source.labels[image]]
        if digest and len(kept) < EXAMPLES_A_CLASS:
            kept.append([str(file), digest.hex()])
    return examples
