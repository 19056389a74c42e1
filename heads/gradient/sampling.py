"""Training batches that depend only on the seed and the step, and reach the device without waiting for it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

_CHUNK = 100  # Steps drawn, and sent to the device, at once. Another number would give a seed other draws.
_NEXT_VIEW = 1_000_003  # A prime, so that adding it to a draw picks another view however many there are.
_VIEW_DRAWS = 1 << 30  # The integers that pick an augmentation are below this.
_MIXUP_BETA = 2  # MLNet draws the source's share of a blend from Beta(2, 2).
_TARGET_STREAM = 1  # These keep the shuffles of the two domains independent.
_SOURCE_STREAM = 2


@dataclass(frozen=True)
class Draw:
    """The random choices of one step. Each is (runs, batch)."""

    source: Tensor  # Row numbers.
    source_views: Tensor  # Integers that pick each image's augmentation.
    target: Tensor
    target_views: Tensor
    share: Tensor  # λ: the source image's share of a mixup blend.

    def of_run(self, run: int) -> "Draw":
        """One run's choices, each (batch,)."""
        return Draw(**{name: values[run] for name, values in vars(self).items()})

    def in_second_view(self) -> "Draw":
        """The same images, mirrored and cropped elsewhere."""
        return replace(self, source_views=_next_view(self.source_views), target_views=_next_view(self.target_views))


def _next_view(views: Tensor) -> Tensor:
    return with_host_copy(views + _NEXT_VIEW, on_host(views) + _NEXT_VIEW)


class Sampler:
    """Gives each step's `Draw`, for runs with these `seeds`.

    The source is drawn class-`balanced`, or else shuffled. The target is shuffled, so no batch has an image twice.
    """

    def __init__(
        self, labels: Tensor, target_rows: int, batch: int, seeds: Sequence[int], balanced: bool = True
    ) -> None:
        host_labels = labels.cpu().numpy()
        self.balanced = balanced
        self.class_sizes = np.bincount(host_labels)
        self.rows_by_class = host_labels.argsort(kind="stable")
        self.target_rows = target_rows
        self.batch = min(batch, target_rows)
        self.seeds = seeds
        self.device = labels.device

        # The chunk that is held: for each field of a `Draw`, its (steps, runs, batch) values.
        self._chunk = -1
        self._on_host: dict[str, Tensor] = {}
        self._on_device: dict[str, Tensor] = {}

    def __call__(self, step: int) -> Draw:
        chunk, offset = divmod(step, _CHUNK)
        if chunk != self._chunk:
            self._hold(chunk)
        fields = {}
        for name, on_device in self._on_device.items():
            fields[name] = with_host_copy(on_device[offset], self._on_host[name][offset])
        return Draw(**fields)

    def _hold(self, chunk: int) -> None:
        by_seed = {seed: self._draw(seed, chunk) for seed in set(self.seeds)}
        runs = [by_seed[seed] for seed in self.seeds]
        for name in runs[0]:
            values = torch.from_numpy(np.stack([run[name] for run in runs], axis=1))
            self._on_host[name] = values
            self._on_device[name] = upload(values, self.device)
        self._chunk = chunk

    def _draw(self, seed: int, chunk: int) -> dict[str, np.ndarray]:
        """For each field of a `Draw`, one run's (steps, batch) values."""
        random = np.random.default_rng([seed, chunk])
        shape = (_CHUNK, self.batch)
        steps = range(chunk * _CHUNK, (chunk + 1) * _CHUNK)

        source = self._balanced(random, shape)  # Drawn even if unused, so that the later draws are the same either way.
        if not self.balanced:
            source = self._in_passes(len(self.rows_by_class), seed, steps, _SOURCE_STREAM)
        source_views, target_views = random.integers(_VIEW_DRAWS, size=(2, *shape))
        return {
            "source": source,
            "source_views": source_views,
            "target": self._in_passes(self.target_rows, seed, steps, _TARGET_STREAM),
            "target_views": target_views,
            "share": random.beta(_MIXUP_BETA, _MIXUP_BETA, shape).astype(np.float32),
        }

    def _balanced(self, random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        """Source rows, each found by drawing a class and then one of its images."""
        classes = random.integers(len(self.class_sizes), size=shape)
        place_in_class = random.integers(self.class_sizes[classes])
        class_starts = self.class_sizes.cumsum() - self.class_sizes
        return self.rows_by_class[class_starts[classes] + place_in_class]

    def _in_passes(self, rows: int, seed: int, steps: range, stream: int) -> np.ndarray:
        """Batches from consecutive passes over the rows, each in its own order, so that no row of a bank goes stale."""
        steps_per_pass = max(1, rows // self.batch)
        orders: dict[int, np.ndarray] = {}
        batches = []
        for step in steps:
            pass_number, place = divmod(step, steps_per_pass)
            if pass_number not in orders:
                order = np.random.default_rng([seed, pass_number, stream]).permutation(rows)
                orders[pass_number] = np.resize(order, max(rows, self.batch))  # Too few rows for a batch repeat.
            start = place * self.batch
            batches.append(orders[pass_number][start : start + self.batch])
        return np.stack(batches)


def forked_rng(device: torch.device) -> AbstractContextManager[None]:
    """A context in which torch may be seeded, and after which the caller's random state is as it was."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device without waiting for it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def with_host_copy(on_device: Tensor, copy: Tensor) -> Tensor:
    """Let a tensor carry its values on the host, so that `on_host` need not wait for the device."""
    on_device.host_copy = copy  # type: ignore[attr-defined]
    return on_device


def on_host(tensor: Tensor) -> Tensor:
    """The tensor's values on the host, where images that do not fit on the device must be looked up."""
    return tensor.host_copy if hasattr(tensor, "host_copy") else tensor.cpu()
