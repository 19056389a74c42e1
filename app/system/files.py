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
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def write_json(path: Path, value: object) -> None:
    write_whole(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged. Restore it, or remove its folder and run the command again.") from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Straight to the file. In memory, safetensors would make another copy, and abort the process if it could not."""
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as partial:
        partial.touch()
        usual = partial.stat().st_mode
        try:
            save_file(copies, partial)
        except SafetensorError as error:
            if not (match := re.search(r"os error (\d+)", str(error))):
                raise
            raise OSError(int(match[1]), os.strerror(int(match[1])), str(path)) from None
        partial.chmod(usual)  # safetensors lets only the owner read what it writes.


def read_tensors(path: Path, device: str = "cpu") -> dict[str, Tensor]:
    try:
        return load_file(path, device)
    except (SafetensorError, FileNotFoundError):
        raise InputError(f"{path} is missing or damaged. Restore it, or adapt again with `overwrite=True`.") from None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def opens(tensors: Path) -> bool:
    try:
        with safe_open(tensors, "pt"):
            return True
    except (SafetensorError, FileNotFoundError):
        return False
