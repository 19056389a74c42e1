"""Tasks under the field conditions, cut from features in memory."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unida.heads.core.features import ArrayFeatures, Features, Parts, Task
from unida.heads.core.metrics import UNKNOWN
from unida.heads.core.words import Words
from unida.tasks.conditions import under_condition
from unida.tasks.pair import DomainPair


@dataclass(frozen=True)
class Labelled:
    """A domain's (images, views, dimension) features, of which the last `middle` are middle ones, and its classes."""

    features: Tensor
    labels: np.ndarray
    middle: int = 0
    parts: Parts = ()

    def __getitem__(self, rows: np.ndarray | slice) -> "Labelled":
        return replace(self, features=self.features[rows], labels=self.labels[rows])

    def __add__(self, other: "Labelled") -> "Labelled":
        labels = np.concatenate([self.labels, other.labels])
        return replace(self, features=torch.cat([self.features, other.features]), labels=labels)

    @classmethod
    def whole(cls, features: Features, labels: list[str]) -> "Labelled":
        rows = features.take_views(torch.arange(features.rows), features.views)
        return cls(rows, np.array(labels), features.middle, features.parts)

    def array(self, middle: bool = True) -> ArrayFeatures:
        """The features as a head takes them, with or without the middle ones."""
        if middle:
            return ArrayFeatures(self.features, self.middle, self.parts)
        parts = [(final, 0) for final, _ in self.parts]
        return ArrayFeatures(self.features[..., : self.features.shape[2] - self.middle], parts=parts)

    def at_most(self, count: int) -> "Labelled":
        """The first images of each class."""
        rows = [np.flatnonzero(self.labels == name)[:count] for name in self.classes]
        return self[np.sort(np.concatenate(rows))]

    def only_classes(self, classes: list[str]) -> "Labelled":
        return self[np.flatnonzero(np.isin(self.labels, classes))]

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.labels.tolist()))


@dataclass(frozen=True)
class FieldTask:
    """A source and a target with their true classes, which can be cut and joined in memory."""

    source: Labelled
    target: Labelled
    words: Words | None = None  # For the source's classes, in order.

    @classmethod
    def of(cls, pair: DomainPair, task: Task) -> "FieldTask":
        source = Labelled.whole(task.source, pair.source.labels)
        target = Labelled.whole(task.target, pair.target.labels)
        return cls(source, target, task.words)

    def under(self, condition: str, draw: int) -> "FieldTask":
        """The task under a field condition. `draw` is the seed that picks its images."""
        source_rows, labels, target_rows = under_condition(condition, self.source.labels, self.target.labels, draw)
        words = self.words
        if words:
            is_left = np.isin(self.source.classes, labels)
            words = replace(words, classes=words.classes[is_left])
        source = replace(self.source[source_rows], labels=labels)
        return FieldTask(source, self.target[target_rows], words)

    def task_for(self, middle: bool) -> Task:
        """The task as a head sees it, which is without the target's classes."""
        source = self.source[np.argsort(self.source.labels, kind="stable")]
        _, numbers = np.unique(source.labels, return_inverse=True)
        labels = torch.from_numpy(numbers).to(source.features.device)
        return Task(source.array(middle), labels, len(source.classes), self.target.array(middle), words=self.words)

    def truth(self) -> np.ndarray:
        """The number of each target image's class among the source's, or UNKNOWN."""
        numbers = {name: number for number, name in enumerate(self.source.classes)}
        return np.array([numbers.get(label, UNKNOWN) for label in self.target.labels])
