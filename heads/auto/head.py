"""The default method: no gradient steps, and no need to be told whether the target has unknowns."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..core.features import Features, Task
from ..core.head import Head
from ..core.scores import Scores
from ..core.training import Monitor
from ..recovery.guide import FirstRule
from .rule import RelativeRule
from .second.rule import EvidenceRule
from .settings import AutoSettings

_RULES: dict[str, type[Head[AutoSettings]]] = {"relative": RelativeRule, "evidence": EvidenceRule, "first": FirstRule}


class Auto(Head[AutoSettings]):
    """It hands all the work to the rule that its settings name."""

    name = "auto"
    version = 3
    Settings = AutoSettings
    reads_words = True

    def __init__(self, settings: AutoSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.rule = _RULES[settings.rule](settings, device)
        self.rule.search, self.rule.findings = self.search, self.findings

    @classmethod
    def reads_middle(cls, settings: AutoSettings) -> bool:
        return settings.rule == "relative" and settings.middle > 0

    def fit(self, task: Task, monitor: Monitor) -> Scores:
        scores = self.rule.fit(task, monitor)
        self.threshold = self.rule.threshold
        return scores

    def score(self, features: Tensor) -> Scores:
        return self.rule.score(features)

    def score_parts(self, features: Features) -> Iterator[tuple[Tensor, Scores]]:
        own = type(self).score is Auto.score  # A subclass's `score` must not be gone round.
        return self.rule.score_parts(features) if own else super().score_parts(features)

    def embed_source(self, features: Tensor) -> Tensor:
        return self.rule.embed_source(features)

    def state(self) -> dict[str, Tensor]:
        return self.rule.state()

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.rule.load_state(state)
