"""A method with its settings: what `adapt` runs once, and a sweep many times."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..backbones.options import ImageOptions
from ..extract.backbones.backbones import PAPER_BACKBONE, TORCHVISION_BACKBONE
from ..extract.images import ImageSet
from ..heads.core.head import Head
from ..heads.core.settings import Settings
from ..tasks.splits import Split
from .finding import find_method


def usual_method(recipe: str | None, end_to_end: bool) -> str:
    return "mlnet" if end_to_end or recipe == "paper" else "auto"


@dataclass(frozen=True)
class Experiment:
    """`name` is what finds `method` again. `given` names the settings that the user chose."""

    name: str
    method: type[Head]
    settings: Settings
    recipe: str
    end_to_end: bool
    given: frozenset[str]

    @classmethod
    def build(
        cls,
        method: str | type[Head] | None,
        values: Mapping[str, Any],
        recipe: str | None,
        end_to_end: bool,
        folder: Path | None = None,
    ) -> "Experiment":
        """`folder` is one more place to look for the method's module."""
        name, head = find_method(method or usual_method(recipe, end_to_end), folder)
        settings = head.Settings.build(name, values, recipe, end_to_end)
        return cls(name, head, settings, recipe or "default", end_to_end, frozenset(map(Settings.spelt, values)))

    def head(self, device: torch.device) -> Head:
        return self.method(self.settings, device)

    @property
    def views_read(self) -> int | None:
        """How many of a store's views the method uses. None means all."""
        return None if getattr(self.settings, "augment", False) else 1

    @property
    def reads_middle(self) -> bool:
        return self.method.reads_middle(self.settings)

    def reads_words(self, describing: bool) -> bool:
        """Whether text can change its scores. A tuned backbone has left the space that it shared with text."""
        return (self.method.reads_words or describing) and self.settings.text and not self.end_to_end

    def for_split(self, split: Split) -> "Experiment":
        """The paper recipe takes a benchmark's own settings from its preset, unless the user gave them."""
        theirs = dict(split.paper).get(self.method.paper_protocol or "", ()) if self.recipe == "paper" else ()
        open_settings = vars(self.settings).keys() - self.given
        changes: dict[str, Any] = {name: value for name, value in theirs if name in open_settings}
        return replace(self, settings=replace(self.settings, **changes))

    def against_recipe(self, split: Split) -> dict[str, list[Any]]:
        """The settings of the paper's recipe that the user changed, each with its value and the paper's."""
        if self.recipe != "paper":
            return {}
        kind = self.method.Settings
        fixed = {*(kind.PAPER or {}), *(kind.PAPER_END_TO_END if self.end_to_end else {})}
        fixed |= dict(dict(split.paper).get(self.method.paper_protocol or "", ())).keys()
        plain = replace(self, settings=kind.build(self.name, {}, "paper", self.end_to_end), given=frozenset())
        ours, theirs = vars(self.settings), vars(plain.for_split(split).settings)
        return {name: [ours[name], theirs[name]] for name in sorted(fixed & self.given) if ours[name] != theirs[name]}

    def image_options(self, options: ImageOptions, domains: Sequence[ImageSet]) -> ImageOptions:
        """A paper's protocol also fixes the weights and the preprocessing, except those of the user's own stores."""
        if self.recipe != "paper":
            return options
        protocol, options = self.method.paper_protocol, replace(options, usual_preprocessing="backbone")
        backbone = options.backbone or (TORCHVISION_BACKBONE if options.weights else PAPER_BACKBONE)
        if protocol == "recovery" and not self.end_to_end and not any(images.origin.parts for images in domains):
            return replace(options, backbone=backbone, preprocessing=options.preprocessing or "whole")
        if protocol in (None, "recovery") or not self.end_to_end:
            return options
        preprocessing, precision = options.preprocessing or "paper", options.precision or "fp32"
        return replace(options, backbone=backbone, preprocessing=preprocessing, precision=precision)

    def effective(self) -> dict[str, Any]:
        """The settings that can change the result."""
        return {name: value for name, value in asdict(self.settings).items() if name != "checkpoint_every"}
