"""Whether a run folder still holds what was written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..extract.errors import InputError
from ..extract.files.decoding import key_of
from ..system import files, run_files
from .record import RunRecord

MISSING = "is missing"
CHANGED = "has changed"


def checksums(run: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: files.checksum(run / name) for name in names}


@dataclass(frozen=True)
class RunFiles:
    """A run's folder, whose files are only read if they have the checksums that its record gives."""

    path: Path
    record: RunRecord

    def has(self, name: str) -> bool:
        """Whether the run wrote this file, whatever has become of it since."""
        return name in self.record.files

    def damage(self, names: Iterable[str] = run_files.RESULTS) -> dict[str, str]:
        """For each file that is not as it was written: MISSING or CHANGED."""
        faults = {}
        for name in names:
            if not self.has(name):
                continue
            if not (self.path / name).is_file():
                faults[name] = MISSING
            elif files.checksum(self.path / name) != self.record.files[name]:
                faults[name] = CHANGED
        return faults

    def is_whole(self, name: str) -> bool:
        return self.has(name) and not self.damage([name])

    def require_whole(self, name: str) -> Path:
        faults = self.damage([name])
        if faults:
            raise InputError(
                f"{self.path} is damaged: {damage_in_words(faults)}. Restore it, or adapt again with `overwrite=True`."
            )
        return self.path / name

    def tensors(self, name: str) -> dict[str, Tensor]:
        return files.read_tensors(self.require_whole(name))

    def json(self, name: str) -> Any:
        return files.read_json(self.require_whole(name))


def damage_in_words(faults: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {how}" for name, how in faults.items())


def path_keys(paths: Iterable[str]) -> np.ndarray:
    """A number for each path, by which a run's tensors name the rows of predictions.csv."""
    return np.fromiter(map(key_of, paths), np.int64)


def places_of(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each of the keys is `among` the others. All of them must be there."""
    order = np.argsort(among)
    return order[np.searchsorted(among[order], keys)]
