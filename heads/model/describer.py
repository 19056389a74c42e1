"""From a head's first guess at each image's attributes to a description.

Single guesses are noisy and timid, so each is averaged with its group's and then exaggerated.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.features import Task
from ..core.head import Head
from ..core.linear import balanced_weights, class_means, ridge
from ..core.scores import Scores
from ..core.words import SAMPLE, linear_map, mapped

_PENALTY = 0.3  # Of the ridge regression, in which each class's images weigh 1 together.
_MANY_ATTRIBUTES = 10  # Among so many captions, one that fits as well as the average one says nothing.


@dataclass(frozen=True)
class Describer:
    table: Tensor  # (classes, attributes): the source's.
    weights: Tensor  # (dimension, attributes): a regression on the embedding. Empty where the head makes the guesses.
    groups: Tensor  # (groups, attributes): each group's mean guess.

    # With a backbone that reads text: the same two for how well each attribute's own words fit an image.
    worded: Tensor | None = None
    worded_groups: Tensor | None = None

    @classmethod
    def fit(cls, head: Head, task: Task, scores: Scores, group: Tensor, groups: int) -> "Describer":
        """`scores` and `group` are the target images', of which some are in one of so many `groups`."""
        table = task.attributes
        assert table is not None
        weights = _regress_attributes(head, task, table) if scores.attributes is None else table[:0]
        grouped = group >= 0
        guesses = _guess(scores, table, weights)
        describer = cls(table, weights, class_means(guesses[grouped], group[grouped], groups))

        words = task.words
        if not words or not head.settings.text or words.attributes is None:
            return describer
        rows = task.target.spread(SAMPLE)
        fits = words.joint(task.target.take(rows)) @ words.attributes.T
        standardised = (fits - fits.mean(0)) / fits.std(0, correction=0).clamp_min(1e-6)
        worded = linear_map(scores.embedding[rows], standardised)
        worded_groups = class_means(mapped(scores.embedding[grouped], worded), group[grouped], groups)
        return replace(describer, worded=worded, worded_groups=worded_groups)

    def describe(self, scores: Scores, unknown: Tensor, group: Tensor, pull: float, contrast: float) -> Tensor:
        """(images, attributes) in 0 to 1: each guess pulled towards its class or group, and stretched if unknown."""
        guesses = _guess(scores, self.table, self.weights)
        in_the_table = ~unknown & (scores.closest < len(self.table))  # It lacks the classes that answers brought.
        typical = guesses.clone()
        typical[in_the_table] = self.table[scores.closest[in_the_table]]
        if len(self.groups):
            grouped = group >= 0
            typical[grouped] = self.groups[group[grouped]]
        described = torch.lerp(guesses, typical, pull)

        if contrast:
            # Single guesses are timid, so an unknown image is put about as far from the usual as a class is.
            usual = self.table.mean(0)
            reach = contrast * torch.linalg.vector_norm(self.table - usual, dim=1).mean()
            offsets = described[unknown] - usual - self._domain_offset(usual)
            described[unknown] = usual + reach * normalize(offsets, dim=1)
            if self.worded is not None:
                from_the_table = normalize(described.clamp(0, 1) - usual, dim=1)
                both = from_the_table + self._from_words(scores, group, pull)
                described[unknown] = usual + reach * normalize(both[unknown], dim=1)
        return described.clamp(0, 1)

    def _domain_offset(self, usual: Tensor) -> Tensor:
        """What all groups share is the domain's doing. It counts less with few groups, whose classes may share it."""
        count = len(self.groups)
        return (self.groups - usual).sum(0) * max(0, count - 1) / max(1, count) ** 2

    def _from_words(self, scores: Scores, group: Tensor, pull: float) -> Tensor:
        """Unit-length directions away from the usual attributes. They owe nothing to the table."""
        assert self.worded is not None
        assert self.worded_groups is not None
        fits = mapped(scores.embedding, self.worded)
        grouped = group >= 0
        fits[grouped] = fits[grouped].lerp(self.worded_groups[group[grouped]], pull)
        # An image that suits every caption says nothing of any, but a few captions may well all be true.
        centring = min(1, (fits.shape[1] - 1) / _MANY_ATTRIBUTES)
        return normalize(fits - fits.mean(1, keepdim=True) * centring, dim=1)


def _regress_attributes(head: Head, task: Task, table: Tensor) -> Tensor:
    """(dimension, attributes): from the source's embeddings to their classes' offsets from the usual attributes."""
    source = task.source.reduce(lambda block: head.embed_source(block[:, 0])[:, None])[:, 0]
    moments = class_means(source, task.labels, task.classes).T @ (table - table.mean(0))
    return ridge(source, balanced_weights(task.labels), moments, _PENALTY)


def _guess(scores: Scores, table: Tensor, weights: Tensor) -> Tensor:
    """(images, attributes): the head's own guesses, or else the regression's."""
    if scores.attributes is not None:
        return scores.attributes
    return table.mean(0) + scores.embedding @ weights
