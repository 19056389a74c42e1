"""Universal domain adaptation. The names in `__all__` are the public API, and docs/python.md describes them."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .adapting import adapt
    from .estimators import Auto, MLNet, OVANet, Recovery, SourceOnly
    from .extract.errors import InputError
    from .extracting import extract_features
    from .heads.errors import MethodError
    from .loading import load
    from .sweeps.running import sweep

__all__ = [
    "Auto",
    "InputError",
    "MLNet",
    "MethodError",
    "OVANet",
    "Recovery",
    "SourceOnly",
    "adapt",
    "extract_features",
    "load",
    "sweep",
]

_HOMES = {
    "adapt": "adapting",
    "extract_features": "extracting",
    "load": "loading",
    "sweep": "sweeps.running",
    "InputError": "extract.errors",
    "MethodError": "heads.errors",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `unida --help` need not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'unida' has no attribute '{name}'")
    return getattr(importlib.import_module(f".{_HOMES.get(name, 'estimators')}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
