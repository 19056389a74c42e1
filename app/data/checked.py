"""The labels that a user has checked: reading their files, and matching them to the target and the classes."""

import difflib
import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
import torch

from ..extract.errors import InputError, counted
from ..extract.spelling import name_key
from ..extract.tables import MEGABYTE, read_table
from ..heads.audit import rows_needed
from ..heads.features import UNCHECKED, Checked
from ..heads.metrics import UNKNOWN
from .names import UNKNOWN_NAME, Names, is_group_name, near_twins

CHOSEN, RANDOM, GROUP = "chosen", "random", "group"  # The column `sample` says how a row's image was picked.
NEW = "new:"
_MOST_BYTES = 256 * MEGABYTE
_MOST_NEW_CLASSES = 1000
_NO_NAMES = {"", "x", "y", "n", "yes", "no", "ok", "right", "correct", "wrong", "unsure", "skip", "none", "n/a", "na"}


@dataclass(frozen=True)
class CheckedRow:
    where: str
    path: str
    label: str
    sample: str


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
            raise InputError(f"--min-precision cannot be {precision:g}. Give a share between 0 and 1, such as 0.95.")
        rows, blank = [], set()
        for file in (Path(given).expanduser() for given in files):
            if not file.is_file():
                raise InputError(f"{file} is not a file. Give --checked a table with the columns path and label.")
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
        number, new_classes = _numbered(self.rows, classes)
        finder, said = _PathFinder(paths, root), dict[int, CheckedRow]()
        first_copy = np.arange(len(paths))
        if digests is not None:
            _, first, kind = np.unique(digests.view("V16")[:, 0], return_index=True, return_inverse=True)
            first_copy = first[kind]
        audited = set()
        # What was said of one image overrules what was said of its whole group.
        for row in sorted(self.rows, key=lambda row: row.sample == GROUP):
            image = int(first_copy[finder.find(row)])
            before = said.setdefault(image, row)
            if number[before.label] != number[row.label] and (before.sample == GROUP or row.sample != GROUP):
                raise InputError(
                    f"One image has two labels: '{before.label}' ({before.where}) and '{row.label}' ({row.where}). "
                    "Keep the right one."
                )
            audited |= {image} if row.sample == RANDOM else set()
        _require_audit(len(audited), self.precision)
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
    if precision is not None and audited < (needed := rows_needed(precision)):
        raise InputError(
            f"--min-precision {precision:g} needs at least {needed} images checked at random, and there are {audited}. "
            f"Draw more with `unida review RUN --random {max(needed - audited, rows_needed(precision, 3) - audited)}`, "
            "which leaves room for a few errors, and give the file to --checked."
        )


def _numbered(rows: Sequence[CheckedRow], classes: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """The number of each label as it was typed, and the names of the new classes."""
    known, place = Names(classes, "the source"), {name: number for number, name in enumerate(classes)}
    first = {row.label: row for row in reversed(rows)}
    number, new = dict[str, int](), defaultdict[str, list[str]](list)
    for label in sorted(first):
        name = label if label in place else _bare(label)
        if found := known.find(name):
            number[label] = place[found]
        elif name_key(name) == UNKNOWN_NAME or is_group_name(name.casefold()):
            number[label] = UNKNOWN
        else:
            new[name_key(name)].append(label)
    if len(new) > _MOST_NEW_CLASSES:
        raise InputError(f"The checked labels name over {_MOST_NEW_CLASSES} new classes. Check the column `label`.")
    names = [_bare(labels[0]) for labels in new.values()]
    meant = {_bare(labels[0]) for labels in new.values() if any(label != _bare(label) for label in labels)} - {""}
    twins = dict(near_twins(names))
    for offset, (name, labels) in enumerate(zip(names, new.values(), strict=True)):
        if name not in meant:
            twin = twins.get(name)
            _query(first[labels[0]], _near_miss(name, [*classes, UNKNOWN_NAME]) or (None if twin in meant else twin))
        number |= dict.fromkeys(labels, len(classes) + offset)
    return number, names


def _bare(label: str) -> str:
    return label[len(NEW) :].strip() if label.casefold().startswith(NEW) else label


def _near_miss(name: str, classes: Sequence[str]) -> str | None:
    key, by_key = name_key(name), {name_key(other): other for other in classes}
    slips = [other for other in by_key if sorted(other) == sorted(key) or (len(key) > 1 and key == other[:-1])]
    near = difflib.get_close_matches(key, by_key, 1, 0.8) or slips
    return by_key[near[0]] if near else None


def _query(row: CheckedRow, near: str | None) -> None:
    otherwise = f"If it is a new class, write '{NEW}{_bare(row.label)}'."
    if near:
        raise InputError(f"{row.where}: '{row.label}' is no class. Did you mean '{near}'? {otherwise}")
    if re.sub(r"[^\w/]", "", _bare(row.label).casefold()) in _NO_NAMES:
        raise InputError(
            f"{row.where}: '{row.label}' is no class. Write the image's class or 'unknown', or leave the label empty. "
            + otherwise
        )


class _PathFinder:
    """Finds an image by its path in the target, by a longer one, or by an ending that only it has."""

    def __init__(self, paths: Sequence[str], root: Path | None) -> None:
        self.paths, self.root = paths, root
        self.exact = {path: row for row, path in enumerate(paths)}

    @cached_property
    def by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, path in enumerate(self.paths):
            rows[_parts(path)[-1]].append(row)
        return rows

    def find(self, row: CheckedRow) -> int:
        if row.path in self.exact:
            return self.exact[row.path]
        given = _parts(row.path)
        whole = {
            image: _parts(str(Path(self.root or "", self.paths[image]))) for image in self.by_name.get(given[-1], [])
        }
        found = [image for image in whole if _parts(self.paths[image]) == given]
        found = found or [image for image, parts in whole.items() if parts[-len(given) :] == given]
        if len(found) == 1:
            return found[0]
        problem = "could be any of several" if found else "is not among the"
        raise InputError(
            f"{row.where}: '{row.path}' {problem} images of the target, whose paths look like '{self.paths[0]}'. "
            "Correct the path, or remove the row."
        )


def _parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", path).casefold().replace("\\", "/")).parts or ("",)
