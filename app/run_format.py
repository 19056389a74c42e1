"""The files of a run folder, and reading and writing them whole. docs/formats.md describes them."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from .extract.errors import InputError

FORMAT_VERSION = 1
RECORD = "run.json"
MODEL = "model.safetensors"
BACKBONE = "backbone.safetensors"
CHECKPOINT = "checkpoint.safetensors"
MAP = "map.safetensors"
PREDICTIONS = "predictions.csv"
ATTRIBUTES = "attributes.csv"
LABELS = "labels.csv"
METRICS = "metrics.json"
THUMBNAILS = "thumbnails.json"
REPORT = "report.html"
TENSORBOARD = "tensorboard"
RESULTS = (MODEL, BACKBONE, MAP, PREDICTIONS, ATTRIBUTES, LABELS, METRICS, THUMBNAILS, REPORT)


def is_run(path: Path) -> bool:
    return (path / RECORD).is_file()


def read_record(run: Path, finished: bool = True) -> dict[str, Any]:
    if not is_run(run):
        raise InputError(f"{run} is not a run folder: it has no {RECORD}. Give the --out of a `unida adapt`.")
    record = read_json(run / RECORD)
    if not isinstance(record, dict) or not {"format_version", "finished"} <= record.keys():
        raise InputError(f"{run / RECORD} was not written by unida. Choose another folder.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{run} has run format {record['format_version']}, from a newer unida. Upgrade to open it.")
    if finished and not record["finished"]:
        raise InputError(f"{run} is unfinished. Run the same `unida adapt` again to complete it.")
    return record


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a kill or a full disk leaves the old one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_whole(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged. Restore it, or remove its folder and run the command again.") from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    write_whole(path, save({name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}))


def read_tensors(path: Path, device: str = "cpu") -> dict[str, Tensor]:
    try:
        return load_file(path, device)
    except (SafetensorError, FileNotFoundError):
        raise InputError(f"{path} is missing or damaged. Restore it, or adapt again with --overwrite.") from None
