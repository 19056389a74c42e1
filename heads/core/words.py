"""Text as the heads see it: embeddings in the space that a vision-language backbone shares with its images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from .linear import ridge

SHARED = 0.5  # Of what a name scores on the whole domain, this much is put down to the domain and taken off.
SAMPLE = 4096


@dataclass(frozen=True)
class Words:
    """Each is (count, joint dimension) at unit length. `anything` are captions that fit every image."""

    classes: Tensor
    vocabulary: Tensor
    anything: Tensor
    attributes: Tensor | None
    projection: Tensor  # From features to the joint space. It is empty where they are there already.
    columns: tuple[int, int] | None = None  # Of joined features, those from the backbone that reads text.
    rarity: Tensor | None = None  # Of each name in the vocabulary: about minus the log of how often it is used.

    def joint(self, features: Tensor) -> Tensor:
        features = features[..., slice(*self.columns)] if self.columns else features
        return normalize(features @ self.projection if self.projection.numel() else features, dim=-1)

    def projection_from(self, dimension: int) -> Tensor:
        """`projection` for whole rows of features, of which it may read only some columns."""
        if self.columns in (None, (0, dimension)):
            return self.projection
        start, stop = self.columns or (0, dimension)
        projection = self.projection if self.projection.numel() else torch.eye(stop - start, device=self.classes.device)
        return pad(projection, (0, 0, start, dimension - stop))


def linear_map(inputs: Tensor, outputs: Tensor) -> Tensor:
    """(input dimension + 1, outputs) by ridge regression, so that `mapped` can read text from a head's own space."""
    inputs = pad(inputs, (0, 1), value=1.0)
    mean = outputs.mean(0)
    weights = ridge(inputs, torch.ones_like(inputs[:, 0]), inputs.T @ (outputs - mean), 0.1)
    weights[-1] += mean
    return weights


def mapped(inputs: Tensor, weights: Tensor) -> Tensor:
    return inputs @ weights[:-1] + weights[-1]
