"""Each target image as its neighbours see it, at two scales."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from ...retrieval.diffusion import ONE_WAY, Graph
from .settings import AutoSettings
from .space import neighbours

LEAST_NEIGHBOURS = 2
_SHARPNESS = 4  # The power of the cosine in the near graph, so that a lone image keeps to itself.
SAME_IMAGE = 0.995  # A cosine. Rounding moves no image further than this from its own anchor.
_FADE = 0.015  # Over so much of the cosine, an image passes into its anchor. No last digit then changes an answer.


@dataclass(frozen=True)
class Smoothed:
    """Some images: by themselves, smoothed over the `near` graph and over the `wide` one, and how close these lie."""

    plain: Tensor
    near: Tensor
    wide: Tensor
    density: Tensor  # (images, 1): the mean cosine to the nearest neighbours.

    @property
    def blend(self) -> Tensor:
        """Both smoothings as one row of unit length."""
        return normalize(normalize(self.near, dim=1) + normalize(self.wide, dim=1), dim=1)

    def __getitem__(self, rows: Tensor | slice) -> "Smoothed":
        return Smoothed(self.plain[rows], self.near[rows], self.wide[rows], self.density[rows])


@dataclass(frozen=True)
class NeighbourGraph:
    """`reach` is each anchor's cosine to its farthest neighbour, and `self_weight` a typical nearest one's weight.

    From the cosine `same` on, an image is the same sighting as its nearest anchor, and is taken for that anchor.
    """

    anchors: Smoothed
    reach: Tensor
    self_weight: Tensor
    same: Tensor

    @classmethod
    def fit(
        cls, rows: Tensor, cosines: Tensor, nearest: Tensor, settings: AutoSettings, share: float, same: float
    ) -> "NeighbourGraph":
        """From the rows' neighbour graph. `share` of each smoothed row comes from its neighbours."""
        k = neighbours(settings, len(rows), LEAST_NEIGHBOURS)
        links = cosines if cosines.shape[1] else pad(cosines, (0, 1))
        affinities = links.clamp_min(0.01) ** _SHARPNESS
        self_weight = affinities[:, 0].median()
        near = Graph(affinities[:, : nearest.shape[1]], nearest, float(self_weight)).smooth(rows, share)
        wide = Graph(cosines[:, :k], nearest[:, :k]).smooth(rows, share)
        anchors = Smoothed(rows, near, wide, links[:, : max(1, k)].mean(1, keepdim=True))
        return cls(anchors, links[:, -1], self_weight, rows.new_tensor(min(same, SAME_IMAGE)))

    def smooth(self, rows: Tensor, cosines: Tensor, nearest: Tensor, settings: AutoSettings, share: float) -> Smoothed:
        """New images with their nearest anchors, each where it would be as one more row of the graphs."""
        anchors = self.anchors
        k = neighbours(settings, len(anchors.plain), LEAST_NEIGHBOURS)
        if not k:
            return self._as_its_sighting(Smoothed(rows, rows, rows, torch.zeros_like(rows[:, :1])), cosines, nearest)
        weights = cosines.clamp_min(0.01) ** _SHARPNESS * torch.where(cosines >= self.reach[nearest], 1, ONE_WAY)
        total = weights.sum(1, keepdim=True) + self.self_weight
        from_itself = share * self.self_weight / total
        near = torch.lerp(rows, _blend(anchors.near, nearest, weights / total), share) / (1 - from_itself)
        weights = normalize(cosines[:, :k].clamp_min(1e-6), p=1, dim=1)
        wide = torch.lerp(rows, _blend(anchors.wide, nearest[:, :k], weights), share)
        density = cosines[:, :k].mean(1, keepdim=True)
        return self._as_its_sighting(Smoothed(rows, near, wide, density), cosines, nearest)

    def _as_its_sighting(self, images: Smoothed, cosines: Tensor, nearest: Tensor) -> Smoothed:
        if not nearest.shape[1]:
            return images
        same = (1 + (cosines[:, :1] - self.same) / _FADE).clamp(0, 1)
        anchor = vars(self.anchors[nearest[:, 0]])
        return Smoothed(**{name: values.lerp(anchor[name], same) for name, values in vars(images).items()})


def _blend(values: Tensor, nearest: Tensor, weights: Tensor) -> Tensor:
    if len(nearest) == 1:  # As in an ONNX file, where the other way is a loop that few runtimes have.
        return weights @ values[nearest[0]]
    return embedding_bag(nearest, values, mode="sum", per_sample_weights=weights)
