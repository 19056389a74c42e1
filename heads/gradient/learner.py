"""What every method with gradient steps does around its losses: its batches, and its optimiser and schedule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core import features
from ..core.errors import MethodError
from ..core.features import Task
from ..core.training import Learner, backbone_groups
from .batches import TrainingBatches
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
    """Nesterov SGD or AdamW, with the decay that the field has used since DANN (Ganin and Lempitsky, 2015)."""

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
        balanced = getattr(shared, "balanced", True)
        self.sampler = Sampler(task.labels, task.target.rows, shared.batch_size, seeds, balanced)
        mappings: list[features.Mapping] = [projection.of_source]
        if self.uses_target:
            mappings.append(projection)
        self.batches = TrainingBatches(task, mappings, shared.augment, seeds, dtype)

    def optimise(self, groups: list[dict]) -> None:
        """Make the optimiser for these groups of parameters, and for the live backbone or its stand-ins."""
        shared = self.shared
        adaptive = shared.optimiser == "adamw"
        groups = [*groups, *backbone_groups(self.task.source, shared, shared.weight_decay, power=1 if adaptive else 2)]
        if adaptive:
            groups = [part for group in groups for part in _sparing_vectors(group)]
            betas = (shared.momentum, 0.999)  # The second is torch's default.
            self.optimiser = torch.optim.AdamW(groups, betas=betas, weight_decay=shared.weight_decay)
            return
        self.optimiser = torch.optim.SGD(
            groups,
            momentum=shared.momentum,
            weight_decay=shared.weight_decay,
            nesterov=shared.momentum > 0,
            fused=True if self.task.source.stand_ins else None,  # One pass over their weights, and not five.
        )

    def rate(self, step: int) -> float:
        return inverse_decay(step / self.shared.steps)


def _sparing_vectors(group: dict) -> list[dict]:
    """A group in two, because AdamW is not to shrink biases and the scales of norms."""
    parameters = list(group["params"])
    matrices = [parameter for parameter in parameters if parameter.ndim > 1]
    vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
    return [group | {"params": matrices}, group | {"params": vectors, "weight_decay": 0.0}]


def inverse_decay(progress: float) -> float:
    return (1 + 10 * progress) ** -0.75


def stacked_terms(runs: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """From each run's named losses to a (runs,) tensor for each name."""
    for name, term in runs[0].items():
        if not isinstance(term, Tensor) or term.numel() != 1:
            raise MethodError(f"The loss '{name}' must be a tensor with one value. Take its mean over the batch.")
    return {name: torch.stack([terms[name].reshape(()) for terms in runs]) for name in runs[0]}
