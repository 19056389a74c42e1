"""The guide of semantic recovery, which gives it a space and its first pseudo-labels.

It has one smoothed score for each image, and a threshold on it that is estimated from the target. The "clear level"
is the score that a clear member of a class reaches in this target, and most limits here are relative to it.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from ...retrieval.diffusion import Graph
from ..auto.matches import best_rows, core_size, two_modes
from ..auto.settings import AutoSettings
from ..auto.space import Sample, Space, neighbours
from ..auto.warnings import FAR_APART, warnings_for
from ..core.features import Features, Task
from ..core.head import Head
from ..core.linear import best_two, class_directions, class_means, distinct
from ..core.scores import Scores
from ..core.state import as_one_state
from ..core.training import Monitor

SETTINGS = AutoSettings(width=128, whitening=0.5, compaction=3.0, penalty=0.3)
TEMPERATURE = 0.1  # Of the softmax behind `confidence`. Scores are cosines, and classes differ by a few tenths.
_CLEAR_LEAD = 0.29  # The domains are too far apart unless a tenth of the images lead their runner-up by this much.
_SAME_IMAGE = 1 - 1e-5  # A cosine above this differs from 1 only by rounding.
_BLOCK_ROWS = 16384  # Images scored at once, which bounds the memory.
_SURE = 0.995  # An image matches its class if its score beats this quantile of the second-best scores.
_ROUNDS = 2  # Times that the source is moved towards its matches.
_CLEAR_QUANTILE = 0.95  # This quantile of the best scores is what a clear member of a class reaches.
_STRONGEST = 1.2  # Of the clear level. A stronger class is lowered no further.
_WEAKEST = 0.6  # Of the clear level. A weaker class may well be absent, so it is lifted no further.
_DOUBT = 0.5  # Classes' worth of evidence for no offset, so that one chance match cannot move the source onto itself.
_RUNNER_UP = 0.7  # The quantile of the runner-up scores that counts as a wrong class's level. Higher ones are noisy.
_LEAST_RUNNER_UP = 0.35  # Of the clear level. Where classes are few or far apart, unknowns outscore the runner-up.
_RISE = 1.7  # The threshold reaches its full height once about a third of the images seem unknown.
_LEAST_CLEAR = 0.4  # Below this even the best matches are likely to be chance.
_FLAT = 0.75  # Two means explain this share of a flat distribution's variance.
_BIMODAL = 0.8  # From this share on, the scores count as wholly bimodal.


class Guide(Head[AutoSettings]):
    """A ridge classifier on images that are averaged with their neighbours.

    The `anchors` are the target's distinct images in its `space`, and `smoothed` are those after the averaging.
    `offset` moves the source towards the target.
    """

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        settings = self.settings
        self.space, source, anchors, anchor_of = Space.fit(task, Sample.of(task), settings, self.search, _midpoint, 0)
        self._set_anchors(anchors)
        smoothed = normalize(self.smoothed, dim=1)

        source_weights, self.offset = fit_classifier(source, task.labels, anchors, smoothed, settings.penalty)
        best, second, _ = best_two(smoothed, source_weights)
        far_apart = float((best - second).quantile(0.9)) < _CLEAR_LEAD

        self.weights = anchor_in_target(source_weights, smoothed)
        best, second, _ = best_two(smoothed, self.weights)
        self.threshold = 1 - least_known_score(best, second, settings.strictness)
        rejected = float((1 - best > self.threshold).float().mean())
        self.findings.warnings = warnings_for(FAR_APART if far_apart else None, rejected, len(smoothed))

        images = len(anchor_of)
        blocks = torch.arange(images, device=self.device).split(_BLOCK_ROWS)
        scored_blocks = ((rows, self._scores(smoothed[anchor_of[rows]])) for rows in blocks)
        return Scores.gather(scored_blocks, images)

    def renew(self, target: Features) -> None:
        """Replace the anchors with the target's features as they are now, in the same space."""
        rows = target.reduce(self.space.project)[:, 0]
        distinct_rows, _ = distinct(rows)
        self._set_anchors(rows[distinct_rows])

    def _set_anchors(self, anchors: Tensor) -> None:
        k = neighbours(self.settings, len(anchors))
        graph = Graph(*self.search.graph(anchors, k))
        self.anchors = anchors
        self.smoothed = graph.smooth(anchors, self.settings.smoothing)

    def score(self, features: Tensor) -> Scores:
        """Each image is smoothed towards its nearest anchors. An anchor's own image lands on it."""
        rows = self.space.project(features)
        k = neighbours(self.settings, len(self.anchors))
        if not k:
            return self._scores(rows)

        cosines, nearest = self.search.nearest(rows, self.anchors, k)
        weights = normalize(cosines.clamp_min(1e-6), p=1, dim=1)
        neighbourhood = (self.smoothed[nearest] * weights[..., None]).sum(1)
        smoothed = torch.lerp(rows, neighbourhood, self.settings.smoothing)

        is_an_anchor = cosines[:, :1] > _SAME_IMAGE
        smoothed = torch.where(is_an_anchor, self.smoothed[nearest[:, 0]], smoothed)
        return self._scores(normalize(smoothed, dim=1))

    def embed_source(self, features: Tensor) -> Tensor:
        return normalize(self.space.project(features) + self.offset, dim=-1)

    def _scores(self, smoothed: Tensor) -> Scores:
        class_scores = smoothed @ self.weights
        return Scores.of(class_scores / TEMPERATURE, 1 - class_scores.amax(1), smoothed)

    def state(self) -> dict[str, Tensor]:
        space = {name: value for name, value in vars(self.space).items() if name != "source_centre"}
        space |= {"anchors": self.anchors, "smoothed": self.smoothed}
        return as_one_state(space=space) | {"weights": self.weights, "offset": self.offset}

    def load_state(self, state: dict[str, Tensor]) -> None:
        centre = state["space.centre"]
        self.space = Space(centre, centre, state["space.directions"], state["space.compaction"])
        self.anchors = state["space.anchors"]
        self.smoothed = state["space.smoothed"]
        self.weights = state["weights"]
        self.offset = state["offset"]


