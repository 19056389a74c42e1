"""One training step of source-only, OVANet and MLNet. Each adds its terms to those of the one before.

A learner trains a stack of runs at once, so its tensors have a leading dimension of runs, and each term has one value
for each run.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...retrieval.search import Search
from ..core.features import Task
from ..core.linear import place_in_class, quickest_type
from ..gradient.learner import Batch, SGDLearner
from ..gradient.projection import Projection
from ..gradient.sampling import Draw
from . import losses
from .invariance import NeighbourhoodInvariance
from .network import Network, Outputs

_IMAGES_PER_MEAN = 100  # The most images of a class behind the mean that its heads start at. More would only be slower.


class SourceOnlyLearner(SGDLearner):
    """Trains the closed-set head on the source. `runs` holds the settings of each run of the stack."""

    network: Network
    uses_target = False
    batch: Batch | None = None  # The whole stack's batch in the last step, if the target is used.

    def __init__(self, task: Task, runs: Sequence[Any], projection: Projection, search: Search) -> None:
        shared = runs[0]
        seeds = [run.seed for run in runs]
        device = task.labels.device
        # Beside a backbone, the heads and the bank cost nothing. On a stand-in's raw features, they cost the most.
        on_raw_features = task.source.stand_ins and not shared.width and not shared.adapter_width
        self.dtype = quickest_type(task.source.device) if on_raw_features else torch.float32
        super().__init__(task, shared, seeds, projection, self.dtype)
        self.runs = runs
        self.per_run = _numeric_settings(runs, device)

        dimension = projection.dimension(task.source.dimension)
        self.network = Network.start(dimension, task.classes, shared.adapter_width, seeds).to(device)
        head_rate = projection.head_rate
        if shared.has_many(task.classes):
            self._start_at_means()
            head_rate = 1.0

        heads = {"params": [self.network.closed, self.network.open], "lr": shared.learning_rate * head_rate}
        adapter = {"params": [self.network.into, self.network.back], "lr": shared.learning_rate * shared.adapter_rate}
        self.optimise([heads, adapter])

    def _start_at_means(self) -> None:
        task = self.task
        rows = (place_in_class(task.labels) < _IMAGES_PER_MEAN).nonzero()[:, 0]
        inputs = self.projection.of_source(task.source.take(rows))
        self.network.start_at_means(inputs, task.labels[rows])

    def losses(self, step: int) -> dict[str, Tensor]:
        draw = self.sampler(step)
        domains = [self.network(inputs) for inputs in self.batches(draw)]
        source = domains[0]
        labels = self.task.labels[draw.source]
        terms = {"closed": losses.closed_set_loss(source.logits, labels)}
        if self.uses_target:
            target = domains[1]
            terms |= self.adaptation_losses(step, draw, source, labels, target)
            self.batch = Batch(step, source.features, labels, target.features, draw.target)
        return terms

    def adaptation_losses(
        self, step: int, draw: Draw, source: Outputs, labels: Tensor, target: Outputs
    ) -> dict[str, Tensor]:
        """The weighted terms beside the closed-set loss, each (runs,)."""
        return {}

    def second_features(self, step: int) -> list[Tensor]:
        """Each domain's (runs, batch, dimension) features of the step's images, in their second view."""
        draw = self.sampler(step).in_second_view()
        return [self.network(inputs).features for inputs in self.batches(draw)]

    def warnings(self, run: int) -> list[str]:
        return []


class OVANetLearner(SourceOnlyLearner):
    """Adds the open-set head's two terms (eq. 3)."""

    uses_target = True

    def adaptation_losses(
        self, step: int, draw: Draw, source: Outputs, labels: Tensor, target: Outputs
    ) -> dict[str, Tensor]:
        return {
            "ova": self.per_run["ova_weight"] * losses.one_vs_all_loss(source.margins, labels),
            "entropy": self.per_run["entropy_weight"] * losses.open_set_entropy(target.margins),
        }


class MLNetLearner(OVANetLearner):
    """Adds neighbourhood invariance, cross-domain mixup and the consistency constraint (eq. 13)."""

    def __init__(self, task: Task, runs: Sequence[Any], projection: Projection, search: Search) -> None:
        super().__init__(task, runs, projection, search)
        device = task.labels.device
        self.invariance = NeighbourhoodInvariance(runs, task.target, search)
        self.source_mixup = torch.tensor([run.mixup == "source" for run in runs], device=device)[:, None]

        self.cc_weights: dict[str, Tensor] = {}  # For each form of CC, its weight in each run: 0 in those of another.
        for kind in sorted({run.consistency for run in runs}):
            weights = [run.cc_weight if run.consistency == kind else 0.0 for run in runs]
            self.cc_weights[kind] = torch.tensor(weights, device=device)

    def start_epoch(self, step: int) -> None:
        if step == 0:
            self.invariance.fill_bank(self.task.target, self.projection, self.dtype)
        self.invariance.start_epoch(step)

    def adaptation_losses(
        self, step: int, draw: Draw, source: Outputs, labels: Tensor, target: Outputs
    ) -> dict[str, Tensor]:
        consistency = self._weighted_consistency(target)
        return super().adaptation_losses(step, draw, source, labels, target) | {
            "nil": self.per_run["nil_weight"] * self.invariance.loss(step, draw.target, target.features),
            "cmm": self.per_run["cmm_weight"] * self._mixup(draw.share, source, labels, target),
            "cc": consistency,
        }

    def _mixup(self, share: Tensor, source: Outputs, labels: Tensor, target: Outputs) -> Tensor:
        """Eq. 10 and 11. The open-set head is linear, so a blend's margins are the blend of its images' margins."""
        # With source-only mixup, an image's partner is the one before it in the batch, if that is of another class.
        partners = torch.where(self.source_mixup[..., None], source.margins.roll(1, 1), target.margins)
        of_another_class = labels != labels.roll(1, 1)
        counted = ~self.source_mixup | of_another_class

        blends = torch.lerp(partners, source.margins, share[..., None])  # eq. 10
        return losses.mixup_loss(blends, labels, counted.float())

    def _weighted_consistency(self, target: Outputs) -> Tensor:
        """η times eq. 12, or times whichever of its alternatives a run asks for."""
        of_each_kind = [
            weights * losses.consistency_loss(target.logits, target.margins, kind)
            for kind, weights in self.cc_weights.items()
        ]
        return torch.stack(of_each_kind).sum(0)

    def warnings(self, run: int) -> list[str]:
        return self.invariance.warnings(run)

    def state(self) -> dict[str, Tensor]:
        return self.invariance.bank.state()

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.invariance.bank.load_state(state)


def _numeric_settings(runs: Sequence[Any], device: torch.device) -> dict[str, Tensor]:
    """Each setting that is a number, such as a loss's weight, as a (runs,) tensor."""
    tensors = {}
    for name, value in vars(runs[0]).items():
        if isinstance(value, float | int):
            tensors[name] = torch.tensor([float(getattr(run, name)) for run in runs], device=device)
    return tensors
