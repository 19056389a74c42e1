"""The one place where a source and a target are paired, and the task that a method sees of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from ..answers.lineage import Ancestor
from ..answers.reading import target_mark
from ..answers.rounds import add_files, add_source
from ..answers.spelling import spellings
from ..answers.table import RANDOM, Answer, Answers, require_audit
from ..domains.class_names import Names, near_twins
from ..extract.errors import InputError, silenced, some
from ..extract.images import ImageSet, digest_array
from ..heads.core.features import Checked, Features, Task
from ..heads.core.linear import place_in_class
from ..heads.core.metrics import UNKNOWN
from ..heads.core.words import Words
from .attribute_tables import AttributeTable
from .conditions import under_condition
from .features import features_of
from .selection import (
    refuse_same_files,
    select_source,
    select_target,
    shared_images_warning,
    target_labels,
    warn_of_left_out,
)
from .splits import Split

_ONE_HELD_OUT_IN = 5  # As in DomainBed (Gulrajani and Lopez-Paz, 2021).


@dataclass(frozen=True)
class Wording:
    words: Words
    vocabulary: list[str]
    checksum: str


@dataclass(frozen=True)
class DomainPair:
    """Both are in the order of their images' content. Target labels stop here, but for the `answers`."""

    source: ImageSet
    target: ImageSet
    table: AttributeTable | None = None
    earlier: Sequence[ImageSet] = ()  # In an update, the remembered images of earlier targets.
    answers: Answers = field(default_factory=Answers)
    precision: float | None = None
    notes: Sequence[str] = ()  # What is to be said of the answers.
    wording: Wording | None = None
    sampled_from: str = ""  # Where the target is a fair sample of a larger one, that one's mark.
    held_out: ImageSet | None = None  # Source images that nothing trains on, by which a sweep may choose a setting.

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.source.labels))

    @cached_property
    def new_classes(self) -> list[str]:
        return sorted(self.answers.classes() - set(self.classes))

    @cached_property
    def targets(self) -> ImageSet:
        """What the method is fitted on: the target, whose images keep their order, and the earlier images."""
        if not self.earlier:
            return self.target
        others = [images.only(np.flatnonzero(~images.among(self.target.digests))) for images in self.earlier]
        return ImageSet.join([self.target, *others]).by_content()

    @cached_property
    def mark(self) -> str:
        """What audits of this target are known by."""
        return self.sampled_from or target_mark(self.target.digests)

    def with_answers(self, answers: Answers, precision: float | None) -> "DomainPair":
        """What takes long for many images is not worked out again."""
        pair = replace(self, answers=answers, precision=precision)
        vars(pair).update(targets=self.targets, mark=self.mark)
        return pair

    @cached_property
    def audit(self) -> tuple[set[bytes], bool]:
        """Its images, and whether it was drawn from this target."""
        return self.answers.audit(self.mark if self.answers else "", self.precision)

    @cached_property
    def checked(self) -> Checked | None:
        classes = [*self.classes, *self.new_classes]
        return self.answers.for_head(self.targets.digests, classes, self.audit[0], self.precision)

    @cached_property
    def answered(self) -> np.ndarray:
        return self.target.among(digest_array(self.answers.by_digest))

    @cached_property
    def labelled(self) -> np.ndarray:
        """The target's images that are scored: those with a label that the user did not hand over."""
        return np.array([bool(label) for label in self.target.labels]) & ~self.answered

    @property
    def has_middle(self) -> bool:
        return self.source.middle > 0 and self.targets.middle > 0

    @cached_property
    def source_attributes(self) -> np.ndarray | None:
        return self.table.scaled(self.classes)[self.table.source_rows(self.classes)] if self.table else None

    @cached_property
    def truth(self) -> np.ndarray:
        """Each target image's source class, or -1. For scoring only."""
        number = {name: place for place, name in enumerate(self.classes)}
        return np.array([number.get(self._matches[0].get(label, ""), UNKNOWN) for label in self.target.labels])

    @cached_property
    def right_answers(self) -> np.ndarray:
        """As `truth`, with the classes that answers brought."""
        new = Names(self.new_classes, "the answers")
        found = {label: name for label in set(self.target.labels) if (name := new.find(label))}
        number = {label: len(self.classes) + self.new_classes.index(name) for label, name in found.items()}
        return np.where(self.truth == UNKNOWN, [number.get(label, UNKNOWN) for label in self.target.labels], self.truth)

    @cached_property
    def _matches(self) -> tuple[dict[str, str], bool]:
        """The source class of each target label that has one, and whether they were matched by number.

        That is for two numbered lists whose numbers match most classes, and contradict no name that does match.
        """
        names = Names(self.classes, "the source")
        labels = set(self.target.labels) - {""}
        by_name = {label: name for label in labels if (name := names.find(label))}
        numbered = {number: name for name, number in self.source.origin.numbers.items() if name in self.classes}
        theirs = self.target.origin.numbers
        by_number = {label: numbered[theirs[label]] for label in labels if theirs.get(label) in numbered}
        real_names = {label: name for label, name in by_name.items() if theirs.get(label) != label}
        if len(by_number) > 2 * len(by_name) and real_names.items() <= by_number.items():
            return by_number, True
        return by_name, False

    @cached_property
    def warnings(self) -> list[str]:
        """What is odd about the two domains, whatever the method."""
        warnings = [*shared_images_warning(self.source, self.target, self.answered), *self.notes]
        if 0 < self.labelled.sum() < (~self.answered).sum():
            warnings.append(
                f"The scores rest on {self.labelled.sum()} labelled images of the target's {len(self.target)}."
            )
        matches, by_number = self._matches
        if by_number:
            warnings.append(
                "The two lists' classes have different names, so they are matched by number for the scores."
            )
        classes = set(self.classes)
        twins = near_twins(classes | set(self.target.labels) - matches.keys())
        if pairs := [f"'{first}' and '{second}'" for first, second in twins if {first, second} & classes]:
            warnings.append(f"These count as different classes: {some(pairs)}. If they are one, give them one name.")
        return warnings

    def under(self, condition: str, draw: int) -> "DomainPair":
        """The target's labels choose its images here, as they do for any split."""
        if not self.labelled.all() or not 2 <= len(set(self.truth) - {UNKNOWN}) < len(set(self.truth)):
            raise InputError(
                f"'{condition}' needs a labelled target with two shared classes and a new one, as in OPDA."
            )
        spelt = np.array([self._matches[0].get(label, f"\n{label}") for label in self.target.labels])
        kept, labels, rows = under_condition(condition, np.array(self.source.labels), spelt, draw)
        order = np.argsort(labels, kind="stable")
        source = replace(self.source.only(kept[order]), labels=labels[order].tolist())
        return replace(self, source=source, target=self.target.only(rows))

    def holding_out(self) -> "DomainPair":
        """Without a fifth of each source class. A class of one image keeps it."""
        numbers = np.unique(self.source.labels, return_inverse=True)[1]
        held = place_in_class(torch.from_numpy(numbers)).numpy() % _ONE_HELD_OUT_IN == 1
        if not held.any():
            raise InputError("No class of the source has an image to spare. Choose a selection that holds none out.")
        kept, held_out = (self.source.only(np.flatnonzero(part)) for part in (~held, held))
        return replace(self, source=kept, held_out=held_out)

    def cached_task(self, views: int | None, device: torch.device, middle: bool = False) -> Task:
        return self.task(lambda images: features_of(images, views, device, middle and self.has_middle))

    def task(self, features: Callable[[ImageSet], Features]) -> Task:
        source = features(self.source)
        device = source.device
        number = {name: place for place, name in enumerate(self.classes)}
        return Task(
            source=source,
            labels=torch.tensor([number[label] for label in self.source.labels], device=device),
            classes=len(self.classes),
            target=features(self.targets),
            attributes=None if self.source_attributes is None else torch.from_numpy(self.source_attributes).to(device),
            checked=self.checked and self.checked.to(device),
            words=self.wording.words if self.wording else None,
            latest=torch.from_numpy(self.targets.origin_of == 0).to(device) if self.earlier else None,
        )


