"""Up to run format 4, `confidence` was the closest class's probability among the classes. Such a run keeps that."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..heads.core.head import Head
from ..heads.core.metrics import UNKNOWN
from ..heads.core.scores import Scores
from ..heads.model.correction import Corrector
from ..heads.model.model import Model


def earlier_model(head: Head, state: dict[str, Tensor], spread: float) -> Model:
    """`spread` is that of the target's unknown scores."""
    threshold = float(state["cut"]) if state["cut"].isfinite() else head.threshold
    model = _EarlierModel.from_state(head, state | {"scale": torch.tensor([threshold, max(spread, 1e-6)])})
    return replace(model, corrector=model.corrector and _EarlierCorrector(**vars(model.corrector)))


class _EarlierModel(Model):
    def _confidence(self, scores: Scores, unknown: Tensor) -> Tensor:
        return scores.confidence


class _EarlierCorrector(Corrector):
    def as_scores(self, table: Tensor, before: Scores) -> Scores:
        probabilities = normalize(table[:, :UNKNOWN].clamp_min(1e-12), p=1, dim=1)
        return replace(super().as_scores(table, before), confidence=probabilities.amax(1), probabilities=probabilities)
