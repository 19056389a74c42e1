"""Text as the heads see it: embeddings in the space that a vision-language backbone shares with its images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from .linear import ridge

DOMAIN_SHARE = 0.5  # Of what a name scores on the whole domain, this much is put down to the domain and taken off.
SAMPLE = 4096  # The most images of a domain behind an estimate from text. It bounds the cost on a large domain.
_PENALTY = 0.1  # Keeps the ridge regression solvable where there are fewer images than dimensions.


@dataclass(frozen=True)
class Words:
    """The embeddings of a task's texts, each (texts, joint dimension) at unit length, and the way into their space."""

    classes: Tensor  # The names of the source's classes.
    vocabulary: Tensor  # The names that a group of unknowns may be given.
    anything: Tensor  # Captions that fit every image.
    attributes: Tensor | None
    projection: Tensor  # From features to the joint space. It is empty where they are there already.
    columns: tuple[int, int] | None = None  # Where the backbone that reads text starts and stops in joined features.
    rarity: Tensor | None = None  # For each name in the vocabulary, about minus the log of how often it is used.

    def joint(self, features: Tensor) -> Tensor:
        """Map (..., dimension) features to unit-length rows of the joint space."""
        if self.columns:
            start, stop = self.columns
            features = features[..., start:stop]
        if self.projection.numel():
            features = features @ self.projection
        return normalize(features, dim=-1)

    def projection_from(self, dimension: int) -> Tensor:
        """The `projection` for whole rows of features, with zeros for the columns that it does not read."""
        if self.columns is None or self.columns == (0, dimension):
            return self.projection
        start, stop = self.columns
        projection = self.projection
        if not projection.numel():
            projection = torch.eye(stop - start, device=self.classes.device)
        return pad(projection, (0, 0, start, dimension - stop))


def linear_map(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Fit the weights with which `mapped` reads text from a head's own space, by ridge regression.

    They are (input dimension + 1, outputs), and their last row is the bias.
    """
    inputs = pad(inputs, (0, 1), value=1.0)
    mean = outputs.mean(0)
    moments = inputs.T @ (outputs - mean)
    weights = ridge(inputs, torch.ones_like(inputs[:, 0]), moments, _PENALTY)
    weights[-1] += mean
    return weights


def mapped(inputs: Tensor, weights: Tensor) -> Tensor:
    return inputs @ weights[:-1] + weights[-1]
