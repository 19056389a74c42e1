"""UniOT: Chang et al., "Unified Optimal Transport Framework for Universal Domain Adaptation", NeurIPS 2022.

Its losses are common class detection and private class discovery. `transport.py` solves the problem behind each.

It departs from the authors' code in these ways:

- The prototypes are normalised in the forward pass, and not between steps.
- It runs a fixed number of Sinkhorn rounds, and weighs each filling candidate by its expected number of copies.
- A new image is scored against the target's stored plan, so that no prediction depends on its batch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ..core.features import Task
from ..core.idle_losses import never_began
from ..core.scores import Scores, runner_up
from ..core.settings import setting
from ..gradient.head import GradientHead
from ..gradient.learner import Batch
from .parts import Adapter, BaselineSettings, Prototypes
from .transport import Coupling, balanced_assignment, filled_coupling, plan_rows

_WARM_UP = 100  # The pseudo-labels count only after this step, as in the authors' code.
_HIDDEN = 2048  # The hidden units of the two-layer head, as in the authors' code.
_LAST_ROUNDS = 300  # The plan that scores images is solved only once, so it can afford more rounds than a step's.


@dataclass(frozen=True, kw_only=True)
class UniOTSettings(BaselineSettings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {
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


def discovery_loss(to_clusters: Tensor, neighbours: Tensor, queued: Tensor, tau: float) -> Tensor:
    """Private class discovery: an image predicts its own balanced assignment (global) and its neighbour's (local).

    All are (images, clusters) cosines to the target's prototypes: the batch's, its nearest `neighbours'`, and those of
    some `queued` images, which only help to balance the assignment.
    """
    shares = balanced_assignment(torch.cat([to_clusters, neighbours, queued]).detach())
    own_shares, neighbours_shares, _ = shares.split([len(to_clusters), len(neighbours), len(queued)])

    image_to_neighbour = cross_entropy(to_clusters / tau, neighbours_shares)
    neighbour_to_image = cross_entropy(neighbours / tau, own_shares)
    local_loss = (image_to_neighbour + neighbour_to_image) / 2
    global_loss = cross_entropy(to_clusters / tau, own_shares)
    return (global_loss + local_loss) / 2


def detection_loss(to_classes: Tensor, coupling: Coupling, tau: float) -> Tensor:
    """Common class detection: the cross-entropy of the images to which the transport plan gives a confident class."""
    labels, counted = coupling.confident(to_classes.detach())
    per_image = cross_entropy(to_classes / tau, labels, reduction="none")
    return per_image @ counted / counted.sum().clamp_min(1)


class _Network(nn.Module):
    def __init__(self, dimension: int, classes: int, settings: UniOTSettings) -> None:
        super().__init__()
        width = settings.embedding_width
        head = [nn.Linear(dimension, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, width)] if width else []
        self.embed = nn.Sequential(Adapter(dimension, settings.adapter_width), *head)
        self.classes = Prototypes(width or dimension, classes)
        self.clusters = Prototypes(width or dimension, settings.clusters)
        # The whole target's `Coupling`, against which each new image is scored.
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
        if step > 0:
            return
        if self.settings.target_weight and self.settings.steps <= _WARM_UP + 1:
            self.findings.warnings.append(never_began("The loss 'detection'", _WARM_UP + 1))

        rows = task.target.spread(self.settings.queue)
        inputs = self.projection(task.target.take(rows))
        self.memory["queue"] = self.network(inputs).detach()
        self.memory["queued"] = rows
        self.memory["prior"] = torch.ones(task.classes, device=self.device) / task.classes

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        network = self.network
        settings = self.settings
        memory = self.memory
        tau = settings.temperature

        target = network(batch.target)
        pool = torch.cat([target, memory["queue"]])
        pool_rows = torch.cat([batch.target_rows, memory["queued"]])
        is_same_image = batch.target_rows[:, None] == pool_rows
        nearest = (target @ pool.T).detach().masked_fill(is_same_image, -1).argmax(1)
        neighbours = pool[nearest]
        oldest = memory["queue"][-settings.clusters :]
        discovery = discovery_loss(
            network.clusters(target), network.clusters(neighbours), network.clusters(oldest), tau
        )

        detection = torch.zeros_like(discovery)
        if batch.step > _WARM_UP:
            coupling = self._coupling(pool.detach(), settings.rounds)
            detection = detection_loss(network.classes(target), coupling, tau)
            memory["prior"] = coupling.masses.lerp(memory["prior"], settings.prior_momentum).clamp_min(1e-12)

        memory["queue"] = pool.detach()[: settings.queue]
        memory["queued"] = pool_rows[: settings.queue]

        source_logits = network.classes(network(batch.source)) / tau
        return {
            "closed": cross_entropy(source_logits, batch.labels),
            "discovery": settings.target_weight * discovery,
            "detection": settings.target_weight * detection,
        }

    def end_training(self, task: Task) -> None:
        target = task.target.reduce(lambda block: self.network(self.projection(block)))[:, 0]
        coupling = self._coupling(target, _LAST_ROUNDS)
        self.network.scaling = coupling.scaling
        self.network.mean_row = coupling.mean_row

    def classify(self, inputs: Tensor) -> Scores:
        """Unknown means that the image sends no class as much as the average image sends in all."""
        network = self.network
        features = network(inputs)
        cosines = network.classes(features)
        most, closest = plan_rows(cosines, network.scaling, network.mean_row).max(1)
        probabilities = (cosines / self.settings.temperature).softmax(1)
        return Scores(
            closest=closest,
            unknown_score=1 / (1 + most),
            confidence=probabilities.gather(1, closest[:, None])[:, 0],
            embedding=features,
            runner_up=runner_up(cosines, closest),
            probabilities=probabilities,
        )

    def _coupling(self, features: Tensor, rounds: int) -> Coupling:
        prototypes = self.network.classes.directions().detach()
        return filled_coupling(features, prototypes, self.memory["prior"], self.settings.gamma, rounds)
