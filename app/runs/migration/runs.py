"""Opening a run. What an earlier format lacks is worked out in memory, and its folder is never changed.

Format 5 has another corrector. It lacks what its head found before any answer, and the scarcity in the review's sample.
Format 4 also lacks answers.json and the lineage, and an end-to-end run's memory.
Format 2 also lacks every run's memory, and the nearest source images.
Format 1 also lacks checksums, the target's digests, the review's sample and the examples.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...answers.lineage import Ancestor
from ...answers.table import CHOSEN, RANDOM, Answer, Answers
from ...backbones.options import ImageOptions
from ...domains.class_names import UNKNOWN_NAME
from ...extract.errors import InputError
from ...extract.files.decoding import DIGEST_BYTES
from ...extract.images import Picture
from ...extract.inputs.label_choice import LabelChoice
from ...heads.core.features import UNCHECKED
from ...heads.core.findings import Findings
from ...heads.core.head import Head
from ...heads.core.metrics import UNKNOWN
from ...heads.model.model import Model
from ...pages.thumbnails import source_key
from ...system import files, run_files
from ...tasks.features import features_of
from ...tasks.pair import DomainPair
from ...tasks.selection import select_source
from ...tasks.splits import Split
from .. import integrity
from ..memory import Memory
from ..predictions import score_quantiles
from ..record import DomainRecord
from ..samples import EXAMPLES_A_CLASS, Nearest, review_sample, source_pictures
from ..stored import Method, StoredRun, as_it_was_read
from .auto import renamed_state, scorer_of
from .models import fifth_model, fourth_model
from .records import fifth_findings, read_record
from .settings import auto_version, settings_as_fitted, settings_for_an_update

_WITH_LABELS = LabelChoice(boxes=False)  # A run without a memory took a folder's images whole.


def open_run(path: Path) -> StoredRun:
    record = read_record(path)
    kinds = {run_files.FORMAT_VERSION: _EarlierSettings, 5: _FifthFormat}
    return kinds.get(record.format_version, _EarlierFormat)(path, record)


class _EarlierSettings(StoredRun):
    """A run of any format may be from before some setting existed."""

    def settings(self, method: type[Head]) -> dict[str, Any]:
        return settings_for_an_update(self.record, method)

    def tensors(self, name: str) -> dict[str, Tensor]:
        tensors = super().tensors(name)
        if name == run_files.MODEL and "head.anchors.bandwidth" in tensors:  # Recovery once had no centre.
            tensors.setdefault("head.centre", torch.zeros(()))
        return tensors

    def _head(self, method: type[Head], device: torch.device) -> Head:
        settings = method.Settings.build(self.record.method, settings_as_fitted(self.record, method))
        return scorer_of(auto_version(self.record), method)(settings, device)

    def _written_predictions(self) -> np.ndarray:
        """Where the run did not keep them, they follow from the table's other columns and from its answers."""
        record = self.record
        table = self.table
        if run_files.IMAGES in record.files and "prediction" in self.tensors(run_files.IMAGES):
            return super()._written_predictions()
        if record.cut is None:
            reject = record.settings["reject"]
            unknown = np.full(len(table.paths), reject != "never" and float(reject) > 0.5)
        else:
            too_close_to_tell = np.isclose(table.unknown_score, record.cut, rtol=1e-5)
            unknown = np.where(too_close_to_tell, table.prediction == UNKNOWN, table.unknown_score > record.cut)
        labels = self.answers.standing().labels_of(self.images(table.paths).digests, record.class_names)
        return np.where(labels != UNCHECKED, labels, np.where(unknown, UNKNOWN, table.closest))


class _FifthFormat(_EarlierSettings):
    def _model(self, head: Head) -> Model:
        return fifth_model(head, self.tensors(run_files.MODEL))

    def head_findings(self) -> Findings | None:
        return fifth_findings(self.record)

    def review_sample(self, root: str | Path | None, method: Method) -> dict[str, Tensor]:
        sample = super().review_sample(root, method)
        return sample | {"scarcity": torch.ones_like(sample["doubt"])}


