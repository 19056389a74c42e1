"""Universal domain adaptation. The names in `__all__` are the public API, and docs/python.md describes them."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from .system.version import __version__ as __version__

# These libraries report their use unless they are told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from .api.adapting import adapt
    from .api.estimators import DANCE, GLC, LEAD, Auto, MLNet, OVANet, Recovery, SourceOnly, UniOT
    from .api.extracting import extract_features
    from .api.loading import load
    from .extract.errors import InputError
    from .heads.core.errors import MethodError
    from .heads.core.features import Task
    from .heads.core.head import Head
    from .heads.core.scores import Scores
    from .heads.core.settings import Settings, setting
    from .heads.gradient.head import GradientHead
    from .heads.gradient.learner import Batch
    from .heads.mlnet.heads import MLNetHead
    from .methods.checking import check_method
    from .sweeps.criteria import Candidate
    from .sweeps.running import sweep

__all__ = [
    "DANCE",
    "GLC",
    "LEAD",
    "Auto",
    "Batch",
    "Candidate",
    "GradientHead",
    "Head",
    "InputError",
    "MLNet",
    "MLNetHead",
    "MethodError",
    "OVANet",
    "Recovery",
    "Scores",
    "Settings",
    "SourceOnly",
    "Task",
    "UniOT",
    "adapt",
    "check_method",
    "extract_features",
    "load",
    "setting",
    "sweep",
]

_HOMES = {
    "adapt": "api.adapting",
    "check_method": "methods.checking",
    "extract_features": "api.extracting",
    "load": "api.loading",
    "sweep": "sweeps.running",
    "InputError": "extract.errors",
    "MethodError": "heads.core.errors",
    "Batch": "heads.gradient.learner",
    "Candidate": "sweeps.criteria",
    "GradientHead": "heads.gradient.head",
    "Head": "heads.core.head",
    "MLNetHead": "heads.mlnet.heads",
    "Scores": "heads.core.scores",
    "Settings": "heads.core.settings",
    "setting": "heads.core.settings",
    "Task": "heads.core.features",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `unida --help` need not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'unida' has no attribute '{name}'")
    return getattr(importlib.import_module(f".{_HOMES.get(name, 'api.estimators')}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
