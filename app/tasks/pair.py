"""The one place where a source and a target are paired, and the task that a method sees of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from ..answers.lineage import Ancestor
from ..answers.reading import id_of_target
from ..answers.rounds import add_files, add_source
from ..answers.spelling import spellings
from ..answers.table import RANDOM, Answer, Answers, Audit, require_audit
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
from .overlap import refuse_same_files, shared_images_warning
from .selection import select_source, select_target, target_labels, warn_of_left_out
from .splits import Split

_ONE_HELD_OUT_IN = 5  # As in DomainBed (Gulrajani and Lopez-Paz, 2021).


@dataclass(frozen=True)
class Wording:
    """The embedded text of a pair of domains."""

    words: Words
    vocabulary: list[str]  # The names behind the rows of `words.vocabulary`.
    checksum: str  # The fingerprint of all the prompts.


class _LabelMatch(NamedTuple):
    class_of: dict[str, str]  # The source class of each target label that has one.
    by_number: bool  # Whether the lists' class numbers matched them, and not their names.


@dataclass(frozen=True)
class DomainPair:
    """A source and a target, each in the order of its images' content.

    The target's labels go no further than this, and serve only the scores. A method sees only the `answers`.
    """

    source: ImageSet
    target: ImageSet
    table: AttributeTable | None = None
    earlier: Sequence[ImageSet] = ()  # In an update, the remembered images of earlier targets.
    answers: Answers = field(default_factory=Answers)
    precision: float | None = None  # The share of the sure predictions that must be right.
    notes: Sequence[str] = ()  # Warnings about the answers.
    wording: Wording | None = None
    sampled_from: str = ""  # Where the target is a fair sample of a larger one, that one's `target_id`.
    held_out: ImageSet | None = None  # Source images that nothing trains on, by which a sweep may choose a setting.

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.source.labels))

    @cached_property
    def new_classes(self) -> list[str]:
        """The classes that answers name and the source lacks."""
        return sorted(self.answers.classes() - set(self.classes))

    @cached_property
    def targets(self) -> ImageSet:
        """What the method is fitted on: the target, whose images keep their order, and the earlier images."""
        if not self.earlier:
            return self.target
        others = []
        for images in self.earlier:
            in_target = images.among(self.target.digests)
            others.append(images.only(np.flatnonzero(~in_target)))
        return ImageSet.join([self.target, *others]).by_content()

    @cached_property
    def target_id(self) -> str:
        """A fingerprint of the target's images, by which an audit says which target it was drawn from."""
        return self.sampled_from or id_of_target(self.target.digests)

    def with_answers(self, answers: Answers, precision: float | None) -> "DomainPair":
        pair = replace(self, answers=answers, precision=precision)
        # These cached properties are slow for many images, and do not depend on the answers.
        vars(pair).update(targets=self.targets, target_id=self.target_id)
        return pair

    @cached_property
    def audit(self) -> Audit:
        return self.answers.audit(self.target_id if self.answers else "", self.precision)

    @cached_property
    def checked(self) -> Checked | None:
        """The answers as a model learns from them, for the images of `targets`."""
        classes = [*self.classes, *self.new_classes]
        return self.answers.for_head(self.targets.digests, classes, self.audit.digests, self.precision)

    @cached_property
    def answered(self) -> np.ndarray:
        """Whether each target image has an answer."""
        return self.target.among(digest_array(self.answers.by_digest))

    @cached_property
    def labelled(self) -> np.ndarray:
        """Whether each target image is scored, which takes a label and no answer."""
        has_label = np.array([bool(label) for label in self.target.labels])
        return has_label & ~self.answered

    @property
    def has_middle(self) -> bool:
        """Whether both domains have features of the backbone's middle layer."""
        return self.source.middle > 0 and self.targets.middle > 0

    @cached_property
    def source_attributes(self) -> np.ndarray | None:
        """(classes, attributes) from 0 to 1, if there is a table."""
        if not self.table:
            return None
        rows = self.table.source_rows(self.classes)
        return self.table.scaled(self.classes)[rows]

    @cached_property
    def truth(self) -> np.ndarray:
        """The number of each target image's source class, or UNKNOWN. It is for scoring only."""
        number_of_class = _numbered(self.classes)
        number_of_label = {label: number_of_class[name] for label, name in self._label_match.class_of.items()}
        return np.array([number_of_label.get(label, UNKNOWN) for label in self.target.labels])

    @cached_property
    def right_answers(self) -> np.ndarray:
        """The `truth`, in which the classes that answers brought have numbers too, after the source's."""
        new_names = Names(self.new_classes, "the answers")
        number_of_label = {}
        for label in set(self.target.labels):
            if name := new_names.find(label):
                number_of_label[label] = len(self.classes) + self.new_classes.index(name)
        among_new = [number_of_label.get(label, UNKNOWN) for label in self.target.labels]
        return np.where(self.truth == UNKNOWN, among_new, self.truth)

    @cached_property
    def _label_match(self) -> _LabelMatch:
        """Labels match classes by name, unless two lists' numbers match far more of them and contradict no name."""
        labels = set(self.target.labels) - {""}
        source_names = Names(self.classes, "the source")
        source_numbers = self.source.origin.numbers
        target_numbers = self.target.origin.numbers
        class_of_number = {number: name for name, number in source_numbers.items() if name in self.classes}

        by_name = {}
        by_number = {}
        for label in labels:
            if name := source_names.find(label):
                by_name[label] = name
            if target_numbers.get(label) in class_of_number:
                by_number[label] = class_of_number[target_numbers[label]]

        # A label that is only its own number says nothing against the numbers.
        by_real_name = {label: name for label, name in by_name.items() if target_numbers.get(label) != label}
        names_agree = by_real_name.items() <= by_number.items()
        if len(by_number) > 2 * len(by_name) and names_agree:
            return _LabelMatch(by_number, by_number=True)
        return _LabelMatch(by_name, by_number=False)

    @cached_property
    def warnings(self) -> list[str]:
        """What is odd about the two domains, whatever the method."""
        warnings = []
        if overlap := shared_images_warning(self.source, self.target, self.answered):
            warnings.append(overlap)
        warnings += self.notes
        labelled = self.labelled.sum()
        if 0 < labelled < (~self.answered).sum():
            warnings.append(f"The scores rest on {labelled} labelled images of the target's {len(self.target)}.")
        if self._label_match.by_number:
            warnings.append(
                "The two lists' classes have different names, so they are matched by number for the scores."
            )
        classes = set(self.classes)
        unmatched = set(self.target.labels) - self._label_match.class_of.keys()
        twins = near_twins(classes | unmatched)
        if pairs := [f"'{first}' and '{second}'" for first, second in twins if {first, second} & classes]:
            warnings.append(f"These count as different classes: {some(pairs)}. If they are one, give them one name.")
        return warnings

    def under(self, condition: str, draw: int) -> "DomainPair":
        """The pair under a field condition. The target's labels choose its images here, as they do for any split."""
        shared_classes = set(self.truth) - {UNKNOWN}
        if not self.labelled.all() or len(shared_classes) < 2 or UNKNOWN not in self.truth:
            raise InputError(
                f"'{condition}' needs a labelled target with two shared classes and a new one, as in OPDA."
            )
        class_of = self._label_match.class_of
        # The line break keeps a new class apart from a source class of its name, where labels match by number.
        target_classes = np.array([class_of.get(label, f"\n{label}") for label in self.target.labels])
        drawn = under_condition(condition, np.array(self.source.labels), target_classes, draw)

        by_class = np.argsort(drawn.source_labels, kind="stable")
        source = self.source.only(drawn.source_rows[by_class])
        source = replace(source, labels=drawn.source_labels[by_class].tolist())
        return replace(self, source=source, target=self.target.only(drawn.target_rows))

    def holding_out(self) -> "DomainPair":
        """The pair with a fifth of each source class `held_out`. A class of one image keeps it."""
        _, labels = np.unique(self.source.labels, return_inverse=True)
        places = place_in_class(torch.from_numpy(labels)).numpy()
        is_held_out = places % _ONE_HELD_OUT_IN == 1
        if not is_held_out.any():
            raise InputError("No class of the source has an image to spare. Choose a selection that holds none out.")
        kept = self.source.only(np.flatnonzero(~is_held_out))
        held_out = self.source.only(np.flatnonzero(is_held_out))
        return replace(self, source=kept, held_out=held_out)

    def cached_task(self, views: int | None, device: torch.device, middle: bool = False) -> Task:
        """The task on the stored features of a frozen backbone."""
        return self.task(lambda images: features_of(images, views, device, middle and self.has_middle))

    def task(self, features: Callable[[ImageSet], Features]) -> Task:
        """What a method sees of the pair, with the `features` of each domain."""
        source = features(self.source)
        target = features(self.targets)
        device = source.device
        number_of_class = _numbered(self.classes)
        labels = [number_of_class[label] for label in self.source.labels]
        attributes = self.source_attributes
        return Task(
            source=source,
            labels=torch.tensor(labels, device=device),
            classes=len(self.classes),
            target=target,
            attributes=None if attributes is None else torch.from_numpy(attributes).to(device),
            checked=self.checked.to(device) if self.checked else None,
            words=self.wording.words if self.wording else None,
            latest=torch.from_numpy(self.targets.origin_of == 0).to(device) if self.earlier else None,
        )


