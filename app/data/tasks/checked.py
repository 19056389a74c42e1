"""The labels that a user has checked: reading their files, and matching them to the target and the classes."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ...extract.errors import InputError, counted
from ...extract.files.tables import MEGABYTE, read_table
from ...heads.core.features import UNCHECKED, Checked
from ...heads.fitted.audit import least_rows, rows_needed
from .checked_classes import CheckedRow, numbered
from .checked_paths import PathFinder

CHOSEN, RANDOM, GROUP = "chosen", "random", "group"  # The column `sample` says how a row's image was picked.
_MOST_BYTES = 256 * MEGABYTE


@dataclass(frozen=True)
class CheckedImages:
    """`labels` has a class, UNKNOWN or UNCHECKED for each target image. `rows` has one image of each set of copies."""

    labels: np.ndarray
    rows: np.ndarray
    audited: np.ndarray
    new_classes: list[str]
    precision: float | None
    warnings: list[str]

    @cached_property
    def checksum(self) -> str:
        arrays = b"".join(array.astype("<i8").tobytes() for array in (self.labels, self.audited))
        return hashlib.sha256(arrays + "\0".join(self.new_classes).encode()).hexdigest()[:16]

    def for_head(self, source_classes: int, device: torch.device) -> Checked:
        labels, rows, audited = (torch.from_numpy(array).to(device) for array in (self.labels, self.rows, self.audited))
        return Checked(labels, rows, audited, source_classes + len(self.new_classes), self.precision)


@dataclass(frozen=True)
class CheckedFiles:
    """`rows` have a label. `blank` are the paths of an audit sample that were left without one."""

    rows: list[CheckedRow]
    blank: set[str]
    precision: float | None

    @classmethod
    def read(cls, files: Sequence[str | Path], precision: float | None) -> "CheckedFiles | None":
        if precision is not None and not 0 < precision < 1:
            raise InputError(f"`min_precision=` cannot be {precision:g}. Give a share between 0 and 1, such as 0.95.")
        rows, blank = [], set()
        for file in (Path(given).expanduser() for given in files):
            if not file.is_file():
                raise InputError(f"{file} is not a file. Give `checked=` a table with the columns path and label.")
            for line, cells in read_table(file, _MOST_BYTES, ("path", "label")):
                path, label, sample = (cells.get(name, "") for name in ("path", "label", "sample"))
                if label:
                    rows.append(CheckedRow(f"{file}, line {line}", path, label, sample.casefold()))
                elif sample.casefold() == RANDOM:
                    blank.add(path)
        _require_audit(len({row.path for row in rows if row.sample == RANDOM}), precision)
        return cls(rows, blank - {row.path for row in rows}, precision) if files else None

    def match(
        self, paths: Sequence[str], root: Path | None, classes: Sequence[str], digests: np.ndarray | None = None
    ) -> CheckedImages | None:
        """None if no row has a label. Given their `digests`, copies of a checked image share its label."""
        if not self.rows:
            return None
        number, new_classes = numbered(self.rows, classes)
        finder, said = PathFinder(paths, root), dict[int, CheckedRow]()
        first_copy = np.arange(len(paths))
        if digests is not None:
            _, first, kind = np.unique(digests.view("V16")[:, 0], return_index=True, return_inverse=True)
            first_copy = first[kind]
        picked = defaultdict[str, set[int]](set)
        # What was said of one image overrules what was said of its whole group.
        for row in sorted(self.rows, key=lambda row: row.sample == GROUP):
            image = int(first_copy[finder.find(row)])
            before = said.setdefault(image, row)
            if number[before.label] != number[row.label] and (before.sample == GROUP or row.sample != GROUP):
                raise InputError(
                    f"One image has two labels: '{before.label}' ({before.where}) and '{row.label}' ({row.where}). "
                    "Keep the right one."
                )
            picked[row.sample].add(image)
        _require_audit(len(picked[RANDOM]), self.precision)
        # An image that was also picked in another way is no longer like the unchecked ones.
        audited = picked[RANDOM] - picked[CHOSEN] - picked[GROUP]
        rows, labels = sorted(said), np.full(len(paths), UNCHECKED)
        labels[rows] = [number[said[row].label] for row in rows]
        skipped = (
            f"The audit sample has {counted(len(self.blank), 'image')} without a label. If those were the hard ones, "
            "the audit flatters the run."
        )
        warnings = [skipped] if self.blank and audited else []
        return CheckedImages(
            labels[first_copy], np.array(rows), np.isin(rows, list(audited)), new_classes, self.precision, warnings
        )


def _require_audit(audited: int, precision: float | None) -> None:
    if precision is not None and audited < (needed := least_rows(precision)):
        raise InputError(
            f"`min_precision={precision:g}` needs at least {needed} images checked at random, and there are {audited}. "
            f"Draw more with `unida review RUN --random {rows_needed(precision, 3) - audited}`, "
            "which leaves room for a few errors, and give the file to `checked=`."
        )
