"""One frozen network, made as fast as the machine allows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ..backbones.building import WithMiddle
from ..backbones.layers import Normalise, pool_squares
from ..backbones.preprocessing import Preprocessing, Squares
from ..errors import InputError, log
from . import runtime
from .folding import fold_batch_norm

Use = Literal["store", "service", "alone"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = (*DTYPES, "int8")
_IMITATED = (
    "is to give int8 features, which only an x86 CPU makes quickly. Here int8 is imitated, which takes a minute to set "
    "up and is slower than floating point."
)
_CPU_BATCH = 4  # Small enough for a layer's activations to stay in one core's cache.
_GPU_BATCH = 128
_GPU_BYTES_A_PIXEL = 600  # ResNet-50 and ViT-B need under half of this for each pixel of a batch in fp32.


def batch_for(device: torch.device, size: int, on_cpu: int = _CPU_BATCH) -> int:
    """A batch for inference that fits in the device's memory."""
    if device.type != "cuda":
        return on_cpu if device.type == "cpu" else _GPU_BATCH // 4
    fitting = torch.cuda.mem_get_info(device)[0] // (_GPU_BYTES_A_PIXEL * size**2)
    return min(_GPU_BATCH, 1 << (max(1, fitting).bit_length() - 1))


def precision_on(device: torch.device, wanted: str) -> str:
    """A plan for a cluster is made before its cards are known, and those before Ampere have no bf16."""
    if wanted == "bf16" and device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        log.warning("The %s has no bf16, so it computes in fp32.", torch.cuda.get_device_name(device))
        return "fp32"
    return wanted


@contextmanager
def convolutions_in(precision: str, quickest_kernels: bool = False) -> Iterator[None]:
    """ieee or tf32. From Ampere on, cuDNN rounds fp32 convolutions to ten bits unless it is told not to."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.benchmark
    cudnn.conv.fp32_precision, cudnn.benchmark = precision, quickest_kernels or cudnn.benchmark
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.benchmark = before


class Encoder:
    """With a `cache` to keep it on, the network is compiled for the CPU. `name` is for messages.

    For a store every batch has one shape, and so every image the same rounding. A service's batches are as small as can
    be. An encoder that is alone gets one image at a time, and puts every core to work on it.
    """

    def __init__(
        self,
        build: Callable[[], nn.Module],
        preprocessing: Preprocessing,
        precision: str,
        device: torch.device,
        cache: Path | None = None,
        use: Use = "store",
        name: str = "The backbone",
    ) -> None:
        if precision == "int8" and device.type == "mps":  # It has no operators that round to bytes.
            device = torch.device("cpu")
        self.device = device
        self.compiled = None
        self._use = use
        build = partial(_tried_at_its_size, build, preprocessing.size, name)
        if cache and device.type == "cpu" and runtime.suits_the_processor():
            try:
                streams = 1 if use == "alone" else torch.get_num_threads()
                self.compiled = runtime.Compiled(build, preprocessing, precision, cache, streams)
            except (runtime.Unconvertible, OSError) as problem:
                log.warning(
                    "%s runs in torch, which is slower, and not in OpenVINO: %s.", name, str(problem).rstrip(".")
                )
        elif precision == "int8":
            log.warning("%s %s", name, _IMITATED)
        if self.compiled:
            self.batch, self.middle = 1, self.compiled.middle
            self.dimension = self.compiled.width - self.middle
            return
        network = build()
        self.batch = 1 if use == "alone" else batch_for(device, preprocessing.size)
        self.middle = network.middle if isinstance(network, WithMiddle) else 0
        if precision == "int8":
            runtime.prepare(network, preprocessing, int8=True)
        elif unfolded := fold_batch_norm(network):
            log.warning("%s runs a little slower, since some of its batch norm is not folded: %s.", name, unfolded[0])
        try:
            self.normalise = Normalise(preprocessing).to(device)
            self.run = _accelerate(network.to(device), device, precision_on(device, precision))
            blank = np.zeros((1, preprocessing.size, preprocessing.size, 3), np.uint8)
            self.dimension = self.forward(blank).shape[1] - self.middle
        except RuntimeError as error:
            if device.type == "cpu" or isinstance(error, torch.OutOfMemoryError):
                raise
            raise InputError(
                f"{name} runs on the CPU, but not on {device}: {str(error).strip().splitlines()[0]}. Check that the "
                "driver and this torch suit the GPU, or use `device='cpu'`."
            ) from None

    def features(self, views: Sequence[Squares], each: Callable[..., Iterable] = map) -> np.ndarray:
        """A row for each view. `each` maps the network over the batches."""
        squares = [square for view in views for square in view.pixels]
        batches = (np.stack(squares[start : start + self.batch]) for start in range(0, len(squares), self.batch))
        rows = np.concatenate(list(each(self.forward, batches)))
        if len(rows) == len(views):
            return rows
        of_each_view = torch.from_numpy(rows).split([len(view.pixels) for view in views])
        return torch.cat(list(map(self._pooled, views, of_each_view))).numpy()

    def _pooled(self, view: Squares, rows: Tensor) -> Tensor:
        return rows if len(rows) == 1 else pool_squares(rows, torch.from_numpy(view.shares), self.dimension)

    def forward(self, pixels: np.ndarray) -> np.ndarray:
        """The features of at most one batch of (size, size, 3) squares."""
        if self.compiled:
            return self.compiled(pixels)
        count = len(pixels)
        padded = self.batch if self._use == "store" else 1 << (count - 1).bit_length()
        if count < padded:
            pixels = np.pad(pixels, [(0, padded - count), (0, 0), (0, 0), (0, 0)])
        with torch.inference_mode(), convolutions_in("ieee") if self.device.type == "cuda" else nullcontext():
            return self.run(self.normalise(self._upload(pixels)))[:count].float().cpu().numpy().copy()

    def _upload(self, pixels: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(pixels)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _tried_at_its_size(build: Callable[[], nn.Module], size: int, name: str) -> nn.Module:
    """On the CPU and in fp32, so that nothing else can be at fault."""
    network = build()
    try:
        with torch.no_grad():
            network(torch.zeros(1, 3, size, size))
    except (ValueError, RuntimeError, AssertionError) as error:
        raise InputError(f"{name} does not take images of {size} pixels. Leave out `image_size=`. ({error})") from None
    return network


def _accelerate(network: nn.Module, device: torch.device, precision: str) -> Callable[[Tensor], Tensor]:
    dtype = DTYPES.get(precision, torch.float32)
    network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    # In inference mode, autocast would round these weights again for every batch, and attention's for every token.
    for layer in network.modules():
        if type(layer) in (nn.Linear, nn.MultiheadAttention):
            layer.to(dtype)

    def mixed(images: Tensor) -> Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return network(images)

    return mixed
