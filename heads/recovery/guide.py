"""The guide of semantic recovery, which gives it a space and its first pseudo-labels.

It has one smoothed score for each image, and a threshold on it that is estimated from the target.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...retrieval.diffusion import Graph
from ..auto.head import TEMPERATURE
from ..auto.settings import AutoSettings
from ..auto.space import Sample, Space, distinct, neighbours
from ..auto.warnings import warnings_for
from ..core.features import Features, Task
from ..core.head import Head
from ..core.linear import balanced_weights, best_two
from ..core.scores import Scores, runner_up
from ..core.training import Monitor
from .alignment import anchor_in_target, fit_classifier
from .rejection import least_known_score

SETTINGS = AutoSettings(width=128, whitening=0.5, compaction=3.0)
_CLEAR_LEAD = 0.29  # The domains are too far apart unless a tenth of the images lead their runner-up by this much.
_SAME_IMAGE = 1 - 1e-5


class Guide(Head[AutoSettings]):
    """`smoothed` are the `anchors` after smoothing, and `offset` moves the source towards the target."""

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        settings = self.settings
        self.space, source, anchors, anchor_of = Space.fit(task, Sample.of(task), settings, self.search, _midpoint, 0)
        self._anchor(anchors)
        smoothed = normalize(self.smoothed, dim=1)
        weights, self.offset = fit_classifier(source, task.labels, anchors, smoothed, settings.penalty)
        best, second, _ = best_two(smoothed, weights)
        far_apart = float((best - second).quantile(0.9)) < _CLEAR_LEAD
        self.weights = anchor_in_target(weights, smoothed)
        best, second, _ = best_two(smoothed, self.weights)
        self.threshold = 1 - least_known_score(best, second, settings.strictness)
        rejected = float((1 - best > self.threshold).float().mean())
        self.findings.warnings = warnings_for(far_apart, rejected, len(smoothed))
        rows = torch.arange(len(anchor_of), device=self.device).split(16384)
        return Scores.gather(((part, self._scores(smoothed[anchor_of[part]])) for part in rows), len(anchor_of))

    def renew(self, target: Features) -> None:
        """Anchor the same space by the target's features as they are now."""
        self._anchor(distinct(target.reduce(self.space.project)[:, 0])[0])

    def _anchor(self, anchors: Tensor) -> None:
        graph = Graph(*self.search.graph(anchors, neighbours(self.settings, len(anchors))))
        self.anchors, self.smoothed = anchors, graph.smooth(anchors, self.settings.smoothing)

    def score(self, features: Tensor) -> Scores:
        """Each image is smoothed towards its nearest anchors. An anchor's own image lands on it."""
        rows, k = self.space.project(features), neighbours(self.settings, len(self.anchors))
        if not k:
            return self._scores(rows)
        cosines, nearest = self.search.nearest(rows, self.anchors, k)
        weights = normalize(cosines.clamp_min(1e-6), p=1, dim=1)
        smoothed = torch.lerp(rows, (self.smoothed[nearest] * weights[..., None]).sum(1), self.settings.smoothing)
        smoothed = torch.where(cosines[:, :1] > _SAME_IMAGE, self.smoothed[nearest[:, 0]], smoothed)
        return self._scores(normalize(smoothed, dim=1))

    def embed_source(self, features: Tensor) -> Tensor:
        return normalize(self.space.project(features) + self.offset, dim=-1)

    def _scores(self, smoothed: Tensor) -> Scores:
        fits = smoothed @ self.weights
        best, closest = fits.max(1)
        confidence = (fits / TEMPERATURE).softmax(1).amax(1)
        return Scores(closest, 1 - best, confidence, smoothed, runner_up=runner_up(fits, closest))

    def state(self) -> dict[str, Tensor]:
        space = {name: value for name, value in vars(self.space).items() if name != "source_centre"}
        space |= {"anchors": self.anchors, "smoothed": self.smoothed}
        return {f"space.{name}": value for name, value in space.items()} | {
            "weights": self.weights,
            "offset": self.offset,
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        centre = state["space.centre"]
        self.space = Space(centre, centre, state["space.directions"], state["space.compaction"])
        self.anchors, self.smoothed = state["space.anchors"], state["space.smoothed"]
        self.weights, self.offset = state["weights"], state["offset"]


def _midpoint(source: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    centre = (normalize(balanced_weights(labels), p=1, dim=0) @ source + target.mean(0)) / 2
    return centre, centre
