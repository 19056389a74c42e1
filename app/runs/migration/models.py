"""The model of a stored run. That of an earlier format keeps the predictions that it gave."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...heads.core.head import Head
from ...heads.core.scores import Scores
from ...heads.core.state import under
from ...heads.model.model import Model
from ..record import RunRecord
from .auto import scorer_of
from .correctors import FifthCorrector, FourthCorrector
from .settings import auto_version, settings_as_fitted


def stored_model(
    record: RunRecord,
    method: type[Head],
    state: dict[str, Tensor],
    score_quantiles: Callable[[], list[float]],
    device: torch.device,
) -> Model:
    """`score_quantiles` gives those of the target's unknown scores, which only formats up to 4 need."""
    settings = method.Settings.build(record.method, settings_as_fitted(record, method))
    scorer = scorer_of(auto_version(record), method)
    head = scorer(settings, device)
    if record.format_version > 5:
        return Model.from_state(head, state)
    if record.format_version == 5:
        return _with_its_corrector(Model, FifthCorrector, head, state)
    threshold = float(state["cut"]) if state["cut"].isfinite() else head.threshold
    spread = float(np.std(score_quantiles() or [0, 1]))
    scale = torch.tensor([threshold, max(spread, 1e-6)])
    return _with_its_corrector(_FourthModel, FourthCorrector, head, state | {"scale": scale})


def _with_its_corrector(
    kind: type[Model], corrector: Callable[..., Any], head: Head, state: dict[str, Tensor]
) -> Model:
    of_the_corrector = {name: value.to(head.device) for name, value in under("corrector", state).items()}
    of_the_model = {name: value for name, value in state.items() if not name.startswith("corrector.")}
    model = kind.from_state(head, of_the_model)
    return replace(model, corrector=corrector(**of_the_corrector) if of_the_corrector else None)


class _FourthModel(Model):
    """Up to format 4, a prediction's `confidence` is the closest class's probability among the classes."""

    def _confidence(self, scores: Scores, unknown: Tensor) -> Tensor:
        return scores.confidence

    def certainty(self, scores: Scores) -> Tensor:
        lead = (2 * (self.threshold - scores.unknown_score)).clamp(-1, 1)
        of_a_known_image = lead * (2 * scores.confidence - 1).clamp_min(0)
        return torch.where(lead < 0, -lead, of_a_known_image)
