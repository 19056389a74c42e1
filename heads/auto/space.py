"""From the backbones' features to a space of few dimensions in which both domains' classes are compact."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.diffusion import Graph
from ...retrieval.search import Search
from ..core.features import Parts, Task
from ..core.linear import balanced_weights, class_means, principal_directions, shrinking, thinned
from .settings import AutoSettings

_SAMPLE = 4096  # Rows of each domain behind the principal directions. More change no score.
IMAGES_PER_NEIGHBOUR = 24  # A small target gets fewer neighbours, or they would be of other classes.
# From samples of the source, its labels and the target, all at unit length, to the two domains' centres.
Centring = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Sample:
    """Evenly spaced rows of both domains, and the source's labels."""

    source: Tensor
    labels: Tensor
    target: Tensor

    @classmethod
    def of(cls, task: Task) -> "Sample":
        rows = task.source.spread(_SAMPLE)
        return cls(task.source.take(rows), task.labels[rows], task.target.take(task.target.spread(_SAMPLE)))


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
        anchors, anchor_of = distinct(task.target.reduce(lambda block: _project(block, centre, directions))[:, 0])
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
    weights = normalize(balanced_weights(sample.labels), p=1, dim=0)
    source, target = normalize(sample.source, dim=1), normalize(sample.target, dim=1)
    source_centre, centre = centring(source, sample.labels, target)
    source = normalize(source - source_centre, dim=1) * weights[:, None].sqrt()
    target = normalize(target - centre, dim=1) / len(target) ** 0.5
    directions, values = principal_directions(torch.cat([source, target]), width)
    return source_centre, centre, directions / values.clamp_min(1e-12) ** settings.whitening


def distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows in their order, and each row's place among them. Copies would fill a neighbourhood."""
    probe = torch.randn(rows.shape[1], generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(rows.device)
    keys, kind = torch.cat([(part * probe).sum(1) for part in rows.split(16384)]).unique(return_inverse=True)
    numbers = torch.arange(len(rows), device=rows.device)
    first = numbers.new_full((len(keys),), len(rows)).scatter_reduce_(0, kind, numbers, "amin")
    kept, place = first[kind].unique(return_inverse=True)
    return rows[kept], place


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
        pieces, usual = [], []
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
