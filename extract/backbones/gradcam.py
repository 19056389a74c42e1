"""Grad-CAM (Selvaraju et al., 2017): where in an image a decision comes from."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ..errors import InputError


def grad_cam(
    network: nn.Module, image: Tensor, decisions: Callable[[Tensor], Mapping[str, Tensor]]
) -> dict[str, Tensor]:
    """For one (1, 3, size, size) image and each logit that `decisions` makes of it: (size, size) in 0 to 1."""
    maps: list[Tensor] = []

    def keep(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and min(output.shape[2:]) > 1:
            maps[:] = [output]

    convolutions = sum(isinstance(module, nn.Conv2d) for module in network.modules())
    hooks = [module.register_forward_hook(keep) for module in network.modules()]
    try:
        with torch.enable_grad():
            logits = decisions(network(image.clone().requires_grad_()))
    finally:
        for hook in hooks:
            hook.remove()
    if convolutions < 2 or not maps:  # A vision transformer has one, which only cuts the image into patches.
        raise InputError(
            "Grad-CAM needs a convolutional backbone's last feature map. Use a ResNet, at 64 pixels or more."
        )
    heats = {}
    for name, logit in logits.items():
        (gradient,) = torch.autograd.grad(logit.sum(), maps[0], retain_graph=True)
        heat = (gradient.mean((2, 3), keepdim=True) * maps[0].detach()).sum(1, keepdim=True).relu()
        heat = interpolate(heat, image.shape[2:], mode="bilinear")[0, 0]
        heats[name] = heat / heat.max().clamp_min(1e-30)
    return heats
