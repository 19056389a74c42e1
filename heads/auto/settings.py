"""The default head's settings."""

from dataclasses import dataclass

from ..core.settings import GROUP_REACH, Settings, setting
from .expectation import ANY, canonical_share


@dataclass(frozen=True, kw_only=True)
class AutoSettings(Settings):
    expect_unknown: str = setting(ANY, "The share of unknowns that you expect, such as 0.05 or 0.02-0.2.")
    middle: float = setting(1.0, "The weight of a ResNet's middle features; 0 leaves them out.", most=10)
    group_reach: float = setting(0.4, GROUP_REACH, most=1, stacks=True)
    width: int = setting(96, "Principal directions kept, or one per source class if that is more.", least=2, most=4096)
    whitening: float = setting(0.4, "Each direction is divided by its singular value to this power.", most=1)
    compaction: float = setting(0.7, "How strongly directions that vary within classes are shrunk.")
    neighbours: int = setting(10, "Neighbours of a target image in the graph; 0 leaves the graph out.", most=256)
    smoothing: float = setting(0.8, "The share of a target image's feature that comes from its neighbours.", most=0.99)
    penalty: float = setting(1.0, "The ridge penalty, where each class's images weigh 1 together.", least=1e-6)
    anchoring: bool = setting(True, "Add to each class the direction of its best matches in the target.")
    lift: float = setting(0.4, "How far classes that match weakly are raised towards the others.", most=1)
    strictness: float = setting(0.5, "A higher value calls more images unknown.", most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "expect_unknown", canonical_share(self.expect_unknown))
