"""Scoring in blocks of one shape, so that no image's answer depends on its company."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .features import Features

SCORED_TOGETHER = 256


def small_blocks(features: Features) -> Iterator[tuple[Tensor, Tensor]]:
    """Row numbers and their plain views, a few at a time."""
    for numbers, block in features.blocks():
        yield from zip(numbers.split(SCORED_TOGETHER), block[:, 0].split(SCORED_TOGETHER), strict=True)


def in_one_shape(row_wise: Callable[..., Any], *blocks: Tensor) -> Any:
    """Fill small blocks up. One shape means one set of kernels, so not even rounding depends on an image's company."""
    lacking = SCORED_TOGETHER - len(blocks[0])
    filled = (torch.cat([block, block[:1].expand(lacking, -1)]) for block in blocks)
    with torch.no_grad():
        return row_wise(*filled)[: len(blocks[0])]
