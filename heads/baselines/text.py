"""Zero-shot classification by the classes' names, and its distillation (Deng and Jia, arXiv 2305.11092).

Unlike the authors' code, both use one prompt, and calibrate their temperature on a grid. Without calibration, the
entropy rejects all images or none.
"""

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

_STUDENT_TEMPERATURE = 0.05  # The same as the uncalibrated temperature of the paper's recipe.
_BINS = 15  # Of confidence, for the calibration error. More would be finer, but each would hold fewer images.
# How much of the target's mean is taken off an embedding. All of it would leave a lone image none.
_CENTRE_SHARE = 0.99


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
    """Choose a temperature from the source's (images, classes) cosines, with half of the classes playing the unknowns.

    It has the least sum of the known images' cross-entropy, their calibration error, and the unknowns' confidence.
    """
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
        closed_set_loss = cross_entropy(cosines[known] / temperature, labels[known])
        return float(closed_set_loss + miscalibration + overconfidence)

    candidates = torch.logspace(-3, 0, 120).tolist()  # From 0.001 to 1, in steps of 6%.
    return min(candidates, key=cost)


class ZeroShot(Head[Any]):
    """Classifies an image by its cosines to the classes' names. Unknown means over half the greatest entropy.

    `projection` leads into the joint space, where `weights` give the logits and `centre` is the target's mean.
    """

    name = "zero-shot"
    Settings: ClassVar[type[Any]] = ZeroShotSettings
    reads_words = True
    needs_words = True

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        words = task.words
        assert words is not None
        rows = task.source.spread(SAMPLE)
        cosines = words.joint(task.source.take(rows)) @ words.classes.T
        temperature = self.settings.temperature or calibrated_temperature(cosines, task.labels[rows])

        self.projection = words.projection_from(task.source.dimension)
        self.weights = words.classes.T / temperature
        target_sample = task.target.take(task.target.spread(SAMPLE))
        self.centre = words.joint(target_sample).mean(0)
        self._distil(task, monitor)
        return self.score_all(task.target)

    def _distil(self, task: Task, monitor: Monitor) -> None:
        """`Distill` replaces the `weights` here."""

    def score(self, features: Tensor) -> Scores:
        if self.projection.numel():
            features = features @ self.projection
        joint = normalize(features, dim=1)
        return by_entropy(joint @ self.weights, joint - _CENTRE_SHARE * self.centre)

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
            teacher_probabilities = (images @ self.weights).softmax(1)
            student_logits = images @ student / _STUDENT_TEMPERATURE
            optimiser.zero_grad()
            cross_entropy(student_logits, teacher_probabilities).backward()
            optimiser.step()
            schedule.step()
            with torch.no_grad():
                student.copy_(normalize(student, dim=0))
            monitor.progress(step + 1, settings.steps, None)

        self.weights = student.detach() / _STUDENT_TEMPERATURE
