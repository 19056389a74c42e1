"""The page on which a person labels a review's images. It needs no server."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..answers.reading import filled_name, fingerprint_cell
from ..answers.table import GROUP, RANDOM
from ..extract.errors import log
from ..extract.files.tables import guard
from ..extract.images import Picture
from ..pages.thumbnails import pictures, source_key
from ..pages.writing import write_page
from ..runs.stored import StoredRun
from ..system import files

_LARGE = 448
_SMALL = 112
_MOST_CLASSES_SHOWN = 400

Rows = Sequence[Mapping[str, Any]]


def page_of(table: Path) -> Path:
    return table.with_suffix(".html")


def _mark(rows: Rows, run: Path) -> str:
    return files.fingerprint([str(run.resolve()), list(rows)])


def set_aside(table: Path, rows: Rows, run: Path) -> None:
    """A browser may hold unsaved labels for the page that is there, so a page of other images is renamed and kept."""
    page = page_of(table)
    if page.exists() and _mark(rows, run).encode() not in page.read_bytes()[:2000]:
        names = (page.with_name(f"{page.stem}.earlier-{number}.html") for number in itertools.count(1))
        kept = page.rename(next(name for name in names if not name.exists()))
        log.warning(
            "%s was another review, and is now %s. Open that to save any labels that you gave in it.", page, kept
        )


def write_review_page(table: Path, stored: StoredRun, rows: Rows, images: Sequence[Picture]) -> None:
    """A picture whose file is gone is taken from the report's thumbnails, if it is among them."""
    run = stored.path
    record = stored.record
    kept = stored.thumbnails()
    large = pictures(images, _LARGE)
    if missing := len(rows) - sum(map(bool, large)):
        log.warning(
            "%d of the images are not at hand, so the page may only name them. Give their folder with `root=`.", missing
        )
    classes = record.class_names
    examples = stored.examples()
    likely = [row[key] for key in ("closest", "runner_up") for row in rows]
    shown = [name for name in dict.fromkeys([*likely, *classes]) if name in examples][:_MOST_CLASSES_SHOWN]
    small = iter(pictures([picture for name in shown for picture in examples[name]], _SMALL))
    thumbnails = ([next(small) or kept.get(source_key(picture)) for picture in examples[name]] for name in shown)
    kind = rows[0]["sample"]
    answered = {fingerprint_cell(answer.digest) for answer in stored.answers.standing()}
    review = {
        # The browser keeps labels under this, so no other run, review or group's name shares them.
        "key": files.fingerprint([record.identity, str(run.resolve()), str(table.resolve()), kind, rows[0]["label"]]),
        "file": filled_name(table),
        "classes": classes,
        "examples": [
            [name, list(filter(None, pictures_of_class))]
            for name, pictures_of_class in zip(shown, thumbnails, strict=True)
        ],
        "rows": rows,
        "answered": [row["fingerprint"] for row in rows if row["fingerprint"] in answered],
        "columns": list(rows[0]),
        "cells": [[guard(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows],
        "pictures": [picture or kept.get(row["path"]) for row, picture in itertools.zip_longest(rows, large)],
    }
    kinds = {GROUP: f"group {rows[0]['group']} as {rows[0]['label']}", RANDOM: "a random audit"}
    about = kinds.get(kind, "the most useful images")
    title = f"{run.resolve().name}: {about}"
    template = Path(__file__).with_name("review.html")
    write_page(page_of(table), template, review=review, title=title, mark=_mark(rows, run), group=rows[0]["label"])
