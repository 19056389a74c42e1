"""Grad-CAM (Selvaraju et al., 2017): where in an image a decision comes from."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ..errors import InputError


def grad_cam(
    network: nn.Module, image: Tensor, decisions: Callable[[Tensor], Mapping[str, Tensor]]
) -> dict[str, Tensor]:
    """A heat map of one (1, 3, size, size) image for each logit that `decisions` makes of its features.

    Each is (size, size), with values from 0 to 1.
    """
    last_maps: Tensor | None = None

    def keep_maps(module: nn.Module, inputs: object, output: object) -> None:
        nonlocal last_maps
        if isinstance(output, Tensor) and output.ndim == 4 and min(output.shape[2:]) > 1:
            last_maps = output

    hooks = [module.register_forward_hook(keep_maps) for module in network.modules()]
    try:
        with torch.enable_grad():
            features = network(image.clone().requires_grad_())
            logits = decisions(features)
    finally:
        for hook in hooks:
            hook.remove()

    convolutions = sum(isinstance(module, nn.Conv2d) for module in network.modules())
    if convolutions < 2 or last_maps is None:  # A vision transformer has one, which only cuts the image into patches.
        raise InputError(
            "Grad-CAM needs a convolutional backbone's last feature map. Use a ResNet, at 64 pixels or more."
        )
    return {name: _heat_map(logit, last_maps, image.shape[2:]) for name, logit in logits.items()}


def _heat_map(logit: Tensor, maps: Tensor, size: torch.Size) -> Tensor:
    (gradient,) = torch.autograd.grad(logit.sum(), maps, retain_graph=True)
    channel_weights = gradient.mean((2, 3), keepdim=True)
    heat = (channel_weights * maps.detach()).sum(1, keepdim=True).relu()
    heat = interpolate(heat, size, mode="bilinear")[0, 0]
    return heat / heat.max().clamp_min(1e-30)
