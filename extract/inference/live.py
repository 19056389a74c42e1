"""A backbone that augments decoded images on the device, and can be trained."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..backbones.layers import Normalise
from ..backbones.preprocessing import Preprocessing
from .cut import Cut, first_trained
from .encoder import DTYPES, convolutions_in

_CUT_TOLERANCE = 1e-3  # How far the features of the two parts may lie from the whole network's, for its rounding.


def crop_and_flip(pixels: Tensor, draws: Tensor | None, size: int) -> Tensor:
    """Cut a (batch, size, size, 3) crop from (batch, side, side, 3) images.

    `draws` has a random integer for each image. Its lowest bit says whether to mirror the crop, and the rest gives the
    top and the left edge. Without draws, each crop is the centre.
    """
    offsets = pixels.shape[1] - size + 1
    if draws is None:
        centre = slice(offsets // 2, offsets // 2 + size)
        return pixels[:, centre, centre]

    draws = draws[:, None]
    is_mirrored = draws % 2 == 1
    top = draws // 2 % offsets
    left = draws // (2 * offsets) % offsets
    steps = torch.arange(size, device=pixels.device)
    rows = top + steps
    columns = left + torch.where(is_mirrored, steps.flip(0), steps)
    images = torch.arange(len(pixels), device=pixels.device)
    return pixels[images[:, None, None], rows[:, :, None], columns[:, None, :]]


class LiveBackbone(nn.Module):
    """From images with their margin to fp32 features, in mixed precision and channels-last.

    Frozen parts stay in evaluation mode, and with `frozen_norm` so does every batch norm.
    """

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, precision: str, frozen_stages: int, frozen_norm: bool
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.normalise = Normalise(preprocessing)
        self.size = preprocessing.size
        self.margin = preprocessing.margin
        self.dtype = DTYPES[precision]
        self._frozen_stages = frozen_stages
        self._training_passes = 0

        first = first_trained(network, frozen_stages)
        modules = list(network.modules())
        frozen = modules if first is None else modules[: modules.index(first)]
        for module in frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        # `train` tells by the network's own flag whether there is anything to do, so that one is left alone.
        self._always_evaluating = [module for module in frozen if module is not network]
        if frozen_norm:
            self._always_evaluating += [module for module in modules if isinstance(module, _BatchNorm)]

    @property
    def device(self) -> torch.device:
        return self.normalise.gain.device

    @property
    def revision(self) -> tuple[int, int]:
        """This changes whenever the features of an image may have: with a training step, or when weights are loaded."""
        changes_in_place = sum(parameter._version for parameter in self.parameters())
        return self._training_passes, changes_in_place

    def begin_training_pass(self) -> None:
        """The pass is counted, because a fused optimiser may change the weights without a trace in their versions."""
        self._training_passes += 1
        self.train()

    def train(self, mode: bool = True) -> "LiveBackbone":
        if mode != self.training or mode != self.network.training:
            super().train(mode)
            for module in self._always_evaluating:
                module.training = False
        return self

    def forward(self, inputs: Tensor, draws: Tensor | None = None) -> Tensor:
        """`inputs` are (batch, side, side, 3) bytes, which `draws` crop, or else what `trunk` made of such bytes."""
        if inputs.dtype == torch.uint8:
            return self._mixed(self.network, self._images(inputs, draws)).float()
        return self._mixed(self._cut.top, inputs).float()

    @torch.no_grad()
    def trunk(self, pixels: Tensor, draws: Tensor | None) -> Tensor:
        """The output of the frozen stages. Call `cut` first."""
        with convolutions_in("ieee"):
            return self._mixed(self._cut.trunk, self._images(pixels, draws))

    def cut(self) -> bool:
        """Cut the network after its frozen stages, for `trunk`.

        Returns whether that worked: the trunk holds nothing that trains, and the top makes the features of its output.
        """
        self.eval()
        noise = torch.randint(256, (2, self.size, self.size, 3), generator=torch.Generator().manual_seed(0))
        images = self.normalise(noise.to(self.device))
        try:
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                first = first_trained(self.network, self._frozen_stages)
                self._cut = Cut(self.network, first, images[:1])
                trunk_output = self._cut.trunk(images)
                wanted = self.network(images)
                if trunk_output.requires_grad:
                    return False
                error = (self._cut.top(trunk_output) - wanted).norm()
                return bool(error <= _CUT_TOLERANCE * wanted.norm())
        except torch.OutOfMemoryError:
            raise
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):  # Several tensors cross the cut.
            return False

    def _images(self, pixels: Tensor, draws: Tensor | None) -> Tensor:
        return self.normalise(crop_and_flip(pixels, draws, self.size))

    def _mixed(self, part: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return part(inputs)
