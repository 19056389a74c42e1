"""Reading and writing files whole, and fingerprints of their content."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..extract.errors import InputError
from ..extract.files.writing import replacing, write_whole


def fingerprint(value: object) -> str:
    """A short hash of anything that JSON can hold, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def write_json(path: Path, value: object) -> None:
    text = json.dumps(value, indent=1, allow_nan=False) + "\n"
    write_whole(path, text.encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged. Restore it, or remove its folder and run the command again.") from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write straight to the file. In memory, safetensors would make another copy, and abort if it could not."""
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file(copies, partial)
        except SafetensorError as error:  # It tells of a full disk, for example, only in its message.
            match = re.search(r"os error (\d+)", str(error))
            if not match:
                raise
            code = int(match[1])
            raise OSError(code, os.strerror(code), str(path)) from None
        partial.chmod(usual_mode)  # safetensors lets only the owner read what it writes.


def read_tensors(path: Path, device: str = "cpu") -> dict[str, Tensor]:
    try:
        return load_file(path, device)
    except (SafetensorError, FileNotFoundError):
        raise InputError(f"{path} is missing or damaged. Restore it, or adapt again with `overwrite=True`.") from None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def opens(tensors: Path) -> bool:
    """Whether a safetensors file is there and its header is sound. No tensor is read."""
    try:
        with safe_open(tensors, "pt"):
            return True
    except (SafetensorError, FileNotFoundError):
        return False