@dataclass(frozen=True)
class PairingRules:
    """What the user asked of the two domains. Each method takes the sources, and last the target."""

    split: Split = field(default_factory=Split)
    unlabelled: bool = False
    table: AttributeTable | None = None
    vocabulary: list[str] | None = None
    files: Sequence[Sequence[Answer]] = ()  # The rows of each checked file.
    notes: Sequence[str] = ()  # What is to be said of those files.
    precision: float | None = None
    hold_out: bool = False
    # What an update takes from its parent.
    answers: Answers = field(default_factory=Answers)
    earlier: Sequence[ImageSet] = ()
    lineage: Sequence[Ancestor] = ()

    def check(self, listed: Sequence[ImageSet]) -> None:
        """Refuse now what `pair` would refuse after the slow extraction."""
        *sources, target = listed
        refuse_same_files(sources[0], target)
        with silenced():  # `pair` says it.
            source = select_source(sources, self.split)
        target_labels(target.origin.path, target.labels, self.split, self.unlabelled)
        classes = sorted(set(source.labels))
        if self.table and self.table.classes:
            self.table.scaled(classes)
        rows = [row for rows in self.files for row in rows if row.label]
        drawn = {row.digest or row.path for row in [*rows, *self.answers] if row.sample == RANDOM or row.audit}
        require_audit(len(drawn), self.precision)
        if self.earlier or any(row.digest for row in rows):  # Their images are only known once the files are read.
            spellings([row for row in rows if not row.path.startswith("# ")], classes, self.answers.classes())
        elif rows:
            numbers = np.arange(len(target), dtype=np.int64).repeat(2).view(np.uint8)  # They stand in for the digests.
            add_files(Answers(), self.files, source, replace(target, digests=numbers.reshape(len(target), -1)))

    def pair(self, sets: Sequence[ImageSet]) -> DomainPair:
        *sources, target = sets
        warn_of_left_out(sources[0], target, self.split, self.unlabelled)
        source = select_source(sources, self.split)
        pair = DomainPair(source, select_target(target, self.split, self.unlabelled), self.table, self.earlier)
        if self.split.condition:
            pair = pair.under(self.split.condition, self.split.draw)
        if self.hold_out:
            pair = pair.holding_out()
        answers, notes = add_files(self.answers, self.files, pair.source, pair.targets, self.lineage)
        answers = add_source(answers, pair.source, pair.targets)
        return replace(pair, answers=answers, precision=self.precision, notes=[*self.notes, *notes])
