"""int8 convolutions for the CPU. docs/performance.md gives their gain and their cost.

Scales come from drawn images and never from the user's, so that every domain meets the same network.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor, fx, nn

from ..networks.middle import GRID
from . import fusion

WEIGHT_LEVELS = 63  # Without VNNI, two products of full bytes overflow the 16-bit sum that they share.
_HEADROOM = 1.3  # Photographs reach further than the drawn images do.
_BALANCE = 0.5  # The power of each channel's range that moves from the activations into the weights.
_FLOOR = 1.0  # Of the mean range. A channel that the drawn images leave quiet may still fire.
_CALIBRATION_IMAGES = 8


def calibration_pixels(size: int) -> np.ndarray:
    """(images, size, size, 3) heaps of shapes of every size, whose statistics are close to those of photographs."""
    random, images = np.random.default_rng(0), []
    for number in range(_CALIBRATION_IMAGES):
        image = Image.new("RGB", (2 * size, 2 * size), "white")
        pen = ImageDraw.Draw(image)
        for radius in np.sort(size / 60 / random.uniform(0.001, 1, 40 * 2**number) ** 0.5)[::-1]:
            shade = random.uniform(0, 255) + random.normal(0, 10 + 30 * (number % 3), 3)
            corners = random.uniform(0, 2 * size, 2) + radius * random.normal(0, 1, (4, 2))
            pen.polygon(corners.ravel().tolist(), tuple(shade.clip(0, 255).astype(int).tolist()))
        images.append(np.asarray(image.filter(ImageFilter.GaussianBlur(number % 2)).reduce(2)))
    return np.stack(images)


class _Observed(nn.Module):
    """A fused convolution that is still in fp32."""

    def __init__(self, conv: nn.Conv2d, relu: bool, shape: list[int]) -> None:
        super().__init__()
        self.conv, self.relu, self.shape = conv, relu, shape

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        output = self.conv(images) if residual is None else self.conv(images) + residual
        return output.relu() if self.relu else output


@dataclass(frozen=True)
class _Code:
    """A value is `step` · `channels`[its channel] · (byte - `zero`)."""

    step: float
    zero: int
    channels: Tensor

    @classmethod
    def covering(cls, low: Tensor, high: Tensor, channels: Tensor, headroom: float) -> "_Code":
        bottom, top = min(0.0, float((low / channels).min())), max(1e-6, float((high / channels).max()))
        return cls(headroom * (top - bottom) / 255, round(-255 * bottom / (top - bottom)), channels)

    def encode(self, values: Tensor) -> Tensor:
        return (values / (self.step * self.channels[:, None, None])).add_(self.zero + 0.5).clamp_(0, 255).byte()

    def decode(self, codes: Tensor) -> Tensor:
        return (codes.float() - self.zero) * (self.step * self.channels[:, None, None])


class Int8Conv(nn.Module):
    """`taken`, `added` and `given` are the codes of the input, the residual and the output. None stands for fp32."""

    def __init__(
        self, layer: _Observed, mean: Tensor, taken: _Code, added: _Code | None, given: _Code | None, overwrites: bool
    ) -> None:
        super().__init__()
        conv, self.relu, self.overwrites = layer.conv, layer.relu, overwrites
        self.taken, self.added, self.given = taken, added, given
        inputs = taken.channels.view(conv.groups, -1).repeat_interleave(conv.out_channels // conv.groups, 0)
        outputs = given.channels if given else torch.ones(conv.out_channels)
        weight = conv.weight * inputs[..., None, None] / outputs[:, None, None, None]
        steps = weight.abs().amax((1, 2, 3)).clamp_min(1e-12) / WEIGHT_LEVELS
        levels = _rounded(weight / steps[:, None, None, None])
        # What rounding adds to a typical output is taken out of the bias.
        typical = (mean / taken.channels).view(conv.groups, -1).repeat_interleave(len(steps) // conv.groups, 0)
        drift = ((levels * steps[:, None, None, None] - weight).sum((2, 3)) * typical).sum(1)
        bias = (0 if conv.bias is None else conv.bias / outputs) - drift
        geometry = (list(conv.stride), list(conv.padding), list(conv.dilation), conv.groups)
        packed = torch.ops.onednn.qconv_prepack(levels.char(), steps, taken.step, taken.zero, *geometry, layer.shape)
        self.weights = (taken.step, taken.zero, packed, steps, torch.zeros(len(steps), dtype=torch.long))
        self.rest = (bias, *geometry, *((given.step, given.zero, None) if given else (1.0, 0, torch.float32)))

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        codes = images if images.dtype == torch.uint8 else self.taken.encode(images)
        convolve = torch.ops.onednn.qconv2d_pointwise
        then: tuple = ("relu" if self.relu else "none", [], "")
        if residual is None:
            return convolve(codes, *self.weights, *self.rest, *then)
        if self.added and self.given:
            total = residual if self.overwrites else residual.clone()
            return convolve.binary(
                codes, *self.weights, total, *self.rest, self.added.step, self.added.zero, "sum", 1.0, *then
            )
        output = convolve(codes, *self.weights, *self.rest, "none", [], "")
        output += self.added.decode(residual) if self.added else residual
        return output.relu_() if self.relu else output


class _BytePool(nn.Module):
    """A ResNet's 3×3 max pooling of stride 2. torch's own refuses channels-last bytes."""

    @staticmethod
    def suits(layer: nn.Module | None) -> bool:
        if type(layer) is not nn.MaxPool2d:
            return False
        return (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode) == (3, 2, 1, 1, False)

    def forward(self, codes: Tensor) -> Tensor:
        padded = nn.functional.pad(codes.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        rows = padded[:, :-2:2].maximum(padded[:, 1:-1:2]).maximum(padded[:, 2::2])
        return rows[:, :, :-2:2].maximum(rows[:, :, 1:-1:2]).maximum(rows[:, :, 2::2]).permute(0, 3, 1, 2)


class _ByteCells(nn.Module):
    """The pooling of the middle features. It reads the same bytes as the next stage, which so is unchanged."""

    def __init__(self, code: _Code) -> None:
        super().__init__()
        self.code = code

    @staticmethod
    def suits(layer: nn.Module | None) -> bool:
        return isinstance(layer, nn.AdaptiveAvgPool2d) and layer.output_size == GRID

    def forward(self, codes: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(self.code.decode(codes), GRID)


def _rounded(levels: Tensor) -> Tensor:
    """Carry each tap's rounding error to the next. Neighbouring pixels are alike, so the errors then cancel."""
    sums = levels.flatten(2).cumsum(2).round()
    return sums.diff(dim=2, prepend=torch.zeros_like(sums[..., :1])).clamp(-64, 64).view(levels.shape)


