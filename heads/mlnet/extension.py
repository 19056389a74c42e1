"""Extending MLNet: what a subclass may add, and a learner that trains this around the unchanged built-in one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import MethodError
from ..core.features import Task
from ..core.head import Head
from ..core.state import as_one_state, under
from ..core.training import Learner
from ..gradient.additions import additions_of, optimise_too
from ..gradient.learner import Batch, stacked_terms
from .learners import SourceOnlyLearner


class Extensible(Head[Any]):
    """What a subclass of MLNet may add, and the features that its losses see."""

    memory: dict[str, Tensor]  # What a subclass carries from step to step. Checkpoints hold it.
    _standard: dict[str, Tensor] | None = None  # The `centre` and `spread` behind `standardised`, in a subclass.

    def _start_extension(self, sample: Sequence[Tensor], classes: int) -> None:
        """Measure the features, and `build`. The `sample` holds each domain's (1, images, dimension) inputs."""
        # The adapter starts as the identity, so its inputs are its outputs too.
        centre = torch.cat([inputs.mean(1) for inputs in sample]).mean(0)
        variance = torch.stack([(inputs - centre).square().sum(2).mean() for inputs in sample]).mean()
        self._standard = {"centre": centre, "spread": variance.sqrt().clamp_min(1e-6)}

        self.memory = {}
        torch.manual_seed(self.settings.seed)
        self.build(len(centre), classes)

    def build(self, dimension: int, classes: int) -> None:
        """A subclass makes its own modules and parameters here, as attributes. Its random draws are seeded."""

    def start_epoch(self, task: Task, step: int) -> None:
        """A subclass renews its `memory` here. Called before step 0 and every `epoch_steps` after it."""

    def extra_losses(self, batch: Batch) -> dict[str, Tensor]:
        """A subclass's own weighted terms, by name. The batch's features are `standardised`."""
        return {}

    def standardised(self, adapted: Tensor) -> Tensor:
        """Centre the features and scale them to a usual length of 1, as they were when training began.

        One weight of a loss then suits every mode.
        """
        if not self._standard:
            return adapted
        return (adapted - self._standard["centre"]) / self._standard["spread"]

    def _unstandardised(self, standardised: Tensor) -> Tensor:
        if not self._standard:
            return standardised
        return standardised * self._standard["spread"] + self._standard["centre"]


class ExtendedLearner(Learner):
    """Adds each head's `extra_losses` to the losses of the `built_in` learner, and trains the heads' additions too.

    `task` has the whole target, and `rows` are those of it that `built_in` trains on.
    """

    def __init__(self, built_in: SourceOnlyLearner, heads: Sequence[Extensible], task: Task, rows: Tensor) -> None:
        self.built_in = built_in
        self.heads = heads
        self.task = task
        self.rows = rows
        self.network = built_in.network
        self.optimiser = built_in.optimiser
        self.additions = nn.ModuleList(map(additions_of, heads))
        optimise_too(self.optimiser, self.additions, built_in.shared.learning_rate)

    def start_epoch(self, step: int) -> None:
        self.built_in.start_epoch(step)
        for run, head in enumerate(self.heads):
            head.start_epoch(self.task.of_run(run), step)

    def rate(self, step: int) -> float:
        return self.built_in.rate(step)

    def losses(self, step: int) -> dict[str, Tensor]:
        terms = self.built_in.losses(step)
        stack = self.built_in.batch
        if stack is None:  # Source-only draws no target images, so it has no batch to hand on.
            return terms
        if self.heads[0].second_view:
            source, target = self.built_in.second_features(step)
            stack = replace(stack, second_source=source, second_target=target)

        of_each_run = [head.extra_losses(self._of_run(stack, run)) for run, head in enumerate(self.heads)]
        extra = stacked_terms(of_each_run)
        if twice := sorted(extra.keys() & terms.keys()):
            raise MethodError(f"MLNet already has a loss called '{twice[0]}'. Give yours another name.")
        return terms | extra

    def _of_run(self, stack: Batch, run: int) -> Batch:
        """One run's part of a stack's batch, as `extra_losses` takes it."""

        def standardised(features: Tensor) -> Tensor:
            return self.heads[run].standardised(features[run].float())

        batch = Batch(
            step=stack.step,
            source=standardised(stack.source),
            labels=stack.labels[run],
            target=standardised(stack.target),
            target_rows=self.rows[stack.target_rows[run]],
        )
        if stack.second_source is None or stack.second_target is None:
            return batch
        return replace(
            batch, second_source=standardised(stack.second_source), second_target=standardised(stack.second_target)
        )

    def state(self) -> dict[str, Tensor]:
        memories = {f"memory{run}": head.memory for run, head in enumerate(self.heads)}
        return self.built_in.state() | as_one_state(**memories)

    def load_state(self, state: dict[str, Tensor]) -> None:
        without_memories = {name: value for name, value in state.items() if not name.startswith("memory")}
        self.built_in.load_state(without_memories)
        for run, head in enumerate(self.heads):
            head.memory = under(f"memory{run}", state)
