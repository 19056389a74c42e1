"""The settings of source-only, OVANet and MLNet."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from ..core.settings import setting
from ..gradient.settings import GradientSettings


@dataclass(frozen=True, kw_only=True)
class FamilySettings(GradientSettings):
    """What the three methods share."""

    PAPER: ClassVar[Mapping[str, Any] | None] = {"adapter_width": 0, "many_classes": 0}

    steps: int = setting(0, "Training steps; 0 is 12 for each source class, and at least 500.", most=10**8)
    epoch_steps: int = setting(0, "Steps between renewals of the neighbourhoods; 0 is a tenth of all.", most=10**6)
    adapter_width: int = setting(128, "Hidden units of the residual adapter; 0 leaves it out.", most=65536)
    adapter_rate: float = setting(8.0, "The adapter's learning rate, relative to the heads'.")
    many_classes: int = setting(100, "From this many, the heads start at the classes' means; 0 never.")

    def has_many(self, classes: int) -> bool:
        return bool(self.width) and 0 < self.many_classes <= classes

    def for_its_optimiser(self) -> Mapping[str, Any]:
        return {**super().for_its_optimiser(), "adapter_rate": 1.0} if self.optimiser == "adamw" else {}

    def scheduled(self, classes: int, source: int = 0, target: int = 0) -> Self:
        steps = self.steps or max(500, 12 * classes)
        own_centres = self.own_centres or self.has_many(classes)
        return replace(self, steps=steps, epoch_steps=self.epoch_steps or -(-steps // 10), own_centres=own_centres)


@dataclass(frozen=True, kw_only=True)
class SourceOnlySettings(FamilySettings):
    project_with_target: bool = setting(False, "Fit the projection on both domains, as MLNet does.")


@dataclass(frozen=True, kw_only=True)
class OVANetSettings(FamilySettings):
    ova_weight: float = setting(0.5, "The one-vs-all loss (eq. 1).", stacks=True)
    entropy_weight: float = setting(0.1, "Open-set entropy on the target (eq. 2).", stacks=True)


@dataclass(frozen=True, kw_only=True)
class MLNetSettings(OVANetSettings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {"max_neighbours": 0, "bank_size": 0, "write_first": True}

    nil_weight: float = setting(0.5, "β1: neighbourhood invariance (eq. 9).", stacks=True)
    cmm_weight: float = setting(0.1, "β2: mixup (eq. 11).", stacks=True)
    cc_weight: float = setting(0.16, "η: the consistency constraint (eq. 12).", stacks=True)
    temperature: float = setting(10.0, "τ: the scale of cosines in NIL (eq. 6).", stacks=True)
    epsilon: float = setting(0.875, "ε: a neighbour's cosine, relative to the best (eq. 7).", most=1, stacks=True)
    neighbours: int = setting(0, "A fixed number of nearest neighbours in place of eq. 7.", most=4096, stacks=True)
    max_neighbours: int = setting(128, "The cap on a neighbourhood behind the Jaccard weights; 0 is none.", most=4096)
    sample_neighbours: bool = setting(True, "Where that cap binds, keep a fair sample and not the nearest.")
    bank_size: int = setting(20_000, "On cached features, train on at most so many target images; 0 is all.")
    write_first: bool = setting(False, "A step writes its batch to the bank before the neighbourhoods are renewed.")
    confidence: bool = setting(True, "Weigh neighbours by their Jaccard index (eq. 8).", stacks=True)
    mixup: str = setting(
        "cross-domain", "What source images are blended with.", ["cross-domain", "source"], stacks=True
    )
    consistency: str = setting(
        "product", "The form of CC (Table 4).", ["product", "cosine", "js", "kl-closed", "kl-open"], stacks=True
    )
