"""Fitting on a sample of a target that is too large to hold."""

from dataclasses import replace

import torch
from torch import Tensor

from ..core.features import UNCHECKED, ArrayFeatures, Features, SomeFeatures, Task

HELD_WHOLE, SAMPLE = 200_000, 60_000  # Images.
_HELD_BYTES = 1 << 30  # A sample with more features than this is read again at each pass.


def fitting_rows(task: Task, most: int) -> Tensor | None:
    """A fair sample and every checked image, or None for the whole target. `most` is the setting fit_on."""
    target = task.target
    if target.backbone is not None or target.rows <= (most or HELD_WHOLE):
        return None
    rows = target.spread(most or SAMPLE)
    return torch.cat([rows, (task.checked.labels != UNCHECKED).nonzero()[:, 0]]).unique() if task.checked else rows


def sampled(task: Task, rows: Tensor) -> Task:
    whole = task.target
    target: Features = SomeFeatures(whole, rows)
    if 4 * len(rows) * whole.views * whole.dimension <= _HELD_BYTES:
        target = ArrayFeatures(whole.take_views(rows, whole.views), whole.middle, whole.parts)
    own = None if task.own is None else task.own[rows]
    return replace(task, target=target, checked=task.checked and task.checked.only(rows), own=own)
