"""The few images that a run keeps in view: for its map, for choosing what to review, and as examples of each class."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..domains.opening import find_domain
from ..extract.errors import InputError
from ..formats import files, run_files
from ..formats.run_record import RunRecord
from ..heads.core.features import Task
from ..heads.core.linear import class_means, place_in_class, thinned
from ..heads.model.choosing import MOST_CANDIDATES
from ..heads.model.correction import doubt
from ..heads.model.model import Model
from ..heads.model.naming import Named, name_groups
from ..heads.model.predictions import Predictions
from ..pages.thumbnails import Picture
from ..tasks.pair import DomainPair
from . import integrity
from .memory import Memory, source_rows
from .nearest import Nearest

_MAP_POINTS = 600  # Of each domain, kept for the report's t-SNE map.
_EXAMPLES = 3
_EXAMPLE_POOL = 12  # The images of a class among which the most typical are sought.
_MOST_CHECKED = 1000  # Of the checked images, kept so that a later review can look elsewhere.


@dataclass(frozen=True)
class Samples:
    map: dict[str, Tensor]
    review: dict[str, Tensor]
    examples: dict[str, list[list[str]]]  # For each class, some source images' files and digests.
    names: dict[int, Named]
    nearest: Nearest
    memory: Memory | None

    @classmethod
    def take(
        cls, pair: DomainPair, task: Task, model: Model, predictions: Predictions, memory: Memory | None = None
    ) -> "Samples":
        """A run's `memory` has the features of many source images. Without one, only a few are fetched."""
        numbers = torch.arange(task.source.rows, device=task.labels.device)
        if memory:
            rows, features = torch.from_numpy(source_rows(task.labels)), torch.from_numpy(memory.source.features)
            rows, features = rows.to(numbers.device), features.to(numbers.device)
        else:
            rows = torch.cat(
                [task.source.spread(_MAP_POINTS), numbers[place_in_class(task.labels) < _EXAMPLE_POOL]]
            ).unique()
            features = task.source.take(rows)
        with torch.no_grad():
            embedded = torch.cat([model.head.embed_source(part) for part in features.split(1024)])
        labels, (viewed, seen) = task.labels[rows], predictions.in_view()
        paths = [pair.target.paths[row] for row in viewed.tolist()]
        keys = torch.tensor(list(map(integrity.path_key, paths)))
        source, target = (_evenly(len(part), _MAP_POINTS, numbers.device) for part in (rows, viewed))
        points = {
            "source": embedded[source].half(),
            "source_class": labels[source],
            "target": seen.scores.embedding[target].half(),
            "target_class": seen.prediction[target],
            "target_paths": keys[target.cpu()],
        }
        at_hand = [bool(pair.source.domains[pair.source.parts[row]].root) for row in rows.tolist()]
        digests = [
            bytes(pair.source.digests[row]).hex() * there for row, there in zip(rows.tolist(), at_hand, strict=True)
        ]
        nearest = Nearest(embedded.half(), labels, list(map(pair.source.file, rows.tolist())), digests)
        nearest = replace(nearest, keys=keys, of_target=nearest.to(seen.scores))
        pool = place_in_class(labels) < _EXAMPLE_POOL
        examples = _examples(pair, rows[pool], labels[pool], embedded[pool])
        names = name_groups(task.words, task.target, predictions.group) if task.words else {}
        return cls(points, review_sample(paths, model, seen), examples, names, nearest, memory)

    def write(self, run: Path) -> list[str]:
        files.write_tensors(run / run_files.MAP, self.map)
        files.write_tensors(run / run_files.SAMPLE, self.review)
        files.write_json(run / run_files.EXAMPLES, self.examples)
        others = [*self.nearest.write(run), *(self.memory.write(run) if self.memory else ())]
        return [run_files.MAP, run_files.SAMPLE, run_files.EXAMPLES, *others]


def _evenly(rows: int, most: int, device: torch.device) -> Tensor:
    return torch.arange(min(most, rows), device=device) * rows // min(most, rows)


def review_sample(paths: list[str], model: Model, predictions: Predictions) -> dict[str, Tensor]:
    """Images are in the order of their digests, so evenly spaced ones are a fair sample."""
    numbers = torch.arange(len(paths), device=predictions.group.device)
    checked = numbers < 0 if predictions.checked is None else predictions.checked
    parts = ((numbers[~checked], MOST_CANDIDATES), (numbers[checked], _MOST_CHECKED))
    rows = torch.cat([thinned(part, most) for part, most in parts])
    return {
        "paths": torch.tensor([integrity.path_key(paths[row]) for row in rows.tolist()]),
        "embedding": predictions.scores.embedding[rows].half(),
        "doubt": doubt(predictions.scores, model.threshold)[rows],
        "checked": checked[rows],
    }


def _examples(pair: DomainPair, rows: Tensor, labels: Tensor, embeddings: Tensor) -> dict[str, list[list[str]]]:
    source, examples = pair.source, {name: list[list[str]]() for name in pair.classes}
    typical = (embeddings * normalize(class_means(embeddings, labels, len(pair.classes)), dim=1)[labels]).sum(1)
    for row in rows[typical.argsort(descending=True, stable=True)].tolist():
        root, kept = source.domains[source.parts[row]].root, examples[source.labels[row]]
        if root and len(kept) < _EXAMPLES:
            kept.append([str(root / source.paths[row]), bytes(source.digests[row]).hex()])
    return examples


def source_examples(run: Path, record: RunRecord) -> dict[str, list[Picture]]:
    """A few source images of each class. A run of format 1 has none, and gets the first that its source lists."""
    if run_files.EXAMPLES in integrity.written(record):
        stored = files.read_json(integrity.require_whole(run, record, run_files.EXAMPLES))
        return {name: [(Path(file), bytes.fromhex(digest)) for file, digest in kept] for name, kept in stored.items()}
    examples: dict[str, list[Picture]] = {name: [] for name in record.classes}
    try:
        listing = find_domain(record.source.domains[0], record.source.root).images()
    except InputError:
        return examples
    for path, label in zip(listing.paths, listing.labels, strict=True):
        if label in examples and len(examples[label]) < _EXAMPLES:
            examples[label].append((listing.root / path, None))
    return examples
