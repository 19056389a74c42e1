"""A finished run on disk: its backbone, its model and what it keeps. `migration.open_run` opens one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..answers.lineage import Ancestor
from ..answers.reading import target_mark
from ..answers.table import Answers
from ..backbones.options import ImageOptions, tuned_backbone
from ..domains.opening import find_domain, with_features
from ..extract.errors import InputError, log, silenced
from ..extract.extraction.extractor import Extractor
from ..extract.files.archives import located
from ..extract.images import ImageSet, Origin, Picture, starts_of
from ..extract.inputs.label_choice import LabelChoice, UnsettledLabels
from ..extract.stores.provenance import Provenance, require_compatible
from ..heads.core.findings import Findings
from ..heads.core.head import Head, version_of
from ..heads.model.model import Model
from ..methods.finding import stored_method
from ..system import files, run_files
from ..tasks.features import features_of
from . import integrity
from .integrity import RunFiles
from .memory import Memory
from .predictions import has_boxes
from .record import DomainRecord
from .samples import EXAMPLES_A_CLASS, Nearest
from .table import PredictionTable

Method = str | type[Head] | None


@dataclass(frozen=True)
class StoredRun(RunFiles):
    def options(self, **arguments: Any) -> ImageOptions:
        return ImageOptions(carried=self.path / run_files.CARRIED, **arguments)

    def moved_to(self, root: str | Path | None) -> "StoredRun":
        """With this as its target's folder, if one is given."""
        if not root:
            return self
        target = self.record.target.moved_to(str(self.root(root)))
        return replace(self, record=replace(self.record, target=target))

    @cached_property
    def provenance(self) -> Provenance | None:
        """Of the features that its model takes."""
        provenance = self.record.features
        if provenance and self.record.end_to_end:
            self.require_whole(run_files.BACKBONE)
            tuned = tuned_backbone(self.path)
            return replace(provenance, backbone=tuned.name, weights=tuned.digest, weights_file=None, revision=None)
        return provenance

    def extractor(self, options: ImageOptions) -> Extractor:
        if (provenance := self.provenance) is None:
            raise InputError(f"{self.path} was made from imported features, so it has no backbone. Adapt on images.")
        extractor = options.extractor(provenance)
        require_compatible(str(self.path), provenance, "the backbone on this machine", extractor.provenance)
        return extractor

    def origin_of_features(self, dimension: int) -> Origin:
        """What the features of any new images must be like."""
        return Origin(self.path, None, provenance=self.provenance, parts=[(dimension, 0)])

    def method(self, method: Method) -> type[Head]:
        return stored_method(self.record.method, method, self.path)

    def settings(self, method: type[Head]) -> dict[str, Any]:
        """Those that it was fitted with, and that an update of it takes."""
        return self.record.settings

    def model(self, options: ImageOptions, named: Method) -> Model:
        method = self.method(named)
        if "+" in (version := version_of(method)) and version != self.record.method_version:
            log.warning(
                "The code of %s has changed since %s was made, so its predictions may too.",
                self.record.method,
                self.path,
            )
        return replace(self._model(self._head(method, options.torch_device)), classes=len(self.record.classes))

    def _model(self, head: Head) -> Model:
        return Model.from_state(head, self.tensors(run_files.MODEL))

    def head_findings(self) -> Findings | None:
        """What its head found before any answer. None if the head cannot be kept in an update."""
        assert self.record.head_findings is not None
        return replace(Findings.from_json(self.record.head_findings), history=self.record.history)

    def _head(self, method: type[Head], device: torch.device) -> Head:
        return method(method.Settings.build(self.record.method, self.settings(method)), device)

    def metrics(self) -> dict[str, float | None] | None:
        return files.read_json(self.path / run_files.METRICS) if self.is_whole(run_files.METRICS) else None

    @cached_property
    def table(self) -> PredictionTable:
        return PredictionTable.read(self)

    def edited_rows(self) -> list[int]:
        """Those of the `table` whose prediction a person has changed."""
        if not self.table.edited:
            return []
        return np.flatnonzero(self.table.prediction != self._written_predictions()).tolist()

    def _written_predictions(self) -> np.ndarray:
        return self._by_row("prediction")

    def closed_set_confidence(self) -> np.ndarray:
        """For each row of the `table`: the probability of its closest class, among the classes."""
        return self._by_row("closed_set_confidence")

    def _by_row(self, name: str) -> np.ndarray:
        saved = self.tensors(run_files.IMAGES)
        values = np.empty(len(saved["paths"]))
        values[self.table.rows_of(saved["paths"].numpy())] = saved[name].numpy()
        return values

    @cached_property
    def digests(self) -> np.ndarray:
        """Of its target's images, in the order of their content."""
        return self.tensors(run_files.IMAGES)["digests"].numpy()

    def images(self, paths: Sequence[str], root: str | Path | None = None) -> ImageSet:
        """Images of its target, without labels. `root` is the target's folder, if that has moved."""
        folder = root or self.record.target.root
        whole_path = located(Path(folder).expanduser()) if folder else None
        origin = Origin(Path(self.record.target.domains[0]), whole_path, imported=self.record.features is None)
        return ImageSet.of(origin, list(paths), [""] * len(paths), self._digests_of(paths))

    def _digests_of(self, paths: Sequence[str]) -> np.ndarray:
        keys = self.tensors(run_files.IMAGES)["paths"].numpy()
        return self.digests[integrity.places_of(integrity.path_keys(paths), keys)]

    def embeddings(self) -> np.ndarray:
        """For each row of the `table`. A very large target's, and those of earlier runs, are worked out again."""
        if run_files.EMBEDDINGS in self.record.files:
            keys = self.tensors(run_files.IMAGES)["paths"].numpy()
            embeddings = self.tensors(run_files.EMBEDDINGS)["embeddings"]
        else:
            options = self.options()
            model = self.model(options, None)
            target = self._target(options)
            keys = integrity.path_keys(target.paths)
            embeddings = model.score_all(features_of(target, 1, options.torch_device, model.reads_middle)).embedding
        return embeddings.float().cpu().numpy()[integrity.places_of(integrity.path_keys(self.table.paths), keys)]

    def _target(self, options: ImageOptions) -> ImageSet:
        images = same_images(self._reopened(self.record.target, 0, options), self.images(self.table.paths))
        if images is None:
            raise InputError(f"{self.record.target.domains[0]} no longer holds the images of {self.path}. Adapt again.")
        return images.by_content()

    def _reopened(self, domain: DomainRecord, number: int, options: ImageOptions) -> ImageSet:
        like = self.origin_of_features(int(self.tensors(run_files.MODEL)["width"]))
        places = [domain.absolute[number], domain.domains[number]]
        root = None if number else options.root or domain.root
        return reopen(self.path, places, root, like, options, self._label_choice(domain))

    def _label_choice(self, domain: DomainRecord) -> LabelChoice:
        return LabelChoice(boxes=has_boxes(self.table.paths)).quietly

    def root(self, root: str | Path | None) -> Path:
        """The target's folder."""
        if (folder := root or self.record.target.root) is None:
            raise InputError(f"{self.path} was made from imported features. Give the images' folder with `root=`.")
        return located(Path(folder).expanduser())

    @cached_property
    def answers(self) -> Answers:
        if not self.record.checked:
            return Answers()
        return Answers.from_json(self.json(run_files.ANSWERS))

    @cached_property
    def _standing(self) -> Answers:
        return self.answers.standing()

    def checked_labels(self, digests: np.ndarray, device: torch.device) -> Tensor | None:
        """The `labels` that `Model.decide` takes for the images with these digests."""
        if not self._standing:
            return None
        return torch.from_numpy(self._standing.labels_of(digests, self.record.class_names)).to(device)

    def audited(self, digests: np.ndarray) -> np.ndarray:
        """Whether the run's audit stands for each image, which is only so in its own target."""
        starts = starts_of(digests)
        return np.searchsorted(self._audited, starts, "right") > np.searchsorted(self._audited, starts)

    @cached_property
    def _audited(self) -> np.ndarray:
        checked = self.record.checked
        promises = checked and checked.precision and checked.covers
        return np.sort(starts_of(self.digests)) if promises else np.empty(0, int)

    def score_quantiles(self) -> list[float]:
        return self.record.unknown_score_quantiles

    def remembered(self) -> Memory | None:
        """Its memory, if its folder has that."""
        return Memory.read(self, self.provenance) if self.is_whole(run_files.MEMORY) else None

    def memory(self, options: ImageOptions) -> Memory:
        return Memory.read(self, self.provenance)

    def lineage(self) -> list[Ancestor]:
        """Its ancestors, and last itself."""
        target = self.record.target
        mark = target_mark(self.digests) if self.digests.any() else ""
        places = [target.absolute[0], target.domains[0]]
        last = Ancestor(mark=mark, classes=self.record.class_names, places=places, root=target.root)
        return [*(ancestor for ancestor in self.record.lineage if ancestor != last), last]

    def review_sample(self, root: str | Path | None, method: Method) -> dict[str, Tensor]:
        return self.tensors(run_files.SAMPLE)

    def nearest(self) -> Nearest:
        return Nearest.read(self)

    def examples(self) -> dict[str, list[Picture]]:
        """A few images of each class: the source's, or for a class that answers made, the first that were answered."""
        examples = self.source_examples()
        for answer in self._standing:
            if answer.label in self.record.new_classes and len(examples.get(answer.label, ())) < EXAMPLES_A_CLASS:
                picture = Path(answer.path), answer.digest if self.record.features else None
                examples.setdefault(answer.label, []).append(picture)
        return examples

    def source_examples(self) -> dict[str, list[Picture]]:
        stored = self.json(run_files.EXAMPLES)
        return {name: [(Path(file), bytes.fromhex(digest)) for file, digest in kept] for name, kept in stored.items()}

    def thumbnails(self) -> dict[str, str]:
        file = self.path / run_files.THUMBNAILS
        return files.read_json(file) if file.exists() else {}


