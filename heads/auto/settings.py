"""The default head's settings."""

from dataclasses import dataclass

from ..settings import GROUP_REACH, Settings, setting

# Together, these give the predictions of version 1.
FIRST_VERSION = {"rule": "first", "width": 128, "whitening": 0.5, "group_reach": 0.0}


@dataclass(frozen=True, kw_only=True)
class AutoSettings(Settings):
    group_reach: float = setting(0.4, GROUP_REACH, most=1, stacks=True, past=0.0)
    width: int = setting(160, "Principal directions kept, or one per source class if that is more.", least=2, most=4096)
    whitening: float = setting(0.4, "Each direction is divided by its singular value to this power.", most=1)
    compaction: float = setting(3.0, "How strongly directions that vary within classes are shrunk.")
    neighbours: int = setting(10, "Neighbours of a target image in the graph; 0 leaves the graph out.", most=256)
    smoothing: float = setting(0.8, "The share of a target image's feature that comes from its neighbours.", most=0.99)
    penalty: float = setting(0.3, "The ridge penalty, where each class's images weigh 1 together.", least=1e-6)
    anchoring: bool = setting(True, "Add to each class the direction of its best matches in the target.")
    strictness: float = setting(0.5, "More rejects more.", most=1)
    rule: str = setting("evidence", "How unknowns are told; first is version 1's.", ["evidence", "first"], past="first")
    alignment_rounds: int = setting(2, "With rule=first: times that the source is moved towards its matches.", most=100)
    humps: bool = setting(True, "With rule=first: where the scores are bimodal, put the threshold between the modes.")
