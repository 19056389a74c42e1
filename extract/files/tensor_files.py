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
        is_safetensors = file.read(9).endswith(b"{")  # By content: the files in the hub's cache have no suffix.
    try:
        contents = dict(_flattened("", load_file(path) if is_safetensors else _unpickled(path)))
    except MemoryError:
        raise
    except Exception:  # Each reader has its own errors for a broken file.
        return {}
    return contents if any(isinstance(value, Tensor) for value in contents.values()) else {}


def as_array(values: Any) -> np.ndarray:
    """Also from a tensor on a device, or in a precision that NumPy lacks."""
    if isinstance(values, Tensor):
        return (values.float() if values.is_floating_point() else values).detach().cpu().numpy()
    return np.asarray(values)


def _unpickled(path: Path) -> Any:
    """Trainers save their arguments and counters beside the weights. Each such object becomes an empty stand-in."""
    names = ["argparse.Namespace"]
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)


def _stand_in(name: str) -> type:
    class StandIn:
        def __new__(cls, *arguments: Any) -> Any:
            return OrderedDict() if "dict" in name.lower() else super().__new__(cls)

        def __setstate__(self, state: Any) -> None:
            pass

    return StandIn


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Tensor):
        yield name, value.detach()
    elif isinstance(value, list | tuple) and all(isinstance(item, str | int | float) for item in value):
        yield name, list(value)
    elif isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(f"{name}.{key}" if name else str(key), inner)
