"""Training batches that depend only on the seed and the step, and reach the device without waiting for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

_STRETCH = 100  # Steps drawn, and sent to the device, at once.
_NEXT_VIEW = 1_000_003  # A prime, so that adding it to a draw picks another view however many there are.


@dataclass(frozen=True)
class Draw:
    """One step's (runs, batch) row numbers, augmentation draws and mixup shares."""

    source: Tensor
    source_views: Tensor
    target: Tensor
    target_views: Tensor
    share: Tensor

    def in_second_view(self) -> "Draw":
        """The same images, mirrored and cropped elsewhere."""
        source, target = (
            with_host_copy(draws + _NEXT_VIEW, on_host(draws) + _NEXT_VIEW)
            for draws in (self.source_views, self.target_views)
        )
        return replace(self, source_views=source, target_views=target)


class Sampler:
    """The source is drawn class-`balanced`. The target is drawn uniformly, with no image twice in a batch."""

    def __init__(
        self, labels: Tensor, target_rows: int, batch: int, seeds: Sequence[int], balanced: bool = True
    ) -> None:
        self.balanced = balanced
        self.counts = np.bincount(labels.cpu().numpy())
        self.by_class = labels.cpu().numpy().argsort(kind="stable")
        self.target_rows = target_rows
        self.batch = min(batch, target_rows)
        self.seeds = seeds
        self.device = labels.device
        self._number = -1
        self._stretch = list[tuple[Tensor, Tensor]]()

    def __call__(self, step: int) -> Draw:
        number, offset = divmod(step, _STRETCH)
        if number != self._number:
            drawn = {seed: self._draw(seed, number) for seed in set(self.seeds)}
            stacked = (np.stack(arrays, axis=1) for arrays in zip(*(drawn[seed] for seed in self.seeds), strict=True))
            self._number = number
            self._stretch = [(tensor, upload(tensor, self.device)) for tensor in map(torch.from_numpy, stacked)]
        return Draw(*(with_host_copy(sent[offset], kept[offset]) for kept, sent in self._stretch))

    def _draw(self, seed: int, number: int) -> list[np.ndarray]:
        random = np.random.default_rng([seed, number])
        shape = (_STRETCH, self.batch)
        classes = random.integers(len(self.counts), size=shape)
        source = self.by_class[(self.counts.cumsum() - self.counts)[classes] + random.integers(self.counts[classes])]
        steps = range(number * _STRETCH, (number + 1) * _STRETCH)
        if not self.balanced:
            source = self._in_passes(len(self.by_class), seed, steps, 2)
        target = self._in_passes(self.target_rows, seed, steps, 1)
        source_views, target_views = random.integers(1 << 30, size=(2, *shape))
        return [source, source_views, target, target_views, random.beta(2, 2, shape).astype(np.float32)]

    def _in_passes(self, rows: int, seed: int, steps: range, stream: int) -> np.ndarray:
        """Consecutive passes over the rows, each in its own order, so that no row of a bank goes stale."""
        per_pass = max(1, rows // self.batch)
        orders = {
            count: np.resize(np.random.default_rng([seed, count, stream]).permutation(rows), max(rows, self.batch))
            for count in {step // per_pass for step in steps}
        }
        return np.stack([orders[step // per_pass][step % per_pass * self.batch :][: self.batch] for step in steps])


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def with_host_copy(sent: Tensor, kept: Tensor) -> Tensor:
    sent.host_copy = kept  # type: ignore[attr-defined]
    return sent


def on_host(tensor: Tensor) -> Tensor:
    """A batch's row numbers were drawn on the host, where images that do not fit on the device must be looked up."""
    return tensor.host_copy if hasattr(tensor, "host_copy") else tensor.cpu()
