"""A table of target images for a person to check, and the page on which to check them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ...data.tasks.checked import CHOSEN, GROUP, RANDOM
from ...data.tasks.names import UNKNOWN_NAME
from ...extract.errors import InputError
from ...extract.files.tables import guard, read_table, write_csv
from ...heads.fitted.choosing import most_useful
from ...report.pages import write_page
from ...report.thumbnails import pictures
from ...storage import files, run_format
from ...storage.run_record import RunRecord
from ..contents import integrity
from ..contents.predictions import CHECKED, MAX_TABLE_BYTES, class_names
from ..contents.samples import source_examples

log = logging.getLogger("unida")
COLUMNS = ("path", "prediction", "label", "closest", "runner_up", "group", "group_name", "unknown_score", "sample")
MOST_ROWS = 2000
_DEFAULT_COUNT = 40
_LARGE, _SMALL = 448, 112
_MOST_CLASSES_SHOWN = 400
_MARK = b'<meta name="generator" content="unida review">'
Row = dict[str, Any]


@dataclass(frozen=True)
class Review:
    run: Path
    record: RunRecord
    predictions: Sequence[Row]
    out: Path
    root: str | Path | None

    def write(
        self,
        sample: Callable[[], dict[str, Tensor]],
        count: int | None,
        random: int | None,
        group: int | None,
        label: str | None,
        seed: int,
    ) -> list[Row]:
        if sum(option is not None for option in (count, random, group)) > 1:
            raise InputError("Give one of `count=`, `random=` and `group=`. Several files can be given to `checked=`.")
        if (group is None) != (not label):
            raise InputError("`group=` and `label=` go together, as in `group=3` `label='zebra'`.")
        wanted = next(number for number in (count, random, _DEFAULT_COUNT) if number is not None)
        if not 1 <= wanted <= MOST_ROWS or seed < 0:
            raise InputError(f"A review has from 1 to {MOST_ROWS} images, and a seed of 0 or more. Change the number.")
        self._require_free()
        left = sorted((row for row in self.predictions if row["status"] != CHECKED), key=lambda row: row["path"])
        if not left:
            raise InputError(f"Every image of {self.run} has been checked, so there is nothing to review.")
        if group is not None:
            picked, how = self._group(left, group), GROUP
        elif random is not None:
            picked, how = [left[row] for row in np.random.default_rng(seed).permutation(len(left))[:wanted]], RANDOM
        else:
            picked, how = _chosen(left, sample(), wanted), CHOSEN
        rows = [{name: (row | {"label": label, "sample": how})[name] for name in COLUMNS} for row in picked]
        self.out.parent.mkdir(parents=True, exist_ok=True)
        write_csv(self.out, COLUMNS, (list(row.values()) for row in rows))
        if len(rows) <= MOST_ROWS:
            self._write_page(rows)
        else:
            page_of(self.out).unlink(missing_ok=True)
        return rows

    def _group(self, rows: Sequence[Row], group: int) -> list[Row]:
        if group < 1 or not (members := [row for row in rows if row["group"] == group]):
            raise InputError(f"{self.run} has no unchecked image in a group {group}. Its report shows the groups.")
        return members

    def _require_free(self) -> None:
        """Only a review that nobody has filled in may be written over."""
        if self.out.suffix.lower() != ".csv":
            raise InputError(f"`out=` must end in .csv, and {self.out} does not. The page is written beside it.")
        page = page_of(self.out)
        if run_format.is_run(self.out.parent) and {self.out.name, page.name} & set(run_format.RESULTS):
            raise InputError(f"{self.out} or {page.name} is a name that the run uses. Choose another `out=`.")
        if page.exists() and _MARK not in page.read_bytes()[:2000]:
            raise InputError(f"{page} holds something else, which would be lost. Choose another `out=`.")
        try:
            rows = read_table(self.out, MAX_TABLE_BYTES, COLUMNS) if self.out.exists() else []
            taken = any(cells.get("label") or cells.keys() - set(COLUMNS) for _, cells in rows)
        except InputError:
            taken = True
        if taken:
            raise InputError(f"{self.out} holds labels or something else, which would be lost. Choose another `out=`.")

    def _write_page(self, rows: Sequence[Row]) -> None:
        root, paths = self.root or self.record.target.root, [row["path"] for row in rows]
        digests = integrity.digests_of(self.run, self.record, paths)
        large = pictures([(Path(root, path).expanduser(), digests[path]) for path in paths], _LARGE) if root else []
        if missing := len(rows) - sum(map(bool, large)):
            log.warning(
                "%d of the images are not at hand, so the page names them. Give their folder with `root=`.", missing
            )
        classes, examples = class_names(self.record), source_examples(self.run, self.record)
        likely = [row[key] for key in ("closest", "runner_up") for row in rows]
        shown = [name for name in dict.fromkeys([*likely, *classes]) if name in examples][:_MOST_CLASSES_SHOWN]
        small = iter(pictures([picture for name in shown for picture in examples[name]], _SMALL))
        cells = [[guard(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows]
        review = {
            "key": files.fingerprint([self.record.identity, cells]),
            "file": self.out.name,
            "unknown": UNKNOWN_NAME,
            "classes": classes,
            "examples": [[name, list(filter(None, [next(small) for _ in examples[name]]))] for name in shown],
            "columns": COLUMNS,
            "rows": rows,
            "cells": cells,
            "pictures": large,
        }
        write_page(page_of(self.out), Path(__file__).with_suffix(".html"), review=review)


def page_of(table: Path) -> Path:
    return table.with_suffix(".html")


def _chosen(rows: Sequence[Row], sample: dict[str, Tensor], count: int) -> list[Row]:
    by_key, keys = {integrity.path_key(row["path"]): row for row in rows}, sample["paths"].tolist()
    places = most_useful(sample["embedding"].float(), sample["doubt"], sample["checked"], count)
    return [by_key[keys[place]] for place in places if keys[place] in by_key]
