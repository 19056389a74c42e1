"""Zero-shot classification by the classes' names, and its distillation (Deng and Jia, arXiv 2305.11092)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from ...retrieval.sums import sums_by
from ..core.features import Task
from ..core.head import Head
from ..core.scores import Scores
from ..core.settings import Settings, setting
from ..core.training import Monitor
from ..core.words import SAMPLE
from ..gradient.sampling import Sampler
from .parts import by_entropy

_STUDENT_TEMPERATURE = 0.05
_BINS = 15


@dataclass(frozen=True, kw_only=True)
class ZeroShotSettings(Settings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {"temperature": 0.05}

    temperature: float = setting(0.0, "What cosines are divided by; 0 calibrates it on the source.")


@dataclass(frozen=True, kw_only=True)
class DistillSettings(ZeroShotSettings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {"steps": 5000, "learning_rate": 0.01}

    steps: int = setting(1000, "Training steps. The last step is the result.", least=1, most=10**8)
    batch_size: int = setting(32, "Target images in a step.", least=2, most=65536)
    learning_rate: float = setting(0.01, "The student's learning rate.")


def calibrated_temperature(cosines: Tensor, labels: Tensor) -> float:
    """With half of the classes playing the unknowns: the least sum of the known images' cross-entropy, their
    calibration error, and the unknown images' confidence."""
    half = max(2, cosines.shape[1] // 2)
    known = labels < half
    cosines = cosines[:, :half]
    right = (cosines.argmax(1) == labels)[known].float()

    def cost(temperature: float) -> float:
        confidence = (cosines / temperature).softmax(1).amax(1)
        bins = (confidence[known] * _BINS).ceil().long()
        gaps = sums_by(bins, confidence[known] - right, _BINS + 1)
        miscalibration = gaps.abs().sum() / len(right)
        overconfidence = confidence[~known].sum() / (~known).sum().clamp_min(1)
        return float(cross_entropy(cosines[known] / temperature, labels[known]) + miscalibration + overconfidence)

    return min(torch.logspace(-3, 0, 120).tolist(), key=cost)


class ZeroShot(Head[Any]):
    """`weights` give the logits of features in the joint space. Unknown means over half the greatest entropy."""

    name = "zero-shot"
    Settings: ClassVar[type[Any]] = ZeroShotSettings
    reads_words = needs_words = True

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        words = task.words
        rows = task.source.spread(SAMPLE)
        assert words is not None
        cosines = words.joint(task.source.take(rows)) @ words.classes.T
        temperature = self.settings.temperature or calibrated_temperature(cosines, task.labels[rows])
        self.projection = words.projection_from(task.source.dimension)
        self.weights = words.classes.T / temperature
        self.centre = words.joint(task.target.take(task.target.spread(SAMPLE))).mean(0)
        self._distil(task, monitor)
        return self.score_all(task.target)

    def _distil(self, task: Task, monitor: Monitor) -> None:
        pass

    def score(self, features: Tensor) -> Scores:
        joint = normalize(features @ self.projection if self.projection.numel() else features, dim=1)
        return by_entropy(joint @ self.weights, joint - 0.99 * self.centre)  # Not all of it, or a lone image has none.

    def state(self) -> dict[str, Tensor]:
        return {"projection": self.projection, "weights": self.weights, "centre": self.centre}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.projection = state["projection"]
        self.weights = state["weights"]
        self.centre = state["centre"]


class Distill(ZeroShot):
    """A cosine classifier starts from the names, and learns the calibrated zero-shot probabilities of the target."""

    name = "distill"
    version = 2
    Settings = DistillSettings

    def _distil(self, task: Task, monitor: Monitor) -> None:
        settings = self.settings
        words = task.words
        assert words is not None
        target = task.target.reduce(words.joint)[:, 0]
        student = words.classes.T.clone().requires_grad_()
        sampler = Sampler(task.labels, len(target), settings.batch_size, [settings.seed])
        optimiser = torch.optim.SGD([student], settings.learning_rate, momentum=0.9, weight_decay=5e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.steps)
        for step in range(settings.steps):
            images = target[sampler(step).target[0]]
            optimiser.zero_grad()
            cross_entropy(images @ student / _STUDENT_TEMPERATURE, (images @ self.weights).softmax(1)).backward()
            optimiser.step()
            schedule.step()
            with torch.no_grad():
                student.copy_(normalize(student, dim=0))
            monitor.progress(step + 1, settings.steps, None)
        self.weights = student.detach() / _STUDENT_TEMPERATURE