def _midpoint(sample: Sample) -> tuple[Tensor, Tensor]:
    """Both domains are centred on the point midway between them."""
    source_centre, target_centre = sample.centres()
    centre = (source_centre + target_centre) / 2
    return centre, centre


def fit_classifier(
    source: Tensor, labels: Tensor, target: Tensor, smoothed: Tensor, penalty: float
) -> tuple[Tensor, Tensor]:
    """Unit-length class weights (dimension, classes), and the offset (dimension,) that was added to the source."""
    classes = int(labels.max()) + 1
    means = class_means(source, labels, classes)
    offset = torch.zeros_like(source[0])

    def classifier() -> Tensor:
        return class_directions(normalize(source + offset, dim=1), labels, penalty)

    for _ in range(_ROUNDS):
        best, second, closest = best_two(smoothed, classifier())
        sure = best > second.quantile(_SURE)
        # The domains' plain means differ by their private classes too, so only matched classes are compared.
        gaps = class_means(target[sure], closest[sure], classes) - means

        # A class counts in full once it has as many matches as the average matched class.
        matches = torch.bincount(closest[sure], minlength=classes).float()
        matched_classes = (matches > 0).sum()
        trust = (matches * matched_classes / matches.sum().clamp_min(1)).clamp_max(1)
        offset = trust @ gaps / (trust.sum() + _DOUBT)
    return classifier(), offset


def clear_level(best: Tensor) -> float:
    return max(1e-6, float(best.quantile(_CLEAR_QUANTILE)))


def anchor_in_target(weights: Tensor, target: Tensor) -> Tensor:
    """New (dimension, classes) weights for unit-length target rows, with the same clear level.

    Each class gains the direction of its core, which is its best-scoring images, as far as they are convincing. Then
    classes whose cores score lower than others are lifted, the more so the wider the shift: some classes suffer more
    from it than others do.
    """

    def clear_level_with(weights: Tensor) -> float:
        best, _, _ = best_two(target, weights)
        return clear_level(best)

    size = core_size(len(target), weights.shape[1])
    clear = clear_level_with(weights)

    core_scores, cores = best_rows(weights, target, size)
    core_directions = normalize(embedding_bag(cores, target), dim=1).T
    weights = weights + core_scores.clamp(0, clear) * core_directions

    core_scores, _ = best_rows(weights, target, size)
    strength = (core_scores / clear_level_with(weights)).clamp(_WEAKEST, _STRONGEST)
    weights = weights / strength ** (1 - clear)
    return weights * clear / clear_level_with(weights)


def runner_up_share(best: Tensor, second: Tensor) -> float:
    """The share of images that score no better than a wrong class does: a low estimate of the share of unknowns.

    The second-best score is what the best would be if the image's class were missing from the source.
    """
    wrong_class_level = max(float(second.quantile(_RUNNER_UP)), _LEAST_RUNNER_UP * clear_level(best))
    share_below = float((best <= wrong_class_level).float().mean())
    return min(1.0, share_below / _RUNNER_UP)


def least_known_score(best: Tensor, second: Tensor, strictness: float) -> float:
    """The threshold rises from zero with the evidence for unknowns, up to `strictness` times the clear level.

    Bimodal scores move that level, so that a strictness of a half falls between the modes.
    """
    level = clear_level(best)
    if level < _LEAST_CLEAR:
        return strictness * _LEAST_CLEAR

    between_modes, explained = two_modes(best, level / 2)
    bimodality = (explained - _FLAT) / (_BIMODAL - _FLAT)
    bimodality = min(1.0, max(0.0, bimodality))
    level += bimodality * (2 * between_modes - level)

    rise = min(1.0, _RISE * math.sqrt(runner_up_share(best, second)))
    return strictness * level * rise
