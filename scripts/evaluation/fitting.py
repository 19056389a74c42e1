"""Fitting a few weights so that the tasks of several fields score as well as they can."""

import functools
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from unida.heads.core.metrics import UNKNOWN, overall_score

# Each kind of task's weight within a field. practice_tasks.py cuts them.
KINDS = {"scenario": 3.0, "other classes": 2.0, "condition": 2.0, "near": 2.0}
UNRELATED = 3.0  # A task with no known class weighs this much more, or a far domain's leniency would accept it.
LIKELIHOOD = 0.02  # The weight of the log-likelihood beside the score. It keeps the output in units of log-odds.
KEPT = 32  # Of a task's known images, and of its unknown ones. More only make the fit slower.

Odds = Callable[[Tensor], Tensor]  # From (images, evidence) to the log-odds of being known.


class Images(NamedTuple):
    """Some images of a task, weighted so that they stand for all whose decision matters."""

    evidence: Tensor  # (images, evidence)
    is_known: Tensor
    weights: Tensor


@dataclass(frozen=True)
class TaskEvidence:
    """What the head saw of one task's target, with the truth."""

    field: str
    kind: str
    evidence: Tensor  # (images, evidence)
    closest: np.ndarray  # Each image's closest class,
    truth: np.ndarray  # and its true one or UNKNOWN.

    def score(self, odds: Odds) -> float:
        is_accepted = odds(self.evidence).numpy() >= 0
        return overall_score(self.truth, np.where(is_accepted, self.closest, UNKNOWN))

    @functools.cached_property
    def sample(self) -> Images:
        """A few of the unknown images, and of those whose closest class is right. Any other is wrong either way."""
        is_unknown = self.truth == UNKNOWN
        weights = self._shares_of_the_score()
        order = self.evidence[:, 0].argsort().numpy()
        rows: list[int] = []
        row_weights: list[float] = []
        for is_on_this_side in (is_unknown, self.closest == self.truth):
            members = order[is_on_this_side[order]]
            kept, kept_weights = _weighted_quantiles(members, weights[members])
            rows.extend(kept)
            row_weights.extend(kept_weights)

        picked = np.array(rows, dtype=int)
        is_known = torch.from_numpy(~is_unknown[picked])
        return Images(self.evidence[picked], is_known, torch.tensor(row_weights, dtype=torch.float32))

    def _shares_of_the_score(self) -> np.ndarray:
        """Each image's share of the accuracy on unknown images, or of the mean accuracy over the known classes."""
        is_unknown = self.truth == UNKNOWN
        _, outcome, sizes = np.unique(self.truth, return_inverse=True, return_counts=True)
        known_classes = max(1, len(sizes) - is_unknown.any())
        return 1 / sizes[outcome] / np.where(is_unknown, 1, known_classes)


def _weighted_quantiles(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At most KEPT of the sorted rows, evenly spaced by weight, and new weights that have the same sum."""
    if len(rows) <= KEPT:
        return rows, weights
    running_sum = weights.cumsum()
    total = running_sum[-1]
    places = running_sum.searchsorted((np.arange(KEPT) + 0.5) / KEPT * total)
    return rows[places], np.full(KEPT, total / KEPT)


def shares_of(
    tasks: Sequence[TaskEvidence], kinds: Mapping[str, float] = KINDS, unrelated: float = UNRELATED
) -> np.ndarray:
    """Each task's share of the mean score. Every field weighs the same, however many tasks it has."""
    alike = Counter((task.field, task.kind) for task in tasks)
    shares = np.array([kinds[task.kind] / alike[task.field, task.kind] for task in tasks])
    shares *= [unrelated if (task.truth == UNKNOWN).all() else 1 for task in tasks]
    return shares / shares.sum()


def mean_score(tasks: Sequence[TaskEvidence], odds: Odds) -> float:
    return float(shares_of(tasks) @ [task.score(odds) for task in tasks])


def evidence_of(tasks: Sequence[TaskEvidence]) -> Tensor:
    """The (images, evidence) table of all the tasks' samples."""
    return torch.cat([task.sample.evidence for task in tasks])


def maximise(
    tasks: Sequence[TaskEvidence], odds: Odds, parameters: list[Tensor], penalty: Callable[[], Tensor]
) -> None:
    """Move the `parameters` of `odds` to maximise the mean score with soft decisions, plus a little likelihood."""
    evidence = evidence_of(tasks)
    is_known = torch.cat([task.sample.is_known for task in tasks])
    weights = torch.cat([task.sample.weights for task in tasks])
    sizes = torch.tensor([len(task.sample.weights) for task in tasks])
    task_of = torch.arange(len(tasks)).repeat_interleave(sizes)
    shares = torch.from_numpy(shares_of(tasks)).float()
    has_both_sides = torch.tensor([0 < (task.truth == UNKNOWN).mean() < 1 for task in tasks])

    def loss() -> Tensor:
        margin = odds(evidence) * (2.0 * is_known - 1)  # Positive where the decision is right.
        softly_right = weights * (2 * margin).sigmoid()
        accuracies = torch.zeros(2 * len(tasks)).index_add(0, 2 * task_of + is_known, softly_right)
        of_unknown, of_known = accuracies.view(-1, 2).T
        # The score is H, or else the accuracy on the only side that a task has.
        both = of_known + of_unknown
        soft_scores = torch.where(has_both_sides, 2 * of_known * of_unknown / (both + 1e-6), both)
        log_loss = LIKELIHOOD * (shares[task_of] * weights) @ softplus(-margin)
        return log_loss - shares @ soft_scores + penalty()

    minimise(loss, parameters, iterations=60)


def minimise(loss: Callable[[], Tensor], parameters: list[Tensor], iterations: int) -> None:
    """Move the parameters in place, by L-BFGS."""
    optimiser = torch.optim.LBFGS(parameters, max_iter=iterations, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    with torch.enable_grad():
        optimiser.step(closure)


def unscaled(weights: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    """From the weights of standardised columns to those of the plain ones. The intercept is last in both."""
    slopes = weights[:-1] / spread
    return torch.cat([slopes, weights[-1:] - slopes @ mean]).detach()


def save(file: Path | None, saved: Mapping[str, Any]) -> None:
    """Write JSON with a line for each key, if a file is named."""
    if file:
        lines = ",\n".join(f' "{key}": {json.dumps(part)}' for key, part in saved.items())
        file.write_text("{\n" + lines + "\n}\n")
