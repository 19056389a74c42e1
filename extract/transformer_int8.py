"""The fast mode of a transformer on the CPU: int8 linear layers, and fewer tokens in the later blocks.

As for convolutions, scales come from drawn images, and nothing depends on an image's company in its batch.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from .quantisation import WEIGHT_LEVELS

_BALANCE = 0.5  # The power of each channel's range that moves into the weights, as in SmoothQuant (Xiao et al., 2023).
_MERGES = {0.42: 0.25, 0.67: 0.3}  # After this share of the blocks, this share of the tokens is merged away.
# Blocks that know nothing of a token's place, so that any number of tokens can pass.
_PLAIN_BLOCKS = ("Dinov2Layer", "SiglipEncoderLayer", "CLIPEncoderLayer", "ViTLayer", "vision_transformer.Block")
_KEPT_TOKENS = 8  # The class token and any registers come first, and are never merged.


def blocks_of(network: nn.Module) -> nn.Sequential | nn.ModuleList | None:
    """The stack that holds most of the network's weights."""
    stacks = [part for part in list(network.modules())[1:] if isinstance(part, nn.Sequential | nn.ModuleList)]
    return max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()), default=None)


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


def merge_tokens(tokens: Tensor, share: float) -> Tensor:
    """Average the most alike of (batch, tokens, dimension), by bipartite matching (Bolya et al., 2023)."""
    first, odd, even = tokens[:, :_KEPT_TOKENS], tokens[:, _KEPT_TOKENS::2], tokens[:, _KEPT_TOKENS + 1 :: 2]
    count, centre = min(int(share * tokens.shape[1]), even.shape[1]), tokens.mean(1, keepdim=True)
    if not count:
        return tokens
    alike, partner = (normalize(odd - centre, dim=2) @ normalize(even - centre, dim=2).mT).max(2)
    merged, kept = alike.argsort(dim=1, descending=True)[..., None].tensor_split([count], dim=1)
    into = partner[..., None].take_along_dim(merged, 1).expand(-1, -1, tokens.shape[2])
    even = even.scatter_reduce(1, into, odd.take_along_dim(merged, 1), "mean")
    return torch.cat([first, odd.take_along_dim(kept, 1), even], 1)


@torch.no_grad()
def quantise(network: nn.Module, calibration: Tensor) -> nn.Module | None:
    """The network, changed in place, or None if its weights are not mostly those of linear layers."""
    blocks = blocks_of(network) or nn.Sequential()
    layers = {layer: name for name, layer in blocks.named_modules() if type(layer) is nn.Linear}
    if 2 * sum(layer.weight.numel() for layer in layers) < sum(weight.numel() for weight in network.parameters()):
        return None
    if f"{type(blocks[0]).__module__}.{type(blocks[0]).__name__}".endswith(_PLAIN_BLOCKS):
        for depth, share in _MERGES.items():
            blocks[int(depth * len(blocks)) - 1].register_forward_hook(_merging(share))
    made: dict[nn.Module, nn.Module] = {}

    def observe(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        made[layer] = Int8Linear(layer, inputs[0].flatten(0, -2))

    hooks = [layer.register_forward_pre_hook(observe) for layer in layers]
    network(calibration)
    for hook, (layer, name) in zip(hooks, layers.items(), strict=True):
        hook.remove()
        blocks.set_submodule(name, made.get(layer, layer))
    return network


def _merging(share: float) -> Any:
    def hook(block: nn.Module, inputs: Any, output: Any) -> Any:
        return (
            merge_tokens(output, share) if isinstance(output, Tensor) else (merge_tokens(output[0], share), *output[1:])
        )

    return hook
