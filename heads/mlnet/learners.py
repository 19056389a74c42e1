"""One training step of source-only, OVANet and MLNet. Each adds its terms to those of the one before."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...retrieval.bank import MemoryBank
from ...retrieval.neighbourhoods import MOST_ROWS, adaptive_members, listed_members
from ...retrieval.search import Search
from ..core.errors import MethodError
from ..core.features import Task
from ..core.idle_losses import never_began
from ..core.linear import place_in_class, quickest_type
from ..gradient.learner import Batch, SGDLearner
from ..gradient.projection import Projection
from ..gradient.sampling import Draw
from . import losses
from .network import Network, Outputs

_SHOTS = 100


class SourceOnlyLearner(SGDLearner):
    """Trains a stack: `runs` holds each run's settings."""

    network: Network
    uses_target = False
    batch: Batch | None = None  # The whole stack's, of the last step that used the target.

    def __init__(self, task: Task, runs: Sequence[Any], projection: Projection, search: Search) -> None:
        shared = runs[0]
        seeds = [run.seed for run in runs]
        # Beside a backbone, the heads and the bank cost nothing. On a stand-in's raw features, they cost the most.
        raw = task.source.stand_ins and not shared.width and not shared.adapter_width
        self.dtype = quickest_type(task.source.device) if raw else torch.float32
        super().__init__(task, shared, seeds, projection, self.dtype)
        self.runs = runs
        self.search = search
        dimension = projection.dimension(task.source.dimension)
        self.network = Network.start(dimension, task.classes, shared.adapter_width, seeds).to(task.labels.device)
        head_rate = projection.head_rate
        if shared.has_many(task.classes):
            rows = (place_in_class(task.labels) < _SHOTS).nonzero()[:, 0]
            head_rate = 1.0
            self.network.start_at_means(projection.of_source(task.source.take(rows)), task.labels[rows])
        heads = {"params": [self.network.closed, self.network.open], "lr": shared.learning_rate * head_rate}
        adapter = {"params": [self.network.into, self.network.back], "lr": shared.learning_rate * shared.adapter_rate}
        self.optimise([heads, adapter])
        numeric = [name for name, value in vars(shared).items() if isinstance(value, float | int)]
        self.each = {
            name: torch.tensor([float(getattr(run, name)) for run in runs], device=task.labels.device)
            for name in numeric
        }

    def losses(self, step: int) -> dict[str, Tensor]:
        draw = self.sampler(step)
        source, *others = map(self.network, self.batches(draw))
        labels = self.task.labels[draw.source]
        terms = {"closed": losses.closed_set_loss(source.logits, labels)}
        if self.uses_target:
            (target,) = others
            terms |= self.adaptation_losses(step, draw, source, labels, target)
            self.batch = Batch(step, source.features, labels, target.features, draw.target)
        return terms

    def second_features(self, step: int) -> list[Tensor]:
        """Each domain's (runs, batch, dimension) features of the step's images, in their second view."""
        return [self.network(inputs).features for inputs in self.batches(self.sampler(step).in_second_view())]

    def adaptation_losses(
        self, step: int, draw: Draw, source: Outputs, labels: Tensor, target: Outputs
    ) -> dict[str, Tensor]:
        return {}

    def warnings(self, run: int) -> list[str]:
        return []


class OVANetLearner(SourceOnlyLearner):
    uses_target = True

    def adaptation_losses(
        self, step: int, draw: Draw, source: Outputs, labels: Tensor, target: Outputs
    ) -> dict[str, Tensor]:
        return {
            "ova": self.each["ova_weight"] * losses.one_vs_all_loss(source.margins, labels),
            "entropy": self.each["entropy_weight"] * losses.open_set_entropy(target.margins),
        }


