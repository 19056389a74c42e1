"""GZ, GA, C and D."""

import torch
from torch import Tensor, nn

from .losses import joint
from .settings import RecoverySettings

_HIDDEN = 256


def _layers(into: int, hidden: int, out: int) -> nn.Sequential:
    if not hidden:
        return nn.Sequential(nn.Linear(into, out))
    return nn.Sequential(nn.Linear(into, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, out))


class Networks(nn.Module):
    def __init__(self, dimension: int, table: Tensor, settings: RecoverySettings) -> None:
        """`table` is the source's (classes, attributes)."""
        super().__init__()
        (classes, attributes) = table.shape
        embedding = settings.embedding_width or dimension
        self.residual = not settings.embedding_width
        self.fusion = settings.fusion
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.gz = _layers(dimension, settings.embedding_hidden, embedding)
            self.ga = _layers(embedding, settings.attribute_hidden, attributes)
            self.c = _layers(embedding + attributes, _HIDDEN, classes + 1)
            self.d = _layers(embedding + attributes, _HIDDEN, 2)
        with torch.no_grad():
            if self.residual:
                for parameter in self.gz[-1].parameters():
                    parameter.zero_()
            if not settings.attribute_hidden:  # Start from the usual attributes, so that no random weights linger.
                weight, bias = self.ga[-1].parameters()
                weight.zero_()
                bias.copy_(table.mean(0).logit(0.02))

    def embed(self, features: Tensor) -> Tensor:
        return features + self.gz(features) if self.residual else self.gz(features).relu()

    def attributes(self, embeddings: Tensor) -> Tensor:
        return self.ga(embeddings).sigmoid()

    def joint(self, embeddings: Tensor, attributes: Tensor) -> Tensor:
        """What C and D see."""
        return joint(embeddings, attributes if self.fusion else torch.zeros_like(attributes))
