"""3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the multiplications (Lavin and Gray, 2016)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # In 24ths.
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def suits(conv: nn.Conv2d) -> bool:
    """Whether the layer has the shape, and enough channels to repay the transforms."""
    shape = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    return shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and min(conv.in_channels, conv.out_channels) >= 64


def _both_axes(matrix: list[list[int]]) -> Tensor:
    return torch.kron(torch.tensor(matrix), torch.tensor(matrix)).float()


class WinogradConv(nn.Module):
    """Inference only, on channels-last fp32 input."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.relu = relu
        self.into, self.back = _both_axes(_INPUT), _both_axes(_OUTPUT)
        taps = conv.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self.kernels = (_both_axes(_KERNEL) / 24**2 @ taps).view(36, conv.in_channels, conv.out_channels)
        self.bias = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        batch, channels, height, width = images.shape
        down, across = -(-height // 4), -(-width // 4)
        padded = functional.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 4 * across - width + 1, 1, 4 * down - height + 1))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = torch.bmm((self.into @ tiles).view(36, -1, channels), self.kernels)
        products[7] += self.bias  # Every output of a tile takes this term with weight 1.
        tiles = (self.back @ products.view(36, -1)).view(4, 4, batch, down, across, -1)
        output = tiles.permute(2, 3, 0, 4, 1, 5).reshape(batch, 4 * down, 4 * across, -1)[:, :height, :width]
        output = output.permute(0, 3, 1, 2)
        if residual is not None:
            output = output + residual
        return (output.relu() if self.relu else output).contiguous(memory_format=torch.channels_last)
