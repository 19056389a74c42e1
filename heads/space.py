"""A narrow space in which classes are compact and the target is smoothed, which `auto` and `recovery` share."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..retrieval.diffusion import Graph
from ..retrieval.search import Search
from .features import Features, Task
from .principal import principal_directions, shrinking
from .settings import Settings, setting

_SAMPLE = 4096  # Rows of each domain behind the principal directions.
_IMAGES_PER_NEIGHBOUR = 24  # A small target gets fewer neighbours, or they would be of other classes.
_SAME_IMAGE = 1 - 1e-5


@dataclass(frozen=True, kw_only=True)
class SpaceSettings(Settings):
    width: int = setting(128, "Principal directions kept, or one per source class if that is more.", least=2, most=4096)
    whitening: float = setting(0.5, "Each direction is divided by its singular value to this power.", most=1)
    compaction: float = setting(3.0, "How strongly directions that vary within classes are shrunk.")
    neighbours: int = setting(10, "Neighbours of a target image in the graph; 0 leaves the graph out.", most=256)
    smoothing: float = setting(0.8, "The share of a target image's feature that comes from its neighbours.", most=0.99)


def class_means(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, dimension), with zeros for a class that has no rows."""
    sums = rows.new_zeros(classes, rows.shape[1]).index_add_(0, labels, rows)
    return sums / torch.bincount(labels, minlength=classes).clamp_min(1)[:, None]


def balanced_weights(labels: Tensor) -> Tensor:
    """Each class's rows weigh 1 together."""
    return 1 / torch.bincount(labels)[labels]


def ridge(rows: Tensor, weights: Tensor, moments: Tensor, penalty: float) -> Tensor:
    """Weighted ridge regression: (dimension, outputs), given `moments` = Σ weight · row ⊗ output."""
    gram = (rows.T @ (rows * weights[:, None])).double()
    gram.diagonal().add_(penalty)
    return torch.linalg.solve(gram, moments.double()).float()


@dataclass(frozen=True)
class Space:
    """`anchors` are the target's distinct images in this space, and `smoothed` the same after smoothing."""

    centre: Tensor
    directions: Tensor
    compaction: Tensor
    anchors: Tensor
    smoothed: Tensor

    @classmethod
    def fit(cls, task: Task, settings: SpaceSettings, search: Search) -> tuple["Space", Tensor, Tensor]:
        """The space, the source's rows in it, and each target image's anchor."""
        centre, directions = _principal_space(task, settings)
        source, target = (
            domain.reduce(lambda block: _project(block, centre, directions))[:, 0]
            for domain in (task.source, task.target)
        )
        anchors, anchor_of = _distinct(target)
        del target
        k = _neighbours(settings, len(anchors))
        compaction = torch.eye(source.shape[1], device=source.device)
        if settings.compaction:
            # A target image's offset from its neighbourhood stands in for its offset from its class's mean.
            sample = slice(None, None, -(-len(anchors) // (2 * _SAMPLE)))
            spread = anchors[sample] - Graph(anchors[sample], k, search).smooth(anchors[sample], settings.smoothing)
            within = source - class_means(source, task.labels, task.classes)[task.labels]
            scatter = within.T @ (within * balanced_weights(task.labels)[:, None]) / task.classes
            compaction = shrinking(scatter + spread.T @ spread / len(spread), settings.compaction)
        source, anchors = normalize(source @ compaction, dim=1), normalize(anchors @ compaction, dim=1)
        smoothed = Graph(anchors, k, search).smooth(anchors, settings.smoothing)
        return cls(centre, directions, compaction, anchors, smoothed), source, anchor_of

    def renewed(self, target: Features, settings: SpaceSettings, search: Search) -> "Space":
        """The same space, anchored by the target's features as they are now."""
        anchors, _ = _distinct(target.reduce(self.project)[:, 0])
        smoothed = Graph(anchors, _neighbours(settings, len(anchors)), search).smooth(anchors, settings.smoothing)
        return replace(self, anchors=anchors, smoothed=smoothed)

    def project(self, features: Tensor) -> Tensor:
        return normalize(_project(features, self.centre, self.directions) @ self.compaction, dim=-1)

    def place(self, features: Tensor, settings: SpaceSettings, search: Search) -> Tensor:
        """New target images, each smoothed towards its nearest anchors. An anchor's own image lands on it."""
        rows, k = self.project(features), _neighbours(settings, len(self.anchors))
        if not k:
            return rows
        cosines, found = search.nearest(rows, self.anchors, k)
        weights = normalize(cosines.clamp_min(1e-6), p=1, dim=1)
        placed = torch.lerp(rows, (self.smoothed[found] * weights[..., None]).sum(1), settings.smoothing)
        return normalize(torch.where(cosines[:, :1] > _SAME_IMAGE, self.smoothed[found[:, 0]], placed), dim=1)

    def state(self) -> dict[str, Tensor]:
        return {f"space.{name}": value for name, value in vars(self).items()}


def _neighbours(settings: SpaceSettings, anchors: int) -> int:
    return min(settings.neighbours, anchors // _IMAGES_PER_NEIGHBOUR)


def _project(features: Tensor, centre: Tensor, directions: Tensor) -> Tensor:
    return normalize((normalize(features, dim=-1) - centre) @ directions, dim=-1)


def _principal_space(task: Task, settings: SpaceSettings) -> tuple[Tensor, Tensor]:
    """The midpoint of the domains, and their partly whitened principal directions. Both domains weigh the same."""
    rows = task.source.spread(_SAMPLE)
    weights = normalize(balanced_weights(task.labels[rows]), p=1, dim=0)
    source = normalize(task.source.take(rows), dim=1)
    target = normalize(task.target.take(task.target.spread(_SAMPLE)), dim=1)
    centre = (weights @ source + target.mean(0)) / 2
    source = normalize(source - centre, dim=1) * weights[:, None].sqrt()
    target = normalize(target - centre, dim=1) / len(target) ** 0.5
    directions, values = principal_directions(torch.cat([source, target]), max(settings.width, task.classes))
    return centre, directions / values.clamp_min(1e-12) ** settings.whitening


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows in their order, and each row's place among them. Copies would fill a neighbourhood."""
    probe = torch.randn(rows.shape[1], generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(rows.device)
    keys, kind = torch.cat([(part * probe).sum(1) for part in rows.split(16384)]).unique(return_inverse=True)
    numbers = torch.arange(len(rows), device=rows.device)
    first = numbers.new_full((len(keys),), len(rows)).scatter_reduce_(0, kind, numbers, "amin")
    kept, place = first[kind].unique(return_inverse=True)
    return rows[kept], place
