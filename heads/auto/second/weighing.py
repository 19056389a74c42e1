"""One small network weighs the evidence. It was fitted on Office-31, the animals and aerial scenes, and is frozen."""

import json
from dataclasses import dataclass
from importlib import resources

import torch
from torch import Tensor

from .evidence import OF_THE_IMAGE, OF_THE_TASK

FILE = "weighing.json"


@dataclass(frozen=True)
class Weighing:
    """A linear term and a few tanh units, on standardised evidence. The last row of each table is its constant."""

    mean: Tensor
    spread: Tensor
    linear: Tensor  # (evidence + 1,)
    hidden: Tensor  # (evidence + 1, units)
    output: Tensor  # (units,)

    @classmethod
    def fitted(cls, device: torch.device) -> "Weighing":
        saved = json.loads(resources.files(__package__).joinpath(FILE).read_text())
        assert saved.pop("evidence") == [*OF_THE_IMAGE, *OF_THE_TASK]
        return cls(**{name: torch.tensor(values, device=device) for name, values in saved.items()})

    def __call__(self, evidence: Tensor) -> Tensor:
        """The log-odds that each image is of its closest class and not unknown, if both were as likely beforehand."""
        inputs = (evidence - self.mean) / self.spread
        units = (inputs @ self.hidden[:-1] + self.hidden[-1]).tanh()
        return inputs @ self.linear[:-1] + self.linear[-1] + units @ self.output
