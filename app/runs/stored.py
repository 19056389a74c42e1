"""A finished run on disk: its backbone, its model and what it keeps.

Whatever an earlier format lacks comes from a function in `migration`. The run's folder is never changed for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..answers.lineage import Ancestor
from ..answers.reading import id_of_target
from ..answers.table import Answers
from ..backbones.loading import tuned_backbone
from ..backbones.options import ImageOptions
from ..extract.errors import InputError, log
from ..extract.extraction.extractor import Extractor
from ..extract.files.archives import located
from ..extract.files.decoding import DIGEST_BYTES
from ..extract.images import ImageSet, Origin, Picture, starts_of
from ..extract.inputs.label_choice import LabelChoice
from ..extract.stores.provenance import Provenance, require_compatible
from ..heads.core.findings import Findings
from ..heads.core.head import Head, version_of
from ..heads.model.model import Model
from ..methods.finding import stored_method
from ..system import files, run_files
from ..tasks.features import features_of
from ..tasks.pair import DomainPair
from .integrity import RunFiles, path_keys, places_of
from .memory import Memory
from .migration import contents
from .migration.answers import migrated_answers
from .migration.models import stored_model
from .migration.records import read_record
from .predictions import has_boxes, score_quantiles
from .reopening import reopened_domain, same_images
from .samples import EXAMPLES_A_CLASS, Nearest, read_examples
from .table import PredictionTable

Method = str | type[Head] | None


def open_run(path: Path) -> "StoredRun":
    return StoredRun(path, read_record(path))


@dataclass(frozen=True)
class StoredRun(RunFiles):
    def tensors(self, name: str) -> dict[str, Tensor]:
        return contents.migrated_tensors(self.record, name, super().tensors(name))

    # The backbone and the model

    @cached_property
    def provenance(self) -> Provenance | None:
        """What made the features that its model takes, or None if they were imported."""
        provenance = self.record.features
        if provenance and self.record.end_to_end:
            self.require_whole(run_files.BACKBONE)
            tuned = tuned_backbone(self.path)
            return replace(provenance, backbone=tuned.name, weights=tuned.digest, weights_file=None, revision=None)
        return provenance

    def extractor(self, options: ImageOptions) -> Extractor:
        if self.provenance is None:
            raise InputError(f"{self.path} was made from imported features, so it has no backbone. Adapt on images.")
        extractor = options.extractor(self.provenance, run=self.path)
        require_compatible(str(self.path), self.provenance, "the backbone on this machine", extractor.provenance)
        return extractor

    def origin_of_features(self, dimension: int) -> Origin:
        """What the features of any new images must be like."""
        return Origin(self.path, None, provenance=self.provenance, parts=[(dimension, 0)])

    def method(self, named: Method) -> type[Head]:
        return stored_method(self.record.method, named, self.path)

    def model(self, options: ImageOptions, named: Method) -> Model:
        method = self.method(named)
        version = version_of(method)
        has_a_digest_of_its_code = "+" in version  # Only a method of one's own has.
        if has_a_digest_of_its_code and version != self.record.method_version:
            log.warning(
                "The code of %s has changed since %s was made, so its predictions may too.",
                self.record.method,
                self.path,
            )
        state = self.tensors(run_files.MODEL)
        model = stored_model(self.record, method, state, self.score_quantiles, options.torch_device)
        return replace(model, classes=len(self.record.classes))

    def head_findings(self) -> Findings | None:
        """What its head found before any answer. None if the head cannot be kept in an update."""
        if self.record.head_findings is None:
            return None
        return replace(Findings.from_json(self.record.head_findings), history=self.record.history)

    # The predictions

    @cached_property
    def table(self) -> PredictionTable:
        return PredictionTable.read(self)

    def metrics(self) -> dict[str, float | None] | None:
        if not self.is_whole(run_files.METRICS):
            return None
        return files.read_json(self.path / run_files.METRICS)

    def edited_rows(self) -> list[int]:
        """The rows of the `table` whose prediction a person has changed."""
        table = self.table
        if not table.edited:
            return []
        written = self._by_row("prediction")
        if written is None:
            digests = self.images(table.paths).digests
            labels = self._answers_in_force.labels_of(digests, self.record.class_names)
            written = contents.predictions_as_written(self.record, table, labels)
        return np.flatnonzero(table.prediction != written).tolist()

    def closed_set_confidence(self) -> np.ndarray:
        """For each row of the `table`: the probability of its closest class, among the classes."""
        kept = self._by_row("closed_set_confidence")
        return self.table.confidence if kept is None else kept  # Up to format 4, that column holds it.

    def _by_row(self, name: str) -> np.ndarray | None:
        """A value that the run keeps for each image, in the order of the `table`. None if it does not keep that."""
        saved = self.tensors(run_files.IMAGES) if self.has(run_files.IMAGES) else {}
        if name not in saved:
            return None
        values = np.empty(len(saved["paths"]))
        values[self.table.rows_of(saved["paths"].numpy())] = saved[name].numpy()
        return values

    def score_quantiles(self) -> list[float]:
        """The quantiles of the target's unknown scores. Where the record lacks them, they come from the table."""
        if self.record.unknown_score_quantiles or not self.is_whole(run_files.PREDICTIONS):
            return self.record.unknown_score_quantiles
        return score_quantiles(self.table.unknown_score)

    def embeddings(self) -> np.ndarray:
        """For each row of the `table`. A very large target's, and those of earlier runs, are worked out again."""
        if self.has(run_files.EMBEDDINGS):
            keys = self.tensors(run_files.IMAGES)["paths"].numpy()
            embeddings = self.tensors(run_files.EMBEDDINGS)["embeddings"]
        else:
            options = ImageOptions()
            model = self.model(options, None)
            target = self._target_again(options)
            keys = path_keys(target.paths)
            embeddings = model.score_all(features_of(target, 1, options.torch_device, model.reads_middle)).embedding
        places = places_of(path_keys(self.table.paths), keys)
        return embeddings.float().cpu().numpy()[places]

    # The target's images

    def root(self, root: str | Path | None) -> Path:
        """The target's folder: the one that is given, or else the one that it had."""
        folder = root or self.record.target.root
        if folder is None:
            raise InputError(f"{self.path} was made from imported features. Give the images' folder with `root=`.")
        return located(Path(folder).expanduser())

    def moved_to(self, root: str | Path | None) -> "StoredRun":
        """The run with this as its target's folder, if one is given."""
        if not root:
            return self
        target = self.record.target.moved_to(str(self.root(root)))
        return replace(self, record=replace(self.record, target=target))

    @cached_property
    def digests(self) -> np.ndarray:
        """The digests of its target's images, sorted. They are zero where the run did not keep them."""
        if not self.has(run_files.IMAGES):
            return np.zeros((self.record.target.images, DIGEST_BYTES), np.uint8)
        return self.tensors(run_files.IMAGES)["digests"].numpy()

    def images(self, paths: Sequence[str], root: str | Path | None = None) -> ImageSet:
        """Images of its target, without labels. `root` is the target's folder, if that has moved."""
        target = self.record.target
        folder = self.root(root) if root or target.root else None
        origin = Origin(Path(target.domains[0]), folder, imported=self.record.features is None)
        digests = self.digests[: len(paths)]
        if self.has(run_files.IMAGES):
            keys = self.tensors(run_files.IMAGES)["paths"].numpy()
            digests = self.digests[places_of(path_keys(paths), keys)]
        return ImageSet.of(origin, list(paths), [""] * len(paths), digests)

    def _target_again(self, options: ImageOptions) -> ImageSet:
        """Its whole target with features, which needs the images to be at hand."""
        choice = LabelChoice(boxes=has_boxes(self.table.paths)).without_labels
        at_hand = reopened_domain(self.record.target, 0, self._like_its_features(), options, choice)
        images = same_images(at_hand, self.images(self.table.paths))
        if images is None:
            raise InputError(f"{self.record.target.domains[0]} no longer holds the images of {self.path}. Adapt again.")
        return images.by_content()

    def _like_its_features(self) -> Origin:
        return self.origin_of_features(int(self.tensors(run_files.MODEL)["width"]))

    # A person's answers

    @cached_property
    def answers(self) -> Answers:
        if not self.record.checked:
            return Answers()
        if not self.has(run_files.ANSWERS):
            return migrated_answers(self)
        return Answers.from_json(self.json(run_files.ANSWERS))

    @cached_property
    def _answers_in_force(self) -> Answers:
        return self.answers.in_force()

    def checked_labels(self, digests: np.ndarray, device: torch.device) -> Tensor | None:
        """The `labels` that `Model.decide` takes for the images with these digests."""
        if not self._answers_in_force:
            return None
        return torch.from_numpy(self._answers_in_force.labels_of(digests, self.record.class_names)).to(device)

    def audited(self, digests: np.ndarray) -> np.ndarray:
        """Whether the run's audit stands for each image, which is only so in its own target."""
        starts = starts_of(digests)
        return np.searchsorted(self._audited, starts, "right") > np.searchsorted(self._audited, starts)

    @cached_property
    def _audited(self) -> np.ndarray:
        checked = self.record.checked
        if checked and checked.precision and checked.covers:
            return np.sort(starts_of(self.digests))
        return np.empty(0, int)

    # What it keeps for updates, reviews and pages

    def remembered(self) -> Memory | None:
        """Its memory, if its folder has that."""
        return Memory.read(self, self.provenance) if self.is_whole(run_files.MEMORY) else None

    def memory(self, options: ImageOptions) -> Memory:
        """A run that kept none gets one from its images, which must then be at hand."""
        if self.has(run_files.MEMORY):
            return Memory.read(self, self.provenance)
        source = contents.source_from_images(self, self._like_its_features(), options)
        pair = DomainPair(source, self._target_again(options), answers=self.answers)
        return contents.memory_from_images(self.record, self.table, pair, options.torch_device)

    def lineage(self) -> list[Ancestor]:
        """Its ancestors, and last itself."""
        target = self.record.target
        itself = Ancestor(
            mark=id_of_target(self.digests) if self.digests.any() else "",
            classes=self.record.class_names,
            places=[target.absolute[0], target.domains[0]],
            root=target.root,
        )
        if not contents.records_its_lineage(self.record):
            return contents.lineage_from_folders(self, itself, lambda parent: open_run(parent).lineage())
        ancestors = [ancestor for ancestor in self.record.lineage if ancestor != itself]
        return [*ancestors, itself]

    def review_sample(self, root: str | Path | None, method: Method) -> dict[str, Tensor]:
        if self.has(run_files.SAMPLE):
            return self.tensors(run_files.SAMPLE)
        options = ImageOptions(root=root)
        model = self.model(options, method)
        return contents.review_sample_from_images(self.record, model, self._target_again(options))

    def nearest(self) -> Nearest:
        if self.has(run_files.NEAREST):
            return Nearest.read(self)
        return contents.nearest_from_examples(self, self.source_examples())

    def source_examples(self) -> dict[str, list[Picture]]:
        if self.has(run_files.EXAMPLES):
            return read_examples(self)
        return contents.examples_from_images(self.record)

    def examples(self) -> dict[str, list[Picture]]:
        """A few images of each class: the source's, or for a class that answers made, the first that were answered."""
        examples = self.source_examples()
        for answer in self._answers_in_force:
            if answer.label not in self.record.new_classes:
                continue
            of_its_class = examples.setdefault(answer.label, [])
            if len(of_its_class) < EXAMPLES_A_CLASS:
                digest = answer.digest if self.record.features else None
                of_its_class.append(Picture(Path(answer.path), digest))
        return examples

    def thumbnails(self) -> dict[str, str]:
        file = self.path / run_files.THUMBNAILS
        kept = files.read_json(file) if file.exists() else {}
        return contents.migrated_thumbnails(self.record, kept, self.source_examples)
