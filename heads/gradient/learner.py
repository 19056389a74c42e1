"""What every method with gradient steps does around its losses: its batches, and its optimiser and schedule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.errors import MethodError
from ..core.features import Task
from ..core.training import Learner
from .batches import TrainingBatches
from .optimisers import inverse_decay, make_optimiser
from .projection import Projection
from .sampling import Sampler
from .settings import GradientSettings


@dataclass(frozen=True)
class Batch:
    """One step of one run. Gradients of `source` and `target` reach the backbone or its stand-in, if it trains."""

    step: int
    source: Tensor  # (batch, dimension)
    labels: Tensor  # (batch,)
    target: Tensor  # (batch, dimension)
    target_rows: Tensor  # (batch,): which of the target's images these are, as a memory bank needs.
    second_source: Tensor | None = None  # The same images in another view, for a method that sets `second_view`.
    second_target: Tensor | None = None


class SGDLearner(Learner):
    """Draws the batches of a stack's runs and decays the learning rates. A subclass adds a network and its losses.

    `shared` holds the settings that are the same for every run, and `seeds` has one seed for each run.
    """

    uses_target = True

    def __init__(
        self,
        task: Task,
        shared: GradientSettings,
        seeds: Sequence[int],
        projection: Projection,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.task = task
        self.shared = shared
        self.projection = projection
        balanced = getattr(shared, "balanced", True)  # Only some methods have this setting.
        self.sampler = Sampler(task.labels, task.target.rows, shared.batch_size, seeds, balanced)
        mappings = (projection.of_source, projection) if self.uses_target else (projection.of_source,)
        self.batches = TrainingBatches(task, mappings, shared.augment, seeds, dtype)

    def optimise(self, groups: list[dict]) -> None:
        """Make the optimiser for these groups of parameters, and for the live backbone or its stand-ins."""
        self.optimiser = make_optimiser(groups, self.task.source, self.shared)

    def rate(self, step: int) -> float:
        return inverse_decay(step / self.shared.steps)


def stacked_terms(runs: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """From each run's named losses to a (runs,) tensor for each name."""
    for name, term in runs[0].items():
        if not isinstance(term, Tensor) or term.numel() != 1:
            raise MethodError(f"The loss '{name}' must be a tensor with one value. Take its mean over the batch.")
    stacked = {}
    for name in runs[0]:
        stacked[name] = torch.stack([terms[name].reshape(()) for terms in runs])
    return stacked
