"""Each target image averaged with its neighbours, over two graphs.

The near graph favours an image's closest neighbours and the image itself. The wide graph weighs all its links about
equally. The rows of both are the anchors: the fitted target's images, one for each burst.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from ...retrieval.diffusion import ONE_WAY, Graph
from .settings import AutoSettings
from .space import neighbours

LEAST_NEIGHBOURS = 2  # In the wide graph, however small the target is.
_SHARPNESS = 4  # The power of the cosine in the near graph, so that a lone image keeps to itself.
SAME_IMAGE = 0.995  # A cosine. Rounding moves no image further than this from its own anchor.
_FADE = 0.015  # Over so much of the cosine, an image passes into its anchor. No last digit then changes an answer.


@dataclass(frozen=True)
class Smoothed:
    """Some (images, width) rows: by themselves, smoothed over the `near` graph, and smoothed over the `wide` one."""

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

    def lerp(self, end: "Smoothed", weight: Tensor) -> "Smoothed":
        return Smoothed(
            plain=self.plain.lerp(end.plain, weight),
            near=self.near.lerp(end.near, weight),
            wide=self.wide.lerp(end.wide, weight),
            density=self.density.lerp(end.density, weight),
        )


@dataclass(frozen=True)
class NeighbourGraph:
    """The smoothed anchors, and all that is needed to place a new image among them."""

    anchors: Smoothed
    reach: Tensor  # (anchors,): each one's cosine to its farthest neighbour.
    self_weight: Tensor  # Of a row's link to itself in the near graph. It is that of a typical nearest neighbour.
    same: Tensor  # From this cosine on, an image is a frame of its nearest anchor's burst, and is taken for it.

    @classmethod
    def fit(
        cls, rows: Tensor, cosines: Tensor, nearest: Tensor, settings: AutoSettings, share: float, same: float
    ) -> "NeighbourGraph":
        """`cosines` and `nearest` are from `Search.graph`. `share` of each smoothed row comes from its neighbours."""
        links = nearest.shape[1]
        padded = cosines if links else pad(cosines, (0, 1))  # Rows without neighbours get one cosine of 0.
        affinities = _near_affinities(padded)
        self_weight = affinities[:, 0].median()
        near = Graph(affinities[:, :links], nearest, float(self_weight)).smooth(rows, share)

        k = neighbours(settings, len(rows), LEAST_NEIGHBOURS)
        wide = Graph(cosines[:, :k], nearest[:, :k]).smooth(rows, share)
        density = padded[:, : max(1, k)].mean(1, keepdim=True)
        return cls(
            anchors=Smoothed(rows, near, wide, density),
            reach=padded[:, -1],
            self_weight=self_weight,
            same=rows.new_tensor(min(same, SAME_IMAGE)),
        )

    def smooth(self, rows: Tensor, cosines: Tensor, nearest: Tensor, settings: AutoSettings, share: float) -> Smoothed:
        """New images with their nearest anchors, each where it would be as one more row of the graphs."""
        k = neighbours(settings, len(self.anchors.plain), LEAST_NEIGHBOURS)
        if k:
            near = self._smooth_near(rows, cosines, nearest, share)
            wide = self._smooth_wide(rows, cosines[:, :k], nearest[:, :k], share)
            images = Smoothed(rows, near, wide, density=cosines[:, :k].mean(1, keepdim=True))
        else:
            images = Smoothed(rows, rows, rows, density=torch.zeros_like(rows[:, :1]))
        return self._merge_into_anchors(images, cosines, nearest)

    def _smooth_near(self, rows: Tensor, cosines: Tensor, nearest: Tensor, share: float) -> Tensor:
        is_mutual = cosines >= self.reach[nearest]
        weights = _near_affinities(cosines) * torch.where(is_mutual, 1, ONE_WAY)
        total = weights.sum(1, keepdim=True) + self.self_weight
        from_anchors = _weighted_sum(self.anchors.near, nearest, weights / total)
        # Through its link to itself, the smoothed row is on both sides of the equation. The division solves for it.
        from_itself = share * self.self_weight / total
        return torch.lerp(rows, from_anchors, share) / (1 - from_itself)

    def _smooth_wide(self, rows: Tensor, cosines: Tensor, nearest: Tensor, share: float) -> Tensor:
        weights = normalize(cosines.clamp_min(1e-6), p=1, dim=1)
        return torch.lerp(rows, _weighted_sum(self.anchors.wide, nearest, weights), share)

    def _merge_into_anchors(self, images: Smoothed, cosines: Tensor, nearest: Tensor) -> Smoothed:
        """Replace each image that is a frame of an anchor's burst by that anchor."""
        if not nearest.shape[1]:
            return images
        sameness = (1 + (cosines[:, :1] - self.same) / _FADE).clamp(0, 1)
        return images.lerp(self.anchors[nearest[:, 0]], sameness)


def _near_affinities(cosines: Tensor) -> Tensor:
    return cosines.clamp_min(0.01) ** _SHARPNESS


def _weighted_sum(values: Tensor, nearest: Tensor, weights: Tensor) -> Tensor:
    """For each image, the sum of the rows of `values` that its (images, k) `nearest` name, times their `weights`."""
    if len(nearest) == 1:  # As in an ONNX file, where the other way is a loop that few runtimes have.
        return weights @ values[nearest[0]]
    return embedding_bag(nearest, values, mode="sum", per_sample_weights=weights)
