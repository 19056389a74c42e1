"""The options of every command that reads images."""

from dataclasses import dataclass
from pathlib import Path

import torch

from ..extract.extraction.extractor import Extractor
from ..extract.inputs.label_choice import LabelChoice, Use
from ..extract.stores.provenance import Provenance
from ..system.devices import choose_device, for_heads
from .choice import FeatureOptions, choose_features
from .loading import load_extractor, with_available_backbones


@dataclass(frozen=True, kw_only=True)
class ImageOptions(FeatureOptions):
    """Besides the kind of features: how many views, how images and labels are found, and where the work runs."""

    views: int | None = None
    root: str | Path | None = None
    label_column: str | None = None
    label_level: int | None = None
    strict: bool = False
    device: str | None = None

    def labels(self, use: Use) -> LabelChoice:
        return LabelChoice(use, self.label_column, self.label_level)

    @property
    def torch_device(self) -> torch.device:
        """Where the heads run."""
        return for_heads(choose_device(self.device))

    def extractor(self, like: Provenance | None = None, run: Path | None = None) -> Extractor:
        """The backbones that the options ask for, or else those behind the features with the provenance `like`.

        If those are the features of a `run`, it may carry their backbones.
        """
        asked = self if like else with_available_backbones(self)
        choice = choose_features(asked, like)
        return load_extractor(choice, choose_device(self.device), run)
