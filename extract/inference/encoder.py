"""One frozen network, made as fast as the machine allows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ..backbones.layers import Normalise, pool_squares
from ..backbones.middle import WithMiddle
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
_GPU_BATCH = 128  # The most. Every batch for a store is padded to this size, so a larger one would waste more.
_OTHER_BATCH = _GPU_BATCH // 4  # For a device whose free memory is not known.
_AMPERE = (8, 0)  # The first compute capability with bf16.
_GPU_BYTES_A_PIXEL = 600  # ResNet-50 and ViT-B need under half of this for each pixel of a batch in fp32.


def batch_for(device: torch.device, size: int, on_cpu: int = _CPU_BATCH) -> int:
    """How many images of this size to run at once, so that inference fits in the device's memory."""
    if device.type == "cpu":
        return on_cpu
    if device.type != "cuda":
        return _OTHER_BATCH
    free_bytes, _ = torch.cuda.mem_get_info(device)
    fitting = max(1, free_bytes // (_GPU_BYTES_A_PIXEL * size**2))
    return min(_GPU_BATCH, _power_of_two_at_most(fitting))


def _power_of_two_at_most(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _power_of_two_at_least(number: int) -> int:
    return 1 << (number - 1).bit_length()


def precision_on(device: torch.device, wanted: str) -> str:
    """The `wanted` precision, or fp32 if the card lacks it. A plan for a cluster is made before its cards are known."""
    if wanted == "bf16" and device.type == "cuda" and torch.cuda.get_device_capability(device) < _AMPERE:
        log.warning("The %s has no bf16, so it computes in fp32.", torch.cuda.get_device_name(device))
        return "fp32"
    return wanted


@contextmanager
def convolutions_in(precision: str, quickest_kernels: bool = False) -> Iterator[None]:
    """Have cuDNN compute fp32 convolutions as "ieee" or as "tf32".

    From Ampere on, it rounds them to the ten bits of tf32 unless it is told not to.
    """
    cudnn: Any = torch.backends.cudnn
    precision_before = cudnn.conv.fp32_precision
    benchmark_before = cudnn.benchmark
    cudnn.conv.fp32_precision = precision
    cudnn.benchmark = quickest_kernels or benchmark_before
    try:
        yield
    finally:
        cudnn.conv.fp32_precision = precision_before
        cudnn.benchmark = benchmark_before


class Encoder:
    """Turns views into features: `dimension` final ones and then `middle` more, for `batch` squares at a time.

    With a `cache` to keep it in, the network is compiled for the CPU. `name` is for messages. The `use` is one of:

    - "store": every batch has one shape, and so every image has the same rounding.
    - "service": the batches are as small as can be.
    - "alone": it gets one image at a time, and puts every core to work on that.
    """

    batch: int
    dimension: int
    middle: int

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
            streams = 1 if use == "alone" else torch.get_num_threads()
            try:
                self.compiled = runtime.Compiled(build, preprocessing, precision, cache, streams)
            except (runtime.Unconvertible, OSError) as problem:
                reason = str(problem).rstrip(".")
                log.warning("%s runs in torch, which is slower, and not in OpenVINO: %s.", name, reason)
        elif precision == "int8":
            log.warning("%s %s", name, _IMITATED)

        if self.compiled:
            self.batch = 1
            self.middle = self.compiled.middle
            self.dimension = self.compiled.width - self.middle
        else:
            self._set_up_in_torch(build(), preprocessing, precision, name)

    def _set_up_in_torch(self, network: nn.Module, preprocessing: Preprocessing, precision: str, name: str) -> None:
        device = self.device
        self.batch = 1 if self._use == "alone" else batch_for(device, preprocessing.size)
        self.middle = network.middle if isinstance(network, WithMiddle) else 0
        if precision == "int8":
            runtime.prepare(network, preprocessing, int8=True)
        elif reasons := fold_batch_norm(network):
            log.warning("%s runs a little slower, since some of its batch norm is not folded: %s.", name, reasons[0])

        try:
            self._normalise = Normalise(preprocessing).to(device)
            self._network = _accelerate(network.to(device), device, precision_on(device, precision))
            blank = np.zeros((1, preprocessing.size, preprocessing.size, 3), np.uint8)
            self.dimension = self.forward(blank).shape[1] - self.middle
        except RuntimeError as error:
            if device.type == "cpu" or isinstance(error, torch.OutOfMemoryError):
                raise
            first_line = str(error).strip().splitlines()[0]
            raise InputError(
                f"{name} runs on the CPU, but not on {device}: {first_line}. Check that the driver and this torch suit "
                "the GPU, or use `device='cpu'`."
            ) from None

    def features(self, views: Sequence[Squares], each: Callable[..., Iterable] = map) -> np.ndarray:
        """The (views, final + middle) features. `each` maps the network over the batches."""
        squares = [square for view in views for square in view.pixels]
        batches = (np.stack(squares[start : start + self.batch]) for start in range(0, len(squares), self.batch))
        rows = np.concatenate(list(each(self.forward, batches)))
        has_tiles = len(squares) > len(views)
        if not has_tiles:
            return rows

        of_each_view = torch.from_numpy(rows).split([len(view.pixels) for view in views])
        pooled = [self._pooled(view, own) for view, own in zip(views, of_each_view, strict=True)]
        return torch.cat(pooled).numpy()

    def _pooled(self, view: Squares, rows: Tensor) -> Tensor:
        if len(rows) == 1:
            return rows
        return pool_squares(rows, torch.from_numpy(view.shares), self.dimension)

    def forward(self, pixels: np.ndarray) -> np.ndarray:
        """The features of at most one batch of (size, size, 3) squares."""
        if self.compiled:
            return self.compiled(pixels)
        count = len(pixels)
        padded = self.batch if self._use == "store" else _power_of_two_at_least(count)
        if count < padded:
            pixels = np.pad(pixels, [(0, padded - count), (0, 0), (0, 0), (0, 0)])

        exact_convolutions = convolutions_in("ieee") if self.device.type == "cuda" else nullcontext()
        with torch.inference_mode(), exact_convolutions:
            images = self._normalise(self._upload(pixels))
            features = self._network(images)[:count]
            return features.float().cpu().numpy().copy()

    def _upload(self, pixels: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(pixels)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _tried_at_its_size(build: Callable[[], nn.Module], size: int, name: str) -> nn.Module:
    """Build the network and run it once. That is on the CPU and in fp32, so that only the size can be at fault."""
    network = build()
    try:
        with torch.no_grad():
            network(torch.zeros(1, 3, size, size))
    except (ValueError, RuntimeError, AssertionError) as error:
        raise InputError(f"{name} does not take images of {size} pixels. Leave out `image_size=`. ({error})") from None
    return network


def _accelerate(network: nn.Module, device: torch.device, precision: str) -> Callable[[Tensor], Tensor]:
    """The network as a function that computes channels-last and in mixed precision."""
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
