"""UniOT: Chang et al., "Unified Optimal Transport Framework for Universal Domain Adaptation", NeurIPS 2022."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ..core.features import Task
from ..core.scores import Scores, runner_up
from ..core.settings import setting
from ..gradient.head import GradientHead
from ..gradient.learner import Batch
from .parts import PLAIN, Adapter, BaselineSettings, Prototypes
from .transport import Coupling, balanced_assignment, filled_coupling

_WARM_UP = 100  # Steps before the pseudo-labels count.
_LAST_ROUNDS = 300


@dataclass(frozen=True, kw_only=True)
class UniOTSettings(BaselineSettings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {
        **PLAIN,
        "embedding_width": 256,
        "queue": 2000,
        "rounds": 200,
        "target_weight": 0.1,
        "gamma": 0.7,
    }

    steps: int = setting(400, "Training steps. The last step is the result.", least=1, most=10**8)
    learning_rate: float = setting(0.1, "The heads' learning rate.")
    embedding_width: int = setting(0, "The output of the paper's two-layer head; 0 leaves it out.", most=65536)
    temperature: float = setting(0.1, "τ: what cosines are divided by.", least=1e-3)
    target_weight: float = setting(0.5, "λ: common class detection and private class discovery.")
    clusters: int = setting(50, "K: the target's prototypes.", least=2, most=65536)
    gamma: float = setting(0.4, "γ: the cosine to a class from which an image counts as known, for filling.", most=1)
    prior_momentum: float = setting(0.7, "μ: what a step keeps of the classes' marginal.", most=1)
    queue: int = setting(500, "Target images that the queue holds.", least=2, most=10**6)
    rounds: int = setting(20, "Sinkhorn rounds of each step's unbalanced problem.", least=1, most=10_000)


def discovery_loss(own: Tensor, neighbours: Tensor, queued: Tensor, tau: float) -> Tensor:
    """From cosines to the target's prototypes: an image predicts its own balanced assignment and its neighbour's."""
    mine, theirs = balanced_assignment(torch.cat([own, neighbours, queued]).detach())[: 2 * len(own)].chunk(2)
    local = (cross_entropy(own / tau, theirs) + cross_entropy(neighbours / tau, mine)) / 2
    return (cross_entropy(own / tau, mine) + local) / 2


class _Network(nn.Module):
    def __init__(self, dimension: int, classes: int, settings: UniOTSettings) -> None:
        super().__init__()
        width = settings.embedding_width
        head = [nn.Linear(dimension, 2048), nn.ReLU(), nn.Linear(2048, width)] if width else []
        self.embed = nn.Sequential(Adapter(dimension, settings.adapter_width), *head)
        self.classes, self.clusters = (Prototypes(width or dimension, count) for count in (classes, settings.clusters))
        self.register_buffer("scaling", torch.ones(classes, dtype=torch.float64))
        self.register_buffer("mean_row", torch.ones((), dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Tensor:
        return normalize(self.embed(inputs), dim=-1)


class UniOT(GradientHead[UniOTSettings]):
    """`memory` holds the `queue` of recent target features, whose images are `queued`, and the classes' `prior`."""

    name = "uniot"
    Settings = UniOTSettings
    paper_protocol = "uniot"

    def build(self, dimension: int, classes: int) -> nn.Module:
        return _Network(dimension, classes, self.settings)

    def start_epoch(self, task: Task, step: int) -> None:
        if step == 0:
            rows, prior = task.target.spread(self.settings.queue), torch.ones(task.classes, device=self.device)
            queue = self.network(self.projection(task.target.take(rows))).detach()
            self.memory |= {"queue": queue, "queued": rows, "prior": prior / task.classes}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        network, settings, memory, tau = self.network, self.settings, self.memory, self.settings.temperature
        target, rows = network(batch.target), batch.target_rows
        pool, pooled = torch.cat([target, memory["queue"]]), torch.cat([rows, memory["queued"]])
        nearest = (target @ pool.T).detach().masked_fill(rows[:, None] == pooled, -1).argmax(1)
        own, theirs, queued = map(network.clusters, (target, pool[nearest], memory["queue"][-settings.clusters :]))
        discovery = discovery_loss(own, theirs, queued, tau)
        cosines, detection = network.classes(target), torch.zeros_like(discovery)
        if batch.step > _WARM_UP:
            coupling = self._coupling(pool.detach(), settings.rounds)
            classes, counted = coupling.confident(cosines.detach())
            detection = cross_entropy(cosines / tau, classes, reduction="none") @ counted / counted.sum().clamp_min(1)
            memory["prior"] = coupling.masses.lerp(memory["prior"], settings.prior_momentum).clamp_min(1e-12)
        memory["queue"], memory["queued"] = pool.detach()[: settings.queue], pooled[: settings.queue]
        return {
            "closed": cross_entropy(network.classes(network(batch.source)) / tau, batch.labels),
            "discovery": settings.target_weight * discovery,
            "detection": settings.target_weight * detection,
        }

    def end_training(self, task: Task) -> None:
        coupling = self._coupling(
            task.target.reduce(lambda block: self.network(self.projection(block)))[:, 0], _LAST_ROUNDS
        )
        self.network.scaling, self.network.mean_row = coupling.scaling, coupling.mean_row

    def classify(self, inputs: Tensor) -> Scores:
        """Unknown means that the image sends no class as much as the average image sends in all."""
        network, features = self.network, self.network(inputs)
        cosines = network.classes(features)
        most, closest = Coupling(network.scaling, network.mean_row, network.scaling).rows(cosines).max(1)
        confidence = (cosines / self.settings.temperature).softmax(1).gather(1, closest[:, None])[:, 0]
        return Scores(closest, 1 / (1 + most), confidence, features, runner_up=runner_up(cosines, closest))

    def _coupling(self, features: Tensor, rounds: int) -> Coupling:
        prototypes = self.network.classes.directions().detach()
        return filled_coupling(features, prototypes, self.memory["prior"], self.settings.gamma, rounds)
