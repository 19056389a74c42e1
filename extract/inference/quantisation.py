"""A network's convolutions and linear layers, rewritten to work on bytes. A runtime makes them fast.

Each channel of a layer's input gets its own step, as in SmoothQuant (Xiao et al., 2023). Each weight's rounding error
is made up for by the weights after it, as in GPTQ (Frantar et al., 2023). The first layer, the residual sums and
attention stay in floating point, since they cost little time and would cause most of the error.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

WEIGHT_LEVELS = 63  # Without VNNI, two products of full bytes overflow the 16-bit sum that they share.
_HEADROOM = 1.3  # A user's images reach further than the calibration's do.
_FLOOR = 0.7  # Of the mean range. A channel that the calibration leaves quiet may still fire.
_BALANCE = 0.7  # The power of each channel's range that moves from the activations into the weights.
_WIDEST = 1600  # With more inputs than this, the calibration cannot tell how they vary together.
_DAMPING = 0.02  # The share of the mean variance that is added to each, so that the covariance can be inverted.
_ROWS = 400  # About so many places of each image go into the second moments. More would take longer.
_BLOCK = 128  # Inputs whose errors are passed on to the later ones together, which is quicker. The number is GPTQ's.


class _Coding(NamedTuple):
    """How a layer's input becomes bytes: `gain` · input + `shift` + `zero`, rounded."""

    gain: Tensor  # (channels,)
    shift: Tensor  # (channels,)
    zero: int


