"""The paper's four networks: GZ, GA, C and D."""

import torch
from torch import Tensor, nn

from .losses import joint
from .settings import RecoverySettings

_HIDDEN = 256  # The hidden units of C and of D, as in the authors' code.
_LEAK = 0.2  # The slope of the leaky ReLU, as in the authors' code.
_LEAST_CHANCE = 0.02  # No attribute starts nearer to 0 or 1, where its logit would be infinite.


def _layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    if not hidden:
        return nn.Sequential(nn.Linear(inputs, outputs))
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(_LEAK), nn.Linear(hidden, outputs))


class Networks(nn.Module):
    """GZ maps a feature to its embedding z, and GA maps that to its attributes â.

    From the joint feature of both, C tells the seen classes and "unseen" apart, and D tells seen from unseen.
    """

    def __init__(self, dimension: int, table: Tensor, settings: RecoverySettings) -> None:
        """`table` is the source's (classes, attributes)."""
        super().__init__()
        classes, attributes = table.shape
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
            if self.residual:  # Start as the identity.
                for parameter in self.gz[-1].parameters():
                    parameter.zero_()
            if not settings.attribute_hidden:  # Start from the usual attributes, so that no random weights linger.
                weight, bias = self.ga[-1].parameters()
                weight.zero_()
                bias.copy_(table.mean(0).logit(_LEAST_CHANCE))

    def embed(self, features: Tensor) -> Tensor:
        if self.residual:
            return features + self.gz(features)
        return self.gz(features).relu()

    def attributes(self, embeddings: Tensor) -> Tensor:
        return self.ga(embeddings).sigmoid()

    def joint(self, embeddings: Tensor, attributes: Tensor) -> Tensor:
        """The joint feature that C and D see. Without `fusion`, its attributes are zero."""
        return joint(embeddings, attributes if self.fusion else torch.zeros_like(attributes))
