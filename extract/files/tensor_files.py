"""Reading safetensors and PyTorch files. Nothing that a file names is imported or called."""

import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from .file_kinds import refuse_pointer


def read_tensor_file(path: Path) -> dict[str, Any]:
    """The tensors and lists in a file, with nested keys joined by dots. Empty if it is damaged or has no tensor."""
    refuse_pointer(path)
    with path.open("rb") as file:
        # The files in the hub's cache have no suffix. A safetensors file has 8 bytes of length, and then JSON.
        is_safetensors = file.read(9).endswith(b"{")
    try:
        saved = load_file(path) if is_safetensors else _unpickled(path)
        contents = dict(_flattened("", saved))
    except MemoryError:
        raise
    except Exception:  # Each reader has its own errors for a broken file.
        return {}
    has_a_tensor = any(isinstance(value, Tensor) for value in contents.values())
    return contents if has_a_tensor else {}


def as_array(values: Any) -> np.ndarray:
    """As `np.asarray`, but also for a tensor on a device, or in a precision that NumPy lacks."""
    if not isinstance(values, Tensor):
        return np.asarray(values)
    if values.is_floating_point():
        values = values.float()
    return values.detach().cpu().numpy()


def _unpickled(path: Path) -> Any:
    """Trainers save their arguments and counters beside the weights. Each such object becomes an empty placeholder."""
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    else:  # torch cannot list what its older format names.
        names = ["argparse.Namespace"]
    placeholders: list[Any] = [(_placeholder_for(name), name) for name in names]
    with torch.serialization.safe_globals(placeholders), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)


def _placeholder_for(name: str) -> type:
    """A class that takes any arguments and state, and keeps none. One for a dictionary still takes its items."""

    class Placeholder:
        def __new__(cls, *arguments: Any) -> Any:
            return OrderedDict() if "dict" in name.lower() else super().__new__(cls)

        def __setstate__(self, state: Any) -> None:
            pass

    return Placeholder


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Tensor):
        yield name, value.detach()
    elif isinstance(value, list | tuple) and all(isinstance(item, str | int | float) for item in value):
        yield name, list(value)
    elif isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, inner in items:
            inner_name = f"{name}.{key}" if name else str(key)
            yield from _flattened(inner_name, inner)