class _EarlierFormat(_FifthFormat):
    def head_findings(self) -> None:
        return None

    def _has(self, name: str) -> bool:
        return name in self.record.files

    def tensors(self, name: str) -> dict[str, Tensor]:
        tensors = super().tensors(name)
        if name == run_files.MODEL and self.record.method == "auto":
            return renamed_state(tensors)
        if name == run_files.MODEL and "head.projection.centre" in tensors:  # Both domains once had the same.
            tensors.setdefault("head.projection.source_centre", tensors["head.projection.centre"])
        if name == run_files.MAP:
            tensors.setdefault("target_paths", torch.empty(0, dtype=torch.long))
        return tensors

    def _model(self, head: Head) -> Model:
        return fourth_model(head, self.tensors(run_files.MODEL), float(np.std(self.score_quantiles() or [0, 1])))

    def closed_set_confidence(self) -> np.ndarray:
        return self.table.confidence

    @cached_property
    def digests(self) -> np.ndarray:
        if self._has(run_files.IMAGES):
            return super().digests
        return np.zeros((self.record.target.images, DIGEST_BYTES), np.uint8)

    def _digests_of(self, paths: Sequence[str]) -> np.ndarray:
        return super()._digests_of(paths) if self._has(run_files.IMAGES) else self.digests[: len(paths)]

    @cached_property
    def answers(self) -> Answers:
        if not self.record.checked:
            return Answers()
        whole = self.is_whole(run_files.MEMORY_NOTES)
        answers = self._remembered_answers() if whole else self._bare_answers()
        return Answers({answer.digest: answer for answer in answers})

    def _remembered_answers(self) -> Iterator[Answer]:
        notes = files.read_json(self.path / run_files.MEMORY_NOTES)
        sets = list(map(frozenset, notes["classes_then"]))
        for row in notes["answers"]:
            yield Answer(
                label=row["label"],
                path=row["file"],
                digest=bytes.fromhex(row["digest"]),
                sample=row["sample"],
                classes=sets[row["classes_then"]],
                audit=row["target"] if row["sample"] == RANDOM else "",
                yielded=row["yielded"],
            )

    def _bare_answers(self) -> Iterator[Answer]:
        """Only each image's label was kept, and not how it was picked."""
        saved = {name: values.numpy() for name, values in self.tensors(run_files.IMAGES).items()}
        names = [*self.record.class_names, UNKNOWN_NAME]
        path_of = {}
        with suppress(InputError):  # An answer counts without its path.
            paths = self.table.paths
            path_of = dict(zip(integrity.path_keys(paths).tolist(), paths, strict=True))
        yielded = saved.get("again", np.zeros(len(saved["paths"]), bool))
        for row in np.flatnonzero((saved["checked"] != UNCHECKED) | yielded).tolist():
            yield Answer(
                label=UNKNOWN_NAME if yielded[row] else names[saved["checked"][row]],
                path=str(Path(self.record.target.root or "", path_of.get(saved["paths"][row], ""))),
                digest=bytes(saved["digests"][row]),
                sample=CHOSEN,
                classes=frozenset(() if yielded[row] else self.record.class_names),
                yielded=bool(yielded[row]),
            )
        for digest, label in zip(saved.get("earlier_digests", ()), saved.get("earlier_checked", ()), strict=True):
            yield Answer(label=names[label], path="", digest=bytes(digest), classes=frozenset(self.record.class_names))

    def score_quantiles(self) -> list[float]:
        if self.record.unknown_score_quantiles or not self.is_whole(run_files.PREDICTIONS):
            return self.record.unknown_score_quantiles
        return score_quantiles(self.table.unknown_score)

    def memory(self, options: ImageOptions) -> Memory:
        """A run that kept none gets one from its images, which must then be at hand."""
        record = self.record
        if self._has(run_files.MEMORY):
            return super().memory(options)
        if record.attributes and record.method == "recovery":
            raise InputError(f"{self.path} did not keep its table of attributes. Adapt once more, and update that run.")
        sources = [self._reopened(record.source, number, options) for number in range(len(record.source.domains))]
        source = select_source(sources, Split())
        source = source.relabelled([label if label in record.classes else None for label in source.labels])
        if sorted(set(source.labels)) != record.classes:
            raise InputError(f"{record.source.domains[0]} no longer has the classes of {self.path}. Adapt again.")
        pair = DomainPair(source, self._target(options), answers=self.answers)
        rows = self.table.rows_of(integrity.path_keys(pair.target.paths))
        number = {name: place for place, name in enumerate([*pair.classes, *pair.new_classes])}
        renumbered = np.array([*(number.get(name, UNKNOWN) for name in record.class_names), UNKNOWN])
        task = pair.cached_task(1, options.torch_device, middle=record.method == "auto")
        return Memory.take(pair, task, renumbered[self.table.prediction[rows]], self.table.group[rows].clip(0), None)

    def _label_choice(self, domain: DomainRecord) -> LabelChoice:
        return _WITH_LABELS if domain is self.record.source else super()._label_choice(domain)

    def lineage(self) -> list[Ancestor]:
        """The parents are only known while their folders are where they were."""
        (last,) = super().lineage()
        if self.is_whole(run_files.MEMORY_NOTES) and (
            store := files.read_json(self.path / run_files.MEMORY_NOTES)["store"]
        ):
            last = replace(last, places=[store, *last.places])
        with suppress(InputError, RecursionError):
            if self.record.changes:
                return [*open_run(Path(self.record.changes.parent)).lineage(), last]
        return [last]

    def review_sample(self, root: str | Path | None, method: Method) -> dict[str, Tensor]:
        if self._has(run_files.SAMPLE):
            return super().review_sample(root, method)
        options = self.options(root=root)
        model = self.model(options, method)
        target = self._target(options)
        predictions = model.decide(model.score_all(features_of(target, 1, options.torch_device)))
        keys = torch.from_numpy(integrity.path_keys(target.paths))
        return review_sample(keys, predictions, len(self.record.class_names))

    def nearest(self) -> Nearest:
        if self._has(run_files.NEAREST):
            return super().nearest()
        examples = [(name, *picture) for name, pictures in self.source_examples().items() for picture in pictures]
        labels = [name for name, _, _ in examples]
        paths = [str(file) for _, file, _ in examples]
        images = source_pictures(self.path, paths, labels, ((digest or b"").hex() for _, _, digest in examples))
        return Nearest(images, torch.tensor(list(map(self.record.classes.index, labels)), dtype=torch.long))

    def source_examples(self) -> dict[str, list[Picture]]:
        """Where none were kept, they are the first images that the source lists."""
        if self._has(run_files.EXAMPLES):
            return super().source_examples()
        examples: dict[str, list[Picture]] = {name: [] for name in self.record.classes}
        with suppress(InputError):
            source = as_it_was_read(self.record.source.domains[0], self.record.source.root, _WITH_LABELS).as_files()
            for image, label in enumerate(source.labels):
                if label in examples and len(examples[label]) < EXAMPLES_A_CLASS:
                    examples[label].append(source.picture(image))
        return examples

    def thumbnails(self) -> dict[str, str]:
        """An example's thumbnail was once kept by its place in its class."""
        kept = super().thumbnails()
        for name, pictures in self.source_examples().items():
            for place, picture in enumerate(pictures):
                if thumbnail := kept.get(f"\0{name}\0{place}"):
                    kept.setdefault(source_key(picture), thumbnail)
        return kept