def reopen(
    run: Path,
    places: Sequence[str],
    root: str | Path | None,
    like: Origin,
    options: ImageOptions,
    choice: LabelChoice,
) -> ImageSet:
    """A domain of the `run` with features `like` its own, from the first of the `places` that is at hand."""
    place = next((place for place in places if Path(place).exists()), None)
    if place is None:
        raise InputError(
            f"{run} does not remember all that this needs of {places[-1]}, which is not at hand. Put it back, and run "
            "this from the folder where the run was made."
        )
    return with_features([as_it_was_read(place, root, choice)], options, like=like)[0]


def as_it_was_read(domain: str, root: str | Path | None, choice: LabelChoice) -> ImageSet:
    """Only a run without a memory reads its labels again, and such a run took the first of two readings."""
    with silenced():
        try:
            return find_domain(domain, root, choice)
        except UnsettledLabels as stop:
            return find_domain(domain, root, replace(stop.offers[0].choice, boxes=choice.boxes))


def same_images(at_hand: ImageSet, wanted: ImageSet) -> ImageSet | None:
    """The `wanted` images with the features of those `at_hand`, or None if any is missing or has changed."""
    if not set(wanted.paths) <= set(at_hand.paths):
        return None
    images = at_hand.named(wanted.paths)
    unchanged = not wanted.digests.any() or np.array_equal(images.digests, wanted.digests)
    return images.relabelled(wanted.labels) if unchanged else None
