"""The fast mode of a transformer on the CPU: int8 linear layers, and fewer tokens in the later blocks.

As for convolutions, scales come from drawn images, and nothing depends on an image's company in its batch.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .plain_blocks import blocks_of, rebuild
from .quantisation import WEIGHT_LEVELS

_BALANCE = 0.5  # The power of each channel's range that moves into the weights, as in SmoothQuant (Xiao et al., 2023).


class Int8Linear(nn.Module):
    """Each token has its own scale. `typical` is a sample of inputs, whose outlying channels are scaled down."""

    def __init__(self, layer: nn.Linear, typical: Tensor) -> None:
        super().__init__()
        reach = typical.square().mean(0).sqrt() + typical.abs().amax(0) / 4
        channels = ((reach + 0.1 * reach.mean()) / layer.weight.abs().amax(0).clamp_min(1e-4)) ** _BALANCE
        weight, mean = layer.weight * channels, typical.mean(0)
        steps = weight.abs().amax(1).clamp_min(1e-12) / WEIGHT_LEVELS
        levels = (weight / steps[:, None]).round()
        # The mean input never meets the rounding: it is taken off first, and its exact output is in the bias.
        self.gain, self.shift, self.bias = (
            1 / channels,
            -mean / channels,
            nn.functional.linear(mean, layer.weight, layer.bias),
        )
        packed = torch.ops.onednn.qlinear_prepack(levels.char(), None)
        self.weights = (1.0, 128, packed, steps, torch.zeros(len(steps), dtype=torch.long))

    def forward(self, tokens: Tensor) -> Tensor:
        rows = torch.addcmul(self.shift, tokens.flatten(0, -2), self.gain)
        step = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_min_(1e-12) / 127
        codes = rows.div_(step).add_(128.5).short().byte()  # Through int16, the conversion vectorises.
        output = torch.ops.onednn.qlinear_pointwise(codes, *self.weights, None, 1.0, 0, torch.float32, "none", [], "")
        return torch.addcmul(self.bias, output, step, out=output).view(*tokens.shape[:-1], -1)


@torch.no_grad()
def quantise(network: nn.Module, calibration: Tensor) -> nn.Module | None:
    """The network, changed in place, or None if its weights are not mostly those of linear layers."""
    blocks = blocks_of(network) or nn.Sequential()
    if 2 * sum(layer.weight.numel() for layer in _linear(blocks)) < sum(map(torch.numel, network.parameters())):
        return None
    rebuild(network, blocks, calibration[:1])
    layers, made = _linear(blocks), dict[nn.Module, nn.Module]()

    def observe(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        if len(typical := inputs[0].flatten(0, -2)) > len(calibration):  # The class token alone costs next to nothing.
            made[layer] = Int8Linear(layer, typical)

    hooks = [layer.register_forward_pre_hook(observe) for layer in layers]
    network(calibration)
    for hook, (layer, name) in zip(hooks, layers.items(), strict=True):
        hook.remove()
        blocks.set_submodule(name, made.get(layer, layer))
    return network


def _linear(blocks: nn.Module) -> dict[nn.Linear, str]:
    return {layer: name for name, layer in blocks.named_modules() if type(layer) is nn.Linear}
