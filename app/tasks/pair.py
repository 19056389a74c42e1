"""The one place where a source and a target are paired, and the task that a method sees of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from ..answers.finding import OWN, ImageFinder
from ..answers.table import CheckedFiles, CheckedImages
from ..domains.class_names import Names, near_twins
from ..domains.opening import ListedDomain, OpenDomain
from ..extract.errors import InputError, some
from ..heads.core.features import UNCHECKED, Features, Task
from ..heads.core.metrics import UNKNOWN
from ..heads.core.words import Words
from .attribute_tables import AttributeTable
from .conditions import under_condition
from .features import cached_features
from .overlap import refuse_same_files, shared_images_warning
from .selection import SelectedImages, select_source, select_target, source_labels, target_labels
from .splits import Split


@dataclass(frozen=True)
class Wording:
    words: Words
    vocabulary: list[str]
    checksum: str


@dataclass(frozen=True)
class DomainPair:
    source: SelectedImages
    target: SelectedImages
    table: AttributeTable | None
    checked_files: CheckedFiles | None = None
    wording: Wording | None = None
    ages: np.ndarray | None = None  # In an update, which of the target's images are OWN, and which are remembered.

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.source.labels))

    @cached_property
    def checked(self) -> CheckedImages | None:
        if not self.checked_files:
            return None
        target, own = (
            self.target,
            {label for label, part in zip(self.source.labels, self.source.parts, strict=True) if not part},
        )
        finder = ImageFinder(target.paths, target.domains[0].root, target.digests, self.ages)
        return self.checked_files.match(finder, self.classes, [name for name in self.classes if name not in own])

    def without_remembered(self) -> "DomainPair":
        """The pair as a run reports it. Its `checked` serves only to say which images have a label."""
        if self.ages is None:
            return self
        own = np.flatnonzero(self.ages == OWN)
        target = replace(self.target.only(own), domains=self.target.domains[:1])
        pair = replace(self, target=target, ages=None)
        vars(pair)["checked"] = self.checked and replace(self.checked, labels=self.checked.labels[own])
        return pair

    @property
    def new_classes(self) -> list[str]:
        return self.checked.new_classes if self.checked else []

    @property
    def has_middle(self) -> bool:
        return self.source.middle > 0 and self.target.middle > 0

    def cached_task(self, views: int | None, device: torch.device, middle: bool = False) -> Task:
        return self.task(lambda images: cached_features(images, views, device, middle and self.has_middle))

    @cached_property
    def source_attributes(self) -> np.ndarray | None:
        return self.table.scaled(self.classes)[self.table.source_rows(self.classes)] if self.table else None

    @cached_property
    def labelled(self) -> np.ndarray:
        """The images that are scored: those with a label that the user did not hand over."""
        labelled = np.array([bool(label) for label in self.target.labels])
        return labelled & (self.checked.labels == UNCHECKED) if self.checked else labelled

    @cached_property
    def truth(self) -> np.ndarray:
        """Each target image's source class, or -1. For scoring only."""
        number = {name: place for place, name in enumerate(self.classes)}
        return np.array([number.get(self._matches[0].get(label, ""), UNKNOWN) for label in self.target.labels])

    @cached_property
    def _matches(self) -> tuple[dict[str, str], bool]:
        """The source class of each target label that has one, and whether they were matched by number.

        That is for two numbered lists whose numbers match most classes, and contradict no name that does match.
        """
        names, labels = Names(self.classes, "the source"), set(self.target.labels) - {""}
        by_name = {label: name for label in labels if (name := names.find(label))}
        numbered = {number: name for name, number in self.source.domains[0].numbers.items() if name in self.classes}
        theirs = self.target.domains[0].numbers
        by_number = {label: numbered[theirs[label]] for label in labels if theirs.get(label) in numbered}
        real_names = {label: name for label, name in by_name.items() if theirs.get(label) != label}
        if len(by_number) > 2 * len(by_name) and real_names.items() <= by_number.items():
            return by_number, True
        return by_name, False

    @cached_property
    def warnings(self) -> list[str]:
        """What is odd about the two domains, whatever the method."""
        found = shared_images_warning(self.source, self.target)
        matches, by_number = self._matches
        found += self.checked_files.warnings if self.checked_files else []
        found += self.checked.warnings if self.checked else []
        unchecked = int((self.checked.labels == UNCHECKED).sum()) if self.checked else len(self.target)
        if 0 < self.labelled.sum() < unchecked:
            found.append(
                f"The scores rest on {self.labelled.sum()} labelled images of the target's {len(self.target)}."
            )
        if by_number:
            found.append("The two lists' classes have different names, so they are matched by number for the scores.")
        classes = set(self.classes)
        twins = near_twins(classes | set(self.target.labels) - matches.keys())
        if pairs := [f"'{first}' and '{second}'" for first, second in twins if {first, second} & classes]:
            found.append(f"These count as different classes: {some(pairs)}. If they are one, give them one name.")
        return found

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

    def task(self, features_of: Callable[[SelectedImages], Features]) -> Task:
        source, number = features_of(self.source), {name: place for place, name in enumerate(self.classes)}
        labels = torch.tensor([number[label] for label in self.source.labels], device=source.device)
        table = self.source_attributes
        attributes = None if table is None else torch.from_numpy(table).to(source.device)
        checked = self.checked.for_head(len(self.classes), source.device) if self.checked else None
        words = self.wording.words if self.wording else None
        own = None if self.ages is None else torch.from_numpy(self.ages == OWN).to(source.device)
        return Task(source, labels, len(self.classes), features_of(self.target), attributes, checked, words, own)


@dataclass(frozen=True)
class PairingRules:
    """What the user asked of the two domains. Each method takes the sources, and last the target."""

    split: Split = field(default_factory=Split)
    unlabelled: bool = False
    table: AttributeTable | None = None
    checked: CheckedFiles | None = None
    vocabulary: list[str] | None = None

    def check(self, domains: Sequence[ListedDomain]) -> None:
        """Refuse now what `pair` would refuse after the slow extraction."""
        *sources, target = domains
        refuse_same_files(sources[0], target)
        kept = source_labels([(domain.path, domain.labels) for domain in sources], self.split)
        target_labels(target.path, target.labels, self.split, self.unlabelled)
        classes = sorted({label for labels in kept for label in labels if label})
        if self.table and self.table.classes:
            self.table.scaled(classes)
        if self.checked:
            self.checked.match(ImageFinder(target.paths, target.root), classes)

    def pair(self, domains: Sequence[OpenDomain]) -> DomainPair:
        *sources, target = domains
        selected = select_source(sources, self.split), select_target(target, self.split, self.unlabelled)
        pair = DomainPair(*selected, self.table, self.checked)
        return pair.under(self.split.condition, self.split.draw) if self.split.condition else pair
