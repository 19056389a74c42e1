"""WebDataset's tars, in which each image lies beside the files of its sample."""

import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...files.archives import open_archive
from ..folders import class_folders
from ..label_choice import LabelChoice, Offer, UnsettledLabels, disagreement
from ..rows import LabelFile, Labelling, Row
from ..tree import Tree
from .label_columns import Table, labelling_of
from .label_studio_values import choices_in
from .records import as_cell

_LONGEST_NOTE = 1 << 20


def from_tar(file: LabelFile, choice: LabelChoice) -> Labelling:
    """One of several shards, which may also have class folders."""
    if samples := from_samples(file.pictures.tree, choice):
        return samples
    folders = class_folders(file.pictures.tree, choice)
    rows = [Row(0, path, [label] if label else []) for path, label in zip(folders.paths, folders.labels, strict=True)]
    return Labelling(rows, folders.origin.labels_from, folders.origin.chosen)


def from_samples(tree: Tree, choice: LabelChoice) -> Labelling | None:
    """The label is in a sample's .cls file, or in its .json. None for a tar whose labels are in neither."""
    archive = open_archive(tree.root)
    are_images = set(map("/".join, tree.images))
    images = [name for name in archive.sizes if name in are_images]
    notes = {name.lower(): name for name in map("/".join, tree.others) if archive.sizes[name] < _LONGEST_NOTE}
    stems = {posixpath.splitext(image)[0] for image in images}
    read = []

    def note(image: str, *kinds: str) -> str:
        """A sample's key ends at the first dot. Beside a.jpg, a.mask.png is no picture of the class."""
        stem = posixpath.splitext(image)[0]
        key = re.sub(r"\.[^/]*$", "", image)
        for start in [stem] if key in stems else [stem, key]:
            for kind in kinds:
                if name := notes.get(f"{start}{kind}".lower()):
                    read.append(tree.root / name)
                    return archive.read(name).decode(errors="replace").strip()
        return ""

    classes = [note(image, ".cls", ".class", ".label") for image in images]
    records = [_record(note(image, ".json")) for image in images] if choice.column or not any(classes) else []
    header = list(dict.fromkeys(key for record in records for key in record))
    cells = [[as_cell(record.get(key)) for key in header] for record in records]
    rows = {line: [image, *own] for line, (image, own) in enumerate(zip(images, cells, strict=False), 1)}
    table = Table(tree.root, ["", *("label" if key == "cls" else key for key in header)], rows, 0, lists=True)
    if choice.column and table.find(choice.column):
        return replace(labelling_of(table, choice), also_read=read)
    is_labelmes = "shapes" in header
    if not (any(classes) or header) or is_labelmes or (choice.level and any("/" in image for image in images)):
        return None
    if any(classes):
        samples = enumerate(zip(images, classes, strict=True), 1)
        named = [Row(line, image, choices_in(cell)) for line, (image, cell) in samples]
        return Labelling(named, "the .cls files", numbers="named", also_read=read)
    labelling = _unless_in_folders(table, tree, choice)
    return labelling and replace(labelling, also_read=read)


def _record(text: str) -> Mapping[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(text), dict):
            return record
    return {}


def _unless_in_folders(table: Table, tree: Tree, choice: LabelChoice) -> Labelling | None:
    """JSON files also lie beside the images of class folders, and then need not be about their classes."""
    folders = class_folders(tree, choice.quietly)
    if len(set(folders.labels) - {""}) < 2:
        labelling = labelling_of(table, choice)
        return labelling if any(row.labels for row in labelling.rows) else None
    labelling = labelling_of(table, choice.quietly)
    label_of = {row.path: row.labels[0] for row in labelling.rows if len(row.labels) == 1}
    labels = [label_of.get(path, "") for path in folders.paths]
    if choice.wanted and len(set(labels) - {""}) > 1 and disagreement(labels, folders.labels):
        offers = [Offer(LabelChoice(level=folders.origin.level), folders.labels)]
        offers.append(Offer(LabelChoice(column=labelling.column), labels, "the .json files"))
        raise UnsettledLabels(table.origin, choice, offers)
    return None
