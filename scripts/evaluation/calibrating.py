"""Fitting the default head's probabilities by their likelihood, and the confidence under which it warns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from unida.heads.auto.calibration import Calibration, clues
from unida.heads.auto.gates import Gates
from unida.heads.core.features import evenly
from unida.heads.core.metrics import UNKNOWN

from .data_sets import POOR
from .fitting import Evidence, shares_of, unscaled

# Most users' tasks are nearer to a scenario than to a field condition.
KINDS = {"scenario": 4.0, "other classes": 2.0, "condition": 1.0, "near": 1.0}
KEPT = 64  # Images of each task.
DECAY = 1e-3
FOUND = 0.9  # The share of the poor runs that is to warn.


def clues_of(task: Evidence, gates: Gates) -> Tensor:
    return clues(gates(task.evidence), *task.levels)


def fit_calibration(tasks: Sequence[Evidence], gates: Gates) -> Calibration:
    """Each image has one of three outcomes: it is unknown, of its closest class, or of another."""
    columns = []
    for task, share in zip(tasks, shares_of(tasks, KINDS, unrelated=1), strict=True):
        rows = evenly(len(task.truth), KEPT)
        unknown = torch.from_numpy(task.truth == UNKNOWN)[rows].float()
        right = torch.from_numpy(task.truth == task.closest)[rows].float()
        weight = torch.full((len(rows),), share / len(rows))
        columns.append([clues_of(task, gates)[rows], task.best[rows], unknown, right, weight])
    given, best, unknown, right, weight = map(torch.cat, zip(*columns, strict=True))
    mean = given.mean(0)
    spread = given.std(0).clamp_min(1e-3)
    fitted = Calibration(torch.zeros(3, requires_grad=True), torch.zeros(3, requires_grad=True), torch.zeros(()))
    optimiser = torch.optim.LBFGS([fitted.unknown, fitted.sharpness], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        of_unknown, logits = fitted(best, (given - mean) / spread)
        of_closest = logits[:, 0] - logits[:, 1:].logsumexp(1)
        total = log_loss(of_unknown, unknown, weight, reduction="sum")
        total = total + log_loss(of_closest, right, weight * (1 - unknown), reduction="sum")
        total = total + DECAY * (fitted.unknown[:-1].square().sum() + fitted.sharpness[:-1].square().sum())
        total.backward()
        return total

    with torch.enable_grad():
        optimiser.step(loss)
    of_unknown = unscaled(fitted.unknown, mean[:2], spread[:2])
    sharpness = unscaled(fitted.sharpness, mean[2:], spread[2:])
    calibration = Calibration(of_unknown, sharpness, fitted.doubtful)
    return replace(calibration, doubtful=torch.tensor(_doubtful(tasks, gates, calibration)))


def _doubtful(tasks: Sequence[Evidence], gates: Gates, calibration: Calibration) -> float:
    """The mean confidence that the share FOUND of the poor runs stays under."""
    tasks = [task for task in tasks if (task.truth != UNKNOWN).any()]
    poor = np.array([task.score(gates) < POOR for task in tasks])
    if not poor.any():
        return 0.0
    confidences = []
    for task in tasks:
        of_unknown, logits = calibration(task.best, clues_of(task, gates))
        of_closest = (-of_unknown).sigmoid() * logits.softmax(1)[:, 0]
        confidences.append(float(torch.where(gates(task.evidence) < 0, of_unknown.sigmoid(), of_closest).mean()))
    shares = shares_of(tasks, KINDS)
    return float(np.quantile(np.array(confidences)[poor], FOUND, weights=shares[poor], method="inverted_cdf"))
