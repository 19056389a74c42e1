"""A run's method, fitted again on what the run remembers and on whatever is new."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from ..answers.finding import LATEST, OLDER, OWN
from ..answers.table import CheckedFiles
from ..backbones.carried import carry
from ..backbones.options import ImageOptions
from ..domains.cache import open_domains
from ..domains.opening import ListedDomain, OpenDomain, find_domain
from ..extract.errors import InputError
from ..extract.locking import locked
from ..formats import files, run_files
from ..formats.run_record import GroupName, RunRecord
from ..heads.core.features import SomeFeatures, Task
from ..heads.core.training import Monitor
from ..heads.model.model import fit_model
from ..methods.experiment import Experiment
from ..methods.finding import stored_method
from ..pages.thumbnails import kept_thumbnails, source_key
from ..predicting.domain import require_dimension
from ..runs.columns import Columns
from ..runs.memory import Memory, Remembered
from ..runs.samples import Samples
from ..runs.stored import Method, StoredRun
from ..tasks.features import cached_features
from ..tasks.pair import DomainPair
from ..tasks.selection import SelectedImages, select_source, select_target
from ..tasks.splits import Split
from ..tasks.wording import with_words
from .changes import changes_since, earlier_groups
from .folder import RunFolder
from .identity import opening_record
from .parent import answered_elsewhere, own_target, recall

log = logging.getLogger("unida")


@dataclass(frozen=True)
class Update:
    """Without `images`, the target is the parent's own. The parent is only read."""

    parent: StoredRun
    images: str | Path | None
    added: Sequence[str | Path]
    checked: Sequence[str | Path]
    precision: float | None
    unlabelled: bool
    method: Method
    options: ImageOptions

    def write(self, folder: RunFolder, with_weights: bool) -> None:
        parent = self.parent
        if folder.path.resolve().is_relative_to(parent.path.resolve()):
            raise InputError(f"An update never changes {parent.path}. Choose an `out=` outside it.")
        if self.images is None and not (self.added or self.checked or self.precision or with_weights):
            raise InputError("There is nothing to update with. Give new images, `checked=` or `add_source=`.")
        folder.check(self._experiment)
        folder.spare([self.images, *self.added, *self.checked], True, bool(parent.record.attributes))
        # An end-to-end parent's backbone is in its folder, which the new run must not depend on.
        carried = with_weights or parent.record.end_to_end or (parent.path / run_files.CARRIED).is_dir()
        extractor = parent.extractor(self.options) if carried else None
        pair = self._pair()
        record = self._record(pair)
        with locked(folder.path):
            if folder.check(self._experiment, record.identity):
                log.info("%s already holds this very run.", folder.path)
            else:
                self._fit(pair, record, folder)
            if extractor:
                carry(folder.path / run_files.CARRIED, extractor)

    @cached_property
    def _experiment(self) -> Experiment:
        record = self.parent.record
        method = stored_method(record.method, self.method, self.parent.path)
        settings = method.Settings.build(record.method, method.Settings.past() | record.settings)
        return Experiment(record.method, method, settings, record.recipe, False, frozenset())

    @cached_property
    def _table(self) -> Columns:
        return Columns.read(self.parent.path, self.parent.record)

    @cached_property
    def _memory(self) -> Memory:
        return recall(self.parent, self._table, self.options, self._experiment.reads_middle)

    def _opened(self, listed: Sequence[ListedDomain]) -> list[OpenDomain]:
        like = str(self.parent.path), self.parent.provenance()
        opened = open_domains(listed, self.options, 1, like, self._experiment.reads_middle) if listed else []
        for domain in opened:
            assert domain.store is not None
            require_dimension(self.parent, domain.path, domain.store.dimension, sum(f for f, _ in self._memory.parts))
        return opened

    def _pair(self) -> DomainPair:
        parent, memory, root = self.parent, self._memory, self.options.root
        added = [find_domain(given, root) for given in self.added]
        new = [] if self.images is None else [find_domain(self.images, root, not self.unlabelled)]
        promised = parent.record.checked.precision if parent.record.checked and not new else None
        answers = CheckedFiles.read(self.checked, self.precision or promised, memory.kept_rows(parent.path))
        remembered = memory.source.as_domain(Path(parent.record.source.domains[0]), memory.parts, parent.provenance())
        source = select_source([remembered, *self._opened(added)], Split())
        own = select_target(self._opened(new)[0], None, self.unlabelled) if new else self._parents_target()
        target, ages = self._with_remembered(own, answers)
        pair, device = DomainPair(source, target, memory.table, answers, None, ages), self.options.torch_device
        return (
            with_words(pair, device, memory.vocabulary, self.options.carried)
            if self._experiment.settings.text
            else pair
        )

    def _parents_target(self) -> SelectedImages:
        target = own_target(self.parent, self._table, self._memory, self.options, self._experiment.reads_middle)
        return replace(target, labels=[""] * len(target)) if self.unlabelled else target

    def _with_remembered(self, own: SelectedImages, answers: CheckedFiles | None) -> tuple[SelectedImages, np.ndarray]:
        """The run's own target with the remembered images that it lacks, and each image's age."""
        memory, made = self._memory, self.parent.provenance()
        have, earlier = set(map(bytes, own.digests)), [memory.past]
        ages = [np.where(memory.latest, LATEST, OLDER)]
        given = [row for row in answers.rows if row.round >= 0] if answers else []
        if missing := answered_elsewhere(self.parent, self._table, given, have | set(map(bytes, memory.past.digests))):
            target = self._parents_target()
            rows = np.flatnonzero([bytes(digest) in missing for digest in target.digests])
            features = cached_features(target, 1, self.options.torch_device, self._experiment.reads_middle)
            earlier.append(Remembered.of(target, features, rows, [""] * len(rows)))
            ages.append(np.full(len(rows), LATEST))
        labels: list[str | None] = [None] * len(own.domains[0].index.paths)
        for row, label in zip(own.rows.tolist(), own.labels, strict=True):
            labels[row] = label
        domains = [own.domains[0], *(images.as_domain(self.parent.path, memory.parts, made) for images in earlier)]
        kept = ([None if bytes(digest) in have else "" for digest in images.digests] for images in earlier)
        target = SelectedImages.of(domains, [labels, *kept], by_label=False)
        age = np.full(len(target), OWN)
        for part, own_ages in enumerate(ages, 1):
            age[target.parts == part] = own_ages[target.rows[target.parts == part]]
        return target, age

    def _record(self, pair: DomainPair) -> RunRecord:
        before, made = self.parent.record, self.parent.provenance()
        record = opening_record(self._experiment, pair.without_remembered(), None, made, self.options.torch_device)
        folders = [*(before.source.folders or []), *(str(d.folder) for d in pair.source.domains[1:] if d.folder)]
        return replace(
            record,
            identity=files.fingerprint([before.identity, record.identity, pair.checked and pair.checked.checksum]),
            source=replace(record.source, root=before.source.root, folders=folders),
            target=before.target if self.images is None else record.target,
        )

    def _fit(self, pair: DomainPair, record: RunRecord, folder: RunFolder) -> None:
        experiment, before, device = self._experiment, self._memory, self.options.torch_device
        task = pair.cached_task(1, device, experiment.reads_middle)
        newest = task.own
        assert newest is not None
        # The parent has learnt from the audited images, which must be scored as if they had no label.
        if task.checked and self.images is not None and not task.checked.audited.any():
            task = replace(task, checked=replace(task.checked, earlier=self._parents_predictions(pair, task)))
        model, every = fit_model(experiment.head(device), task, Monitor())
        memory = Memory.take(pair, task, every, before.vocabulary, before.room)
        memory = replace(memory, store=before.store) if self.images is None else memory
        groups = earlier_groups(pair, every, before)
        changes = changes_since(self.parent.path, self._table, before, pair, model, every, groups, self.images is None)
        own, predictions = pair.without_remembered(), every.only(newest)
        task = replace(task, target=SomeFeatures(task.target, newest.nonzero()[:, 0]), checked=None, own=None)
        samples = Samples.take(own, task, model, predictions, memory)
        named = {
            note["group"]: GroupName(words=note["words"], guess=note["guess"])
            for note in self.parent.record.groups
            if note.get("words")
        }
        folder.start(record)
        self._hand_on_thumbnails(folder.path, samples)
        names = {group: named[was] for group, was in groups.items() if was in named}
        folder.finish(replace(record, changes=changes), own, model, predictions, samples, names)

    def _parents_predictions(self, pair: DomainPair, task: Task) -> Tensor | None:
        """None if there are new classes, of which the parent knows nothing."""
        if [*pair.classes, *pair.new_classes] != self._table.names:
            return None
        return self.parent.model(self.options, self.method).label(task.target).prediction

    def _hand_on_thumbnails(self, run: Path, samples: Samples) -> None:
        """So that the new run's pages have pictures of images that are no longer at hand."""
        kept = kept_thumbnails(self.parent.path / run_files.THUMBNAILS)
        wanted = [source_key(samples.nearest.picture(number)) for number in range(len(samples.nearest.files))]
        wanted += self._table.paths if self.images is None else []
        if handed := {name: kept[name] for name in wanted if name in kept}:
            files.write_json(run / run_files.THUMBNAILS, handed)
