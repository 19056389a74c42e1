"""Live features: decoded images kept as bytes, and a backbone that augments them on the device and can be trained."""

import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .decoding import UnreadableImage, decode
from .encoder import DTYPES
from .errors import InputError
from .preprocessing import Normalise, Preprocessing

IN_MEMORY_BYTES = 2 << 30  # More decoded pixels than this go to a temporary file.
ALL_STAGES = 5


class Canvases:
    """Each distinct image decoded once. `pixels[row[digest]]` is its (side, side, 3) bytes."""

    def __init__(
        self,
        files: Mapping[bytes, Path],
        preprocessing: Preprocessing,
        scratch: Path,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        side = preprocessing.size + 2 * preprocessing.margin
        shape = (len(files), side, side, 3)
        if np.prod(shape) <= IN_MEMORY_BYTES:
            pixels = np.zeros(shape, np.uint8)
        else:
            scratch.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=scratch) as file:
                for _ in files:  # Written out, so that a full disk is an error now and not a crash later.
                    file.write(bytes(3 * side * side))
                pixels = np.memmap(file, np.uint8, "r+", shape=shape)
        self.pixels = torch.from_numpy(pixels)
        self.row = {digest: row for row, digest in enumerate(files)}
        self.unreadable: dict[bytes, UnreadableImage] = {}

        def fill(digest: bytes) -> None:
            try:
                pixels[self.row[digest]] = preprocessing.canvas(decode(files[digest], preprocessing.resize, digest))
            except UnreadableImage as problem:
                self.unreadable[digest] = problem

        pool = ThreadPoolExecutor(torch.get_num_threads())
        try:
            for done, _ in enumerate(pool.map(fill, files), 1):
                progress(done, len(files))
        finally:
            pool.shutdown(cancel_futures=True)

    def move_to(self, device: torch.device) -> None:
        """Keep the pixels on the GPU if they fill less than half of its free memory."""
        if device.type == "cuda" and 2 * self.pixels.nbytes < torch.cuda.mem_get_info(device)[0]:
            self.pixels = self.pixels.to(device)

    def take(self, rows: Tensor) -> Tensor:
        if self.pixels.device == rows.device:
            return self.pixels[rows]
        return self.pixels[rows.cpu()].pin_memory().to(rows.device, non_blocking=True)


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
        self.normalise, self.size, self.dtype = Normalise(preprocessing), preprocessing.size, DTYPES[precision]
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
    stacks = [module for module in modules[1:] if isinstance(module, nn.Sequential | nn.ModuleList) and len(module) > 3]
    if not stacks:
        raise InputError(f"This backbone has no stages that can be told apart. Set frozen_stages to 0 or {ALL_STAGES}.")
    blocks = max(stacks, key=lambda stack: sum(parameter.numel() for parameter in stack.parameters()))
    return modules[: modules.index(blocks[(count - 1) * len(blocks) // 4])]
