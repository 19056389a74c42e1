"""A small trainable block that takes the backbone's place on cached features, so that a loss on features can train.

A method never sees it. It gets features that carry gradients and move as it trains, just as it does end to end. It
differs from a backbone in three ways:

- Both domains are normalised together. If each were normalised by itself, the gap between them would vanish, and NIL
  would have little left to do.
- The cache has only a few views of an image, so `gradient/batches.py` borrows more variety from other images.
- On a CPU that has bf16, it trains in that.

Its design and constants were chosen among about 250, on Office-31 under OPDA with the paper's recipe. It does not suit
the default heads, where it lowers H.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from .errors import MethodError
from .features import Features, Task
from .head import SCORED_TOGETHER, Head, in_one_shape
from .linear import balanced_weights

_SAMPLE = 2048  # Rows of each domain behind the features' mean and variance.


@dataclass(frozen=True)
class FeatureStatistics:
    """Each column's mean and variance over both domains. The last `middle` columns are middle features."""

    mean: Tensor
    variance: Tensor
    middle: int
    rectified: bool  # Whether none of the features is negative.

    @classmethod
    def of(cls, sample: Tensor, weights: Tensor, middle: int) -> "FeatureStatistics":
        """Measure a (rows, columns) sample of features. The rows' `weights` sum to one."""
        mean = weights @ sample
        variance = weights @ (sample - mean).square()
        return cls(mean, variance, middle, rectified=bool(sample.min() >= 0))


class StandIn(nn.Module):
    """relu(norm(x + back · relu(norm(into · [x, m])))), which is a ResNet's block with a batch norm after the sum.

    x are the backbone's final features, and m its `middle` ones, if it has any. A backbone that trains can bring back
    what its last stage had dropped, and m lets the stand-in do that too. The last ReLU is only there if the final
    features are `rectified`, as a ResNet's are.
    """

    input_scales: Tensor

    def __init__(self, dimension: int, middle: int, width: int, rectified: bool) -> None:
        super().__init__()
        self.register_buffer("input_scales", torch.ones(dimension + middle))
        self.into = nn.Parameter(torch.zeros(width, dimension + middle))
        self.hidden_norm = nn.BatchNorm1d(width)
        self.back = nn.Parameter(torch.zeros(dimension, width))
        self.output_norm = nn.BatchNorm1d(dimension)
        self.dimension = dimension
        self.middle = middle
        self.rectified = rectified

    @classmethod
    @torch.no_grad()
    def start(cls, statistics: FeatureStatistics, width: int, seed: int) -> "StandIn":
        """A stand-in that is the identity on features with these statistics."""
        dimension = len(statistics.mean) - statistics.middle
        stand_in = cls(dimension, statistics.middle, width, statistics.rectified)
        bound = dimension**-0.5
        stand_in.into.uniform_(-bound, bound, generator=torch.Generator().manual_seed(seed))
        stand_in.to(statistics.mean.device)

        mean = statistics.mean[:dimension]
        variance, middle_variance = statistics.variance.split([dimension, statistics.middle])
        if middle_variance.any():  # In all, the middle features are to vary as much as the final ones.
            stand_in.input_scales[dimension:] = (variance.sum() / middle_variance.sum()).sqrt()

        # The last norm's weight and bias undo its statistics.
        norm = stand_in.output_norm
        norm.get_buffer("running_mean").copy_(mean)
        norm.get_buffer("running_var").copy_(variance)
        norm.bias.copy_(mean)
        norm.weight.copy_((variance + norm.eps).sqrt())
        return stand_in.eval()

    def forward(self, features: Tensor) -> Tensor:
        """(images, dimension + middle) to (images, dimension). In training, the images are normalised together."""
        inputs = features * self.input_scales.to(features.dtype)
        hidden = self.hidden_norm(linear(inputs, self.into.to(features.dtype))).relu()
        change = linear(hidden, self.back.to(features.dtype))
        output = self.output_norm(features[:, : self.dimension] + change)
        return output.relu_() if self.rectified else output

    def state(self) -> dict[str, Tensor]:
        return self.state_dict() | {"rectified": torch.tensor(self.rectified)}

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "StandIn":
        weights = dict(state)
        rectified = bool(weights.pop("rectified"))
        dimension, width = weights["back"].shape
        middle = weights["into"].shape[1] - dimension
        stand_in = cls(dimension, middle, width, rectified).to(weights["into"].device)
        stand_in.load_state_dict({"input_scales": stand_in.input_scales} | weights)
        return stand_in.eval()


class StandInFeatures(Features):
    """Cached features, passed through a stand-in as it is now: the first run's, unless `of_run` picks another."""

    stand_ins: Sequence[StandIn]

    def __init__(self, cached: Features, stand_ins: Sequence[StandIn]) -> None:
        if cached.middle < stand_ins[0].middle:
            raise MethodError(
                "This run reads the backbone's middle features, which the new images' store lacks. Give their folder, "
                "or extract it again with `overwrite=True`."
            )
        self.cached = cached
        self.stand_ins = stand_ins
        self.rows = cached.rows
        self.views = cached.views
        self.dimension = stand_ins[0].dimension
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
        rows_and_views = block.shape[:2]
        parts = block.flatten(0, 1).split(SCORED_TOGETHER)
        outputs = torch.cat([in_one_shape(stand_in, part) for part in parts])
        return outputs.unflatten(0, rows_and_views)


def start_stand_ins(heads: Sequence[Head], task: Task) -> list[StandIn]:
    """A stand-in for each head of a stack, or none if the settings ask for none or the backbone itself is trained."""
    width = getattr(heads[0].settings, "stand_in_width", 0)
    if not width or task.source.backbone is not None:
        return []
    statistics = _statistics_of(task, with_target=heads[0].learns_from_the_target)
    return [StandIn.start(statistics, width, head.settings.seed) for head in heads]


def _statistics_of(task: Task, with_target: bool) -> FeatureStatistics:
    """The domains weigh equally, and so do the source's classes, as they do in a batch."""
    rows = task.source.spread(_SAMPLE)
    samples = [task.source.take(rows)]
    weights = [normalize(balanced_weights(task.labels[rows]), p=1, dim=0)]
    if with_target:
        rows = task.target.spread(_SAMPLE)
        samples.append(task.target.take(rows))
        weights.append(torch.full((len(rows),), 1 / len(rows), device=rows.device))
    row_weights = torch.cat(weights) / len(weights)
    return FeatureStatistics.of(torch.cat(samples), row_weights, task.source.middle)


def with_stand_ins(stand_ins: Sequence[StandIn], task: Task) -> Task:
    """The task as a stack with these stand-ins sees it."""
    if not stand_ins:
        return task
    return replace(task, source=StandInFeatures(task.source, stand_ins), target=StandInFeatures(task.target, stand_ins))
