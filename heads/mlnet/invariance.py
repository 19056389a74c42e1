"""MLNet's neighbourhood invariance (NIL), from the memory bank to the loss (eq. 4 to 9)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...retrieval.bank import MemoryBank
from ...retrieval.neighbourhoods import MOST_ROWS, adaptive_members, listed_members
from ...retrieval.search import Search
from ..core.errors import MethodError
from ..core.features import Features
from ..core.idle_losses import never_began
from ..gradient.projection import Projection
from .losses import neighbourhood_invariance_loss
from .settings import MLNetSettings


class NeighbourhoodInvariance:
    """Keeps the memory bank for a stack of `runs`, and gives each one's loss.

    As in the authors' code, the loss sums over an image's neighbours as they are now. Their Jaccard weights come from
    a snapshot of all neighbourhoods, which is renewed each epoch, and the loss is off during the first epoch.
    """

    def __init__(self, runs: Sequence[MLNetSettings], target: Features, search: Search) -> None:
        keeps_every_neighbour = any(run.confidence and not run.max_neighbours for run in runs)
        if keeps_every_neighbour and target.rows > MOST_ROWS:
            raise MethodError(f"max_neighbours=0 takes at most {MOST_ROWS:,} target images. Set it to 128.")
        self.runs = runs
        self.shared = runs[0]
        self.search = search
        self.is_used = any(run.nil_weight for run in runs)
        self.bank = MemoryBank(torch.zeros(len(runs), 0, 1, device=target.device))

    def fill_bank(self, target: Features, projection: Projection, dtype: torch.dtype) -> None:
        """Called before step 0. The adapter and the stand-in are the identity then, so all runs have the same rows."""
        if self.is_used:
            inputs = target.reduce(projection)[:, 0]
            self.bank = MemoryBank(inputs.expand(len(self.runs), -1, -1), dtype)

    def start_epoch(self, step: int) -> None:
        if not self.shared.write_first:
            self._renew_snapshots_if_due(step)

    def loss(self, step: int, images: Tensor, features: Tensor) -> Tensor:
        """Write these target images' (runs, batch, dimension) features to the bank, and return each run's NIL."""
        if self.is_used:
            self.bank.write(images, features)  # eq. 4
        if self.shared.write_first:
            self._renew_snapshots_if_due(step)

        in_first_epoch = step < self.shared.epoch_steps
        if in_first_epoch or not self.is_used:
            return torch.zeros(len(features), device=features.device)
        # Run by run: one run's batch × bank tables stay in the processor's cache, and a whole stack's would not.
        return torch.stack([self._loss_of(run, images[run], of_the_run) for run, of_the_run in enumerate(features)])

    def _loss_of(self, run: int, images: Tensor, features: Tensor) -> Tensor:
        settings = self.runs[run]
        if not settings.nil_weight:
            return torch.zeros((), device=features.device)
        cosines = self.bank.cosines(run, images, features)  # eq. 5
        members = self._neighbours(run, images, cosines.detach())  # eq. 7
        confidence = self.bank.snapshots[run].jaccard(images, members) if settings.confidence else 1.0  # eq. 8
        return neighbourhood_invariance_loss(settings.temperature * cosines, members, confidence)  # eq. 6 and 9

    def _neighbours(self, run: int, images: Tensor, cosines: Tensor) -> Tensor:
        """A (batch, bank rows) table with 1.0 for each image's neighbours."""
        settings = self.runs[run]
        if settings.neighbours:
            nearest = self.bank.nearest(run, images, cosines, settings.neighbours, self.search)
            members = listed_members(cosines, nearest)
        else:
            members = adaptive_members(cosines, settings.epsilon)

        cap_binds = settings.confidence and settings.sample_neighbours and self.bank.snapshots[run].sampled_share
        if cap_binds:  # Then an image keeps only its nearest `max_neighbours` members.
            nearest = cosines.topk(settings.max_neighbours, sorted=False).indices
            members = torch.zeros_like(members).scatter_(1, nearest, members.gather(1, nearest))
        return members

    def _renew_snapshots_if_due(self, step: int) -> None:
        if step == 0 or step % self.shared.epoch_steps != 0:
            return
        for run, settings in enumerate(self.runs):
            if settings.nil_weight and settings.confidence:
                cap = settings.max_neighbours
                fixed = settings.neighbours
                self.bank.take_snapshot(run, self.search, settings.epsilon, cap, fixed, settings.sample_neighbours)

    def warnings(self, run: int) -> list[str]:
        settings = self.runs[run]
        if settings.nil_weight and settings.steps <= settings.epoch_steps:
            return [never_began("The loss 'nil'", settings.epoch_steps)]

        snapshot = self.bank.snapshots.get(run)
        if snapshot is None or not snapshot.sampled_share:
            return []
        return [
            f"{snapshot.sampled_share:.1%} of the neighbourhoods had over {settings.max_neighbours} members, so their "
            "Jaccard weights were estimated from samples. The setting max_neighbours=0 makes them exact."
        ]
