"""The models of earlier run formats, which keep their predictions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...heads.core.head import Head
from ...heads.core.scores import Scores
from ...heads.core.training import under
from ...heads.model.model import Model
from .correctors import FifthCorrector, FourthCorrector


def fifth_model(head: Head, state: dict[str, Tensor]) -> Model:
    return _with_its_corrector(Model, FifthCorrector, head, state)


def fourth_model(head: Head, state: dict[str, Tensor], spread: float) -> Model:
    """Of formats up to 4. `spread` is that of the target's unknown scores."""
    threshold = float(state["cut"]) if state["cut"].isfinite() else head.threshold
    scale = torch.tensor([threshold, max(spread, 1e-6)])
    return _with_its_corrector(_FourthModel, FourthCorrector, head, state | {"scale": scale})


def _with_its_corrector(
    kind: type[Model], corrector: Callable[..., Any], head: Head, state: dict[str, Tensor]
) -> Model:
    saved = {name: value.to(head.device) for name, value in under("corrector", state).items()}
    model = kind.from_state(head, {name: value for name, value in state.items() if not name.startswith("corrector.")})
    return replace(model, corrector=corrector(**saved) if saved else None)


class _FourthModel(Model):
    """Its `confidence` is the closest class's probability among the classes."""

    def _confidence(self, scores: Scores, unknown: Tensor) -> Tensor:
        return scores.confidence

    def certainty(self, scores: Scores) -> Tensor:
        lead = (2 * (self.threshold - scores.unknown_score)).clamp(-1, 1)
        return torch.where(lead < 0, -lead, lead * (2 * scores.confidence - 1).clamp_min(0))
