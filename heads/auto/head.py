"""The default method: no gradient steps, and no need to be told whether the target has unknowns."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..features import Task
from ..head import Head, Scores
from ..settings import setting
from ..space import Space, SpaceSettings
from ..training import Monitor, under
from . import rejection
from .classifier import best_two, fit_classifier
from .refinement import refine_in_target

_TEMPERATURE = 0.1
_CLEAR_LEAD = 0.29  # The domains are too far apart unless a tenth of the images lead their runner-up by this much.
_MOSTLY_UNKNOWN = 0.65
_FEW_IMAGES = 50


@dataclass(frozen=True, kw_only=True)
class AutoSettings(SpaceSettings):
    penalty: float = setting(0.3, "The ridge penalty, where each class's images weigh 1 together.", least=1e-6)
    alignment_rounds: int = setting(2, "Times that the source is moved towards its matches in the target.", most=100)
    anchoring: bool = setting(True, "Add to each class the direction of its best matches in the target.")
    humps: bool = setting(True, "Where the scores fall in two humps, move the threshold between them.")
    strictness: float = setting(0.5, "The highest cut, relative to a clear image's score. More rejects more.", most=1)


class Auto(Head[AutoSettings]):
    name = "auto"
    Settings = AutoSettings

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        settings = self.settings
        self.space, source, anchor_of = Space.fit(task, settings, self.search)
        smoothed = normalize(self.space.smoothed, dim=1)
        self.weights, self.offset = fit_classifier(
            source, task.labels, self.space.anchors, smoothed, settings.penalty, settings.alignment_rounds
        )
        best, second, closest = best_two(smoothed, self.weights)
        self.findings.absent_classes = rejection.absent_classes(best, closest, task.classes)
        lead = float((best - second).quantile(0.9))
        if settings.anchoring:
            self.weights = refine_in_target(self.weights, smoothed)
            best, second, _ = best_two(smoothed, self.weights)
        self.threshold = 1 - rejection.least_known_score(best, second, settings.strictness, settings.humps)
        rejected = float((1 - best > self.threshold).float().mean())
        self.findings.warnings = _warnings(lead, rejected, len(smoothed))
        rows = torch.arange(len(anchor_of), device=self.device).split(16384)
        return Scores.gather(((part, self._scores(smoothed[anchor_of[part]])) for part in rows), len(anchor_of))

    def score(self, features: Tensor) -> Scores:
        return self._scores(self.space.place(features, self.settings, self.search))

    def embed_source(self, features: Tensor) -> Tensor:
        return normalize(self.space.project(features) + self.offset, dim=-1)

    def _scores(self, placed: Tensor) -> Scores:
        fits = placed @ self.weights
        best, closest = fits.max(1)
        return Scores(closest, 1 - best, (fits / _TEMPERATURE).softmax(1).amax(1), placed)

    def state(self) -> dict[str, Tensor]:
        return self.space.state() | {"weights": self.weights, "offset": self.offset}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.space, self.weights, self.offset = Space(**under("space", state)), state["weights"], state["offset"]


def _warnings(lead: float, rejected: float, images: int) -> list[str]:
    warnings = []
    if lead < _CLEAR_LEAD:
        warnings.append(
            "Few target images match any source class clearly, so do not trust these predictions. Either the domains "
            "share no class, or they are too far apart for this backbone. Try --backbone facebook/dinov2-small, label "
            "a few target images and give them as --add-source, or train with --end-to-end."
        )
    elif rejected > _MOSTLY_UNKNOWN:
        warnings.append(
            "Most target images match no source class. If the domains share none, the rest are only look-alikes: "
            "check them in the report."
        )
    if images < _FEW_IMAGES:
        warnings.append(
            f"The target has only {images} distinct {'images' if images > 1 else 'image'}, too few to place the "
            "threshold between known and unknown well. Add more, or set --reject."
        )
    return warnings