class _Ranges(fx.Interpreter):
    """Runs a network, and keeps the least, mean and greatest value of each channel of every feature map."""

    def __init__(self, network: fx.GraphModule) -> None:
        super().__init__(network)
        self.of: dict[fx.Node, tuple[Tensor, Tensor, Tensor]] = {}

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        if isinstance(value, Tensor) and value.ndim == 4:
            self.of[n] = value.amin((0, 2, 3)), value.mean((0, 2, 3)), value.amax((0, 2, 3))
        return value


@torch.no_grad()
def quantise(network: fx.GraphModule, example: Tensor, calibration: Tensor) -> fx.GraphModule:
    """Make every convolution int8, for batches shaped like `example`. Maps stay bytes from one to the next."""
    network = fusion.replace_convolutions(network, example, _Observed)
    ranges = _Ranges(network)
    ranges.run(calibration)
    layers = {node: network.get_submodule(str(node.target)) for node in network.graph.nodes if node.op == "call_module"}

    def takes_bytes(node: fx.Node) -> bool:
        layer = layers.get(node)
        passes_on = _BytePool.suits(layer) and all(map(takes_bytes, node.users))
        return isinstance(layer, _Observed) or _ByteCells.suits(layer) or passes_on

    # The maps along a chain of residual sums or poolings must scale their channels alike.
    chains: dict[fx.Node, list[fx.Node]] = {}
    for node, layer in layers.items():
        earlier: Any = node.args[1] if isinstance(layer, _Observed) else node.args[0]
        starts = isinstance(layer, _Observed) and earlier is None
        if takes_bytes(node) and all(map(takes_bytes, node.users)) and (starts or earlier in chains):
            chains[node] = [] if starts else chains[earlier]
            chains[node].append(node)
    codes: dict[Any, _Code] = {}
    for node, chain in chains.items():
        reach = torch.stack([torch.maximum(-ranges.of[member][0], ranges.of[member][2]) for member in chain]).amax(0)
        channels = (reach + _FLOOR * reach.mean() + 1e-12) ** _BALANCE
        pooled = not isinstance(layers[node], _Observed)
        codes[node] = codes[node.args[0]] if pooled else _Code.covering(*ranges.of[node][::2], channels, _HEADROOM)
    for node, layer in layers.items():
        if isinstance(layer, _Observed):
            images, residual = node.all_input_nodes[0], node.args[1]
            low, mean, high = ranges.of[images]
            headroom = 1 if images.op == "placeholder" else _HEADROOM
            taken = codes.get(images) or _Code.covering(low, high, torch.ones_like(low), headroom)
            quantised = Int8Conv(layer, mean, taken, codes.get(residual), codes.get(node), fusion.may_overwrite(node))
            network.add_module(str(node.target), quantised)
        elif node in codes:
            network.add_submodule(str(node.target), _BytePool())
        elif _ByteCells.suits(layer) and node.args[0] in codes:
            network.add_submodule(str(node.target), _ByteCells(codes[node.args[0]]))
    return network
