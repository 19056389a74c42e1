"""The labels that a user has checked, matched to the target's images and to the classes."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError, counted
from ..heads.core.features import UNCHECKED, Checked
from ..heads.core.metrics import UNKNOWN
from ..heads.model.audit import least_rows, rows_needed
from .finding import ImageFinder
from .reading import CHOSEN, GROUP, RANDOM, CheckedRow, classes_mark, read_checked, target_mark
from .spelling import numbered


@dataclass(frozen=True)
class CheckedImages:
    """`labels` has a class, UNKNOWN or UNCHECKED for each target image. `rows` has one image of each set of copies.

    `answers` has what stands for each of `rows`, as a later run is to have it. `outdated` gives, for each image that
    was called unknown before some classes existed, those classes. An audit `covers` the target that it was drawn from.
    """

    labels: np.ndarray
    rows: np.ndarray
    audited: np.ndarray
    new_classes: list[str]
    precision: float | None
    warnings: list[str]
    answers: list[CheckedRow] = field(default_factory=list)
    outdated: dict[int, list[int]] = field(default_factory=dict)
    corrected: int = 0
    covers: bool = True

    @cached_property
    def checksum(self) -> str:
        arrays = b"".join(array.astype("<i8").tobytes() for array in (self.labels, self.audited))
        later = repr(self.outdated) if self.outdated else ""
        return hashlib.sha256(arrays + ("\0".join(self.new_classes) + later).encode()).hexdigest()[:16]

    def for_head(self, source_classes: int, device: torch.device) -> Checked:
        labels, rows, audited = (torch.from_numpy(array).to(device) for array in (self.labels, self.rows, self.audited))
        checked = Checked(labels, rows, audited, source_classes + len(self.new_classes), self.precision)
        if not self.outdated:
            return checked
        open_to = torch.zeros(len(self.outdated), checked.classes, dtype=torch.bool)
        for place, later in enumerate(self.outdated.values()):
            open_to[place, later] = True
        return replace(checked, outdated=torch.tensor(list(self.outdated), device=device), open_to=open_to.to(device))


@dataclass(frozen=True)
class CheckedFiles:
    """`rows` have a label, and are in the order in which they were given. `blank` are an audit's paths without one."""

    rows: list[CheckedRow]
    blank: set[str]
    precision: float | None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls, files: Sequence[str | Path], precision: float | None, kept: Sequence[CheckedRow] = ()
    ) -> "CheckedFiles | None":
        """`kept` are the answers of earlier runs."""
        if precision is not None and not 0 < precision < 1:
            raise InputError(f"`min_precision=` cannot be {precision:g}. Give a share between 0 and 1, such as 0.95.")
        given, warnings = list(kept), list[str]()
        for round, file in enumerate(files):
            own, said = read_checked(Path(file).expanduser(), round)
            given, warnings = given + own * any(row.label for row in own), warnings + said
        rows = [row for row in given if row.label]
        _require_audit(len({row.digest or row.path for row in rows if row.sample == RANDOM}), precision)
        blank = {row.path for row in given if row.sample == RANDOM} - {row.path for row in rows}
        return cls(rows, blank, precision, warnings) if files or kept else None

    def match(self, finder: ImageFinder, classes: Sequence[str], added: Sequence[str] = ()) -> CheckedImages | None:
        """None if no row has a label. `added` are the classes that only an added source has."""
        found = [(row, image) for row in self.rows if (image := finder.find(row)) is not None]
        waiting = [row for row in self.rows if row.digest and finder.digests is None]
        number, new_classes = numbered([*(row for row, _ in found), *waiting], classes)
        if not found or waiting:  # Without digests, this is only the check before the extraction.
            return None
        names = [*classes, *new_classes, UNKNOWN_NAME]
        known = _classes_then([row for row, _ in found], lambda row: names[number[row.label]], classes, added)
        spelt = [(replace(row, label=names[number[row.label]], known=known(row)), image) for row, image in found]
        said, corrected = _standing(spelt)
        audited, covers, mark = self._audit(spelt, finder)
        rows, labels = sorted(said), np.full(len(finder.paths), UNCHECKED)
        place = {name: place for place, name in enumerate(names[:-1])} | {UNKNOWN_NAME: UNKNOWN}
        labels[rows] = [place[said[row].label] for row in rows]
        labels, outdated = labels[finder.first_copy], {}
        for image in np.flatnonzero(labels == UNKNOWN).tolist():
            then = said[int(finder.first_copy[image])].known or frozenset()
            if later := [place[name] for name in names[:-1] if name not in then]:
                outdated[image] = later
        answers = [
            replace(said[row], sample=RANDOM, target=said[row].target or mark)
            if row in audited
            else replace(said[row], sample=CHOSEN)
            if said[row].sample == RANDOM and said[row].target in ("", mark)
            else said[row]
            for row in rows
        ]
        warnings = self._warnings(bool(audited) and covers, [row for row, _ in spelt], mark)
        return CheckedImages(
            labels,
            np.array(rows),
            np.isin(rows, list(audited)),
            new_classes,
            self.precision,
            warnings,
            answers,
            outdated,
            corrected,
            covers,
        )

    def _audit(self, found: Sequence[tuple[CheckedRow, int]], finder: ImageFinder) -> tuple[set[int], bool, str]:
        """The audited images, whether they were drawn from this target, and its mark.

        An audit of other images is only used for a precision that no audit of these can show, and promises nothing.
        """
        mark = "" if finder.digests is None else target_mark(finder.digests[finder.own])
        elsewhere = {row.round for row, image in found if row.sample == RANDOM and not finder.is_own(image)}
        picked, others = defaultdict[str, set[int]](set), set[int]()
        for row, image in found:
            foreign = row.target != mark if row.target else row.round in elsewhere
            (others if row.sample == RANDOM and foreign else picked[row.sample]).add(image)
        covers = bool(picked[RANDOM]) or self.precision is None
        drawn = picked[RANDOM] if covers else others
        _require_audit(len(drawn), self.precision)
        # An image that was also picked in another way is no longer like the unchecked ones.
        return drawn - picked[CHOSEN] - picked[GROUP], covers, mark if covers else "earlier"

    def _warnings(self, audited: bool, rows: Sequence[CheckedRow], mark: str) -> list[str]:
        warnings = []
        if self.blank and audited:
            warnings.append(
                f"The audit sample has {counted(len(self.blank), 'image')} without a label. If those were the hard "
                "ones, the audit flatters the run."
            )
        if not audited and any(
            row.sample == RANDOM and row.round >= 0 and row.target != mark for row in rows if row.target
        ):
            warnings.append(
                "The audit was drawn from another target, so its labels are used, but it measures no accuracy here. "
                "Draw one from this run with `unida review --random 150`."
            )
        return warnings


