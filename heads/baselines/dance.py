"""DANCE: Saito, Kim, Sclaroff and Saenko, "Universal Domain Adaptation through Self-Supervision", NeurIPS 2020.

It departs from the authors' code in two ways:

- The memory bank starts from the target's features, because a short run would end before it filled.
- The prototypes are normalised in the forward pass, and not between steps.

The authors give no settings for DomainNet.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ..core.features import Task
from ..core.scores import Scores
from ..core.settings import setting
from ..gradient.head import GradientHead
from ..gradient.learner import Batch
from .parts import Adapter, BaselineSettings, Prototypes, by_entropy, entropy


@dataclass(frozen=True, kw_only=True)
class DanceSettings(BaselineSettings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {"temperature": 0.05, "target_weight": 0.05}

    steps: int = setting(500, "Training steps. The last step is the result.", least=1, most=10**8)
    learning_rate: float = setting(0.1, "The heads' learning rate.")
    temperature: float = setting(0.1, "τ: what cosines are divided by.", least=1e-3)
    target_weight: float = setting(0.2, "λ: neighbourhood clustering and entropy separation.")
    margin: float = setting(0.5, "m: an entropy this near the threshold is left alone.")


def neighbourhood_clustering_loss(
    to_classes: Tensor, features: Tensor, bank: Tensor, rows: Tensor, tau: float
) -> Tensor:
    """The entropy of an image's similarities to the class prototypes and the other target images.

    `features` are at unit length, and take the place of their own `rows` of the `bank`.
    """
    is_itself = torch.eye(len(rows), device=rows.device).bool()
    to_bank = (features @ bank.T).index_fill(1, rows, -1.0)
    to_batch = (features @ features.T).masked_fill(is_itself, -1.0)
    similarities = torch.cat([to_classes, to_bank, to_batch], 1)
    return entropy(similarities / tau).mean()


def entropy_separation_loss(logits: Tensor, margin: float) -> Tensor:
    """Push each entropy away from the threshold, half the greatest possible, unless it is within the margin."""
    threshold = math.log(logits.shape[1]) / 2
    distance = (entropy(logits) - threshold).abs()
    return -distance.clamp_min(margin).mean()


class Dance(GradientHead[DanceSettings]):
    """`memory` holds the `bank`, which has each target image's unit-length features."""

    name = "dance"
    Settings = DanceSettings
    paper_protocol = "dance"

    def build(self, dimension: int, classes: int) -> nn.Module:
        adapter = Adapter(dimension, self.settings.adapter_width)
        return nn.ModuleDict({"embed": adapter, "classes": Prototypes(dimension, classes)})

    def start_epoch(self, task: Task, step: int) -> None:
        if step == 0:
            inputs = task.target.reduce(self.projection)[:, 0]  # The adapter is still the identity.
            self.memory["bank"] = normalize(inputs, dim=1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        network = self.network
        settings = self.settings
        bank = self.memory["bank"]
        tau = settings.temperature

        target = normalize(network.embed(batch.target), dim=1)
        bank[batch.target_rows] = target.detach()
        cosines = network.classes(target)
        clustering = neighbourhood_clustering_loss(cosines, target, bank, batch.target_rows, tau)

        source_logits = network.classes(network.embed(batch.source)) / tau
        return {
            "closed": cross_entropy(source_logits, batch.labels),
            "clustering": settings.target_weight * clustering,
            "separation": settings.target_weight * entropy_separation_loss(cosines / tau, settings.margin),
        }

    def classify(self, inputs: Tensor) -> Scores:
        features = self.network.embed(inputs)
        logits = self.network.classes(features) / self.settings.temperature
        return by_entropy(logits, features)
