"""Which of a run's images a person is asked about, and the table in which they answer."""

import logging
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..answers.reading import CHOSEN, GROUP, MOST_BYTES, RANDOM, asked_cell, fingerprint_cell
from ..extract.errors import InputError, counted
from ..extract.files.tables import read_table, write_csv
from ..formats import run_files
from ..formats.run_record import RunRecord
from ..heads.model.choosing import most_useful
from ..pages.thumbnails import Picture
from ..runs import integrity
from ..runs.predictions import CHECKED, class_names
from . import label_studio, page

log = logging.getLogger("unida")

_FIRST_COLUMNS = (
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
COLUMNS = (*_FIRST_COLUMNS, "fingerprint", "asked")
FORMATS = {"csv": ".csv", "label-studio": ".json"}
MOST_ROWS = 2000
_DEFAULT_COUNT = 40

Row = dict[str, Any]


@dataclass(frozen=True)
class Review:
    run: Path
    record: RunRecord
    predictions: Sequence[Row]
    out: Path
    root: str | Path | None
    format: str = "csv"

    def write(
        self,
        sample: Callable[[], dict[str, Tensor]],
        count: int | None,
        random: int | None,
        group: int | None,
        label: str | None,
        seed: int | None,
    ) -> list[Row]:
        if sum(option is not None for option in (count, random, group)) > 1:
            raise InputError("Give one of `count=`, `random=` and `group=`. Several files can be given to `checked=`.")
        if (group is None) != (not label):
            raise InputError("`group=` and `label=` go together, as in `group=3` `label='zebra'`.")
        wanted = next(number for number in (count, random, _DEFAULT_COUNT) if number is not None)
        if not 1 <= wanted <= MOST_ROWS or (seed or 0) < 0:
            raise InputError(f"A review has from 1 to {MOST_ROWS} images, and a seed of 0 or more. Change the number.")
        self._require_free()
        every = sorted(self.predictions, key=lambda row: row["path"])
        left = [row for row in every if row["status"] != CHECKED]
        if group is not None:  # With those that were called unknown, which was before the group had a name.
            picked, how = self._group(every, group), GROUP
        elif not left:
            raise InputError(f"Every image of {self.run} has been checked, so there is nothing to review.")
        elif random is not None:
            picked, how = self._at_random(left, wanted, seed), RANDOM
        else:
            picked, how = self._chosen(left, sample(), wanted), CHOSEN
        paths = [row["path"] for row in picked]
        digests = integrity.digests_in(self._images, paths) if self._images else [None] * len(paths)
        added = (
            {"label": label, "sample": how, "fingerprint": fingerprint_cell(d), "asked": self._asked} for d in digests
        )
        rows = [{name: (row | more)[name] for name in COLUMNS} for row, more in zip(picked, added, strict=True)]
        self.out.parent.mkdir(parents=True, exist_ok=True)
        self._save(rows, digests if self.record.features else [None] * len(rows))
        return rows

    @cached_property
    def _images(self) -> tuple[np.ndarray, np.ndarray] | None:
        return integrity.read_images(self.run, self.record)

    @cached_property
    def _asked(self) -> str:
        return asked_cell(self._images[1] if self._images else None, class_names(self.record))

    def _save(self, rows: Sequence[Row], digests: Sequence[bytes | None]) -> None:
        given = self.root or self.record.target.root
        root = Path(given).expanduser().resolve() if given else None
        files: list[Picture] = [(root / row["path"], digest) for row, digest in zip(rows, digests, strict=True) if root]
        if self.format == "label-studio":
            if root is None:
                raise InputError(f"{self.run} was made from imported features. Give the images' folder with `root=`.")
            label_studio.write_tasks(self.out, rows, files, root, class_names(self.record))
            return
        page.set_aside(self.out, rows, self.run)
        write_csv(self.out, COLUMNS, (list(row.values()) for row in rows))
        if len(rows) <= MOST_ROWS:
            page.write_review_page(self.out, self.run, self.record, rows, files)

    def _group(self, rows: Sequence[Row], group: int) -> list[Row]:
        if group < 1 or not (members := [row for row in rows if row["group"] == group]):
            raise InputError(f"{self.run} has no image in a group {group}. Its report shows the groups.")
        return members

    def _chosen(self, rows: Sequence[Row], sample: dict[str, Tensor], count: int) -> list[Row]:
        """Up to half are images that were called unknown before a class that they now resemble."""
        by_key, keys = {integrity.path_key(row["path"]): row for row in rows}, sample["paths"].tolist()
        again = sorted(integrity.to_ask_again(self.run, self.record) & by_key.keys())[: (count + 1) // 2]
        places = most_useful(sample["embedding"].float(), sample["doubt"], sample["checked"], count)
        return [by_key[key] for key in dict.fromkeys([*again, *(keys[at] for at in places)]) if key in by_key][:count]

    def _at_random(self, rows: Sequence[Row], count: int, seed: int | None) -> list[Row]:
        """Without a seed, each file is another draw, and leaves out the images of the audits that lie beside it."""
        if seed is None:
            drawn, seed = self._drawn_before(), zlib.crc32(self.out.stem.encode(errors="replace"))
            fresh = [row for row in rows if row["path"] not in drawn]
            if not fresh:
                raise InputError(f"The audits beside {self.out} already hold every unchecked image. Label those.")
            if len(fresh) < len(rows):
                log.info("Left out %s that the audits beside it hold.", counted(len(rows) - len(fresh), "image"))
            rows = fresh
        return [rows[row] for row in np.random.default_rng(seed).permutation(len(rows))[:count]]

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
        if run_files.is_run(self.out.parent) and {self.out.name, beside.name} & {
            run_files.RECORD,
            *run_files.RESULTS,
        }:
            raise InputError(f"{self.out} or {beside.name} is a name that the run uses. Choose another `out=`.")
        if beside.exists() and b"unida review" not in beside.read_bytes()[:2000]:
            raise InputError(f"{beside} holds something else, which would be lost. Choose another `out=`.")
        if self.out.exists() and not (self._is_blank() if self.format == "csv" else label_studio.is_blank(self.out)):
            raise InputError(f"{self.out} holds labels or something else, which would be lost. Choose another `out=`.")

    def _is_blank(self) -> bool:
        try:
            rows = read_table(self.out, MOST_BYTES, _FIRST_COLUMNS, comments=False)
            return not any(cells.get("label") or cells.keys() - set(COLUMNS) for _, cells in rows)
        except InputError:
            return False
