"""From the backbones' features to a space of few dimensions in which both domains' classes are compact."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.diffusion import Graph
from ...retrieval.search import Search
from ..core.features import Parts, Task
from ..core.linear import balanced_weights, class_means, distinct, principal_directions, shrinking, thinned
from .settings import AutoSettings

_SAMPLE = 4096  # Rows of each domain behind the principal directions. More change no score.
IMAGES_PER_NEIGHBOUR = 24  # A small target gets fewer neighbours, or they would be of other classes.
Centring = Callable[["Sample"], tuple[Tensor, Tensor]]  # To the points that become each domain's origin.


@dataclass(frozen=True)
class Sample:
    """Evenly spaced rows of both domains, the source's labels, and how much each of the target's rows weighs."""

    source: Tensor
    labels: Tensor
    target: Tensor
    weights: Tensor

    @classmethod
    def of(cls, task: Task) -> "Sample":
        rows = task.source.spread(_SAMPLE)
        target = task.target.take(task.target.spread(_SAMPLE))
        return cls(task.source.take(rows), task.labels[rows], target, torch.ones_like(target[:, 0]))

    def shares(self) -> tuple[Tensor, Tensor]:
        """Each row's share of its domain, in which the source's classes are equal."""
        return normalize(balanced_weights(self.labels), p=1, dim=0), normalize(self.weights, p=1, dim=0)

    def centres(self) -> tuple[Tensor, Tensor]:
        ours, theirs = self.shares()
        return ours @ self.source, theirs @ self.target

    def gap(self) -> float:
        """The distance between the domains' centres, in units of their spread, and at most 1."""
        ours, theirs = self.centres()
        spread = (self.source - ours).square().sum(1).mean() + self.shares()[1] @ (self.target - theirs).square().sum(1)
        return min(1.0, (float((ours - theirs).square().sum()) / max(float(spread), 1e-12)) ** 0.5)


@dataclass(frozen=True)
class Space:
    source_centre: Tensor
    centre: Tensor
    directions: Tensor
    compaction: Tensor

    @classmethod
    def fit(
        cls,
        task: Task,
        sample: Sample,
        settings: AutoSettings,
        search: Search,
        centring: Centring,
        least_neighbours: int,
    ) -> tuple["Space", Tensor, Tensor, Tensor]:
        """The space, the source in it, the anchors, which are the target's distinct images, and each image's anchor."""
        width = max(settings.width, task.classes)
        source_centre, centre, directions = _principal_space(sample, width, settings, centring)
        source = task.source.reduce(lambda block: _project(block, source_centre, directions))[:, 0]
        target = task.target.reduce(lambda block: _project(block, centre, directions))[:, 0]
        kept, anchor_of = distinct(target)  # Copies would fill a neighbourhood.
        anchors = target[kept]
        k = neighbours(settings, len(anchors), least_neighbours)
        compaction = torch.eye(source.shape[1], device=source.device)
        if settings.compaction:
            # A target image's offset from its neighbourhood stands in for its offset from its class's mean.
            some = thinned(anchors, 2 * _SAMPLE)
            spread = some - Graph(*search.graph(some, k)).smooth(some, settings.smoothing)
            within = source - class_means(source, task.labels, task.classes)[task.labels]
            scatter = within.T @ (within * balanced_weights(task.labels)[:, None]) / task.classes
            compaction = shrinking(scatter + spread.T @ spread / len(spread), settings.compaction)
        source = normalize(source @ compaction, dim=1)
        anchors = normalize(anchors @ compaction, dim=1)
        return cls(source_centre, centre, directions, compaction), source, anchors, anchor_of

    def project(self, features: Tensor, of_source: bool = False) -> Tensor:
        centre = self.source_centre if of_source else self.centre
        return normalize(_project(features, centre, self.directions) @ self.compaction, dim=-1)


def neighbours(settings: AutoSettings, anchors: int, least: int = 0) -> int:
    return min(settings.neighbours, anchors - 1, max(least, anchors // IMAGES_PER_NEIGHBOUR))


def _project(features: Tensor, centre: Tensor, directions: Tensor) -> Tensor:
    scale = 1 / torch.linalg.vector_norm(features, dim=-1, keepdim=True).clamp_min(1e-12)
    return normalize(torch.addcmul(-centre, features, scale) @ directions, dim=-1)


def _principal_space(
    sample: Sample, width: int, settings: AutoSettings, centring: Centring
) -> tuple[Tensor, Tensor, Tensor]:
    """The domains' centres, and their partly whitened principal directions. Both domains weigh the same."""
    ours, theirs = sample.shares()
    sample = replace(sample, source=normalize(sample.source, dim=1), target=normalize(sample.target, dim=1))
    source_centre, centre = centring(sample)
    source = normalize(sample.source - source_centre, dim=1) * ours[:, None].sqrt()
    target = normalize(sample.target - centre, dim=1) * theirs[:, None].sqrt()
    directions, values = principal_directions(torch.cat([source, target]), width)
    return source_centre, centre, directions / values.clamp_min(1e-12) ** settings.whitening


@dataclass(frozen=True)
class Inputs:
    """A piece is one backbone's final or middle features. Its row of `pieces` is its first column, the column after
    its last, whether to take roots, and its weight.

    `usual` is the target's mean row. It stands in where a new image has no middle features.
    """

    pieces: Tensor
    usual: Tensor

    @classmethod
    def fit(cls, sample: Sample, parts: Parts, middle: float) -> "Inputs":
        """Every backbone varies as much as another. Its middle features vary `middle` times as much as its final."""
        shares = [(final, 1 / (1 + middle**2) ** 0.5 if in_middle else 1) for final, in_middle in parts]
        shares += [(in_middle, middle / (1 + middle**2) ** 0.5) for _, in_middle in parts if in_middle]
        spans = pairwise(accumulate((width for width, _ in shares), initial=0))
        pieces = []
        usual = []
        for (start, stop), (_, share) in zip(spans, shares, strict=True):
            domains = sample.source[:, start:stop], sample.target[:, start:stop]
            # After a ReLU, a few large features would outweigh all the others.
            rooted = all(bool(rows.min() >= 0) for rows in domains)
            means = [_unit(rows, rooted).mean(0) for rows in domains]
            weight = share / max(1e-6, sum(1 - float(mean.square().sum()) for mean in means)) ** 0.5
            pieces.append([start, stop, rooted, weight])
            usual.append(weight * means[1])
        return cls(sample.source.new_tensor(pieces), torch.cat(usual))

    def __call__(self, features: Tensor) -> Tensor:
        pieces = [
            _unit(features[..., int(start) : int(stop)], rooted, weight)
            if stop <= features.shape[-1]
            else self.usual[int(start) : int(stop)].expand(*features.shape[:-1], -1)
            for start, stop, rooted, weight in self.pieces.tolist()
        ]
        return torch.cat(pieces, -1) if len(pieces) > 1 else pieces[0]


def _unit(rows: Tensor, rooted: bool, length: float = 1.0) -> Tensor:
    """In as few passes as can be, since every feature of a large target goes through here."""
    if not rooted:
        return rows * (length / torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(1e-12))
    rows = rows.clamp_min(0)
    return rows.mul_(length**2 / rows.sum(-1, keepdim=True).clamp_min(1e-24)).sqrt_()
