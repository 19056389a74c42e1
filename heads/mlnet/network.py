"""The adapter and the two heads of a stack of runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from ..core.linear import class_means

_START_SPREAD = 2.5  # The logits' standard deviation where the heads start at the class means.


@dataclass(frozen=True)
class Outputs:
    """What a stack's network makes of one domain's batch. Each is (runs, batch, ...)."""

    features: Tensor  # z, which the heads and the bank see.
    logits: Tensor  # The closed-set head's, whose softmax is p_c.
    margins: Tensor  # The open-set head's positive less its negative logits, whose sigmoid is p_o.


class Network(nn.Module):
    """Every weight has a leading dimension of runs. The heads have no bias, as in the authors' code."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.closed = nn.Parameter(weights["closed"])  # (runs, dimension, classes)
        self.open = nn.Parameter(weights["open"])  # (runs, dimension, 2 × classes): all negatives, then all positives.
        self.into = nn.Parameter(weights["into"])  # (runs, dimension, hidden): the adapter's first layer.
        self.back = nn.Parameter(weights["back"])  # (runs, hidden, dimension): its second.

    @classmethod
    def start(cls, dimension: int, classes: int, hidden: int, seeds: Sequence[int]) -> "Network":
        """A new network, in which each run's weights depend on its own seed alone. The adapter is the identity."""
        widths = {"closed": classes, "open": 2 * classes, "into": hidden}
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        drawn = [torch.rand(dimension, sum(widths.values()), generator=generator) for generator in generators]
        uniform = (2 * torch.stack(drawn) - 1) / dimension**0.5  # The range in which `nn.Linear` starts.

        parts = uniform.split(list(widths.values()), dim=2)
        weights = {name: part.contiguous() for name, part in zip(widths, parts, strict=True)}
        weights["back"] = torch.zeros(len(seeds), hidden, dimension)
        return cls(weights)

    @torch.no_grad()
    def start_at_means(self, inputs: Tensor, labels: Tensor) -> None:
        """Point both heads at the class means, because SGD needs very long to tell hundreds of classes apart.

        `inputs` are the source's (images, dimension), and their last column is the constant input.
        Each class's open-set head starts with its boundary midway between a usual image's score for its own class and
        for the hardest other, which is where the one-vs-all loss would put it.
        """
        rows = inputs[:, :-1]
        constant = inputs[0, -1]
        means = normalize(class_means(rows, labels, self.closed.shape[2]), dim=1).T
        scores = rows @ means
        scale = _START_SPREAD / scores.std()
        self.closed.copy_(_with_bias(scale * means, 0))

        for_its_class = scores.gather(1, labels[:, None]).mean()
        hardest = scores.scatter(1, labels[:, None], -torch.inf).amax(1).mean()
        bias = float(-scale * (for_its_class + hardest) / 2 / constant) if constant else 0
        margins = _with_bias(scale * means, bias)
        self.open.copy_(torch.cat([-margins, margins], 1) / 2)

    def only(self, run: int) -> "Network":
        """A copy of one run, as a stack of one."""
        return Network({name: weight[run : run + 1].clone() for name, weight in self.state_dict().items()})

    def forward(self, inputs: Tensor) -> Outputs:
        """As `adapt`, `logits` and `margins`, but quicker: one product, in the inputs' type, serves both heads."""
        features = self.adapt(inputs)
        both_heads = torch.cat([self.closed, self._margin_weights()], dim=2)
        outputs = torch.bmm(features, both_heads.to(features.dtype))
        logits, margins = outputs.float().chunk(2, dim=2)
        return Outputs(features, logits, margins)

    def adapt(self, inputs: Tensor) -> Tensor:
        """(runs, batch, dimension) inputs to the features z that the heads and the bank see."""
        if not self.into.numel():
            return inputs
        hidden = torch.bmm(inputs, self.into).relu()
        return torch.baddbmm(inputs, hidden, self.back)

    def logits(self, features: Tensor) -> Tensor:
        return torch.bmm(features, self.closed)

    def margins(self, features: Tensor) -> Tensor:
        """Each class's positive less its negative logit, whose sigmoid is p_o."""
        return torch.bmm(features, self._margin_weights())

    def _margin_weights(self) -> Tensor:
        negative, positive = self.open.chunk(2, dim=2)
        return positive - negative


def _with_bias(weights: Tensor, bias: float) -> Tensor:
    """Give (dimension, classes) weights a last row, which is for the constant input."""
    return pad(weights, (0, 0, 0, 1), value=bias)
