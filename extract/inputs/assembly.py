"""Turns the rows of any format into an `ImageSet`: finds the files, keeps one label for each, and fits the boxes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import InputError, counted, log, some
from ..files.archives import located
from ..images import ImageSet, Origin
from .boxes import BoxFitter, Region
from .class_names import Entry, class_names, taxonomy_names
from .image_finder import ImageFinder, is_address
from .kinds import IMAGE_SUFFIXES
from .label_choice import LabelChoice
from .label_file import Labelling, Row
from .listed_paths import under_root

_SAMPLE_ROWS = 50  # So many tell what kind of names a list has. Each may cost a look at the disk.
_UNTIDY = re.compile(r"\\|//|\./|/$")


def assemble(labelling: Labelling, root: Path, origin: Path, choice: LabelChoice) -> ImageSet:
    """The images of rows whose paths start at `root`. A box's path ends with its place in its file.

    `origin` is what the user named, and messages start with it.
    """
    entries = one_label_each(labelling, origin, choice)
    if labelling.has_boxes:
        entries = _with_fitted_boxes(entries, root, origin)
    classes = class_names(entries, labelling.numbers, origin, choice)

    source = labelling.source
    if any(name != number for name, number in classes.numbers.items()):
        source += ", named after their folders"
    listed = Origin(origin, root, located(origin), numbers=classes.numbers, labels_from=source, chosen=labelling.chosen)
    return ImageSet.of(listed, list(classes.by_path), list(classes.by_path.values()))


def assemble_export(labelling: Labelling, finder: ImageFinder, origin: Path, choice: LabelChoice) -> ImageSet:
    """The images of a tool's export. A tool names them in its own way, so they are looked for first."""
    labelling = with_found_paths(labelling, finder, origin)
    if labelling.has_boxes:
        with_a_box = {row.path for row in labelling.rows if row.region}
        without = list(dict.fromkeys(row.path for row in labelling.rows if row.path not in with_a_box))
        if without:
            log.warning("%s: left out %s without a box: %s.", origin, counted(len(without), "image"), some(without, 20))
    return assemble(labelling, finder.root, origin, choice)


def assemble_list(labelling: Labelling, finder: ImageFinder, origin: Path, choice: LabelChoice) -> ImageSet:
    """The images of a list or a table. Its paths start at the root, unless it turns out to be an export."""
    root = finder.root
    names = [row.path for row in labelling.rows[:_SAMPLE_ROWS]]
    are_ids = not any(name.lower().endswith(IMAGE_SUFFIXES) or os.path.isfile(root / name) for name in names)
    are_bare_ids = are_ids and not any("/" in name for name in names)
    if root.is_file() or is_address(names[0]) or labelling.has_boxes or are_bare_ids:
        return assemble_export(labelling, finder, origin, choice)

    tidy = _with_paths(labelling, (_tidied(row.path) for row in labelling.rows))
    images = assemble(tidy, root, origin, choice)
    try:
        paths, dropped = under_root(images.paths, root, origin)
    except InputError:
        have_folders = any("/" in name or "\\" in name for name in names)
        if have_folders and not are_ids:
            raise
        return assemble_export(labelling, finder, origin, choice)  # Bare names may be in any subfolder.
    return ImageSet.of(replace(images.origin, dropped=dropped), paths, images.labels)


def with_found_paths(labelling: Labelling, finder: ImageFinder, origin: Path) -> Labelling:
    """The same rows, with the path at which each image was found."""
    names = [row.path for row in labelling.rows]
    return _with_paths(labelling, finder.find(names, origin))


def _with_paths(labelling: Labelling, paths: Iterable[str]) -> Labelling:
    pairs = zip(labelling.rows, paths, strict=True)
    rows = [row if path == row.path else row._replace(path=path) for row, path in pairs]
    return replace(labelling, rows=rows)


def _tidied(path: str) -> str:
    if not _UNTIDY.search(path):  # Most are tidy, and PurePosixPath is slow.
        return path
    return PurePosixPath(path.replace("\\", "/")).as_posix()


def one_label_each(labelling: Labelling, origin: Path, choice: LabelChoice) -> list[Entry]:
    """An entry for each image, or for each box if there are any. It has a label if the rows give it exactly one."""
    rows = _usable_rows(labelling, origin)
    if not labelling.one_row_each:
        rows = _merged(rows)
    name_of = taxonomy_names({label for row in rows for label in row.labels})

    entries = []
    with_none = []
    with_several = []
    for row in rows:
        label = ""
        if len(row.labels) == 1:
            label = name_of[row.labels[0]]
        elif row.labels:
            names = ", ".join(name_of[each] for each in row.labels)
            with_several.append(f"{row.path} ({names})")
        else:
            with_none.append(row.path)
        entries.append(Entry(row.line, row.path, label, row.region))

    nouns = ("box", "boxes") if labelling.has_boxes else ("image", "images")
    if choice.wanted and 0 < len(with_none) < len(rows):
        log.warning("%s gives %s no label: %s.", origin, counted(len(with_none), *nouns), some(with_none, 20))
    if choice.wanted and with_several:
        log.warning(
            "%s gives %s several labels, of which none is used: %s. unida takes one class for each, so keep one label.",
            origin,
            counted(len(with_several), *nouns),
            some(with_several, 20),
        )
    return entries


def _usable_rows(labelling: Labelling, origin: Path) -> list[Row]:
    """The rows of the boxes if there are any, or else of the images. Shapes that cannot be used get a warning."""
    rows = []
    paths_by_reason = defaultdict[str, list[str]](list)
    for row in labelling.rows:
        if row.left_out:
            paths_by_reason[row.left_out].append(row.path)
        elif row.region and row.region.is_empty:
            paths_by_reason["of no size"].append(row.path)
        elif row.region or not labelling.has_boxes:
            rows.append(row)

    for reason, paths in paths_by_reason.items():
        files = some(list(dict.fromkeys(paths)))
        log.warning("%s: left out %s %s, in %s.", origin, counted(len(paths), "box", "boxes"), reason, files)
    if not rows:
        raise InputError(f"{origin} has no image and no box that can be used. Export it again.")
    return rows


def _merged(rows: Sequence[Row]) -> list[Row]:
    """One row for each image or box, with the distinct labels of all its rows."""
    merged: dict[tuple[str, Region | None], Row] = {}
    for row in rows:
        key = (row.path, row.region)
        earlier = merged.get(key, row)
        labels = dict.fromkeys(label.strip() for label in (*earlier.labels, *row.labels))
        merged[key] = earlier._replace(labels=list(labels))
    return list(merged.values())


def _with_fitted_boxes(entries: Sequence[Entry], root: Path, origin: Path) -> list[Entry]:
    fitter = BoxFitter(root)
    fitted = []
    for entry in entries:
        if entry.region and (box := fitter.fit(entry.region, entry.path)):
            fitted.append(entry._replace(path=box.within(entry.path)))

    if scaled := list(fitter.scaled):
        count = counted(len(scaled), "file")
        log.info("%s: the boxes are scaled to fit %s of another size: %s.", origin, count, some(scaled, 3))
    if turned := list(fitter.turned):
        problem = (
            f"{origin} gives the width and the height of {counted(len(turned), 'file')} the other way round, so their "
            f"boxes cannot be placed: {some(turned)}. Give the files as they were when the boxes were drawn."
        )
        most_are_lost = 2 * len(fitted) < len(entries)
        if most_are_lost:
            raise InputError(problem)
        log.warning("%s", problem)
    return fitted
