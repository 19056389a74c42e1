"""What is done to a view's squares just before a backbone, and to their features just after it."""

import torch
from torch import Tensor

from .preprocessing import Preprocessing

_OF_RESPONSE, _OF_ODDNESS = 8, 2  # Powers. A subject's response is only about a fifth above that of empty ground.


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
    """(squares, width) to (1, width), with most weight on the square that shows the subject.

    The network responds more to that one, and it is unlike the other tiles, whereas empty ground repeats itself. The
    first square counts as much as the least odd tile, so it gives way where one tile stands out.
    """
    final = features[:, :dimension]
    response = torch.linalg.vector_norm(final, dim=1).clamp_min(1e-12)
    rooted = torch.nn.functional.normalize(final.abs().sqrt(), dim=1)
    place = torch.arange(features.shape[0], device=features.device)
    is_another_tile = (place[None] != place[:, None]) & (place[None] > 0)
    oddness = (1 - torch.where(is_another_tile, rooted @ rooted.T, 0).amax(1)).clamp_min(1e-3)
    oddness = torch.where(place > 0, oddness, torch.where(place > 0, oddness, 1).amin(0))
    weights = shares * (response / response.amax(0)) ** _OF_RESPONSE * oddness**_OF_ODDNESS + 1e-30
    return (weights / weights.sum(0))[None] @ features
