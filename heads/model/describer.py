"""From a head's first guess at each image's attributes to a description. docs/recovery.md gives the reasons."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Task
from ..core.head import Head
from ..core.linear import balanced_weights, class_means, ridge
from ..core.scores import Scores
from ..core.words import SAMPLE, linear_map, mapped

_PENALTY = 0.3
_MANY = 10  # Attributes.


@dataclass(frozen=True)
class Describer:
    """`table` is the source's (classes, attributes), and `groups` each group's mean guess.

    `weights` regress attributes on the embedding. They are empty where the head makes its own guesses. `worded` does
    the same for how well each attribute's own words fit an image, and `worded_groups` is each group's mean of that.
    """

    table: Tensor
    weights: Tensor
    groups: Tensor
    worded: Tensor | None = None
    worded_groups: Tensor | None = None

    @classmethod
    def fit(cls, head: Head, task: Task, scores: Scores, group: Tensor, groups: int) -> "Describer":
        table = task.attributes
        assert table is not None
        weights = table[:0]
        if scores.attributes is None:
            source = task.source.reduce(lambda block: head.embed_source(block[:, 0])[:, None])[:, 0]
            moments = class_means(source, task.labels, task.classes).T @ (table - table.mean(0))
            weights = ridge(source, balanced_weights(task.labels), moments, _PENALTY)
        guesses = cls(table, weights, table[:0])._guess(scores)
        plain = cls(table, weights, class_means(guesses[group >= 0], group[group >= 0], groups))
        if not (task.words and head.settings.text) or task.words.attributes is None:
            return plain
        rows = task.target.spread(SAMPLE)
        fits = task.words.joint(task.target.take(rows)) @ task.words.attributes.T
        worded = linear_map(scores.embedding[rows], (fits - fits.mean(0)) / fits.std(0, correction=0).clamp_min(1e-6))
        means = class_means(mapped(scores.embedding[group >= 0], worded), group[group >= 0], groups)
        return replace(plain, worded=worded, worded_groups=means)

    def _guess(self, scores: Scores) -> Tensor:
        return self.table.mean(0) + scores.embedding @ self.weights if scores.attributes is None else scores.attributes

    def describe(self, scores: Scores, unknown: Tensor, group: Tensor, pull: float, contrast: float) -> Tensor:
        """(images, attributes) in 0 to 1: each guess pulled towards its class or group, and stretched if unknown."""
        guesses = self._guess(scores)
        usual = self.table.mean(0)
        seen = ~unknown & (scores.closest < len(self.table))  # The table lacks classes that checked labels brought.
        company = guesses.clone()
        company[seen] = self.table[scores.closest[seen]]
        if len(self.groups):
            company[group >= 0] = self.groups[group[group >= 0]]
        described = torch.lerp(guesses, company, pull)
        if contrast:
            # What all groups share is the domain's doing. With few groups that cannot be told from their classes'.
            shared = (self.groups - usual).sum(0) * max(0, len(self.groups) - 1) / max(1, len(self.groups)) ** 2
            reach = contrast * torch.linalg.vector_norm(self.table - usual, dim=1).mean()
            described[unknown] = usual + reach * normalize(described[unknown] - usual - shared, dim=1)
            if self.worded is not None:
                both = normalize(described.clamp(0, 1) - usual, dim=1) + self._from_words(scores, group, pull)
                described[unknown] = usual + reach * normalize(both[unknown], dim=1)
        return described.clamp(0, 1)

    def _from_words(self, scores: Scores, group: Tensor, pull: float) -> Tensor:
        """Unit-length directions away from the usual attributes. They owe nothing to the table."""
        assert self.worded is not None
        assert self.worded_groups is not None
        fits = mapped(scores.embedding, self.worded)
        fits[group >= 0] = fits[group >= 0].lerp(self.worded_groups[group[group >= 0]], pull)
        # An image that suits every caption says nothing of any, but a few captions may well all be true.
        return normalize(fits - fits.mean(1, keepdim=True) * min(1, (fits.shape[1] - 1) / _MANY), dim=1)