class Quantised(nn.Module):
    """A layer that reads its input as bytes. Each output's weights are whole multiples of its entry in `steps`."""

    gain: Tensor
    shift: Tensor
    steps: Tensor
    weight: Tensor
    bias: Tensor
    zeros: Tensor

    def __init__(self, layer: nn.Conv2d | nn.Linear, seen: "_Inputs") -> None:
        super().__init__()
        self.is_conv = isinstance(layer, nn.Conv2d)
        self.geometry: tuple[Any, ...] = (layer.stride, layer.padding, layer.dilation) if self.is_conv else ()
        gain, shift, self.zero = seen.coding()

        # Either kind of layer is a matrix, with a column for each channel at each place of the kernel.
        kernel = layer.weight if self.is_conv else layer.weight[..., None, None]
        matrix = kernel.flatten(1)
        places = kernel[0, 0].numel()
        gains = gain.repeat_interleave(places)
        shifts = shift.repeat_interleave(places)
        typical = seen.mean.repeat_interleave(places)

        wanted = matrix / gains
        steps = wanted.abs().amax(1, keepdim=True).clamp_min(1e-12) / WEIGHT_LEVELS
        if seen.moments is None:
            levels = (wanted / steps).round()
        else:
            levels = _rounded(wanted / steps, seen.covariance() * gains * gains[:, None])
        rounded = levels * steps

        # What the shift and the rounding add to a typical output is taken out of the bias.
        bias = matrix @ typical - rounded @ (typical * gains + shifts)
        if layer.bias is not None:
            bias = bias + layer.bias

        self.register_buffer("gain", gain)
        self.register_buffer("shift", shift)
        self.register_buffer("steps", steps[:, 0])
        self.register_buffer("weight", rounded.view(kernel.shape))
        self.register_buffer("bias", bias)
        self.register_buffer("zeros", torch.zeros(len(steps)).int())

    def forward(self, inputs: Tensor) -> Tensor:
        scaled = inputs * self.gain[:, None, None] if self.is_conv else inputs * self.gain + self.shift
        codes = torch.fake_quantize_per_tensor_affine(scaled, 1.0, self.zero, 0, 255)
        weight = torch.fake_quantize_per_channel_affine(self.weight, self.steps, self.zeros, 0, -128, 127)
        if self.is_conv:
            return functional.conv2d(codes, weight, self.bias, *self.geometry)

        # On AVX2, OpenVINO runs a 1×1 convolution of bytes twice as fast as a product of them.
        as_image = codes.reshape(1, 1, -1, len(self.gain)).permute(0, 3, 1, 2)
        output = functional.conv2d(as_image, weight, self.bias)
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
        # A constant 1 follows the inputs, so that the last row and column hold their sums and their count.
        self.moments = torch.zeros(width + 1, width + 1) if width <= _WIDEST else None

    def __call__(self, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        """Take in one image's input. This is the layer's forward pre-hook."""
        given = inputs[0]
        is_conv = isinstance(layer, nn.Conv2d)
        channels_last = given.movedim(1, -1) if is_conv else given
        rows = channels_last.flatten(0, -2)
        self.low = self.low.minimum(rows.amin(0))
        self.high = self.high.maximum(rows.amax(0))
        self.total = self.total + rows.sum(0)
        self.rows += len(rows)
        self.calls += 1
        if self.moments is None:
            return

        if is_conv:
            rows = functional.unfold(given, layer.kernel_size, layer.dilation, layer.padding, layer.stride)[0].T
        stride = max(1, len(rows) // _ROWS) | 1  # Odd, so that it does not keep to every second column of a map.
        sample = functional.pad(rows[::stride], (0, 1), value=1.0)
        self.moments.addmm_(sample.T, sample)

    @property
    def mean(self) -> Tensor:
        return self.total / self.rows

    def covariance(self) -> Tensor:
        assert self.moments is not None
        count = self.moments[-1, -1]
        means = self.moments / count
        mean_of_products = means[:-1, :-1]
        product_of_means = means[:-1, -1:] * means[-1:, :-1]
        return mean_of_products - product_of_means

    def coding(self) -> _Coding:
        """A linear layer's channels are centred on the middle byte. A convolution pads with zeros, so its are not."""
        is_conv = isinstance(self.layer, nn.Conv2d)
        centre = torch.zeros_like(self.low) if is_conv else (self.low + self.high) / 2
        reach = torch.maximum(self.high - centre, centre - self.low)
        scale = (reach + _FLOOR * reach.mean()).clamp_min(1e-12) ** _BALANCE

        # The range that the bytes cover, once each channel is divided by its scale.
        top = _HEADROOM * max(1e-6, float((reach / scale).max()))
        bottom = _HEADROOM * min(0.0, float((self.low / scale).min())) if is_conv else -top
        gain = 255 / (top - bottom) / scale
        if is_conv:
            return _Coding(gain, shift=torch.zeros_like(gain), zero=round(-255 * bottom / (top - bottom)))
        return _Coding(gain, shift=127.5 - centre * gain, zero=0)


def _rounded(wanted: Tensor, covariance: Tensor) -> Tensor:
    """Whole (outputs, inputs) weights that give nearly the outputs of the `wanted` ones, on inputs that vary so.

    This is GPTQ's algorithm 1. Row i of `carry` says how the later inputs' weights make up for an error in input i's.
    """
    damped = covariance.double()
    damped.diagonal().add_(_DAMPING * damped.diagonal().mean() + 1e-6)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(damped))
    carry = torch.linalg.cholesky(inverse, upper=True).float()

    levels = wanted.T.contiguous()
    for start in range(0, len(levels), _BLOCK):
        block = levels[start : start + _BLOCK]
        carried = carry[start : start + _BLOCK, start:]
        errors = torch.empty_like(block)
        for row in range(len(block)):
            nearest = block[row].round().clamp(-WEIGHT_LEVELS - 1, WEIGHT_LEVELS + 1)
            errors[row] = (block[row] - nearest) / carried[row, row]
            block[row:].addr_(carried[row, row : len(block)], errors[row], alpha=-1)
        levels[start + _BLOCK :] -= carried[:, len(block) :].T @ errors
    return levels.T.round()


def _can_be_quantised(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv2d:
        is_plain = layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        reads_the_image = layer.in_channels <= 3
        return is_plain and not reads_the_image
    return type(layer) is nn.Linear


@torch.no_grad()
def quantise(network: nn.Module, calibration: Tensor) -> nn.Module:
    """Change the network in place, for inputs like the batch `calibration`, and return it."""
    layers: dict[str, Any] = dict(network.named_modules())
    seen = {name: _Inputs(layer) for name, layer in layers.items() if _can_be_quantised(layer)}
    hooks = [inputs.layer.register_forward_pre_hook(inputs) for inputs in seen.values()]
    for image in calibration.split(1):
        network(image)
    for hook in hooks:
        hook.remove()

    for name, inputs in seen.items():
        if inputs.rows > inputs.calls:  # A layer that sees one row of each image costs next to nothing, and stays.
            network.set_submodule(name, Quantised(inputs.layer, inputs))
    return network
