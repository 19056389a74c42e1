"""A method with its settings: what `adapt` runs once, and a sweep many times."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from .backbone_choice import ImageOptions
from .extract.backbones import PAPER_BACKBONE
from .heads.head import Head
from .heads.methods import find_method
from .heads.mlnet.heads import SourceOnly
from .heads.settings import Settings


@dataclass(frozen=True)
class Experiment:
    method: type[Head]
    settings: Settings
    recipe: str
    end_to_end: bool

    @classmethod
    def build(cls, method: str | None, values: Mapping[str, Any], recipe: str | None, end_to_end: bool) -> "Experiment":
        head = find_method(method or ("mlnet" if end_to_end else "auto"))
        return cls(head, head.Settings.build(head.name, values, recipe, end_to_end), recipe or "default", end_to_end)

    def head(self, device: torch.device) -> Head:
        return self.method(self.settings, device)

    @property
    def views_read(self) -> int | None:
        """How many of a store's views the method uses. None means all."""
        return None if getattr(self.settings, "augment", False) else 1

    def image_options(self, given: ImageOptions) -> ImageOptions:
        """End to end, the MLNet paper's protocol also fixes the weights, preprocessing and precision."""
        if not (self.end_to_end and self.recipe == "paper" and issubclass(self.method, SourceOnly)):
            return given
        return replace(
            given,
            backbone=given.backbone or PAPER_BACKBONE,
            preprocessing=given.preprocessing or "paper",
            precision=given.precision or "fp32",
        )

    def to_json(self) -> dict[str, Any]:
        mode = {"method": self.method.name, "recipe": self.recipe, "end_to_end": self.end_to_end}
        return mode | {"settings": asdict(self.settings)}

    def identity(self) -> dict[str, Any]:
        """Whatever can change the result."""
        settings = {name: value for name, value in asdict(self.settings).items() if name != "checkpoint_every"}
        return {"method": self.method.name, "end_to_end": self.end_to_end, **settings}
