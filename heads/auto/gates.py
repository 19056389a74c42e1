"""The two tests that a known image passes. scripts/fit_gates.py fits their eight weights.

The relative test asks whether an image matches its class nearly as well as the target's good matches do, and holds
however far apart the domains are. The absolute test asks whether it matches at all, since a target may have no good
matches. It asks for less the wider the gap between the domains, and for more where many classes offer chance matches.
"""

import json
from dataclasses import dataclass
from importlib import resources
from typing import Any

import torch
from torch import Tensor

FILE = "gates.json"
EVIDENCE = ("relative_score", "valley", "plain_score", "class_score", "domain_gap", "inverse_classes")
RELATIVE, ABSOLUTE = slice(2), slice(2, None)


@dataclass(frozen=True)
class Gates:
    """Each test has the weights of its part of EVIDENCE, and last a constant.

    `far` is the plain score of a clear image under which the domains count as far apart, and a run warns.
    """

    relative: Tensor
    absolute: Tensor
    far: Tensor

    @classmethod
    def fitted(cls, device: torch.device) -> "Gates":
        return cls.from_json(json.loads(resources.files(__package__).joinpath(FILE).read_text()), device)

    @classmethod
    def from_json(cls, saved: dict[str, Any], device: torch.device) -> "Gates":
        return cls(**{name: torch.tensor(values, device=device) for name, values in saved.items()})

    def __call__(self, evidence: Tensor) -> Tensor:
        """From (images, EVIDENCE) to the log-odds of being known. The odds against it are the two tests' added."""
        relative = (evidence[:, RELATIVE] * self.relative[:-1]).sum(1) + self.relative[-1]
        absolute = (evidence[:, ABSOLUTE] * self.absolute[:-1]).sum(1) + self.absolute[-1]
        return -torch.logaddexp(-relative, -absolute)
