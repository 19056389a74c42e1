"""Which of a run's images a review asks about: a group, a random audit, or the most useful ones.

Each function takes rows of the run's predictions, and gives those to ask about, with the cell `sample`.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from torch import Tensor

from ..answers.drawing import draw_audit
from ..answers.files import MOST_BYTES
from ..answers.reading import asked_cell, fingerprint_cell
from ..answers.table import BLIND, CHOSEN, GROUP, RANDOM
from ..extract.errors import InputError, counted, log
from ..extract.files.tables import read_table
from ..runs import integrity
from ..runs.predictions import CHECKED, Row
from ..runs.samples import most_useful_in
from ..runs.stored import StoredRun

COVERS = "covers"  # One more column after an audit: the fingerprints of the images that leave it with a row's label.
_HEADER_BYTES = 2000  # A table's header lies within so many.
_TARGET_PART = slice(9)  # Of the cell `asked`: the letter t, and the target's id.


def whole_group(run: StoredRun, rows: Sequence[Row], group: int) -> list[Row]:
    """Pick every member, even one that was called unknown, since the group had no name then."""
    members = [row | {"sample": GROUP} for row in rows if row["group"] == group]
    if group < 1 or not members:
        raise InputError(f"{run.path} has no image in a group {group}. Its report shows the groups.")
    return members


def most_useful(run: StoredRun, rows: Sequence[Row], sample: dict[str, Tensor], count: int) -> list[Row]:
    """Pick the images that should teach the run most, from its review `sample`.

    Up to half are images that were called unknown before a class that they now resemble.
    """
    paths = [row["path"] for row in rows]
    keys = integrity.path_keys(paths).tolist()
    row_of = dict(zip(keys, rows, strict=True))
    digest_of = dict(zip(keys, map(bytes, run.images(paths).digests), strict=True))
    answered = {key for key in keys if row_of[key]["status"] == CHECKED}

    reopened_digests = {answer.digest for answer in run.answers if answer.yielded}
    reopened = sorted(key for key in keys if digest_of[key] in reopened_digests)
    reopened = reopened[: (count + 1) // 2]
    covers_of: dict[int, list[int]] = {key: [] for key in reopened}
    covers_of |= most_useful_in(sample, count, answered)
    picked = [key for key in covers_of if key in row_of][:count]

    checked = run.record.checked
    if not (checked and checked.audited and _is_blind(sample, answered)):
        return [row_of[key] | {"sample": CHOSEN} for key in picked]

    if covered := sum(len(covers_of[key]) for key in picked):
        log.info(
            "Labelling all of these takes %s like them out of the audit, which then has %d. They stay labels.",
            counted(covered, "image"),
            checked.audited - covered,
        )
    asked = []
    for key in picked:
        how = "" if key in reopened else BLIND  # To answer again neither adds an image to the audit nor takes it out.
        covers = " ".join(fingerprint_cell(digest_of[other]) for other in covers_of[key])
        asked.append(row_of[key] | {"sample": how, COVERS: covers})
    return asked


def _is_blind(sample: dict[str, Tensor], answered: set[int]) -> bool:
    """Whether the sample offers audited images as if they had no answer. That of an earlier release does not."""
    offered = sample["paths"][~sample["checked"]].tolist()
    return not answered.isdisjoint(offered)


def at_random(run: StoredRun, rows: Sequence[Row], count: int, seed: int | None, out: Path) -> list[Row]:
    """Draw an audit. Without a seed, each file `out` is another draw, which leaves out the audits beside it."""
    paths = [row["path"] for row in rows]
    drawn_before = set()
    if seed is None:
        seed = zlib.crc32(out.stem.encode(errors="replace"))
        drawn_before = _drawn_beside(out, asked_cell(run.digests, run.record.class_names))

    free = np.array([path not in drawn_before for path in paths])
    if not free.any():
        raise InputError(f"The audits beside {out} already hold every unchecked image. Label those.")
    if not free.all():
        log.info("Left out %s that the audits beside it hold.", counted(int((~free).sum()), "image"))
    drawn = draw_audit(run.images(paths).digests, free, count, seed)
    return [rows[place] | {"sample": RANDOM} for place in drawn]


def _drawn_beside(out: Path, asked: str) -> set[str]:
    """Give the paths that the other tables of its folder have drawn from the target that the cell `asked` names."""
    drawn = set()
    for file in out.parent.glob("*.csv"):
        if file.name == out.name:
            continue
        with suppress(InputError, OSError):
            for cells in _rows_if_a_review(file):
                same_target = cells.get("asked", "")[_TARGET_PART] == asked[_TARGET_PART]
                if same_target and cells.get("sample") == RANDOM:
                    drawn.add(cells["path"])
    return drawn


def _rows_if_a_review(file: Path) -> Iterator[dict[str, str]]:
    with file.open("rb") as opened:
        header = opened.read(_HEADER_BYTES)
    if b"fingerprint" in header:
        for _, cells in read_table(file, MOST_BYTES, ("path", "sample", "asked"), comments=False):
            yield cells
