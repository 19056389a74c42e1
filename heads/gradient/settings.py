"""The settings of a method that takes gradient steps on projected features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ..core.settings import Mode, setting
from ..core.training import TrainingSettings

# The usual values for fine-tuning a vision transformer. SGD's rate would wipe out what the backbone has learnt.
_ADAMW = {
    "learning_rate": 1e-3,
    "backbone_learning_rate": 1e-5,
    "weight_decay": 0.05,
    "relative_steps": False,
    "stand_in_rate": 1.0,
}


@dataclass(frozen=True, kw_only=True)
class GradientSettings(TrainingSettings):
    # DANCE's protocol, which the later papers keep: raw features, and the whole backbone trained plainly.
    PAPER: ClassVar[Mapping[str, Any] | None] = {
        "width": 0,
        "steps": 10_000,
        "epoch_steps": 200,
        "learning_rate": 0.01,
        "backbone_learning_rate": 0.001,
        "relative_steps": False,
        "frozen_batch_norm": False,
        "stand_in_width": 128,
    }
    # One block takes fewer and longer steps. These were chosen by their scores on Office-31 under OPDA.
    PAPER_BY_MODE: ClassVar[Mapping[Mode, Mapping[str, Any]]] = {
        "cached": {"steps": 2000, "epoch_steps": 100, "learning_rate": 0.02},
        "top": {"steps": 2000, "epoch_steps": 100, "backbone_learning_rate": 0.05},
    }

    width: int = setting(96, "Principal directions kept, and at least one per class; 0 uses raw features.", most=65536)
    compaction: float = setting(5.0, "How strongly directions that vary within classes or between views are shrunk.")
    own_centres: bool = setting(False, "Centre each domain by itself, as separate batch-norm statistics would.")
    input_scale: float = setting(1.0, "The length of a reduced feature, whatever the backbone.", least=1e-6)
    input_offset: float = setting(2.5, "A constant input, relative to that length. It stands in for a bias.")
    optimiser: str = setting("sgd", "AdamW suits transformers, and brings its own rates and decay.", ["sgd", "adamw"])
    momentum: float = setting(0.9, "Nesterov momentum, or AdamW's β1.", most=0.999)
    weight_decay: float = setting(5e-4, "Weight decay.")

    def for_its_optimiser(self) -> Mapping[str, Any]:
        return _ADAMW if self.optimiser == "adamw" else {}

    def directions(self, classes: int) -> int:
        """How many principal directions are kept. The constant input is the last of `width`."""
        return max(self.width - 1, classes)
