"""Fitting a few weights so that the tasks of several fields score as well as they can."""

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from unida.heads.core.metrics import UNKNOWN, overall_score

KINDS = {"scenario": 3.0, "other classes": 2.0, "condition": 2.0, "near": 2.0}  # Each kind's weight within a field.
UNRELATED = 3.0  # A task with no known class weighs this much more, or a far domain's leniency would accept it.
LIKELIHOOD = 0.02
KEPT = 32  # Of a task's known images, and of its unknown ones.
Odds = Callable[[Tensor], Tensor]  # From (images, evidence) to the log-odds of being known.


@dataclass(frozen=True)
class Evidence:
    """One task's evidence, with each image's closest class and its true one.

    For the calibration there are also each image's `best` relative scores, in order, and the task's clear level,
    spread and gap.
    """

    field: str
    kind: str
    evidence: Tensor
    closest: np.ndarray
    truth: np.ndarray
    best: Tensor = dataclasses.field(default_factory=torch.Tensor)
    levels: Tensor = dataclasses.field(default_factory=torch.Tensor)

    def score(self, odds: Odds) -> float:
        return overall_score(self.truth, np.where(odds(self.evidence).numpy() >= 0, self.closest, UNKNOWN))

    @functools.cached_property
    def rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """A sample of the images whose decision matters: their evidence, whether each is known, and their weights."""
        unknown = self.truth == UNKNOWN
        _, kind, sizes = np.unique(self.truth, return_inverse=True, return_counts=True)
        weights = 1 / sizes[kind] / np.where(unknown, 1, max(1, len(sizes) - unknown.any()))
        order = self.evidence[:, 0].argsort().numpy()
        rows = []
        shares = []
        for side in (unknown, self.closest == self.truth):
            members = order[side[order]]
            total = weights[members].cumsum()
            many = len(members) > KEPT
            rows += [*(members[total.searchsorted((np.arange(KEPT) + 0.5) / KEPT * total[-1])] if many else members)]
            shares += [*([total[-1] / KEPT] * KEPT if many else weights[members])]
        picked = np.array(rows, dtype=int)
        return self.evidence[picked], torch.from_numpy(~unknown[picked]), torch.tensor(shares, dtype=torch.float32)


def shares_of(
    tasks: Sequence[Evidence], kinds: Mapping[str, float] = KINDS, unrelated: float = UNRELATED
) -> np.ndarray:
    """Every field weighs the same, however many tasks it has."""
    alike = Counter((task.field, task.kind) for task in tasks)
    shares = np.array([kinds[task.kind] / alike[task.field, task.kind] for task in tasks])
    shares *= [unrelated if (task.truth == UNKNOWN).all() else 1 for task in tasks]
    return shares / shares.sum()


def mean_score(tasks: Sequence[Evidence], odds: Odds) -> float:
    return float(shares_of(tasks) @ [task.score(odds) for task in tasks])


def evidence_of(tasks: Sequence[Evidence]) -> Tensor:
    return torch.cat([task.rows[0] for task in tasks])


def maximise(tasks: Sequence[Evidence], odds: Odds, weights: list[Tensor], penalty: Callable[[], Tensor]) -> None:
    """The mean score with soft decisions, plus a little likelihood so that the output stays log-odds."""
    evidence, known, weight = (torch.cat(column) for column in zip(*(task.rows for task in tasks), strict=True))
    number = torch.arange(len(tasks)).repeat_interleave(torch.tensor([len(task.rows[1]) for task in tasks]))
    shares = torch.from_numpy(shares_of(tasks)).float()
    mixed = torch.tensor([0 < (task.truth == UNKNOWN).mean() < 1 for task in tasks])
    optimiser = torch.optim.LBFGS(weights, max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        margin = odds(evidence) * (2.0 * known - 1)
        right = torch.zeros(2 * len(tasks)).index_add(0, 2 * number + known, weight * (2 * margin).sigmoid())
        of_unknown, of_known = right.view(-1, 2).T
        both = of_known + of_unknown
        soft_score = torch.where(mixed, 2 * of_known * of_unknown / (both + 1e-6), both)
        total = LIKELIHOOD * (shares[number] * weight) @ softplus(-margin) - shares @ soft_score + penalty()
        total.backward()
        return total

    with torch.enable_grad():
        optimiser.step(loss)


def unscaled(weights: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    """Weights of standardised columns, with a constant last, as those of the plain columns."""
    slopes = weights[:-1] / spread
    return torch.cat([slopes, weights[-1:] - slopes @ mean]).detach()


def save(file: Path | None, saved: Mapping[str, Any]) -> None:
    """As JSON, with a line for each key."""
    if file:
        file.write_text("{\n" + ",\n".join(f' "{key}": {json.dumps(part)}' for key, part in saved.items()) + "\n}\n")
