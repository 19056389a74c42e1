"""A network's convolutions and linear layers, rewritten to work on bytes. A runtime makes them fast.

Each channel of a layer's input gets its own step, as in SmoothQuant (Xiao et al., 2023). Each weight's rounding error
is made up for by the weights after it, as in GPTQ (Frantar et al., 2023). The first layer, the residual sums and
attention stay in floating point, since they cost little time and would cause most of the error.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

WEIGHT_LEVELS = 63  # Without VNNI, two products of full bytes overflow the 16-bit sum that they share.
_HEADROOM = 1.3  # A user's images reach further than the calibration's do.
_FLOOR = 0.7  # Of the mean range. A channel that the calibration leaves quiet may still fire.
_BALANCE = 0.7  # The power of each channel's range that moves from the activations into the weights.
_WIDEST = 1600  # With more inputs than this, the calibration cannot tell how they vary together.
_DAMPING = 0.02
_ROWS = 400  # Of each image, behind the inputs' second moments.
_BLOCK = 128


class Quantised(nn.Module):
    """A layer that reads `gain` · input + `shift` as bytes above `zero`. Its weights are multiples of `steps`."""

    def __init__(self, layer: nn.Conv2d | nn.Linear, seen: "_Inputs") -> None:
        super().__init__()
        self.geometry = (layer.stride, layer.padding, layer.dilation) if isinstance(layer, nn.Conv2d) else ()
        gain, shift, self.zero = seen.coding()
        weight = layer.weight if self.geometry else layer.weight[..., None, None]
        gains, shifts, typical = (values.repeat_interleave(weight[0, 0].numel()) for values in (gain, shift, seen.mean))
        wanted = weight.flatten(1) / gains
        steps = wanted.abs().amax(1, keepdim=True).clamp_min(1e-12) / WEIGHT_LEVELS
        if seen.moments is None:
            rounded = (wanted / steps).round() * steps
        else:
            rounded = _rounded(wanted / steps, seen.covariance() * gains * gains[:, None]) * steps
        # What the shift and the rounding add to a typical output is taken out of the bias.
        bias = weight.flatten(1) @ typical - rounded @ (typical * gains + shifts)
        buffers = {"gain": gain, "shift": shift, "steps": steps[:, 0], "weight": rounded.view(weight.shape)}
        buffers |= {"bias": bias if layer.bias is None else bias + layer.bias, "zeros": torch.zeros(len(steps)).int()}
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self: Any, inputs: Tensor) -> Tensor:
        scaled = inputs * self.gain[:, None, None] if self.geometry else inputs * self.gain + self.shift
        codes = torch.fake_quantize_per_tensor_affine(scaled, 1.0, self.zero, 0, 255)
        weight = torch.fake_quantize_per_channel_affine(self.weight, self.steps, self.zeros, 0, -128, 127)
        if self.geometry:
            return functional.conv2d(codes, weight, self.bias, *self.geometry)
        # On AVX2, OpenVINO runs a 1×1 convolution of bytes twice as fast as a product of them.
        output = functional.conv2d(codes.reshape(1, 1, -1, len(self.gain)).permute(0, 3, 1, 2), weight, self.bias)
        return output.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], len(self.steps))


class _Inputs:
    """What a layer was given: each channel's range and mean, and the second moments of what one output reads."""

    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        self.layer = layer
        width = layer.weight[0].numel()
        channels = layer.weight.shape[1]
        self.low = torch.full((channels,), torch.inf)
        self.high = torch.full((channels,), -torch.inf)
        self.total = torch.zeros(channels)
        self.rows = 0
        self.calls = 0
        self.moments = torch.zeros(width + 1, width + 1) if width <= _WIDEST else None

    def __call__(self, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        is_conv = isinstance(layer, nn.Conv2d)
        rows = (inputs[0].movedim(1, -1) if is_conv else inputs[0]).flatten(0, -2)
        self.low, self.high = self.low.minimum(rows.amin(0)), self.high.maximum(rows.amax(0))
        self.total = self.total + rows.sum(0)
        self.rows = self.rows + len(rows)
        self.calls = self.calls + 1
        if self.moments is not None:
            if is_conv:
                rows = functional.unfold(inputs[0], layer.kernel_size, layer.dilation, layer.padding, layer.stride)[0].T
            rows = functional.pad(rows[:: max(1, len(rows) // _ROWS) | 1], (0, 1), value=1.0)
            self.moments.addmm_(rows.T, rows)

    @property
    def mean(self) -> Tensor:
        return self.total / self.rows

    def covariance(self) -> Tensor:
        assert self.moments is not None
        means = self.moments / self.moments[-1, -1]
        return means[:-1, :-1] - means[:-1, -1:] * means[-1:, :-1]

    def coding(self) -> tuple[Tensor, Tensor, int]:
        """Each channel's gain and shift, and the byte for nought. A convolution pads, and so has no shift."""
        is_conv = isinstance(self.layer, nn.Conv2d)
        middle = torch.zeros_like(self.low) if is_conv else (self.low + self.high) / 2
        reach = torch.maximum(self.high - middle, middle - self.low)
        channels = (reach + _FLOOR * reach.mean()).clamp_min(1e-12) ** _BALANCE
        top = _HEADROOM * max(1e-6, float((reach / channels).max()))
        bottom = _HEADROOM * min(0.0, float((self.low / channels).min())) if is_conv else -top
        gain = 255 / (top - bottom) / channels
        return (gain, middle, round(-255 * bottom / (top - bottom))) if is_conv else (gain, 127.5 - middle * gain, 0)


def _rounded(wanted: Tensor, covariance: Tensor) -> Tensor:
    """Whole (outputs, inputs) weights that give nearly the outputs of the `wanted` ones, on inputs that vary so."""
    damped = covariance.double()
    damped.diagonal().add_(_DAMPING * damped.diagonal().mean() + 1e-6)
    carry = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(damped)), upper=True).float()
    levels = wanted.T.contiguous()
    for start in range(0, len(levels), _BLOCK):
        block = levels[start : start + _BLOCK]
        carried = carry[start : start + _BLOCK, start:]
        errors = torch.empty_like(block)
        for row in range(len(block)):
            errors[row] = (block[row] - block[row].round().clamp(-64, 64)) / carried[row, row]
            block[row:].addr_(carried[row, row : len(block)], errors[row], alpha=-1)
        levels[start + _BLOCK :] -= carried[:, len(block) :].T @ errors
    return levels.T.round()


def _suits(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv2d:
        plain = layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        return plain and layer.in_channels > 3
    return type(layer) is nn.Linear


@torch.no_grad()
def quantise(network: nn.Module, calibration: Tensor) -> nn.Module:
    """The network, changed in place. A layer that sees one row of each image costs next to nothing, and stays."""
    layers: dict[str, Any] = dict(network.named_modules())
    seen = {name: _Inputs(layer) for name, layer in layers.items() if _suits(layer)}
    hooks = [inputs.layer.register_forward_pre_hook(inputs) for inputs in seen.values()]
    for image in calibration.split(1):
        network(image)
    for hook, (name, inputs) in zip(hooks, seen.items(), strict=True):
        hook.remove()
        if inputs.rows > inputs.calls:
            network.set_submodule(name, Quantised(inputs.layer, inputs))
    return network
