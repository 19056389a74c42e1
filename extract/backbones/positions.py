"""SigLIP's embedding of patches, for images of another size than it was trained at."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate

_OUTLYING = 3  # Times the median length of a position's vector.


class ResizedEmbeddings(nn.Module):
    """The vectors of the positions are interpolated to the new grid, but for the few that are far longer than the rest.

    SigLIP has no class token, and has learnt to use those few patches in its place. Interpolation would smear them over
    their neighbours, or miss them, and the features would be of little use. So each stays whole, as one more token.
    """

    mixing: Tensor  # (tokens, the model's own positions)
    patches: Tensor  # For each token, the patch that it shows.

    def __init__(self, embeddings: Any, size: int) -> None:
        super().__init__()
        self.patch_embedding = embeddings.patch_embedding
        self.position_embedding = embeddings.position_embedding
        lengths = self.position_embedding.weight.detach().norm(dim=1)
        old = round(len(lengths) ** 0.5)
        new = size // self.patch_embedding.stride[0]
        outlying = lengths > _OUTLYING * lengths.median()
        each = torch.eye(old * old).view(-1, 1, old, old)  # An image for each position, of where its vector is used.
        usual = each * ~outlying.view(old, old)
        around = conv2d(usual, torch.ones(1, 1, 3, 3), padding=1)
        grid = torch.where(outlying.view(old, old), around / around.sum(0).clamp_min(1), usual)
        resized = interpolate(grid, (new, new), mode="bicubic").flatten(1).T
        rows, columns = ((outlying.view(old, old).nonzero() + 0.5) * new / old).long().T
        self.register_buffer("mixing", torch.cat([resized, each.flatten(1)[outlying]]), persistent=False)
        self.register_buffer("patches", torch.cat([torch.arange(new * new), rows * new + columns]), persistent=False)

    def forward(self, pixel_values: Tensor, **_: Any) -> Tensor:
        tokens = self.patch_embedding(pixel_values).flatten(2).transpose(1, 2).index_select(1, self.patches)
        return tokens + self.mixing @ self.position_embedding.weight
