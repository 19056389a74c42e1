"""A small trainable block that takes the backbone's place on cached features. docs/methods.md gives the reasons.

A method never sees it. It gets features that carry gradients and move as it trains, just as it does end to end.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from .features import Features, Task
from .head import SCORED_TOGETHER, Head, in_one_shape
from .linear import balanced_weights

_SAMPLE = 2048  # Rows of each domain behind the features' mean and variance.


class StandIn(nn.Module):
    """relu(norm(x + back · relu(norm(into · x)))), which is a ResNet's block with a batch norm after the sum.

    The last ReLU is only there if the backbone's own features are `rectified`, as a ResNet's are.
    """

    def __init__(self, dimension: int, width: int, rectified: bool) -> None:
        super().__init__()
        self.into = nn.Parameter(torch.zeros(width, dimension))
        self.hidden_norm = nn.BatchNorm1d(width)
        self.back = nn.Parameter(torch.zeros(dimension, width))
        self.output_norm = nn.BatchNorm1d(dimension)
        self.rectified = rectified

    @classmethod
    @torch.no_grad()
    def start(cls, sample: Tensor, weights: Tensor, width: int, seed: int) -> "StandIn":
        """The identity, for features like the (rows, dimension) `sample`. The rows' `weights` sum to one."""
        dimension = sample.shape[1]
        stand_in = cls(dimension, width, rectified=bool(sample.min() >= 0))
        bound = dimension**-0.5
        stand_in.into.uniform_(-bound, bound, generator=torch.Generator().manual_seed(seed))
        stand_in.to(sample.device)

        mean = weights @ sample
        variance = weights @ (sample - mean).square()
        norm = stand_in.output_norm
        norm.get_buffer("running_mean").copy_(mean)
        norm.get_buffer("running_var").copy_(variance)
        norm.bias.copy_(mean)
        norm.weight.copy_((variance + norm.eps).sqrt())
        return stand_in.eval()

    def forward(self, features: Tensor) -> Tensor:
        """(images, dimension) to the same shape and type. In training, the images are normalised together."""
        hidden = self.hidden_norm(linear(features, self.into.to(features.dtype))).relu()
        change = linear(hidden, self.back.to(features.dtype))
        output = self.output_norm(features + change)
        return output.relu_() if self.rectified else output

    def state(self) -> dict[str, Tensor]:
        return self.state_dict() | {"rectified": torch.tensor(self.rectified)}

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "StandIn":
        weights = dict(state)
        rectified = bool(weights.pop("rectified"))
        width, dimension = weights["into"].shape
        stand_in = cls(dimension, width, rectified).to(weights["into"].device)
        stand_in.load_state_dict(weights)
        return stand_in.eval()


class StandInFeatures(Features):
    """Cached features after the stand-ins of a stack's runs, as these are now. Read whole, they are the first run's."""

    def __init__(self, cached: Features, stand_ins: Sequence[nn.Module]) -> None:
        self.cached = cached
        self.stand_ins = stand_ins
        self.rows = cached.rows
        self.views = cached.views
        self.dimension = cached.dimension
        self.device = cached.device

    def blocks(self, views: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        return ((rows, self._passed(block)) for rows, block in self.cached.blocks(views))

    def take_views(self, rows: Tensor, views: int) -> Tensor:
        return self._passed(self.cached.take_views(rows, views))

    def only(self, rows: Tensor) -> Features:
        return StandInFeatures(self.cached.only(rows), self.stand_ins)

    def of_run(self, run: int) -> Features:
        return StandInFeatures(self.cached, [self.stand_ins[run]])

    def _passed(self, block: Tensor) -> Tensor:
        stand_in = self.stand_ins[0].eval()
        parts = block.flatten(0, 1).split(SCORED_TOGETHER)
        return torch.cat([in_one_shape(stand_in, part) for part in parts]).view(block.shape)


def start_stand_ins(heads: Sequence[Head], task: Task) -> list[StandIn]:
    """One for each head of a stack, or none if its settings ask for none or the backbone itself is trained."""
    width = getattr(heads[0].settings, "stand_in_width", 0)
    if not width or task.source.backbone is not None:
        return []
    rows = task.source.spread(_SAMPLE)
    samples = [task.source.take(rows)]
    weights = [normalize(balanced_weights(task.labels[rows]), p=1, dim=0)]
    if heads[0].learns_from_the_target:
        rows = task.target.spread(_SAMPLE)
        samples.append(task.target.take(rows))
        weights.append(torch.full((len(rows),), 1 / len(rows), device=rows.device))
    sample = torch.cat(samples)
    shares = torch.cat(weights) / len(weights)
    return [StandIn.start(sample, shares, width, head.settings.seed) for head in heads]


def through(stand_ins: Sequence[StandIn], task: Task) -> Task:
    """The task as a stack with these stand-ins sees it."""
    if not stand_ins:
        return task
    return replace(task, source=StandInFeatures(task.source, stand_ins), target=StandInFeatures(task.target, stand_ins))
