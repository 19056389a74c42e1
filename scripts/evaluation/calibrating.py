"""Fitting the default head's probabilities by their likelihood, and the confidence under which it warns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from unida.heads.auto.calibration import SHARPNESS_CLUES, UNKNOWN_CLUES, Calibration, clues
from unida.heads.auto.gates import Gates
from unida.heads.core.features import evenly
from unida.heads.core.metrics import UNKNOWN

from .data_sets import POOR
from .fitting import TaskEvidence, minimise, shares_of, unscaled

# Each kind of task's weight. Most users' tasks are nearer to a scenario than to a field condition.
KINDS = {"scenario": 4.0, "other classes": 2.0, "condition": 1.0, "near": 1.0}
KEPT = 64  # Images of each task. More only make the fit slower.
DECAY = 1e-3  # The penalty on the squared weights of standardised clues.
FOUND = 0.9  # The share of the poor runs that is to warn.


@dataclass(frozen=True)
class ScoredTask(TaskEvidence):
    """A task's evidence for the gates, and what the calibration needs besides."""

    best_scores: Tensor  # (images, a few classes): the highest relative scores, in falling order.
    clear_level: Tensor
    spread: Tensor
    domain_gap: Tensor

    def clues(self, gates: Gates) -> Tensor:
        return clues(gates(self.evidence), self.clear_level, self.spread, self.domain_gap)


class _Images(NamedTuple):
    """The images that the calibration is fitted on, one row each."""

    clues: Tensor
    best_scores: Tensor
    is_unknown: Tensor  # 1.0 or 0.0,
    is_right: Tensor  # as is whether the closest class is the true one.
    weights: Tensor


def fit_calibration(tasks: Sequence[ScoredTask], gates: Gates) -> Calibration:
    """Each image has one of three outcomes: it is unknown, of its closest class, or of another."""
    shares = shares_of(tasks, KINDS, unrelated=1)
    samples = [_sample(task, gates, share) for task, share in zip(tasks, shares, strict=True)]
    images = _Images(*(torch.cat(column) for column in zip(*samples, strict=True)))
    mean = images.clues.mean(0)
    spread = images.clues.std(0).clamp_min(1e-3)
    standardised = (images.clues - mean) / spread
    fitted = Calibration(torch.zeros(3, requires_grad=True), torch.zeros(3, requires_grad=True), torch.zeros(()))

    def loss() -> Tensor:
        unknown_logit, class_logits = fitted(images.best_scores, standardised)
        closest_logit = class_logits[:, 0] - class_logits[:, 1:].logsumexp(1)
        of_unknown = log_loss(unknown_logit, images.is_unknown, images.weights, reduction="sum")
        known_weights = images.weights * (1 - images.is_unknown)
        of_closest = log_loss(closest_logit, images.is_right, known_weights, reduction="sum")
        penalty = DECAY * (fitted.unknown[:-1].square().sum() + fitted.sharpness[:-1].square().sum())
        return of_unknown + of_closest + penalty

    minimise(loss, [fitted.unknown, fitted.sharpness], iterations=40)
    calibration = replace(
        fitted,
        unknown=unscaled(fitted.unknown, mean[UNKNOWN_CLUES], spread[UNKNOWN_CLUES]),
        sharpness=unscaled(fitted.sharpness, mean[SHARPNESS_CLUES], spread[SHARPNESS_CLUES]),
    )
    return replace(calibration, doubtful=torch.tensor(_doubtful(tasks, gates, calibration)))


def _sample(task: ScoredTask, gates: Gates, share: float) -> _Images:
    """A few of the task's images, which together weigh its `share`."""
    rows = evenly(len(task.truth), KEPT)
    return _Images(
        clues=task.clues(gates)[rows],
        best_scores=task.best_scores[rows],
        is_unknown=torch.from_numpy(task.truth == UNKNOWN)[rows].float(),
        is_right=torch.from_numpy(task.truth == task.closest)[rows].float(),
        weights=torch.full((len(rows),), share / len(rows)),
    )


def _doubtful(tasks: Sequence[ScoredTask], gates: Gates, calibration: Calibration) -> float:
    """The mean confidence that the share FOUND of the poor runs stays under. Tasks with no known class do not count."""
    tasks = [task for task in tasks if (task.truth != UNKNOWN).any()]
    is_poor = np.array([task.score(gates) < POOR for task in tasks])
    if not is_poor.any():
        return 0.0
    confidences = np.array([_mean_confidence(task, gates, calibration) for task in tasks])
    shares = shares_of(tasks, KINDS)
    return float(np.quantile(confidences[is_poor], FOUND, weights=shares[is_poor], method="inverted_cdf"))


def _mean_confidence(task: ScoredTask, gates: Gates, calibration: Calibration) -> float:
    unknown_logit, class_logits = calibration(task.best_scores, task.clues(gates))
    of_closest = (-unknown_logit).sigmoid() * class_logits.softmax(1)[:, 0]
    is_rejected = gates(task.evidence) < 0
    return float(torch.where(is_rejected, unknown_logit.sigmoid(), of_closest).mean())
