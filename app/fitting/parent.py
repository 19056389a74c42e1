"""What an update takes from the run that it goes on from. The parent is only read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PureWindowsPath

import numpy as np

from ..answers.lineage import Ancestor
from ..answers.table import Answer
from ..backbones.options import ImageOptions
from ..domains.cache import cached_stores
from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError, counted, log
from ..extract.extraction.reuse import holds_any
from ..extract.images import ImageSet, digest_array, starts_of
from ..extract.inputs.label_choice import LabelChoice
from ..extract.stores.store import Store
from ..pages.thumbnails import source_key
from ..runs import integrity
from ..runs.memory import Memory, held_features
from ..runs.record import GroupName, RunRecord
from ..runs.reopening import reopen, same_images
from ..runs.stored import Method, StoredRun
from ..system import files, run_files
from ..tasks.pair import DomainPair, PairingRules
from .identity import folders_of
from .renaming import Renaming


@dataclass(frozen=True)
class Parent:
    """The run that an update goes on from. Without `new_images`, the update keeps the parent's own target."""

    run: StoredRun
    options: ImageOptions
    method: Method
    new_images: bool
    renamed: Renaming = field(default_factory=lambda: Renaming({}))

    def renaming(self, renamed: Renaming) -> "Parent":
        """The parent with other names for its classes. What has been read of its run is not read again."""
        parent = replace(self, renamed=renamed)
        vars(parent).update(memory=self.memory, lineage=self.lineage, edits=self.edits)
        return parent

    @cached_property
    def memory(self) -> Memory:
        return self.run.memory(self.options)

    @cached_property
    def lineage(self) -> list[Ancestor]:
        return self.run.lineage()

    @cached_property
    def edits(self) -> list[Answer]:
        """The predictions that a person has corrected in its predictions.csv, as the rows of a checked file."""
        table = self.run.table
        rows = self.run.edited_rows()
        if not rows:
            return []
        log.info("Taking the %s in %s as answers.", counted(len(rows), "edited prediction"), self.run.path)
        images = self.run.images([table.paths[row] for row in rows])
        names = [*table.names, UNKNOWN_NAME]
        file = self.run.path / run_files.PREDICTIONS
        answers = []
        for row, path, digest in zip(rows, images.paths, images.digests, strict=True):
            label = names[table.prediction[row]]
            known_as = bytes(digest) if digest.any() else b""
            answers.append(Answer(label=label, path=path, digest=known_as, where=f"{file}, {path}"))
        return answers

    def rules(self, files: Sequence[Sequence[Answer]] = (), notes: Sequence[str] = ()) -> PairingRules:
        """The pairing rules of an update with these checked `files`."""
        checked = self.run.record.checked
        precision = None
        if checked and not self.new_images and any(answer.audit for answer in self.run.answers):
            precision = checked.precision  # The promise holds for as long as the target stays.
        if self.edits:
            edits = [replace(row, label=self.renamed(row.label)) for row in self.edits]
            files = [edits, *files]
        labelled = [row for row in chain(*files) if row.label]
        return PairingRules(
            table=self.renamed.table(self.memory.table, self.run.record.classes),
            vocabulary=self.memory.vocabulary,
            files=files,
            notes=notes,
            precision=precision,
            answers=self.renamed.answers(self.run.answers),
            earlier=self.earlier_images(labelled),
            lineage=self.lineage,
        )

    def source(self) -> ImageSet:
        source = self.renamed.images(self.memory.source)
        return replace(source, origins=[replace(source.origin, path=self.run.path)])

    def target(self) -> ImageSet:
        """Its target's features: from its memory if that has them all, or else from the cache or from its images."""
        table = self.run.table
        past = self.memory.past
        wanted = self.run.images(table.paths).relabelled(table.true_labels())
        if wanted.among(past.digests).all():
            rows = integrity.places_of(starts_of(wanted.digests), starts_of(past.digests))
            features = held_features(past)[rows, None]
            origin = replace(past.origin, path=wanted.origin.path, root=wanted.origin.root, held={1: features})
            return ImageSet.of(origin, wanted.paths, wanted.labels, wanted.digests)
        for at_hand in self._holders(wanted.digests, self.lineage[-1]):
            if images := same_images(at_hand, wanted):
                return replace(images, origins=[replace(images.origin, root=wanted.origin.root)])
        raise InputError(
            f"{wanted.origin.path} no longer holds the images of {self.run.path}. Give it as the new images."
        )

    def earlier_images(self, rows: Sequence[Answer]) -> list[ImageSet]:
        """The remembered images of its target, any others that the `rows` are about, and last the older ones."""
        past = self.memory.past
        sets = [past.only(np.flatnonzero(self.memory.latest))]
        for ancestor, digests in self._asked_about(rows):
            missing = set(digests)
            for images in (past, *sets):
                missing -= set(map(bytes, images.digests))
            if missing:
                sets += self._fetched(missing, ancestor)
        return [*sets, past.only(np.flatnonzero(~self.memory.latest))]

    def _asked_about(self, rows: Sequence[Answer]) -> Iterator[tuple[Ancestor, set[bytes]]]:
        """For each earlier target, its images that the rows may be about. A typed path can only be of the parent's."""
        *older, itself = self.lineage
        for ancestor in older:
            yield ancestor, {row.digest for row in rows if row.digest and row.asked_target == ancestor.mark}
        if rows and self.new_images:
            target = self.run.images(self.run.table.paths)
            typed_names = {PureWindowsPath(row.path).name.casefold() for row in rows if not row.digest}
            by_name = np.array([path.rpartition("/")[2].casefold() in typed_names for path in target.paths])
            by_content = target.among(digest_array(row.digest for row in rows))
            yield itself, {bytes(digest) for digest in target.digests[by_name | by_content] if digest.any()}

    def _fetched(self, digests: set[bytes], ancestor: Ancestor) -> Iterator[ImageSet]:
        """As many of these images of the ancestor's target as can still be had, without labels."""
        with suppress(InputError):
            for images in self._holders(digest_array(digests), ancestor):
                images = images.only(np.flatnonzero(images.among(digest_array(digests))))
                yield images.relabelled([""] * len(images))
                digests = digests - set(map(bytes, images.digests))
                if not digests:
                    return

    def _holders(self, digests: np.ndarray, ancestor: Ancestor) -> Iterator[ImageSet]:
        """The cache's stores that have any of these images, and last the ancestor's target itself."""
        like = self.source().origin
        if like.provenance:
            for path in cached_stores(like.provenance):
                with suppress(InputError, OSError):
                    store = Store(path).require_finished()
                    alike = like.provenance.same_features(store.provenance) and store.middle >= like.middle
                    if alike and holds_any(store, digests):
                        yield ImageSet.of_store(store)
        yield reopen(ancestor.places, ancestor.root, like, self.options, LabelChoice("none"))

    def continued_by(self, record: RunRecord, pair: DomainPair) -> RunRecord:
        """The update's record, which names the parent's source, and not the memory that stood in for that."""
        before = self.run.record
        source = replace(
            record.source,
            domains=[before.source.domains[0], *record.source.domains[1:]],
            absolute=[before.source.absolute[0], *record.source.absolute[1:]],
            root=before.source.root,
            folders=[*before.source.folders, *folders_of(pair.source.origins[1:])],
        )
        answers = sorted((answer.digest.hex(), answer.label) for answer in pair.answers)
        return replace(
            record,
            identity=files.fingerprint([before.identity, record.identity, answers]),
            source=source,
            target=record.target if self.new_images else before.target,
            lineage=self.lineage,
        )

    def group_names(self, pair: DomainPair, groups: np.ndarray) -> dict[int, GroupName]:
        """A group keeps the name of the parent's group that it goes on from."""
        notes = {note["group"]: note for note in self.run.record.groups if note["words"]}
        return {group: notes[was] for group, was in self.groups_then(pair, groups).items() if was in notes}

    def groups_then(self, pair: DomainPair, groups: np.ndarray) -> dict[int, int]:
        """For each group, the parent's group that it goes on from, if any.

        Of the remembered images, the two share at least half of its own, and more of the parent's than any other does.
        """
        past = self.memory.past
        group_then = dict(zip(map(bytes, past.digests), self.memory.groups.tolist(), strict=True))
        rows = np.flatnonzero(pair.targets.among(past.digests)).tolist()
        shared = Counter[tuple[int, int]]()
        for row in rows:
            shared[int(groups[row]), group_then[bytes(pair.targets.digests[row])]] += 1
        successors: dict[int, int] = {}
        for (now, then), _ in shared.most_common():
            successors.setdefault(then, now)

        sizes = np.bincount(groups[rows])
        predecessors = {}
        for then, now in successors.items():
            if then and now and 2 * shared[now, then] >= sizes[now]:
                predecessors[now] = then
        return predecessors

    def hand_on_thumbnails(self, run: Path, memory: Memory) -> None:
        """Copy thumbnails to the new `run`, so that its pages can show images that are no longer at hand."""
        kept = self.run.thumbnails()
        wanted = list(map(source_key, [*memory.source.pictures(), *self.memory.past.pictures()]))
        pictured = [path for path in self.run.table.paths if path in kept]
        if self.new_images:  # They are no longer of the target, so they are known by their content.
            keys = map(source_key, self.run.images(pictured).pictures())
            kept = kept | {key: kept[path] for key, path in zip(keys, pictured, strict=True)}
        else:
            wanted += pictured
        handed = {name: kept[name] for name in wanted if name in kept}
        if handed:
            files.write_json(run / run_files.THUMBNAILS, handed)
