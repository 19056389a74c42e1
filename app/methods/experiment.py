"""A method with its settings: what `adapt` runs once, and a sweep many times."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..backbones.options import ImageOptions
from ..extract.backbones.backbones import PAPER_BACKBONE, TORCHVISION_BACKBONE
from ..extract.images import ImageSet
from ..extract.stores.provenance import Provenance
from ..heads.core.head import Head
from ..heads.core.settings import Mode, Settings
from ..heads.core.training import TrainingSettings
from ..tasks.splits import Split
from .finding import find_method

# Views of each image, where the frozen part of the backbone runs only once. Twelve gave MLNet about one more point.
TRAINING_VIEWS = 4
_V1_DIGESTS = ("0676ba61", "5d061a3c")  # How the SHA-256 of torchvision's file starts, and that of timm's copy.


def has_the_papers_weights(provenance: Provenance) -> bool:
    return provenance.weights.startswith(_V1_DIGESTS)


def has_the_papers_crop(provenance: Provenance) -> bool:
    return provenance.preprocessing == provenance.preprocessing.as_in_paper()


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
        given = frozenset(map(Settings.spelt, values))
        return cls(name, head, settings, recipe or "default", end_to_end, given)

    def head(self, device: torch.device) -> Head:
        return self.method(self.settings, device)

    @property
    def mode(self) -> Mode:
        return self.settings.mode(self.end_to_end)

    @property
    def has_stand_in(self) -> bool:
        return bool(getattr(self.settings, "stand_in_width", 0)) and not self.end_to_end

    @property
    def views_wanted(self) -> int:
        """How many views to extract. A stand-in and a second view get as many as the trained top."""
        needs_views = (self.has_stand_in or self.method.second_view) and self.views_read is None
        return max(self.method.views_wanted, TRAINING_VIEWS if needs_views else 1)

    @property
    def views_read(self) -> int | None:
        """How many of a store's views the method uses. None means all."""
        return None if getattr(self.settings, "augment", False) else 1

    @property
    def reads_middle(self) -> bool:
        return self.has_stand_in or self.method.reads_middle(self.settings)

    def reads_words(self, describing: bool) -> bool:
        """Whether text can change its scores. A tuned backbone has left the space that it shared with text."""
        return (self.method.reads_words or describing) and self.settings.text and not self.end_to_end

    def for_split(self, split: Split) -> "Experiment":
        """The paper recipe takes a benchmark's own settings from its preset, unless the user gave them."""
        changes = {name: value for name, value in self._of_the_benchmark(split).items() if name not in self.given}
        return replace(self, settings=replace(self.settings, **changes))

    def against_recipe(self, split: Split) -> dict[str, list[Any]]:
        """The settings of the paper's recipe that the user changed, each with its value and the paper's."""
        if self.recipe != "paper":
            return {}
        ours = self.effective()
        theirs = self.settings.paper(self.mode) | self._of_the_benchmark(split)
        chosen = sorted(self.given & ours.keys() & theirs.keys())
        return {name: [ours[name], theirs[name]] for name in chosen if ours[name] != theirs[name]}

    def _of_the_benchmark(self, split: Split) -> dict[str, Any]:
        """A preset's values are for the whole backbone. What another mode changes, it changes by the same factor."""
        if self.recipe != "paper":
            return {}
        protocol = self.method.paper_protocol or ""
        preset = dict(split.paper).get(protocol, ())
        values = {name: value for name, value in preset if name in vars(self.settings)}
        whole = self.settings.paper("whole")
        here = self.settings.paper(self.mode)
        for name, value in values.items():
            if whole.get(name) and here[name] != whole[name]:
                scaled = value * here[name] / whole[name]
                values[name] = type(value)(scaled)  # A number of steps stays whole.
        return values

    def image_options(self, options: ImageOptions, domains: Sequence[ImageSet]) -> ImageOptions:
        """A paper's protocol also fixes the weights and the preprocessing, except those of the user's own stores."""
        if self.recipe != "paper":
            return options
        options = replace(options, usual_preprocessing="backbone")
        uses_stored_features = not self.end_to_end and any(images.origin.parts for images in domains)
        if uses_stored_features or not isinstance(self.settings, TrainingSettings):
            return options
        backbone = TORCHVISION_BACKBONE if options.weights else PAPER_BACKBONE
        if self.method.paper_protocol == "recovery":
            return options.where_silent(backbone=backbone, preprocessing="whole")
        return options.where_silent(backbone=backbone, preprocessing="paper", precision="fp32")

    def store_warnings(self, options: ImageOptions, domains: Sequence[ImageSet]) -> list[str]:
        """Under the paper's recipe a store keeps its features, though end to end the same command takes the paper's."""
        if self.recipe != "paper" or not self.has_stand_in or options.name_a_backbone:
            return []
        stored = next((images.origin for images in domains if images.origin.provenance), None)
        if stored is None or stored.provenance is None:
            return []
        made = stored.provenance
        if has_the_papers_weights(made) and has_the_papers_crop(made):
            return []
        return [
            f"{stored.path} holds features of {made.title} ({made.preprocessing}), which are not the paper's. For "
            f"those, give the images' folders, or extract with `backbone='{PAPER_BACKBONE}'` `preprocessing='paper'` "
            f"`views={TRAINING_VIEWS}`."
        ]

    def effective(self) -> dict[str, Any]:
        """The settings that can change the result."""
        idle = {"checkpoint_every", "compile_backbone"}
        if self.end_to_end:
            idle |= {"stand_in_width", "stand_in_rate"}
        return {name: value for name, value in asdict(self.settings).items() if name not in idle}
