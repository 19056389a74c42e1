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

# The page embeds its pictures, so these trade what a person can see against the size of the file.
_IMAGE_SIDE = 448
_EXAMPLE_SIDE = 112
_MOST_CLASSES_WITH_EXAMPLES = 400

_TOP_BYTES = 2000  # A page's meta tags lie within so many.

Rows = Sequence[Mapping[str, Any]]


def page_of(table: Path) -> Path:
    return table.with_suffix(".html")


def says_near_the_top(file: Path, words: str) -> bool:
    return words.encode() in file.read_bytes()[:_TOP_BYTES]


def set_aside(table: Path, rows: Rows, run: Path) -> None:
    """Rename the table's page if it is of another review, since a browser may hold unsaved labels for it."""
    page = page_of(table)
    if not page.exists() or says_near_the_top(page, _review_id(rows, run)):
        return
    names = (page.with_name(f"{page.stem}.earlier-{number}.html") for number in itertools.count(1))
    kept = next(name for name in names if not name.exists())
    page.rename(kept)
    log.warning("%s was another review, and is now %s. Open that to save any labels that you gave in it.", page, kept)


def write_review_page(table: Path, run: StoredRun, rows: Rows, images: Sequence[Picture]) -> None:
    """Write the page beside the `table`. `images` has each row's picture, or is empty if the run knows of no files."""
    folder = run.path.resolve()
    sample = rows[0]["sample"]
    group_label = rows[0]["label"]  # Only a group's table comes with labels.
    thumbnails = run.thumbnails()
    answered = {fingerprint_cell(answer.digest) for answer in run.answers.in_force()}
    for_the_script = {
        # The browser keeps labels under this, so no other run, review or group's name shares them.
        "key": files.fingerprint([run.record.identity, str(folder), str(table.resolve()), sample, group_label]),
        "file": filled_name(table),
        "classes": run.record.class_names,
        "pictures": _row_pictures(rows, images, thumbnails),
        "examples": _class_examples(run, rows, thumbnails),
        "rows": rows,
        "answered": [row["fingerprint"] for row in rows if row["fingerprint"] in answered],
        "columns": list(rows[0]),
        "cells": [_cells_to_save(row) for row in rows],
    }
    write_page(
        page_of(table),
        Path(__file__).with_name("review.html"),
        review=for_the_script,
        title=f"{folder.name}: {_subject(rows[0])}",
        review_id=_review_id(rows, run.path),
        group=group_label,
    )


def _review_id(rows: Rows, run: Path) -> str:
    return files.fingerprint([str(run.resolve()), list(rows)])


def _subject(row: Mapping[str, Any]) -> str:
    if row["sample"] == GROUP:
        return f"group {row['group']} as {row['label']}"
    return "a random audit" if row["sample"] == RANDOM else "the most useful images"


def _row_pictures(rows: Rows, images: Sequence[Picture], thumbnails: Mapping[str, str]) -> list[str | None]:
    """Give a data URI for each row. Where the file is gone, it is the report's thumbnail, if there is one."""
    uris = pictures(images, _IMAGE_SIDE)
    if missing := len(rows) - sum(map(bool, uris)):
        log.warning(
            "%d of the images are not at hand, so the page may only name them. Give their folder with `root=`.", missing
        )
    return [uri or thumbnails.get(row["path"]) for row, uri in itertools.zip_longest(rows, uris)]


def _class_examples(run: StoredRun, rows: Rows, thumbnails: Mapping[str, str]) -> list[tuple[str, list[str]]]:
    """Give classes with the data URIs of their examples. If there are too many, the likely ones have theirs."""
    examples = run.examples()
    closest = [row["closest"] for row in rows]
    runners_up = [row["runner_up"] for row in rows]
    likely_first = dict.fromkeys([*closest, *runners_up, *run.record.class_names])
    names = [name for name in likely_first if name in examples][:_MOST_CLASSES_WITH_EXAMPLES]

    every_example = [picture for name in names for picture in examples[name]]
    uri_of = dict(zip(every_example, pictures(every_example, _EXAMPLE_SIDE), strict=True))
    shown = []
    for name in names:
        uris = [uri_of[picture] or thumbnails.get(source_key(picture)) for picture in examples[name]]
        shown.append((name, [uri for uri in uris if uri]))
    return shown


def _cells_to_save(row: Mapping[str, Any]) -> list[Any]:
    """Give the row's cells as a CSV file has them, so that no spreadsheet takes one for a formula."""
    return [guard(cell) if isinstance(cell, str) else cell for cell in row.values()]
