"""The adapter and the two heads of a stack of runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from ..core.linear import class_means

_START_LOGITS = 2.5  # Their standard deviation.


@dataclass(frozen=True)
class Outputs:
    """What a stack's network makes of one domain's batch. Each is (runs, batch, ...)."""

    features: Tensor
    logits: Tensor
    margins: Tensor


class Network(nn.Module):
    """Every weight has a leading dimension of runs. The heads have no bias, as in the authors' code."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.closed = nn.Parameter(weights["closed"])
        self.open = nn.Parameter(weights["open"])
        self.into = nn.Parameter(weights["into"])
        self.back = nn.Parameter(weights["back"])

    @classmethod
    def start(cls, dimension: int, classes: int, hidden: int, seeds: Sequence[int]) -> "Network":
        """Each run's weights depend on its own seed alone. The adapter starts as the identity."""
        sizes = {"closed": classes, "open": 2 * classes, "into": hidden}
        drawn = [torch.rand(dimension, sum(sizes.values()), generator=torch.Generator().manual_seed(s)) for s in seeds]
        parts = ((2 * torch.stack(drawn) - 1) / dimension**0.5).split(list(sizes.values()), dim=2)
        weights = {name: part.contiguous() for name, part in zip(sizes, parts, strict=True)}
        return cls(weights | {"back": torch.zeros(len(seeds), hidden, dimension)})

    @torch.no_grad()
    def start_at_means(self, inputs: Tensor, labels: Tensor) -> None:
        """SGD needs very long to tell hundreds of classes apart. The last of each source input is the constant one.

        Each class's open-set head starts with its boundary midway between a usual image's score for its own class and
        for the hardest other, which is where the one-vs-all loss would put it.
        """
        rows = inputs[:, :-1]
        constant = inputs[0, -1]
        means = normalize(class_means(rows, labels, self.closed.shape[2]), dim=1).T
        scores = rows @ means
        for_its_class = scores.gather(1, labels[:, None]).mean()
        hardest = scores.scatter(1, labels[:, None], -torch.inf).amax(1).mean()
        scale = _START_LOGITS / scores.std()
        self.closed.copy_(pad(scale * means, (0, 0, 0, 1)))
        bias = float(-scale * (for_its_class + hardest) / 2 / constant) if constant else 0
        margins = pad(scale * means, (0, 0, 0, 1), value=bias)
        self.open.copy_(torch.cat([-margins, margins], 1) / 2)

    def only(self, run: int) -> "Network":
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
        return torch.baddbmm(inputs, torch.bmm(inputs, self.into).relu(), self.back) if self.into.numel() else inputs

    def logits(self, features: Tensor) -> Tensor:
        return torch.bmm(features, self.closed)

    def margins(self, features: Tensor) -> Tensor:
        """Each class's positive less its negative logit, whose sigmoid is p_o."""
        return torch.bmm(features, self._margin_weights())

    def _margin_weights(self) -> Tensor:
        negative, positive = self.open.chunk(2, dim=2)
        return positive - negative
