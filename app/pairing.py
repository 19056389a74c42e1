"""A source and a target, chosen and ordered, and the task that a method sees of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from .attribute_tables import AttributeTable
from .heads.features import Features, Task
from .heads.metrics import UNKNOWN
from .names import Names
from .selection import Selection


@dataclass(frozen=True)
class Pairing:
    source: Selection
    target: Selection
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

    def task(self, features_of: Callable[[Selection], Features]) -> Task:
        source, number = features_of(self.source), {name: place for place, name in enumerate(self.classes)}
        labels = torch.tensor([number[label] for label in self.source.labels], device=source.device)
        table = self.source_attributes
        attributes = None if table is None else torch.from_numpy(table).to(source.device)
        return Task(source, labels, len(self.classes), features_of(self.target), attributes)
