"""The settings of semantic recovery."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from ..core.settings import Mode, setting
from ..core.training import TrainingSettings

_PAPER_EPOCHS = 100  # As in the authors' code.
_TUNED_PLAINLY = {"batch_size": 36, "relative_steps": False, "frozen_batch_norm": False}


@dataclass(frozen=True, kw_only=True)
class RecoverySettings(TrainingSettings):
    PAPER: ClassVar[Mapping[str, Any] | None] = {
        "raw_features": True,
        "start": "confidence",
        "rounds": 1,
        "prototype_step": 1.0,
        "embedding_hidden": 1024,
        "embedding_width": 512,
        "embedding_rate": 1.0,
        "attribute_hidden": 256,
        "attribute_rate": 1.0,
        "attribute_feedback": True,
        "affinity": "distance",
        "propagation": 0.2,
        "attribute_weight": 0.1,
        "structure_weight": 1e-4,
        "prototype_momentum": 0.999,
        "weight_decay": 0.0,
        "learning_rate": 1e-3,
        "batch_size": 512,
        "steps": 0,
        "epoch_steps": 0,
        "gate": "c",
        "recovery_gate": "d",
        "round_attributes": True,
        "sum_losses": True,
        "decay": True,
        "balanced": False,
        "raw_kmeans": True,
        "attribute_pull": 0.0,
        "attribute_contrast": 0.0,
    }
    END_TO_END: ClassVar[Mapping[str, Any] | None] = {"batch_size": 36, "steps": 1000, "epoch_steps": 100}
    # This paper's backbone is frozen, so on cached features its recipe needs no stand-in.
    PAPER_BY_MODE: ClassVar[Mapping[Mode, Mapping[str, Any]]] = {"top": _TUNED_PLAINLY, "whole": _TUNED_PLAINLY}

    steps: int = setting(200, "Training steps; 0 means 100 epochs. The last step is the result.", most=10**8)
    epoch_steps: int = setting(
        20, "Steps between renewals of the prototypes; 0 means a pass over the target.", most=10**6
    )
    batch_size: int = setting(128, "Images of each domain in a step, over all processes.", least=2, most=8192)
    optimiser: str = setting("adam", "AdamW keeps the weight decay apart from the gradient.", ["adam", "adamw"])
    learning_rate: float = setting(3e-3, "The optimiser's learning rate.")
    backbone_learning_rate: float = setting(1e-5, "End to end: the backbone's learning rate.")
    weight_decay: float = setting(1e-4, "Weight decay.")

    raw_features: bool = setting(False, "Use the backbone's features as they are, not the guide's space.")
    start: str = setting("auto", "The first high set: the guide's knowns, or eq. 2.", ["auto", "confidence"])
    rounds: int = setting(2, "Rounds that renew the prototypes and pseudo-labels.", most=100)
    prototype_step: float = setting(1.0, "α: how far a seen prototype moves to its high set (eq. 3).", most=1)

    embedding_hidden: int = setting(128, "GZ's hidden units.", least=1, most=65536)
    embedding_width: int = setting(0, "GZ's output width; 0 makes GZ residual, starting as the identity.", most=65536)
    embedding_rate: float = setting(0.01, "GZ's learning rate, relative to that of C and D.")
    attribute_hidden: int = setting(0, "GA's hidden units; 0 keeps it linear.", most=65536)
    attribute_rate: float = setting(10.0, "GA's learning rate, relative to that of C and D.")
    attribute_feedback: bool = setting(False, "Let the losses of C and D train GA too, through the joint feature.")
    propagation: float = setting(0.5, "α of semantic propagation (eq. 4); 0 switches it off.", most=0.99)
    affinity: str = setting("squared", "exp(-d²/Var d²) as drafted, or exp(-d/std d).", ["squared", "distance"])
    fusion: bool = setting(True, "C and D see the attributes beside the embedding (eq. 8 and 9).")
    gate: str = setting("both", "Which networks say unknown.", ["both", "c", "d"])
    recovery_gate: str = setting("prediction", "What picks the candidates for S, U and H.", ["prediction", "d"])
    round_attributes: bool = setting(False, "Give each attribute as 0 or 1.")
    sum_losses: bool = setting(False, "Add the losses of the two joint features, and L_A's of the two domains.")
    decay: bool = setting(False, "Lower the learning rates each epoch, by (1 + 10 progress) to the power of -0.75.")
    balanced: bool = setting(True, "Draw the source's classes equally. If not, an epoch follows the larger domain.")
    raw_kmeans: bool = setting(False, "With raw_features: cluster the low set without scaling it to unit length.")

    attribute_weight: float = setting(1.0, "L_A: attributes (eq. 5 to 7).")
    class_weight: float = setting(1.0, "L_C: seen classes and unseen (eq. 10 to 12).")
    domain_weight: float = setting(1.0, "L_D: seen against unseen (eq. 13).")
    structure_weight: float = setting(1.0, "L_R: distances to the target's prototypes (eq. 14 to 16).")
    push: float = setting(0.1, "The weight in L_R of the distance to the other prototypes.")
    prototype_momentum: float = setting(0.5, "What a renewal keeps of the old prototypes.", most=1)

    def scheduled(self, classes: int, source: int = 0, target: int = 0) -> Self:
        images = target if self.balanced else max(source, target)
        epoch = self.epoch_steps or math.ceil(images / self.batch_size)
        return replace(self, epoch_steps=epoch, steps=self.steps or _PAPER_EPOCHS * epoch)
