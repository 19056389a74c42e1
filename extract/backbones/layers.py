"""What is done to a view's squares just before a backbone, and to their features just after it."""

import torch
from torch import Tensor

from .preprocessing import Preprocessing

# A square's weight grows with these powers. Higher ones favour one square more, and lower ones tend to the plain mean.
_RESPONSE_POWER = 8  # It is high because a subject's response is only about a fifth above that of empty ground.
_ODDNESS_POWER = 2


class Normalise(torch.nn.Module):
    """(batch, height, width, 3) values in 0-255 to a standardised, channels-last (batch, 3, height, width)."""

    gain: Tensor
    shift: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        mean = torch.tensor(preprocessing.mean)
        std = torch.tensor(preprocessing.std)
        # One value for every number in a row of pixels, so that the loop over them vectorises.
        self.register_buffer("gain", (1 / (255 * std)).repeat(preprocessing.size, 1), persistent=False)
        self.register_buffer("shift", (-mean / std).repeat(preprocessing.size, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.addcmul(self.shift, pixels.float(), self.gain).permute(0, 3, 1, 2)


def pool_squares(features: Tensor, shares: Tensor, dimension: int) -> Tensor:
    """The (1, width) mean of (squares, width) features, with most weight on the square that shows the subject.

    The network responds more to that one, and it is unlike the other tiles, whereas empty ground repeats itself. Both
    are judged by the final features, which are the first `dimension`. `shares` is as in `Squares`.
    """
    final = features[:, :dimension]
    response = torch.linalg.vector_norm(final, dim=1).clamp_min(1e-12)
    oddness = _oddness(final)
    relative_response = response / response.amax(0)
    weights = shares * relative_response**_RESPONSE_POWER * oddness**_ODDNESS_POWER + 1e-30
    weights = weights / weights.sum(0)
    return weights[None] @ features


def _oddness(features: Tensor) -> Tensor:
    """For each of (squares, dimension) features, the cosine distance to the most similar other tile.

    The first square is no tile. It counts as much as the least odd one, so it gives way where one tile stands out.
    """
    rooted = torch.nn.functional.normalize(features.abs().sqrt(), dim=1)
    square = torch.arange(features.shape[0], device=features.device)
    is_another_tile = (square[None] != square[:, None]) & (square[None] > 0)
    closest = torch.where(is_another_tile, rooted @ rooted.T, 0).amax(1)
    oddness = (1 - closest).clamp_min(1e-3)

    is_tile = square > 0
    least_of_tiles = torch.where(is_tile, oddness, 1).amin(0)
    return torch.where(is_tile, oddness, least_of_tiles)
