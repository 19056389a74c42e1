"""From the backbones' features to a space of few dimensions in which both domains' classes are compact."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.diffusion import Graph
from ...retrieval.search import Search
from ..core.features import Task
from ..core.linear import balanced_weights, class_means, distinct, principal_directions, shrinking, thinned
from .settings import AutoSettings

_SAMPLE = 4096  # Rows of each domain behind the principal directions. More change no score.
_IMAGES_PER_NEIGHBOUR = 24  # A small target gets fewer neighbours, or they would be of other classes.


@dataclass(frozen=True)
class Sample:
    """Evenly spaced rows of both domains, the source's labels, and how much each of the target's rows weighs."""

    source: Tensor
    labels: Tensor
    target: Tensor
    weights: Tensor

    @classmethod
    def of(cls, task: Task) -> "Sample":
        source_rows = task.source.spread(_SAMPLE)
        target = task.target.take(task.target.spread(_SAMPLE))
        source = task.source.take(source_rows)
        return cls(source, task.labels[source_rows], target, weights=torch.ones_like(target[:, 0]))

    def source_shares(self) -> Tensor:
        """Each source row's share of its domain, in which all classes are equal."""
        return normalize(balanced_weights(self.labels), p=1, dim=0)

    def target_shares(self) -> Tensor:
        return normalize(self.weights, p=1, dim=0)

    def centres(self) -> tuple[Tensor, Tensor]:
        """The weighted means of the source and of the target."""
        return self.source_shares() @ self.source, self.target_shares() @ self.target

    def gap(self) -> float:
        """The distance between the domains' centres, in units of their spread, and at most 1."""
        source_centre, target_centre = self.centres()
        source_variance = (self.source - source_centre).square().sum(1).mean()
        target_variance = self.target_shares() @ (self.target - target_centre).square().sum(1)
        variance = max(float(source_variance + target_variance), 1e-12)
        squared_distance = float((source_centre - target_centre).square().sum())
        return min(1.0, (squared_distance / variance) ** 0.5)


Centring = Callable[[Sample], tuple[Tensor, Tensor]]  # Gives the points that become the source's and target's origins.


class FittedSpace(NamedTuple):
    """A space, and the task's images in it at unit length."""

    space: "Space"
    source: Tensor  # (source images, width)
    anchors: Tensor  # (anchors, width): the target's distinct images.
    anchor_of: Tensor  # (target images,): each one's place among the anchors.


@dataclass(frozen=True)
class Space:
    """Centres each domain, keeps the principal directions, and shrinks those that vary within classes."""

    source_centre: Tensor
    centre: Tensor  # The target's.
    directions: Tensor  # (dimension, width)
    compaction: Tensor  # (width, width)

    @classmethod
    def fit(
        cls,
        task: Task,
        sample: Sample,
        settings: AutoSettings,
        search: Search,
        centring: Centring,
        least_neighbours: int,
    ) -> FittedSpace:
        width = max(settings.width, task.classes)
        source_centre, target_centre, directions = _principal_space(sample, width, settings.whitening, centring)
        source = task.source.reduce(lambda block: _project(block, source_centre, directions))[:, 0]
        target = task.target.reduce(lambda block: _project(block, target_centre, directions))[:, 0]
        kept, anchor_of = distinct(target)  # Copies would fill a neighbourhood.
        anchors = target[kept]

        if settings.compaction:
            k = neighbours(settings, len(anchors), least_neighbours)
            scatter = _source_scatter(source, task) + _target_scatter(anchors, k, settings.smoothing, search)
            compaction = shrinking(scatter, settings.compaction)
        else:
            compaction = torch.eye(source.shape[1], device=source.device)

        space = cls(source_centre, target_centre, directions, compaction)
        source = normalize(source @ compaction, dim=1)
        anchors = normalize(anchors @ compaction, dim=1)
        return FittedSpace(space, source, anchors, anchor_of)

    def project(self, features: Tensor, of_source: bool = False) -> Tensor:
        """From (..., dimension) features to (..., width) rows of unit length."""
        centre = self.source_centre if of_source else self.centre
        return normalize(_project(features, centre, self.directions) @ self.compaction, dim=-1)


def neighbours(settings: AutoSettings, anchors: int, least: int = 0) -> int:
    """How many neighbours each of so many anchors is smoothed over."""
    for_this_size = max(least, anchors // _IMAGES_PER_NEIGHBOUR)
    return min(settings.neighbours, anchors - 1, for_this_size)


def _project(features: Tensor, centre: Tensor, directions: Tensor) -> Tensor:
    scale = 1 / torch.linalg.vector_norm(features, dim=-1, keepdim=True).clamp_min(1e-12)
    centred = torch.addcmul(-centre, features, scale)  # At unit length and centred, in one pass.
    return normalize(centred @ directions, dim=-1)


def _principal_space(sample: Sample, width: int, whitening: float, centring: Centring) -> tuple[Tensor, Tensor, Tensor]:
    """The domains' centres, and their partly whitened principal directions. Both domains weigh the same."""
    sample = replace(sample, source=normalize(sample.source, dim=1), target=normalize(sample.target, dim=1))
    source_centre, target_centre = centring(sample)
    source = normalize(sample.source - source_centre, dim=1) * sample.source_shares()[:, None].sqrt()
    target = normalize(sample.target - target_centre, dim=1) * sample.target_shares()[:, None].sqrt()
    directions, singular_values = principal_directions(torch.cat([source, target]), width)
    whitened = directions / singular_values.clamp_min(1e-12) ** whitening
    return source_centre, target_centre, whitened


def _source_scatter(source: Tensor, task: Task) -> Tensor:
    """The (width, width) covariance within the source's classes, each of which weighs the same."""
    offsets = source - class_means(source, task.labels, task.classes)[task.labels]
    return offsets.T @ (offsets * balanced_weights(task.labels)[:, None]) / task.classes


def _target_scatter(anchors: Tensor, k: int, smoothing: float, search: Search) -> Tensor:
    """The same for the target, where the offset from an image's k neighbours stands in for that from its class."""
    rows = thinned(anchors, 2 * _SAMPLE)
    cosines, nearest = search.graph(rows, k)
    offsets = rows - Graph(cosines, nearest).smooth(rows, smoothing)
    return offsets.T @ offsets / len(offsets)
