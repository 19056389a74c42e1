"""Training batches that depend only on the seed and the step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_STRETCH = 100  # Steps drawn, and sent to the device, at once.


@dataclass(frozen=True)
class Draw:
    """One step's (runs, batch) row numbers, augmentation draws and mixup shares."""

    source: Tensor
    source_views: Tensor
    target: Tensor
    target_views: Tensor
    share: Tensor


class Sampler:
    """The source is drawn class-balanced. The target is drawn uniformly, with no image twice in a batch."""

    def __init__(self, labels: Tensor, target_rows: int, batch: int, seeds: Sequence[int]) -> None:
        self.counts = np.bincount(labels.cpu().numpy())
        self.by_class = labels.cpu().numpy().argsort(kind="stable")
        self.target_rows, self.batch, self.seeds = target_rows, min(batch, target_rows), seeds
        self.device = labels.device
        self._number, self._stretch = -1, list[Tensor]()

    def __call__(self, step: int) -> Draw:
        number, offset = divmod(step, _STRETCH)
        if number != self._number:
            drawn = {seed: self._draw(seed, number) for seed in set(self.seeds)}
            stacked = (np.stack(arrays, axis=1) for arrays in zip(*(drawn[seed] for seed in self.seeds), strict=True))
            tensors = map(torch.from_numpy, stacked)
            if self.device.type == "cuda":
                tensors = (tensor.pin_memory().to(self.device, non_blocking=True) for tensor in tensors)  # type: ignore
            self._number, self._stretch = number, list(tensors)
        return Draw(*(tensor[offset] for tensor in self._stretch))

    def _draw(self, seed: int, number: int) -> list[np.ndarray]:
        random, shape = np.random.default_rng([seed, number]), (_STRETCH, self.batch)
        classes = random.integers(len(self.counts), size=shape)
        source = self.by_class[(self.counts.cumsum() - self.counts)[classes] + random.integers(self.counts[classes])]
        # Consecutive passes over the target, each in its own order, so that no row of a bank goes stale.
        per_pass = self.target_rows // self.batch
        steps = range(number * _STRETCH, (number + 1) * _STRETCH)
        orders = {
            count: np.random.default_rng([seed, count, 1]).permutation(self.target_rows)
            for count in {step // per_pass for step in steps}
        }
        target = np.stack([orders[step // per_pass][step % per_pass * self.batch :][: self.batch] for step in steps])
        source_views, target_views = random.integers(1 << 30, size=(2, *shape))
        return [source, source_views, target, target_views, random.beta(2, 2, shape).astype(np.float32)]
