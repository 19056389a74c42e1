"""The model of run formats up to 4, which keeps its predictions.

Its `confidence` is the closest class's probability among the classes, and its corrector is kernel ridge regression on
the head's errors, with a linear classifier's vote.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..heads.core.head import Head
from ..heads.core.metrics import UNKNOWN
from ..heads.core.scores import Scores
from ..heads.core.training import under
from ..heads.model.correction import rough_unknown_chance
from ..heads.model.model import Model


def earlier_model(head: Head, state: dict[str, Tensor], spread: float) -> Model:
    """`spread` is that of the target's unknown scores."""
    threshold = float(state["cut"]) if state["cut"].isfinite() else head.threshold
    saved = {name: value.to(head.device) for name, value in under("corrector", state).items()}
    state = {name: value for name, value in state.items() if not name.startswith("corrector.")}
    model = _EarlierModel.from_state(head, state | {"scale": torch.tensor([threshold, max(spread, 1e-6)])})
    corrector: Any = _EarlierCorrector(**saved) if saved else None
    return replace(model, corrector=corrector)


class _EarlierModel(Model):
    def _confidence(self, scores: Scores, unknown: Tensor) -> Tensor:
        return scores.confidence

    def certainty(self, scores: Scores) -> Tensor:
        lead = (2 * (self.threshold - scores.unknown_score)).clamp(-1, 1)
        return torch.where(lead < 0, -lead, lead * (2 * scores.confidence - 1).clamp_min(0))


@dataclass(frozen=True)
class _EarlierCorrector:
    centres: Tensor
    weights: Tensor
    scale: Tensor
    votes: Tensor | None = None

    def correct(self, scores: Scores) -> Scores:
        known = 1 - rough_unknown_chance(scores, *self.scale.tolist())
        doubt = (2 * (1 - torch.maximum(1 - known, known * scores.confidence))).clamp_max(1)
        corrections = ((scores.embedding @ self.centres.T - 1) / 0.3).exp() @ self.weights
        table = self._prior(scores) + (0.85 + 0.8 * doubt[:, None]) * corrections
        if self.votes is not None:
            rows = scores.embedding if scores.unsmoothed is None else scores.unsmoothed.float()
            table = table.lerp(pad(rows, (0, 1), value=0.3) @ self.votes, 0.45)
        top, classes = table[:, :UNKNOWN].topk(2)
        probabilities = normalize(table[:, :UNKNOWN].clamp_min(1e-12), p=1, dim=1)
        return replace(
            scores,
            closest=classes[:, 0],
            runner_up=classes[:, 1],
            unknown_score=(1 + table[:, UNKNOWN] - top[:, 0]) / 2,
            confidence=probabilities.amax(1),
            probabilities=probabilities,
            unknown_chance=table.softmax(1)[:, UNKNOWN],
        )

    def _prior(self, scores: Scores) -> Tensor:
        threshold, spread = self.scale.tolist()
        unknown = ((scores.unknown_score - threshold) / (2 * spread)).sigmoid()
        table = unknown.new_zeros(len(unknown), self.weights.shape[1])
        if scores.runner_up is not None:
            odds = ((1 - scores.confidence) / scores.confidence.clamp_min(0.51)).clamp(0, 0.98).sqrt()
            table.scatter_(1, scores.runner_up[:, None], (odds * (1 - unknown))[:, None])
        table.scatter_(1, scores.closest[:, None], 1 - unknown[:, None])
        table[:, UNKNOWN] = unknown
        return table
