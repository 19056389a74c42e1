"""The three tests that a known image passes. scripts/fit_gates.py fits their weights.

The relative test asks whether an image matches its class nearly as well as the target's good matches do, and holds
however far apart the domains are. The absolute test asks whether it matches at all, since a target may have no good
matches. It asks for less the wider the gap between the domains, and for more where many classes offer chance matches.
The near test only bites where that gap is small. A known image then scores as a held-out source image does, and a
look-alike gives itself away by directions that the source lacks.
"""

import json
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Evidence(NamedTuple):
    """What the tests know of some images. Each is (images,), and they are stacked into a table in this order.

    Every score is for an image's closest class. An own score is that of the image alone, without its neighbours.
    """

    relative_score: Tensor
    plain_score: Tensor
    core_score: Tensor
    domain_gap: Tensor
    inverse_classes: Tensor
    held_out_level: Tensor
    log_moment_ratio: Tensor
    own_score_over_held_out: Tensor
    own_score_among_held_out: Tensor
    novelty: Tensor
    root_of_the_gap: Tensor


def _columns(*names: str) -> list[int]:
    return [Evidence._fields.index(name) for name in names]


# What each test reads, in the order of its weights.
COLUMNS = {
    "relative": _columns("relative_score", "own_score_over_held_out"),
    "absolute": _columns(
        "plain_score", "core_score", "domain_gap", "inverse_classes", "held_out_level", "log_moment_ratio"
    ),
    "near": _columns("own_score_among_held_out", "novelty", "root_of_the_gap"),
}


@dataclass(frozen=True)
class Gates:
    """Each test is a `linear` function of its COLUMNS, which gives the log-odds that an image passes it."""

    relative: Tensor
    absolute: Tensor
    near: Tensor

    def __call__(self, evidence: Tensor) -> Tensor:
        """From a table of `Evidence` to the log-odds of being known. The odds against are the sum of the tests'."""
        relative = linear(evidence[:, COLUMNS["relative"]], self.relative)
        absolute = linear(evidence[:, COLUMNS["absolute"]], self.absolute)
        near = linear(evidence[:, COLUMNS["near"]], self.near)
        return -torch.logaddexp(torch.logaddexp(-relative, -absolute), -near)


def linear(columns: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of (images, n) columns. The last of the n + 1 weights is the intercept."""
    return (columns * weights[:-1]).sum(1) + weights[-1]


def fitted_weights() -> dict[str, Any]:
    """The weights that unida ships, under the keys "gates" and "calibration"."""
    return json.loads(resources.files(__package__).joinpath("gates.json").read_text())


def as_tensors(saved: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    return {name: torch.tensor(values, device=device) for name, values in saved.items()}
