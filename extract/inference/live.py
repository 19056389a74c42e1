"""A backbone that augments decoded images on the device, and can be trained."""

import torch
from torch import Tensor, nn

from ..backbones.preprocessing import Normalise, Preprocessing
from ..errors import InputError
from .encoder import DTYPES
from .plain_blocks import blocks_of

ALL_STAGES = 5


def crop_and_flip(canvases: Tensor, draws: Tensor | None, size: int) -> Tensor:
    """(batch, side, side, 3) to (batch, size, size, 3). A random integer picks a crop and a flip; None, the centre."""
    places = canvases.shape[1] - size + 1
    if draws is None:
        return canvases[:, places // 2 : places // 2 + size, places // 2 : places // 2 + size]
    steps, draws = torch.arange(size, device=canvases.device), draws[:, None]
    down = draws // 2 % places + steps
    across = draws // (2 * places) % places + torch.where(draws % 2 == 1, steps.flip(0), steps)
    images = torch.arange(len(canvases), device=canvases.device)
    return canvases[images[:, None, None], down[:, :, None], across[:, None, :]]


class LiveBackbone(nn.Module):
    """Canvases to fp32 features, in mixed precision and channels-last. Frozen parts stay in evaluation mode."""

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, precision: str, frozen_stages: int, frozen_norm: bool
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.normalise = Normalise(preprocessing)
        self.size = preprocessing.size
        self.dtype = DTYPES[precision]
        frozen = _first_stages(network, frozen_stages)
        for module in frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        norms = [module for module in network.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
        self._evaluating = [*frozen, *(norms if frozen_norm else [])]

    def train(self, mode: bool = True) -> "LiveBackbone":
        if mode != self.training or mode != self.network.training:
            super().train(mode)
            for module in self._evaluating:
                if module is not self.network:
                    module.training = False
        return self

    def forward(self, canvases: Tensor, draws: Tensor | None = None) -> Tensor:
        images = self.normalise(crop_and_flip(canvases, draws, self.size))
        with torch.autocast(images.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network(images).float()


def _first_stages(network: nn.Module, count: int) -> list[nn.Module]:
    """The modules of the stem and the `count` - 1 stages after it. A plain stack of blocks is cut in quarters."""
    modules = list(network.modules())
    if count in (0, ALL_STAGES):
        return modules if count else []
    if hasattr(network, "layer4"):
        return modules[: modules.index(network.get_submodule(f"layer{count}"))]
    blocks = blocks_of(network)
    if blocks is None or len(blocks) < 4:
        raise InputError(f"This backbone has no stages that can be told apart. Set frozen_stages to 0 or {ALL_STAGES}.")
    return modules[: modules.index(blocks[(count - 1) * len(blocks) // 4])]
