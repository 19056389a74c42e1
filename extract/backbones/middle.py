"""A ResNet's middle features, which carry further between far domains than its final ones do.

They are the output of the third of its four stages, averaged over the centre of the image. Nearer the edges, that
stage sees the padding and the background, which differ more between domains than between classes.
"""

import torch
from torch import Tensor, nn

RESNETS = ("resnet50", "resnet18", "resnet34", "resnet101", "resnet152")
GRID = 3  # The centre is the middle cell of a grid with this many cells a side.


class WithMiddle(nn.Module):
    """A ResNet of timm's or torchvision's that returns its final features, and after them `middle` more."""

    def __init__(self, resnet: nn.Module) -> None:
        super().__init__()
        names, layers = zip(*resnet.named_children(), strict=True)
        last = names.index("layer4")
        self.early, self.late = nn.Sequential(*layers[:last]), nn.Sequential(*layers[last:])
        self.middle: int = layers[last][0].conv1.in_channels

    def forward(self, images: Tensor) -> Tensor:
        maps = self.early(images)
        down, across = (slice(side // GRID, side - side // GRID) for side in maps.shape[2:])
        centre = maps[:, :, down, across].mean((2, 3))
        return torch.cat([self.late(maps).flatten(1), centre], 1)
