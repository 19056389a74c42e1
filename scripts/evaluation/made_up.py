"""Tasks of Gaussian classes, in shapes that the development sets lack."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from .field_tasks import FieldTask, Labelled


@dataclass(frozen=True)
class Shape:
    """The classes' centres have a standard deviation of 1."""

    source: Sequence[int]  # How many images each class has.
    target: Sequence[int]  # The same. Any classes beyond the source's are new.
    dimension: int
    noise: float  # The standard deviation of the images around their centre.
    shift: float  # That of the target's move as a whole, and again of each class's own.

    def task(self, seed: int) -> FieldTask:
        random = np.random.default_rng([seed, len(self.target)])
        centres = random.normal(size=(len(self.target), self.dimension))
        moved = centres + random.normal(0, self.shift, self.dimension) + random.normal(0, self.shift, centres.shape)

        def domain(class_centres: np.ndarray, sizes: Sequence[int]) -> Labelled:
            labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
            rows = class_centres[labels] + random.normal(0, self.noise, (len(labels), self.dimension))
            return Labelled(torch.from_numpy(rows).float()[:, None], labels.astype(str))

        return FieldTask(domain(centres, self.source), domain(moved, self.target))


SHAPES = {
    "250 classes": Shape([12] * 250, [12] * 250, dimension=128, noise=2.75, shift=1.1),
    "1,000 classes": Shape([6] * 1000, [8] * 1000, dimension=128, noise=2.2, shift=1.1),
    "a class of 2.5%": Shape([200, 200], [3900, 100], dimension=64, noise=2.2, shift=0.7),
    "a new class of 1%": Shape([100] * 3, [1320] * 3 + [40], dimension=64, noise=2.0, shift=0.5),
    "a class of 70%": Shape([60] * 10, [2800] + [133] * 9, dimension=128, noise=3.0, shift=0.8),
    "a useless source": Shape([40] * 12, [250] * 12, dimension=64, noise=8.0, shift=4.0),
}