def _numbered(classes: Sequence[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(classes)}


@dataclass(frozen=True)
class PairingRules:
    """What the user asked of the two domains. `check` and `pair` take the sources, and last the target."""

    split: Split = field(default_factory=Split)
    unlabelled: bool = False
    table: AttributeTable | None = None
    vocabulary: list[str] | None = None
    files: Sequence[Sequence[Answer]] = ()  # The rows of each checked file.
    notes: Sequence[str] = ()  # Warnings about those files.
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
        with silenced():  # `pair` gives the same warnings later.
            source = select_source(sources, self.split)
        target_labels(target.origin.path, target.labels, self.split, self.unlabelled)
        classes = sorted(set(source.labels))
        if self.table and self.table.classes:
            self.table.scaled(classes)
        self._check_answers(source, target, classes)

    def _check_answers(self, source: ImageSet, target: ImageSet, classes: list[str]) -> None:
        rows = [row for row in chain.from_iterable(self.files) if row.label]
        audited = {row.digest or row.path for row in [*rows, *self.answers] if row.sample == RANDOM or row.audit}
        require_audit(len(audited), self.precision)

        needs_digests = self.earlier or any(row.digest for row in rows)
        if needs_digests:  # Those come with the extraction, so only the labels can be checked now.
            uncommented = [row for row in rows if not row.path.startswith("# ")]
            spellings(uncommented, classes, self.answers.classes())
        elif rows:
            add_files(Answers(), self.files, source, _with_numbers_as_digests(target))

    def pair(self, sets: Sequence[ImageSet]) -> DomainPair:
        *sources, target = sets
        warn_of_left_out(sources[0], target, self.split, self.unlabelled)
        source = select_source(sources, self.split)
        target = select_target(target, self.split, self.unlabelled)
        pair = DomainPair(source, target, self.table, self.earlier)
        if self.split.condition:
            pair = pair.under(self.split.condition, self.split.draw)
        if self.hold_out:
            pair = pair.holding_out()

        answers, notes = add_files(self.answers, self.files, pair.source, pair.targets, self.lineage)
        answers = add_source(answers, pair.source, pair.targets)
        return replace(pair, answers=answers, precision=self.precision, notes=[*self.notes, *notes])


def _with_numbers_as_digests(images: ImageSet) -> ImageSet:
    """Tell images apart before their files are read. Each one's number, twice over, fills the 16 bytes of a digest."""
    numbers = np.arange(len(images), dtype=np.int64).repeat(2)
    return replace(images, digests=numbers.view(np.uint8).reshape(len(images), -1))
