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
from typing import Any

import torch
from torch import Tensor

EVIDENCE = (
    "relative_score",
    "plain_score",
    "class_score",
    "domain_gap",
    "inverse_classes",
    "held_out_level",
    "familiarity",
    "own_score_over_held_out",
    "own_score_among_held_out",
    "novelty",
    "root_of_the_gap",
)
TESTS = {
    "relative": ("relative_score", "own_score_over_held_out"),
    "absolute": ("plain_score", "class_score", "domain_gap", "inverse_classes", "held_out_level", "familiarity"),
    "near": ("own_score_among_held_out", "novelty", "root_of_the_gap"),
}
COLUMNS = {name: list(map(EVIDENCE.index, evidence)) for name, evidence in TESTS.items()}


def fitted_weights() -> dict[str, Any]:
    """Those of the `gates` and of the `calibration`."""
    return json.loads(resources.files(__package__).joinpath("gates.json").read_text())


def as_tensors(saved: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    return {name: torch.tensor(values, device=device) for name, values in saved.items()}


def weighed(evidence: Tensor, weights: Tensor) -> Tensor:
    """The last weight is a constant."""
    return (evidence * weights[:-1]).sum(1) + weights[-1]


@dataclass(frozen=True)
class Gates:
    """Each of the TESTS has the weights of its evidence."""

    relative: Tensor
    absolute: Tensor
    near: Tensor

    def __call__(self, evidence: Tensor) -> Tensor:
        """From (images, EVIDENCE) to the log-odds of being known. The odds against it are the tests' added."""
        relative, absolute, near = (weighed(evidence[:, part], getattr(self, name)) for name, part in COLUMNS.items())
        return -torch.logaddexp(torch.logaddexp(-relative, -absolute), -near)