class MLNetLearner(OVANetLearner):
    def __init__(self, task: Task, runs: Sequence[Any], projection: Projection, search: Search) -> None:
        super().__init__(task, runs, projection, search)
        device = task.labels.device
        self.uses_nil = any(run.nil_weight for run in runs)
        if task.target.rows > MOST_ROWS and any(run.confidence and not run.max_neighbours for run in runs):
            raise MethodError(f"max_neighbours=0 takes at most {MOST_ROWS:,} target images. Set it to 128.")
        self.bank = MemoryBank(torch.zeros(len(runs), 0, 1, device=device))
        self.source_mixup = torch.tensor([run.mixup == "source" for run in runs], device=device)[:, None]
        self.cc_weights = {
            kind: torch.tensor([run.cc_weight if run.consistency == kind else 0.0 for run in runs], device=device)
            for kind in sorted({run.consistency for run in runs})
        }

    def start_epoch(self, step: int) -> None:
        if step == 0 and self.uses_nil:
            inputs = self.task.target.reduce(self.projection)[:, 0]
            # The adapter and the stand-in start as the identity.
            self.bank = MemoryBank(inputs.expand(len(self.runs), -1, -1), self.dtype)
        if not self.runs[0].write_first:
            self._renew_neighbourhoods(step)

    def _renew_neighbourhoods(self, step: int) -> None:
        for number, run in enumerate(self.runs):
            if step and step % run.epoch_steps == 0 and run.nil_weight and run.confidence:
                sets = run.epsilon, run.max_neighbours, run.neighbours, run.sample_neighbours
                self.bank.take_snapshot(number, self.search, *sets)

    def adaptation_losses(
        self, step: int, draw: Draw, source: Outputs, labels: Tensor, target: Outputs
    ) -> dict[str, Tensor]:
        consistency = [
            weight * losses.consistency_loss(target.logits, target.margins, kind)
            for kind, weight in self.cc_weights.items()
        ]
        return super().adaptation_losses(step, draw, source, labels, target) | {
            "nil": self.each["nil_weight"] * self._invariance(step, draw.target, target.features),
            "cmm": self.each["cmm_weight"] * self._mixup(draw.share, source.margins, labels, target.margins),
            "cc": torch.stack(consistency).sum(0),
        }

    def _invariance(self, step: int, images: Tensor, target: Tensor) -> Tensor:
        if self.uses_nil:
            self.bank.write(images, target)
        if self.runs[0].write_first:
            self._renew_neighbourhoods(step)
        if not self.uses_nil or step < self.shared.epoch_steps:  # NIL is off during the first epoch.
            return torch.zeros(len(target), device=target.device)
        # Run by run: one run's batch × bank tables stay in the processor's cache, and a whole stack's would not.
        return torch.stack([self._invariance_of(run, images[run], features) for run, features in enumerate(target)])

    def _invariance_of(self, run: int, images: Tensor, target: Tensor) -> Tensor:
        settings = self.runs[run]
        if not settings.nil_weight:
            return torch.zeros((), device=target.device)
        cosines = self.bank.cosines(run, images, target)
        if settings.neighbours:
            nearest = self.bank.nearest(run, images, cosines.detach(), settings.neighbours, self.search)
            members = listed_members(cosines, nearest)
        else:
            members = adaptive_members(cosines.detach(), settings.epsilon)
        if settings.confidence and settings.sample_neighbours and self.bank.snapshots[run].sampled_share:
            nearest = cosines.detach().topk(settings.max_neighbours, sorted=False).indices
            members = torch.zeros_like(members).scatter_(1, nearest, members.gather(1, nearest))
        confidence = self.bank.snapshots[run].jaccard(images, members) if settings.confidence else 1.0
        return losses.neighbourhood_invariance_loss(settings.temperature * cosines, members, confidence)

    def _mixup(self, share: Tensor, source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
        """From the two domains' margins. The head is linear, so a blend's margins are the blend of theirs."""
        partners = torch.where(self.source_mixup[..., None], source.roll(1, 1), target)
        counted = ~self.source_mixup | (labels != labels.roll(1, 1))
        blends = torch.lerp(partners, source, share[..., None])  # eq. 10
        return losses.mixup_loss(blends, labels, counted.float())

    def warnings(self, run: int) -> list[str]:
        if self.runs[run].nil_weight and self.shared.steps <= self.shared.epoch_steps:
            return [never_began("The loss 'nil'", self.shared.epoch_steps)]
        share = self.bank.snapshots[run].sampled_share if run in self.bank.snapshots else 0
        capped = (
            f"{share:.1%} of the neighbourhoods had over {self.runs[run].max_neighbours} members, so their Jaccard "
            "weights were estimated from samples. The setting max_neighbours=0 makes them exact."
        )
        return [capped] if share else []

    def state(self) -> dict[str, Tensor]:
        return self.bank.state()

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.bank.load_state(state)
