"""The few images that a run keeps in view: for its map, for reviews, as examples, and as the nearest source images."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..extract.files.decoding import DIGEST_BYTES
from ..extract.images import ImageSet, Origin, Picture, digest_array
from ..heads.core.features import evenly
from ..heads.core.linear import class_means, place_in_class, thinned
from ..heads.core.scores import Scores
from ..heads.model.choosing import (
    MOST_ANSWERED,
    MOST_CANDIDATES,
    as_questions,
    doubt,
    most_useful,
    open_frames,
    scarcity,
)
from ..heads.model.model import Model, Predictions
from ..system import files, run_files
from . import integrity
from .integrity import RunFiles
from .memory import Memory, held_features

_MAP_POINTS = 600  # Of each domain, kept for the report's t-SNE map.
EXAMPLES_A_CLASS = 3
_EXAMPLE_POOL = 12  # The images of a class among which the most typical are sought.
SHOWN = 3  # The nearest source images that are shown beside a target image.


def write_samples(
    run: Path, target: ImageSet, classes: Sequence[str], model: Model, predictions: Predictions, memory: Memory
) -> None:
    """`classes` are the source's, and then those that answers brought."""
    source = memory.source
    embedded = _embedded(source, model)
    numbers = {name: number for number, name in enumerate(classes)}
    labels = torch.tensor([numbers[label] for label in source.labels], device=model.head.device)
    rows, in_view = predictions.in_view()
    keys = torch.from_numpy(integrity.path_keys(target.paths[row] for row in rows.tolist()))

    sources = evenly(len(source), _MAP_POINTS)
    targets = evenly(len(rows), _MAP_POINTS)
    points = {
        "source": embedded[sources].half(),
        "source_class": labels[sources],
        "target": in_view.scores.embedding[targets].half(),
        "target_class": in_view.prediction[targets],
        "target_paths": keys[targets],
    }
    files.write_tensors(run / run_files.MAP, points)
    files.write_tensors(run / run_files.SAMPLE, review_sample(keys, in_view, len(classes)))
    files.write_json(run / run_files.EXAMPLES, _examples(source, labels, embedded, classes[: model.classes]))
    nearest = Nearest(source, labels, embedded.half())
    nearest = replace(nearest, keys=keys, of_target=nearest.to(in_view.scores))
    nearest.write(run)


@torch.no_grad()
def _embedded(source: ImageSet, model: Model) -> Tensor:
    """The remembered source images in the head's space, as (images, dimension)."""
    features = torch.from_numpy(held_features(source)).to(model.head.device)
    batches = map(model.batch_for_the_head, features.split(1024))
    return torch.cat([model.head.embed_source(batch) for batch in batches])


def review_sample(keys: Tensor, predictions: Predictions, classes: int) -> dict[str, Tensor]:
    """The images among which a review chooses its questions, with what it chooses by.

    `keys` are those of the images' paths. Images are in the order of their digests, so a stride is a fair sample.
    An audit must not steer the questions, so the audited images count as if they had no answer.
    """
    predictions = predictions.blind or predictions
    labels = predictions.prediction
    checked = predictions.checked
    if checked is None:
        checked = torch.zeros_like(labels, dtype=torch.bool)
    frames = open_frames(predictions.scores.embedding, labels, checked)
    unanswered = frames[~checked[frames]]
    answered = frames[checked[frames]]
    rows = torch.cat([thinned(unanswered, MOST_CANDIDATES), thinned(answered, MOST_ANSWERED)])
    answers = torch.bincount(labels[answered] % (classes + 1), minlength=classes + 1)  # Unknown, -1, comes last.
    return {
        "paths": keys[rows.cpu()],
        "embedding": as_questions(predictions.scores[rows]).half(),
        "doubt": doubt(predictions.scores[rows]),
        "scarcity": scarcity(predictions.scores[rows], answers),
        "checked": checked[rows],
    }


def most_useful_in(sample: dict[str, Tensor], count: int, audited: Collection[int] = ()) -> dict[int, list[int]]:
    """The keys of so many images of a `review_sample`, each with the `audited` ones that were chosen just before it."""
    ranked = most_useful(sample["embedding"].float(), sample["doubt"], sample["scarcity"], sample["checked"])
    keys = sample["paths"].tolist()
    chosen = dict[int, list[int]]()
    covers = list[int]()
    for place in ranked:
        key = keys[place]
        if key in audited:
            covers.append(key)
            continue
        chosen[key] = covers
        covers = []
        if len(chosen) == count:
            break
    return chosen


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


def read_examples(run: RunFiles) -> dict[str, list[Picture]]:
    examples: dict[str, list[Picture]] = {}
    for name, kept in run.json(run_files.EXAMPLES).items():
        examples[name] = [Picture(Path(file), bytes.fromhex(digest)) for file, digest in kept]
    return examples


@dataclass(frozen=True)
class Nearest:
    """Some source images with their classes, and their `embedding` in the head's space if that is known.

    `of_target` has the nearest ones' numbers for each of the target images with the path `keys`.
    """

    images: ImageSet
    classes: Tensor
    embedding: Tensor | None = None
    keys: Tensor | None = None
    of_target: Tensor | None = None

    def to(self, scores: Scores) -> Tensor:
        """(images, SHOWN + 1): the nearest of all, and then the nearest of the closest class, or -1 if it is one."""
        rows = scores.embedding if scores.unsmoothed is None else scores.unsmoothed
        assert self.embedding is not None
        source = self.embedding.to(rows.device).float()
        classes = self.classes.to(rows.device)
        nearest = []
        for part, closest in zip(rows.split(2048), scores.closest.split(2048), strict=True):
            cosines = part.float() @ source.T
            best = cosines.topk(min(SHOWN, len(source))).indices
            is_of_the_source = closest <= classes.max()
            none_is_of_its_class = (classes[best] != closest[:, None]).all(1)
            lacking = (none_is_of_its_class & is_of_the_source).nonzero()[:, 0]
            of_its_class = torch.full_like(closest, -1)
            of_others = classes != closest[lacking, None]
            of_its_class[lacking] = cosines[lacking].masked_fill(of_others, -torch.inf).argmax(1)
            nearest.append(torch.cat([best, of_its_class[:, None]], 1))
        return torch.cat(nearest).int().cpu()

    def write(self, run: Path) -> None:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        files.write_tensors(run / run_files.NEAREST, tensors)
        digests = [(digest or b"").hex() for _, digest in self.images.pictures()]
        files.write_json(run / run_files.NEAREST_NOTES, {"files": self.images.paths, "digests": digests})

    @classmethod
    def read(cls, run: RunFiles) -> "Nearest":
        tensors = run.tensors(run_files.NEAREST)
        notes = run.json(run_files.NEAREST_NOTES)
        labels = [run.record.classes[number] for number in tensors["classes"].tolist()]
        return cls(source_pictures(run.path, notes["files"], labels, notes["digests"]), **tensors)


def source_pictures(run: Path, paths: list[str], labels: list[str], digests: Iterable[str]) -> ImageSet:
    """A set of images from whole paths, and from digests as they are stored: in hexadecimal, or empty."""
    known = digest_array(bytes.fromhex(digest) or bytes(DIGEST_BYTES) for digest in digests)
    return ImageSet.of(Origin(run, Path()), paths, labels, known)
