"""The one way from any format's rows to a set of images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import InputError, counted, log, some
from ..files.archives import located
from ..images import ImageSet, Origin
from .boxes import Fitting, Region
from .class_names import Entry, class_names, leaves
from .finding import Pictures, is_address
from .kinds import IMAGE_SUFFIXES
from .label_choice import LabelChoice
from .listed_paths import under_root
from .rows import Labelling, Row

_SAMPLE = 50  # Rows.
_UNTIDY = re.compile(r"\\|//|\./|/$")


def with_files(labelling: Labelling, pictures: Pictures, origin: Path) -> Labelling:
    """With the path at which each image was found."""
    return _with_paths(labelling, pictures.find([row.path for row in labelling.rows], origin))


def _with_paths(labelling: Labelling, paths: Iterable[str]) -> Labelling:
    pairs = zip(labelling.rows, paths, strict=True)
    return replace(labelling, rows=[row if path == row.path else row._replace(path=path) for row, path in pairs])


def listing_of(labelling: Labelling, root: Path, origin: Path, choice: LabelChoice) -> ImageSet:
    """Of rows whose paths start at `root`. A box's path ends with its place in its file."""
    entries = one_label_each(labelling, origin, choice)
    if labelling.has_boxes:
        entries = _with_boxes(entries, root, origin)
    labels, numbers = class_names(entries, labelling.numbers, origin, choice)
    named = any(name != number for name, number in numbers.items())
    source = f"{labelling.source}, named after their folders" if named else labelling.source
    listed = Origin(origin, root, located(origin), numbers=numbers, labels_from=source, chosen=labelling.chosen)
    return ImageSet.of(listed, list(labels), list(labels.values()))


def listing_of_an_export(labelling: Labelling, pictures: Pictures, origin: Path, choice: LabelChoice) -> ImageSet:
    """A tool names its images in its own way, so they are looked for."""
    labelling = with_files(labelling, pictures, origin)
    if labelling.has_boxes:
        boxed = {row.path for row in labelling.rows if row.region}
        if bare := list(dict.fromkeys(row.path for row in labelling.rows if row.path not in boxed)):
            log.warning("%s: left out %s without a box: %s.", origin, counted(len(bare), "image"), some(bare, 20))
    return listing_of(labelling, pictures.root, origin, choice)


def listing_of_a_list(labelling: Labelling, pictures: Pictures, origin: Path, choice: LabelChoice) -> ImageSet:
    """Its paths start at the root, unless it is an export in the form of a table."""
    root = pictures.root
    names = [row.path for row in labelling.rows[:_SAMPLE]]
    are_ids = not any(name.lower().endswith(IMAGE_SUFFIXES) or os.path.isfile(root / name) for name in names)
    have_folders = any("/" in name for name in names)
    if root.is_file() or is_address(names[0]) or labelling.has_boxes or (are_ids and not have_folders):
        return listing_of_an_export(labelling, pictures, origin, choice)
    tidy = _with_paths(labelling, (_tidied(row.path) for row in labelling.rows))
    images = listing_of(tidy, root, origin, choice)
    try:
        paths, dropped = under_root(images.paths, root, origin)
    except InputError:
        if not are_ids and any(re.search(r"[/\\]", name) for name in names):  # Bare names may be in any subfolder.
            raise
        return listing_of_an_export(labelling, pictures, origin, choice)
    return ImageSet.of(replace(images.origin, dropped=dropped), paths, images.labels)


def _tidied(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).as_posix() if _UNTIDY.search(path) else path


def one_label_each(labelling: Labelling, origin: Path, choice: LabelChoice) -> list[Entry]:
    """Unless all that the rows say of an image is one label, it gets none.

    Where there are boxes, each of them is an image, and the whole pictures are none.
    """
    rows = _usable(labelling, origin)
    if not labelling.one_row_each:
        rows = _merged(rows)
    nouns = ("box", "boxes") if labelling.has_boxes else ("image", "images")
    none = [row.path for row in rows if not row.labels]
    if choice.wanted and 0 < len(none) < len(rows):
        log.warning("%s gives %s no label: %s.", origin, counted(len(none), *nouns), some(none, 20))
    name_of = leaves({label for row in rows for label in row.labels})
    several = [f"{row.path} ({', '.join(map(name_of.__getitem__, row.labels))})" for row in rows if len(row.labels) > 1]
    if choice.wanted and several:
        log.warning(
            "%s gives %s several labels, of which none is used: %s. unida takes one class for each, so keep one label.",
            *(origin, counted(len(several), *nouns), some(several, 20)),
        )
    return [
        Entry(row.line, row.path, name_of[row.labels[0]] if len(row.labels) == 1 else "", row.region) for row in rows
    ]


def _usable(labelling: Labelling, origin: Path) -> list[Row]:
    """The other shapes are counted and named."""
    rows = []
    left_out = defaultdict[str, list[str]](list)
    for row in labelling.rows:
        if reason := row.left_out or ("of no size" if row.region and row.region.is_empty else ""):
            left_out[reason].append(row.path)
        elif row.region or not labelling.has_boxes:
            rows.append(row)
    for reason, paths in left_out.items():
        where = some(list(dict.fromkeys(paths)))
        log.warning("%s: left out %s %s, in %s.", origin, counted(len(paths), "box", "boxes"), reason, where)
    if not rows:
        raise InputError(f"{origin} has no image and no box that can be used. Export it again.")
    return rows


def _merged(rows: Sequence[Row]) -> list[Row]:
    merged: dict[tuple[str, Region | None], Row] = {}
    for row in rows:
        first = merged.get((row.path, row.region), row)
        labels = dict.fromkeys(label.strip() for label in (*first.labels, *row.labels))
        merged[row.path, row.region] = first._replace(labels=list(labels))
    return list(merged.values())


def _with_boxes(entries: Sequence[Entry], root: Path, origin: Path) -> list[Entry]:
    fitting = Fitting(root)
    fitted = []
    for entry in entries:
        if entry.region and (box := fitting.box(entry.region, entry.path)):
            fitted.append(entry._replace(path=box.within(entry.path)))
    if scaled := list(fitting.scaled):
        count = counted(len(scaled), "file")
        log.info("%s: the boxes are scaled to fit %s of another size: %s.", origin, count, some(scaled, 3))
    if turned := list(fitting.crosswise):
        problem = (
            f"{origin} gives the width and the height of {counted(len(turned), 'file')} the other way round, so their "
            f"boxes cannot be placed: {some(turned)}. Give the files as they were when the boxes were drawn."
        )
        if 2 * len(fitted) < len(entries):
            raise InputError(problem)
        log.warning("%s", problem)
    return fitted
