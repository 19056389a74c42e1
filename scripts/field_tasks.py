"""Tasks under the field conditions, cut from features in memory."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unida.data.conditions import under_condition
from unida.data.pairing import DomainPair
from unida.heads.features import ArrayFeatures, Task
from unida.heads.metrics import UNKNOWN
from unida.heads.words import Words


@dataclass(frozen=True)
class Labelled:
    """A domain's (images, views, dimension) features and class names."""

    features: Tensor
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Labelled":
        return Labelled(self.features[rows], self.labels[rows])

    def __add__(self, other: "Labelled") -> "Labelled":
        return Labelled(torch.cat([self.features, other.features]), np.concatenate([self.labels, other.labels]))

    def of(self, classes: list[str]) -> "Labelled":
        return self[np.flatnonzero(np.isin(self.labels, classes))]

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.labels.tolist()))


@dataclass(frozen=True)
class FieldTask:
    source: Labelled
    target: Labelled
    words: Words | None = None  # For the source's classes, in order.

    @classmethod
    def of(cls, pair: DomainPair, task: Task) -> "FieldTask":
        def whole(features: ArrayFeatures, labels: list[str]) -> Labelled:
            return Labelled(features.take_views(torch.arange(features.rows), features.views), np.array(labels))

        return cls(whole(task.source, pair.source.labels), whole(task.target, pair.target.labels), task.words)

    def under(self, condition: str, draw: int) -> "FieldTask":
        kept, labels, rows = under_condition(condition, self.source.labels, self.target.labels, draw)
        left = np.isin(self.source.classes, labels)
        words = self.words and replace(self.words, classes=self.words.classes[left])
        return FieldTask(Labelled(self.source.features[kept], labels), self.target[rows], words)

    @functools.cached_property
    def task(self) -> Task:
        source = self.source[np.argsort(self.source.labels, kind="stable")]
        labels = torch.from_numpy(np.unique(source.labels, return_inverse=True)[1]).to(source.features.device)
        target = ArrayFeatures(self.target.features)
        return Task(ArrayFeatures(source.features), labels, len(source.classes), target, words=self.words)

    def truth(self, images: Labelled | None = None) -> np.ndarray:
        number = {name: place for place, name in enumerate(self.source.classes)}
        return np.array([number.get(label, UNKNOWN) for label in (images or self.target).labels])
