"""A ResNet's middle features: the output of the third of its four stages, averaged over the subject.

They carry further between far domains than the final ones. Only the subject counts, since the background and the
padding differ more between domains than between classes.
"""

import torch
from torch import Tensor, nn

_GRID = 3  # The centre is the middle cell of a grid with this many cells a side.
# The standard deviation, as a share of the image's side, of the Gaussian weight that a full view gives to its centre.
# That is a cell and a half of the last stage's 7×7 map. A narrower one would miss a subject that is off centre.
_CENTRE_SPREAD = 1.5 / 7


class WithMiddle(nn.Module):
    """A ResNet of timm's or torchvision's that returns its final features, and after them `middle` more.

    In a `full` view, the subject is where the last stage responds, and more likely near the centre. In a crop, it is
    the centre.
    """

    def __init__(self, resnet: nn.Module, full: bool) -> None:
        super().__init__()
        names, layers = zip(*resnet.named_children(), strict=True)
        last = names.index("layer4")
        self.early = nn.Sequential(*layers[:last])
        self.last = layers[last]
        self.pool = nn.Sequential(*layers[last + 1 :])
        self.middle: int = layers[last][0].conv1.in_channels
        self.full = full

    def forward(self, images: Tensor) -> Tensor:
        middle_maps = self.early(images)
        last_maps = self.last(middle_maps)
        middle = _over_the_subject(middle_maps, last_maps) if self.full else _over_the_centre(middle_maps)
        final = self.pool(last_maps).flatten(1)
        return torch.cat([final, middle], 1)


def _over_the_centre(maps: Tensor) -> Tensor:
    """The (batch, channels) mean of (batch, channels, height, width) maps over their centre."""
    height = maps.shape[2]
    width = maps.shape[3]
    rows = slice(height // _GRID, height - height // _GRID)
    columns = slice(width // _GRID, width - width // _GRID)
    return maps[:, :, rows, columns].mean((2, 3))


def _over_the_subject(maps: Tensor, last_maps: Tensor) -> Tensor:
    """The (batch, channels) mean of the maps, weighted by the last stage's response and by nearness to the centre."""
    response = last_maps.mean(1, keepdim=True) + 1e-6
    ones = torch.ones_like(response)
    down = _offsets_from_centre(ones, axis=2)
    across = _offsets_from_centre(ones, axis=3)
    squared_distance = down.square() + across.square()
    nearness = (-squared_distance / (2 * _CENTRE_SPREAD**2)).exp()

    weights = nn.functional.interpolate(response * nearness, maps.shape[2:])
    weights = weights / weights.mean((2, 3), keepdim=True)
    return (maps * weights.to(maps.dtype)).mean((2, 3))


def _offsets_from_centre(ones: Tensor, axis: int) -> Tensor:
    """Where the middle of each cell lies along the axis, between -0.5 and 0.5."""
    middles = ones.cumsum(axis) - 0.5
    return middles / ones.sum(axis, keepdim=True) - 0.5
