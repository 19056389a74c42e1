"""A backbone that augments decoded images on the device, and can be trained."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..backbones.layers import Normalise
from ..backbones.preprocessing import Preprocessing
from .cut import Cut, first_trained
from .encoder import DTYPES, convolutions_in


def crop_and_flip(canvases: Tensor, draws: Tensor | None, size: int) -> Tensor:
    """(batch, side, side, 3) to (batch, size, size, 3). A random integer picks a crop and a flip; None, the centre."""
    places = canvases.shape[1] - size + 1
    if draws is None:
        return canvases[:, places // 2 : places // 2 + size, places // 2 : places // 2 + size]
    steps = torch.arange(size, device=canvases.device)
    draws = draws[:, None]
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
        self.margin = preprocessing.margin
        self.dtype = DTYPES[precision]
        first = first_trained(network, frozen_stages)
        modules = list(network.modules())
        frozen = modules if first is None else modules[: modules.index(first)]
        self._frozen_stages = frozen_stages
        for module in frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        norms = [module for module in network.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
        self._evaluating = [*frozen, *(norms if frozen_norm else [])]

    @property
    def device(self) -> torch.device:
        return self.normalise.gain.device

    def train(self, mode: bool = True) -> "LiveBackbone":
        if mode != self.training or mode != self.network.training:
            super().train(mode)
            for module in self._evaluating:
                if module is not self.network:
                    module.training = False
        return self

    def forward(self, inputs: Tensor, draws: Tensor | None = None) -> Tensor:
        """`inputs` are canvases, or what `trunk` made of them."""
        if inputs.dtype == torch.uint8:
            return self._mixed(self.network, self._images(inputs, draws)).float()
        return self._mixed(self._cut.top, inputs).float()

    @torch.no_grad()
    def trunk(self, canvases: Tensor, draws: Tensor | None) -> Tensor:
        """The output of the frozen stages. Call `cut` first."""
        with convolutions_in("ieee"):
            return self._mixed(self._cut.trunk, self._images(canvases, draws))

    def cut(self) -> bool:
        """Make `trunk` work. Returns whether it holds nothing that trains, and the top makes the features of it."""
        noise = torch.randint(256, (2, self.size, self.size, 3), generator=torch.Generator().manual_seed(0))
        images = self.eval().normalise(noise.to(self.device))
        try:
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                self._cut = Cut(self.network, first_trained(self.network, self._frozen_stages), images[:1])
                output = self._cut.trunk(images)
                whole = self.network(images)
                return not output.requires_grad and bool((self._cut.top(output) - whole).norm() <= 1e-3 * whole.norm())
        except torch.OutOfMemoryError:
            raise
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):  # More than one tensor crosses.
            return False

    def _images(self, canvases: Tensor, draws: Tensor | None) -> Tensor:
        return self.normalise(crop_and_flip(canvases, draws, self.size))

    def _mixed(self, part: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return part(inputs)
