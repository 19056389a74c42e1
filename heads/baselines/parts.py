"""What the baselines share: settings, a network with a cosine classifier, and rejection by entropy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..core.scores import Scores
from ..core.settings import setting
from ..gradient.settings import GradientSettings


@dataclass(frozen=True, kw_only=True)
class BaselineSettings(GradientSettings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {"adapter_width": 0}

    own_centres: bool = setting(True, "Centre each domain by itself, as separate batch-norm statistics would.")
    compaction: float = setting(0.5, "How strongly directions that vary within classes or between views are shrunk.")
    input_offset: float = setting(0.0, "A constant input, relative to a reduced feature's length.")
    adapter_width: int = setting(256, "Hidden units of the residual adapter; 0 leaves it out.", most=65536)


class Adapter(nn.Module):
    """A residual block on the reduced features. It starts as the identity."""

    def __init__(self, dimension: int, hidden: int) -> None:
        super().__init__()
        deviation = (2 / max(1, hidden)) ** 0.5  # The hidden layer's output is then about as long as its input.
        self.into = nn.Parameter(torch.randn(dimension, hidden) * deviation)
        self.back = nn.Parameter(torch.zeros(hidden, dimension))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + (inputs @ self.into).relu() @ self.back


class Prototypes(nn.Module):
    """Cosines between features and some learnt directions."""

    def __init__(self, dimension: int, count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(normalize(torch.randn(count, dimension), dim=1))

    def directions(self) -> Tensor:
        return normalize(self.weight, dim=1)

    def forward(self, features: Tensor) -> Tensor:
        return normalize(features, dim=1) @ self.directions().T


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def by_entropy(logits: Tensor, features: Tensor) -> Scores:
    """Scores whose unknown score is the entropy of (images, classes) logits, as a share of the greatest possible."""
    unknown_score = entropy(logits) / math.log(logits.shape[1])
    return Scores.of(logits, unknown_score, normalize(features, dim=1))
