"""UniOT: Chang et al., "Unified Optimal Transport Framework for Universal Domain Adaptation", NeurIPS 2022.

Its two transport problems run for a fixed number of rounds, so that no step waits for the device.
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

ENTROPY, MARGINALS = 0.01, 0.5  # ε and κ of the unbalanced problem.
_POWER = MARGINALS / (MARGINALS + ENTROPY)
_WARM_UP = 100  # Steps before the pseudo-labels count.
_LAST_ROUNDS = 300


def balanced_assignment(cosines: Tensor) -> Tensor:
    """(images, clusters) shares that sum to one for each image, and about equally for each cluster."""
    shares = (cosines / 0.05).exp()
    for _ in range(3):
        shares = normalize(normalize(shares, p=1, dim=0), p=1, dim=1)
    return shares


@dataclass(frozen=True)
class Coupling:
    """An unbalanced transport plan from images to classes, held so that any image's row can be worked out alone.

    `scaling` is the classes' Sinkhorn scaling, `mean_row` what the average image sends, and `masses` each class's
    share of all that arrives.
    """

    scaling: Tensor
    mean_row: Tensor
    masses: Tensor

    @classmethod
    def solve(cls, cosines: Tensor, copies: Tensor, prior: Tensor, rounds: int) -> "Coupling":
        """Each row of (images, classes) `cosines` counts as so many `copies`. `prior` is the classes' marginal, β."""
        gibbs = (cosines.double() / ENTROPY).exp()
        copies = copies.double()
        prior = prior.double()
        scaling = torch.ones_like(prior)
        for _ in range(rounds):  # Constant factors are left out, since the plan is scaled to sum to one.
            scaling = (prior / ((copies * (gibbs @ scaling) ** -_POWER) @ gibbs)) ** _POWER
        arrived = scaling * ((copies * (gibbs @ scaling) ** -_POWER) @ gibbs)
        return cls(scaling, arrived.sum() / copies.sum(), (arrived / arrived.sum()).float())

    def rows(self, cosines: Tensor) -> Tensor:
        """(images, classes), where the average image's row sums to one."""
        # In logarithms, because an exported file may run where there is no double precision.
        logits = cosines / ENTROPY + self.scaling.log().float()
        shares = logits.softmax(1)
        log_total = logits.amax(1, keepdim=True) - shares.amax(1, keepdim=True).log()
        return shares * ((1 - _POWER) * log_total - self.mean_row.log().float()).exp()

    def confident(self, cosines: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's class, and 1.0 where both the image and that class have more than the average mass."""
        most, classes = self.rows(cosines).max(1)
        return classes, ((most > 1) & (self.masses[classes] >= 1 / len(self.masses))).float()


def filled_coupling(features: Tensor, prototypes: Tensor, prior: Tensor, gamma: float, rounds: int) -> Coupling:
    """Adaptive filling: first make as many images lie within `gamma` of a class as do not.

    Where the authors draw the extra images at random, every candidate here counts as its expected number of copies.
    """
    cosines = features @ prototypes.T
    ones = torch.ones_like(cosines[:, 0])
    surplus = 2 * (cosines.amax(1) > gamma).float().mean() - 1
    confident = Coupling.solve(cosines, ones, prior, rounds).confident(cosines)[1]
    positives = confident * (-surplus).clamp_min(0) * len(ones) / confident.sum().clamp_min(1)
    negatives = normalize(features + prototypes[cosines.argmin(1)], dim=1) @ prototypes.T
    copies = torch.cat([ones + positives, ones * surplus.clamp_min(0)])
    return Coupling.solve(torch.cat([cosines, negatives]), copies, prior, rounds)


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
    """From cosines to the target's prototypes: an image predicts its own balanced assignment and its neighbour's."""
    mine, theirs = balanced_assignment(torch.cat([to_clusters, neighbours, queued]).detach())[
        : 2 * len(to_clusters)
    ].chunk(2)
    local = (cross_entropy(to_clusters / tau, theirs) + cross_entropy(neighbours / tau, mine)) / 2
    return (cross_entropy(to_clusters / tau, mine) + local) / 2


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
            if self.settings.target_weight and self.settings.steps <= _WARM_UP + 1:
                self.findings.warnings.append(never_began("The loss 'detection'", _WARM_UP + 1))
            rows = task.target.spread(self.settings.queue)
            prior = torch.ones(task.classes, device=self.device)
            queue = self.network(self.projection(task.target.take(rows))).detach()
            self.memory |= {"queue": queue, "queued": rows, "prior": prior / task.classes}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        network = self.network
        settings = self.settings
        memory = self.memory
        tau = self.settings.temperature
        target = network(batch.target)
        rows = batch.target_rows
        pool = torch.cat([target, memory["queue"]])
        pooled = torch.cat([rows, memory["queued"]])
        nearest = (target @ pool.T).detach().masked_fill(rows[:, None] == pooled, -1).argmax(1)
        to_clusters, theirs, queued = map(
            network.clusters, (target, pool[nearest], memory["queue"][-settings.clusters :])
        )
        discovery = discovery_loss(to_clusters, theirs, queued, tau)
        cosines = network.classes(target)
        detection = torch.zeros_like(discovery)
        if batch.step > _WARM_UP:
            coupling = self._coupling(pool.detach(), settings.rounds)
            classes, counted = coupling.confident(cosines.detach())
            detection = cross_entropy(cosines / tau, classes, reduction="none") @ counted / counted.sum().clamp_min(1)
            memory["prior"] = coupling.masses.lerp(memory["prior"], settings.prior_momentum).clamp_min(1e-12)
        memory["queue"] = pool.detach()[: settings.queue]
        memory["queued"] = pooled[: settings.queue]
        return {
            "closed": cross_entropy(network.classes(network(batch.source)) / tau, batch.labels),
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
        features = self.network(inputs)
        cosines = network.classes(features)
        most, closest = Coupling(network.scaling, network.mean_row, network.scaling).rows(cosines).max(1)
        closed = (cosines / self.settings.temperature).softmax(1)
        confidence = closed.gather(1, closest[:, None])[:, 0]
        second = runner_up(cosines, closest)
        return Scores(closest, 1 / (1 + most), confidence, features, runner_up=second, probabilities=closed)

    def _coupling(self, features: Tensor, rounds: int) -> Coupling:
        prototypes = self.network.classes.directions().detach()
        return filled_coupling(features, prototypes, self.memory["prior"], self.settings.gamma, rounds)
