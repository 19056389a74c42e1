"""The one place where a source and a target are paired, and the task that a method sees of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from ..heads.features import Features, Task
from ..heads.metrics import UNKNOWN
from .attribute_tables import AttributeTable
from .domains import ListedDomain, OpenDomain
from .names import Names
from .selection import SelectedImages, select_source, select_target, source_labels, target_labels
from .splits import Split


@dataclass(frozen=True)
class DomainPair:
    source: SelectedImages
    target: SelectedImages
    table: AttributeTable | None

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.source.labels))

    @cached_property
    def source_attributes(self) -> np.ndarray | None:
        return self.table.scaled(self.classes)[self.table.source_rows(self.classes)] if self.table else None

    @cached_property
    def labelled(self) -> np.ndarray:
        return np.array([bool(label) for label in self.target.labels])

    @cached_property
    def truth(self) -> np.ndarray:
        """Each target image's source class, matched by name, or -1. For scoring only."""
        names, number = Names(self.classes, "the source"), {name: place for place, name in enumerate(self.classes)}
        matched = {label: number.get(names.find(label) or "", UNKNOWN) for label in set(self.target.labels)}
        return np.array([matched[label] for label in self.target.labels])

    def task(self, features_of: Callable[[SelectedImages], Features]) -> Task:
        source, number = features_of(self.source), {name: place for place, name in enumerate(self.classes)}
        labels = torch.tensor([number[label] for label in self.source.labels], device=source.device)
        table = self.source_attributes
        attributes = None if table is None else torch.from_numpy(table).to(source.device)
        return Task(source, labels, len(self.classes), features_of(self.target), attributes)


@dataclass(frozen=True)
class PairingRules:
    """What the user asked of the two domains. Each method takes the sources, and last the target."""

    split: Split = field(default_factory=Split)
    unlabelled: bool = False
    table: AttributeTable | None = None

    def check(self, domains: Sequence[ListedDomain]) -> None:
        """Refuse now what `pair` would refuse after the slow extraction."""
        *sources, target = domains
        kept = source_labels([(domain.path, domain.labels) for domain in sources], self.split)
        target_labels(target.path, target.labels, self.split, self.unlabelled)
        if self.table:
            self.table.scaled(sorted({label for labels in kept for label in labels if label}))

    def pair(self, domains: Sequence[OpenDomain]) -> DomainPair:
        *sources, target = domains
        return DomainPair(
            select_source(sources, self.split), select_target(target, self.split, self.unlabelled), self.table
        )
