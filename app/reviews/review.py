"""Writing a review: a table of images for a person to label, with a page beside it, or tasks for Label Studio."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..answers.files import MOST_BYTES
from ..answers.reading import asked_cell, fingerprint_cell
from ..extract.errors import InputError
from ..extract.files.tables import read_table, write_csv
from ..extract.images import Picture
from ..runs.predictions import CHECKED, Row
from ..runs.stored import Method, StoredRun
from ..system import run_files
from . import label_studio, page, picking

# A table is known as a review by these.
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
_COLUMNS = (*_NEEDED_COLUMNS, "fingerprint", "asked", picking.COVERS)
_SUFFIXES = {"csv": ".csv", "label-studio": ".json"}
_MOST_ROWS = 2000  # The page embeds every picture. A larger group still gets its table.
_DEFAULT_COUNT = 40  # So many answers do most of the good. See docs/accuracy.md.


@dataclass(frozen=True)
class Review:
    """A review of a `run`, to be written to `out`. `root` is where its images are, if they have moved."""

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
        """Write the files, and give the table's rows. The arguments are those of `Run.review`."""
        if sum(option is not None for option in (count, random, group)) > 1:
            raise InputError("Give one of `count=`, `random=` and `group=`. Several files can be given to `checked=`.")
        if (group is not None) != bool(label):
            raise InputError("`group=` and `label=` go together, as in `group=3` `label='zebra'`.")
        size = next(number for number in (count, random, _DEFAULT_COUNT) if number is not None)
        if not 1 <= size <= _MOST_ROWS or (seed or 0) < 0:
            raise InputError(f"A review has from 1 to {_MOST_ROWS} images, and a seed of 0 or more. Change the number.")
        self._require_a_format()
        self._require_nothing_lost()

        every = sorted(self.predictions, key=lambda row: row["path"])
        unchecked = [row for row in every if row["status"] != CHECKED]
        if group is not None:
            picked = picking.whole_group(self.run, every, group)
        elif not unchecked:
            raise InputError(f"Every image of {self.run.path} has been checked, so there is nothing to review.")
        elif random is not None:
            picked = picking.at_random(self.run, unchecked, size, seed, self.out)
        else:
            picked = picking.most_useful(self.run, every, self.run.review_sample(self.root, method), size)

        images = self.run.images([row["path"] for row in picked], self.root)
        asked = asked_cell(self.run.digests, self.run.record.class_names)
        rows = []
        for row, digest in zip(picked, images.digests, strict=True):
            cells = row | {"label": label, "fingerprint": fingerprint_cell(bytes(digest)), "asked": asked}
            rows.append({column: cells[column] for column in _COLUMNS if column in cells})
        self._save(rows, images.pictures() if images.origin.root else [])
        return rows

    def _save(self, rows: Sequence[Row], pictures: Sequence[Picture]) -> None:
        if self.format == "label-studio":
            label_studio.write_tasks(self.out, rows, pictures, self.run.root(self.root), self.run.record.class_names)
            return
        page.set_aside(self.out, rows, self.run.path)
        write_csv(self.out, list(rows[0]), (list(row.values()) for row in rows))
        if len(rows) <= _MOST_ROWS:
            page.write_review_page(self.out, self.run, rows, pictures)

    def _require_a_format(self) -> None:
        if self.format not in _SUFFIXES:
            raise InputError(f"`format=` cannot be '{self.format}'. Use {' or '.join(_SUFFIXES)}.")
        suffix = _SUFFIXES[self.format]
        if self.out.suffix.lower() != suffix:
            hint = " For Label Studio, add `format='label-studio'`." if self.format == "csv" else ""
            raise InputError(f"`out=` must end in {suffix}, and {self.out} does not.{hint}")

    def _require_nothing_lost(self) -> None:
        """Only a review that nobody has filled in may be written over."""
        if self.format == "csv":
            beside = page.page_of(self.out)
            is_blank = _is_a_blank_table
        else:
            beside = label_studio.config_of(self.out)
            is_blank = label_studio.is_blank

        of_a_run = {run_files.RECORD, *run_files.RESULTS} if run_files.is_run(self.out.parent) else set()
        if self.out.name in of_a_run or beside.name in of_a_run:
            raise InputError(f"{self.out} or {beside.name} is a name that the run uses. Choose another `out=`.")
        if beside.exists() and not page.says_near_the_top(beside, "unida review"):
            raise InputError(f"{beside} holds something else, which would be lost. Choose another `out=`.")
        if self.out.exists() and not is_blank(self.out):
            raise InputError(f"{self.out} holds labels or something else, which would be lost. Choose another `out=`.")


def _is_a_blank_table(file: Path) -> bool:
    """Whether the file is a review's table to which nobody has added a label or a column."""
    try:
        for _, cells in read_table(file, MOST_BYTES, _NEEDED_COLUMNS, comments=False):
            if cells.get("label") or cells.keys() - _COLUMNS:
                return False
    except InputError:
        return False
    return True
