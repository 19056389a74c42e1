"""Which of a run's images a person is asked about, and the table in which they answer."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from ..answers.drawing import draw_audit
from ..answers.reading import MOST_BYTES, asked_cell, fingerprint_cell
from ..answers.table import BLIND, CHOSEN, GROUP, RANDOM
from ..extract.errors import InputError, counted, log
from ..extract.files.tables import read_table, write_csv
from ..extract.images import Picture
from ..runs import integrity
from ..runs.predictions import CHECKED, Row
from ..runs.samples import most_useful_in
from ..runs.stored import Method, StoredRun
from ..system import run_files
from . import label_studio, page

_NEEDED_COLUMNS = (
    "path",
    "prediction",
    "label",
    "closest",
    "runner_up",
    "group",
    "group_name",
    "unknown_score",
    "sample",
)
COLUMNS = (*_NEEDED_COLUMNS, "fingerprint", "asked")
COVERS = "covers"  # One more column after an audit: the fingerprints of the images that leave it with a row's label.
FORMATS = {"csv": ".csv", "label-studio": ".json"}
MOST_ROWS = 2000
_DEFAULT_COUNT = 40


@dataclass(frozen=True)
class Review:
    run: StoredRun
    predictions: Sequence[Row]
    out: Path
    root: str | Path | None
    format: str = "csv"

    def write(
        self,
        count: int | None,
        random: int | None,
        group: int | None,
        label: str | None,
        seed: int | None,
        method: Method,
    ) -> list[Row]:
        if sum(option is not None for option in (count, random, group)) > 1:
            raise InputError("Give one of `count=`, `random=` and `group=`. Several files can be given to `checked=`.")
        if (group is not None) != bool(label):
            raise InputError("`group=` and `label=` go together, as in `group=3` `label='zebra'`.")
        wanted = next(number for number in (count, random, _DEFAULT_COUNT) if number is not None)
        if not 1 <= wanted <= MOST_ROWS or (seed or 0) < 0:
            raise InputError(f"A review has from 1 to {MOST_ROWS} images, and a seed of 0 or more. Change the number.")
        self._require_free()
        every = sorted(self.predictions, key=lambda row: row["path"])
        left = [row for row in every if row["status"] != CHECKED]
        if group is not None:  # With those that were called unknown, which was before the group had a name.
            picked = [row | {"sample": GROUP} for row in self._group(every, group)]
        elif not left:
            raise InputError(f"Every image of {self.run.path} has been checked, so there is nothing to review.")
        elif random is not None:
            picked = [row | {"sample": RANDOM} for row in self._at_random(left, wanted, seed)]
        else:
            picked = self._chosen(every, self.run.review_sample(self.root, method), wanted)
        images = self.run.images([row["path"] for row in picked], self.root)
        rows = []
        for row, digest in zip(picked, map(bytes, images.digests), strict=True):
            row = row | {"label": label, "fingerprint": fingerprint_cell(digest), "asked": self._asked}
            rows.append({name: row[name] for name in (*COLUMNS, COVERS) if name in row})
        self._save(rows, images.pictures() if images.origin.root else [])
        return rows

    @cached_property
    def _asked(self) -> str:
        return asked_cell(self.run.digests, self.run.record.class_names)

    def _save(self, rows: Sequence[Row], files: Sequence[Picture]) -> None:
        if self.format == "label-studio":
            label_studio.write_tasks(self.out, rows, files, self.run.root(self.root), self.run.record.class_names)
            return
        page.set_aside(self.out, rows, self.run.path)
        write_csv(self.out, list(rows[0]), (list(row.values()) for row in rows))
        if len(rows) <= MOST_ROWS:
            page.write_review_page(self.out, self.run, rows, files)

    def _group(self, rows: Sequence[Row], group: int) -> list[Row]:
        if group < 1 or not (members := [row for row in rows if row["group"] == group]):
            raise InputError(f"{self.run.path} has no image in a group {group}. Its report shows the groups.")
        return members

    def _chosen(self, rows: Sequence[Row], sample: dict[str, Tensor], count: int) -> list[Row]:
        """Up to half are images that were called unknown before a class that they now resemble."""
        paths = [row["path"] for row in rows]
        keys = integrity.path_keys(paths).tolist()
        by_key = dict(zip(keys, rows, strict=True))
        digest_of = dict(zip(keys, map(bytes, self.run.images(paths).digests), strict=True))
        yielded = {answer.digest for answer in self.run.answers if answer.yielded}
        again = sorted(key for key in keys if digest_of[key] in yielded)[: (count + 1) // 2]

        answered = {key for key in keys if by_key[key]["status"] == CHECKED}
        chosen = {key: list[int]() for key in again} | most_useful_in(sample, count, answered)
        chosen = {key: covers for key, covers in chosen.items() if key in by_key}
        checked = self.run.record.checked
        picked = list(chosen)[:count]
        # The sample of a run from before reviews were blind to audits has no audited image to choose.
        if not (checked and checked.audited and answered.intersection(sample["paths"][~sample["checked"]].tolist())):
            return [by_key[key] | {"sample": CHOSEN} for key in picked]

        if covered := sum(len(chosen[key]) for key in picked):
            log.info(
                "Labelling all of these takes %s like them out of the audit, which then has %d. They stay labels.",
                *(counted(covered, "image"), checked.audited - covered),
            )
        covers = {key: " ".join(fingerprint_cell(digest_of[other]) for other in chosen[key]) for key in picked}
        # To answer once more neither adds an image to the audit nor takes it out.
        return [by_key[key] | {"sample": "" if key in again else BLIND, COVERS: covers[key]} for key in picked]

    def _at_random(self, rows: Sequence[Row], count: int, seed: int | None) -> list[Row]:
        """Without a seed, each file is another draw, and leaves out the images of the audits that lie beside it."""
        paths = [row["path"] for row in rows]
        drawn = self._drawn_before() if seed is None else set()
        free = np.array([path not in drawn for path in paths])
        if not free.any():
            raise InputError(f"The audits beside {self.out} already hold every unchecked image. Label those.")
        if not free.all():
            log.info("Left out %s that the audits beside it hold.", counted(int((~free).sum()), "image"))
        if seed is None:
            seed = zlib.crc32(self.out.stem.encode(errors="replace"))
        return [rows[place] for place in draw_audit(self.run.images(paths).digests, free, count, seed)]

    def _drawn_before(self) -> set[str]:
        drawn = set()
        for file in self.out.parent.glob("*.csv"):
            with suppress(InputError, OSError), file.open("rb") as opened:
                if file.name != self.out.name and b"fingerprint" in opened.read(2000):
                    for _, cells in read_table(file, MOST_BYTES, ("path", "sample", "asked"), comments=False):
                        if cells.get("sample") == RANDOM and cells.get("asked", "")[:9] == self._asked[:9]:
                            drawn.add(cells["path"])
        return drawn

    def _require_free(self) -> None:
        """Only a review that nobody has filled in may be written over."""
        if self.format not in FORMATS:
            raise InputError(f"`format=` cannot be '{self.format}'. Use {' or '.join(FORMATS)}.")
        if self.out.suffix.lower() != FORMATS[self.format]:
            other = "" if self.format != "csv" else " For Label Studio, add `format='label-studio'`."
            raise InputError(f"`out=` must end in {FORMATS[self.format]}, and {self.out} does not.{other}")
        beside = page.page_of(self.out) if self.format == "csv" else label_studio.config_of(self.out)
        taken = {run_files.RECORD, *run_files.RESULTS} if run_files.is_run(self.out.parent) else set()
        if self.out.name in taken or beside.name in taken:
            raise InputError(f"{self.out} or {beside.name} is a name that the run uses. Choose another `out=`.")
        if beside.exists() and b"unida review" not in beside.read_bytes()[:2000]:
            raise InputError(f"{beside} holds something else, which would be lost. Choose another `out=`.")
        if self.out.exists() and not (self._is_blank() if self.format == "csv" else label_studio.is_blank(self.out)):
            raise InputError(f"{self.out} holds labels or something else, which would be lost. Choose another `out=`.")

    def _is_blank(self) -> bool:
        try:
            rows = read_table(self.out, MOST_BYTES, _NEEDED_COLUMNS, comments=False)
            return not any(cells.get("label") or cells.keys() - {*COLUMNS, COVERS} for _, cells in rows)
        except InputError:
            return False
