"""The built-in methods, by name. A method added here gets the commands, sweeps and contract tests."""

from .auto.head import Auto
from .baselines.dance import Dance
from .baselines.glc import GLC
from .baselines.lead import LEAD
from .baselines.text import Distill, ZeroShot
from .baselines.uniot import UniOT
from .core.head import Head
from .mlnet.heads import MLNetHead, OVANet, SourceOnly
from .recovery.head import Recovery

METHODS: dict[str, type[Head]] = {
    head.name: head
    for head in (Auto, MLNetHead, OVANet, SourceOnly, Recovery, Dance, UniOT, GLC, LEAD, ZeroShot, Distill)
}
