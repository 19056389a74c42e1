"""Whether a run folder still holds what was written."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..extract.errors import InputError
from ..formats import files, run_files
from ..formats.run_record import RunRecord


def checksums(run: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: files.checksum(run / name) for name in names}


def damage(run: Path, record: RunRecord, only: str | None = None) -> dict[str, str]:
    """For each file that is not as it was written: `missing` or `changed`."""
    faults = {}
    for name in run_files.RESULTS if only is None else [only]:
        if name not in record.files:
            continue
        if not (run / name).is_file():
            faults[name] = "missing"
        elif files.checksum(run / name) != record.files[name]:
            faults[name] = "changed"
    return faults


def is_whole(run: Path, record: RunRecord, name: str) -> bool:
    return name in record.files and not damage(run, record, name)


def damage_in_words(faults: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {'is missing' if how == 'missing' else 'has changed'}" for name, how in faults.items())


def require_whole(run: Path, record: RunRecord, name: str) -> Path:
    if faults := damage(run, record, name):
        raise InputError(
            f"{run} is damaged: {damage_in_words(faults)}. Restore it, or adapt again with `overwrite=True`."
        )
    return run / name


def read_tensors(run: Path, record: RunRecord, name: str) -> dict[str, Tensor]:
    return files.read_tensors(require_whole(run, record, name))


def read_json(run: Path, record: RunRecord, name: str) -> Any:
    return files.read_json(require_whole(run, record, name))


def path_keys(paths: Iterable[str]) -> np.ndarray:
    """A number for each path, by which a run's tensors name the rows of predictions.csv."""
    return np.fromiter((int.from_bytes(hashlib.sha256(path.encode()).digest()[:7]) for path in paths), np.int64)


def places_of(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = np.argsort(among)
    return order[np.searchsorted(among[order], keys)]
