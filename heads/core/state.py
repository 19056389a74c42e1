"""The tensors of several parts as one flat dictionary, which is how models and checkpoints are stored."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor


def as_one_state(**parts: Any) -> dict[str, Tensor]:
    """Join some parts, naming each tensor `x` of a part `part.x`. A part is a dictionary, a dataclass or None."""
    state: dict[str, Tensor] = {}
    for prefix, part in parts.items():
        if part is None:
            continue
        tensors = vars(part) if is_dataclass(part) else part
        state |= {f"{prefix}.{name}": value for name, value in tensors.items() if value is not None}
    return state


def under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Undo `as_one_state` for one part: give the tensors named `prefix.x`, as `x`."""
    start = f"{prefix}."
    return {name.removeprefix(start): value for name, value in state.items() if name.startswith(start)}