def _classes_then(
    rows: Sequence[CheckedRow], name: Callable[[CheckedRow], str], classes: Sequence[str], added: Sequence[str]
) -> Callable[[CheckedRow], frozenset[str]]:
    """Gives the classes that a row's author could choose from.

    A review marks them. For any other table, they are the source's own and those of the files up to it.
    """
    named = defaultdict[int, set[str]](set)
    for row in rows:
        named[max(-1, row.round)].add(name(row))
    own, so_far = frozenset(classes) - set(added), frozenset[str]()
    until, marked = {}, {classes_mark(base): frozenset(base) for base in (own, classes)}
    for round in sorted(named):
        so_far |= named[round] - {UNKNOWN_NAME}
        until[round] = own | so_far
        marked |= {classes_mark(base | so_far): base | so_far for base in (own, frozenset(classes))}
    seen = {(row.round, row.classes) for row in rows if row.known is None}
    then = {(round, mark): marked[mark] | named[round] if mark in marked else until[round] for round, mark in seen}
    return lambda row: then[row.round, row.classes] if row.known is None else row.known


def _standing(found: Sequence[tuple[CheckedRow, int]]) -> tuple[dict[int, CheckedRow], int]:
    """The answer that stands for each image, and how many images a later file corrected.

    What was said of one image overrules what was said of its whole group, unless that was "unknown" and came first.
    """
    said, corrected = dict[int, CheckedRow](), set[int]()
    for row, image in found:
        before = said.setdefault(image, row)
        single, was_single = row.sample != GROUP, before.sample != GROUP
        outdated = before.label == UNKNOWN_NAME and row.label not in (before.known or ())
        if was_single and not single and not outdated:
            continue
        if before.label != row.label and single == was_single and before.round == row.round:
            raise InputError(
                f"One image has two labels: '{before.label}' ({before.where}) and '{row.label}' ({row.where}). Keep "
                "the right one, or put it in a later file, which overrules an earlier one."
            )
        if before.label != row.label and before.round != row.round:
            corrected.add(image)
        said[image] = row
    return said, len(corrected)


def _require_audit(audited: int, precision: float | None) -> None:
    if precision is not None and audited < (needed := least_rows(precision)):
        raise InputError(
            f"`min_precision={precision:g}` needs at least {needed} images checked at random, and there are {audited}. "
            f"Draw more into a new file with `unida review RUN --random {rows_needed(precision, 3) - audited}`, "
            "which leaves room for a few errors, and give that to `checked=` too."
        )
