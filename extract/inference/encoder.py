"""Run a frozen backbone over image files as fast as the machine allows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from ..backbones.building import WithMiddle
from ..backbones.preprocessing import Normalise, Preprocessing, Squares
from ..errors import InputError
from ..files.decoding import UnreadableImage, decode
from . import runtime

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = (*DTYPES, "int8")
_CPU_BATCH = 4  # Small enough for a layer's activations to stay in one core's cache.
_GPU_BATCH = 128
_GPU_BYTES_A_PIXEL = 600  # ResNet-50 and ViT-B need under half of this for each pixel of a batch in fp32.


def batch_for(device: torch.device, size: int, on_cpu: int = _CPU_BATCH) -> int:
    """A batch for inference that fits in the device's memory."""
    if device.type != "cuda":
        return on_cpu if device.type == "cpu" else _GPU_BATCH // 4
    fitting = torch.cuda.mem_get_info(device)[0] // (_GPU_BYTES_A_PIXEL * size**2)
    return min(_GPU_BATCH, 1 << (max(1, fitting).bit_length() - 1))


@contextmanager
def without_tf32() -> Iterator[None]:
    """From Ampere on, cuDNN rounds fp32 convolutions to ten bits unless it is told not to."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


@dataclass(frozen=True)
class Request:
    """Some views of one image."""

    path: Path
    digest: bytes | None
    views: Sequence[int]


class Encoder:
    """On the CPU each core decodes and runs its own batches. With a GPU the cores only decode.

    With a `cache` to keep it on, the network is compiled for the CPU. An encoder that is `alone` gets one image at a
    time, and puts every core to work on it.
    """

    def __init__(
        self,
        build: Callable[[], nn.Module],
        preprocessing: Preprocessing,
        precision: str,
        device: torch.device,
        cache: Path | None = None,
        alone: bool = False,
    ) -> None:
        self.preprocessing, self.device, self.compiled = preprocessing, device, None
        reason = "it needs an x86 CPU and the package openvino"
        if cache and device.type == "cpu" and runtime.can_run(precision):
            try:
                streams = 1 if alone else torch.get_num_threads()
                self.compiled = runtime.Compiled(build, preprocessing, precision, cache, streams)
            except (runtime.Unconvertible, OSError) as problem:  # Then torch runs it, and nothing is kept.
                reason = str(problem)
        if self.compiled:
            self.batch, self.middle = 1, self.compiled.middle
            self.dimension = self.compiled.width - self.middle
            return
        if precision == "int8":
            fix = "Leave it out" if device.type == "cpu" else "Leave it out, or add `device='cpu'`"
            raise InputError(f"`fast=True`, or int8, cannot run here: {reason}. {fix}.")
        network, self.batch = build(), 1 if alone else batch_for(device, preprocessing.size)
        self.middle = network.middle if isinstance(network, WithMiddle) else 0
        self.normalise = Normalise(preprocessing).to(device)
        self.run = _accelerate(network.to(device), device, precision)
        try:
            blank = np.zeros((1, preprocessing.size, preprocessing.size, 3), np.uint8)
            self.dimension = self.forward(blank).shape[1] - self.middle
        except torch.OutOfMemoryError:
            raise
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"The backbone does not take images of {preprocessing.size} pixels. Leave out `image_size=`. ({error})"
            ) from None

    def encode(self, requests: Iterable[Request]) -> Iterator[np.ndarray | UnreadableImage]:
        """For each request in turn, its (views, dimension + middle) features or the reason why there are none."""
        cores = torch.get_num_threads()
        waiting = iter(requests)
        pending: deque[Future] = deque()
        on_cpu = self.device.type == "cpu"
        pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
        try:
            while True:
                while len(pending) < 2 * cores and (group := list(islice(waiting, self.batch))):
                    pending.append(pool.submit(self._decode_and_run if on_cpu else self._decode, group))
                if not pending:
                    return
                done = pending.popleft().result()
                yield from done if on_cpu else self._run(done)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    def _decode_and_run(self, group: list[Request]) -> list[np.ndarray | UnreadableImage]:
        return self._run(self._decode(group))

    def _decode(self, group: list[Request]) -> list[list[Squares] | UnreadableImage]:
        decoded: list[list[Squares] | UnreadableImage] = []
        for request in group:
            try:
                image = decode(request.path, self.preprocessing.resize, request.digest)
                decoded.append([self.preprocessing.squares(image, n, request.digest or b"") for n in request.views])
            except UnreadableImage as problem:
                decoded.append(problem)
        return decoded

    def _run(self, decoded: list[list[Squares] | UnreadableImage]) -> list[np.ndarray | UnreadableImage]:
        rows = self.features([view for item in decoded if isinstance(item, list) for view in item])
        return [np.stack(list(islice(rows, len(item)))) if isinstance(item, list) else item for item in decoded]

    def features(self, views: Sequence[Squares], each: Callable[..., Iterable] = map) -> Iterator[np.ndarray]:
        """A row for each view. `each` maps the network over the batches."""
        squares = [square for view in views for square in view.pixels]
        batches = (np.stack(squares[start : start + self.batch]) for start in range(0, len(squares), self.batch))
        rows = chain.from_iterable(each(self.forward, batches))
        return (view.pooled(np.stack(list(islice(rows, len(view.pixels)))), self.dimension) for view in views)

    def forward(self, pixels: np.ndarray) -> np.ndarray:
        """The features of at most one batch of (size, size, 3) squares."""
        if self.compiled:
            return self.compiled(pixels)
        count = len(pixels)
        if count < self.batch:  # One batch shape means one set of kernels, and so the same rounding for every image.
            pixels = np.pad(pixels, [(0, self.batch - count), (0, 0), (0, 0), (0, 0)])
        with torch.inference_mode(), without_tf32() if self.device.type == "cuda" else nullcontext():
            return self.run(self.normalise(self._upload(pixels)))[:count].float().cpu().numpy().copy()

    def _upload(self, pixels: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(pixels)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _accelerate(network: nn.Module, device: torch.device, precision: str) -> Callable[[Tensor], Tensor]:
    dtype = DTYPES[precision]
    network = fold_batch_norm(network).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    # In inference mode, autocast would round these weights again for every batch, and attention's for every token.
    for layer in network.modules():
        if type(layer) in (nn.Linear, nn.MultiheadAttention):
            layer.to(dtype)

    def mixed(images: Tensor) -> Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return network(images)

    return mixed


def fold_batch_norm(network: nn.Module) -> nn.Module:
    """The network as a graph without batch norm, or unchanged if it has none or cannot be traced."""
    if not any(type(module) is nn.BatchNorm2d for module in network.modules()):
        return network
    try:
        return fuse(network, inplace=True)
    except Exception:  # Tracing fails in many ways on control flow that depends on the input.
        return network
