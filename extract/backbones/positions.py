"""SigLIP's embedding of patches, for images of another size than it was trained at."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate

# A position is an outlier if its vector is this many times as long as the median one. Each outlier costs one token.
_OUTLYING = 3


class ResizedEmbeddings(nn.Module):
    """The vectors of the positions are interpolated to the new grid, but for the few that are far longer than the rest.

    SigLIP has no class token, and has learnt to use those few patches in its place. Interpolation would smear them over
    their neighbours, or miss them, and the features would be of little use. So each stays whole, as one more token.
    """

    mixing: Tensor  # (tokens, the model's own positions): how much of each position's vector a token gets.
    patches: Tensor  # For each token, the patch that it shows.

    def __init__(self, embeddings: Any, size: int) -> None:
        super().__init__()
        self.patch_embedding = embeddings.patch_embedding
        self.position_embedding = embeddings.position_embedding
        lengths = self.position_embedding.weight.detach().norm(dim=1)
        old_side = round(len(lengths) ** 0.5)
        new_side = size // self.patch_embedding.stride[0]
        outlying = (lengths > _OUTLYING * lengths.median()).view(old_side, old_side)

        # One token for each patch of the new grid.
        grid_mixing = _interpolation(outlying, new_side)
        grid_patches = torch.arange(new_side * new_side)

        # And one for each outlier, which shows the patch that lies at its place.
        outlier_mixing = torch.eye(len(lengths))[outlying.flatten()]
        rows, columns = ((outlying.nonzero() + 0.5) * new_side / old_side).long().T
        outlier_patches = rows * new_side + columns

        self.register_buffer("mixing", torch.cat([grid_mixing, outlier_mixing]), persistent=False)
        self.register_buffer("patches", torch.cat([grid_patches, outlier_patches]), persistent=False)

    def forward(self, pixel_values: Tensor, **_: Any) -> Tensor:
        patches = self.patch_embedding(pixel_values).flatten(2).transpose(1, 2)
        tokens = patches.index_select(1, self.patches)
        return tokens + self.mixing @ self.position_embedding.weight


def _interpolation(outlying: Tensor, new_side: int) -> Tensor:
    """The (new positions, old positions) matrix of bicubic interpolation from a (side, side) grid.

    The mean of its usual neighbours takes the place of each `outlying` position.
    """
    side = len(outlying)
    one_hot = torch.eye(side * side).view(-1, 1, side, side)  # An image for each position, of where its vector is used.
    usual = one_hot * ~outlying
    neighbours = conv2d(usual, torch.ones(1, 1, 3, 3), padding=1)
    neighbours_mean = neighbours / neighbours.sum(0).clamp_min(1)
    filled = torch.where(outlying, neighbours_mean, usual)
    return interpolate(filled, (new_side, new_side), mode="bicubic").flatten(1).T
