"""WebDataset's tars, in which each image lies beside the other files of its sample."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...files.archives import open_archive
from ..label_choice import LabelChoice, Offer, UnsettledLabels, disagreement
from ..label_file import LabelFile, Labelling, Row
from ..subfolders import class_folders
from ..tree import Tree
from .label_studio_values import choices_in
from .records import header_and_cells
from .table_rows import labelling_of
from .tables import Table

_CLASS_SUFFIXES = (".cls", ".class", ".label")
_MOST_LABEL_BYTES = 1 << 20  # A larger file holds something other than one sample's label, and is not read.


def recognises(file: LabelFile) -> bool:
    """Any tar can be a shard."""
    return True


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    """The labels of one shard, which are in its samples or else in its folders."""
    tree = file.finder.tree
    if labelling := read_samples(tree, choice):
        return labelling
    folders = class_folders(tree, choice)
    rows = [Row(0, path, [label] if label else []) for path, label in zip(folders.paths, folders.labels, strict=True)]
    return Labelling(rows, folders.origin.labels_from, folders.origin.chosen)


def read_samples(tree: Tree, choice: LabelChoice) -> Labelling | None:
    """The labels in the samples' .cls files, or in their .json files. None for a tar whose labels are in neither."""
    samples = _Samples(tree)
    classes = [samples.text_beside(image, _CLASS_SUFFIXES) for image in samples.images]
    records = []
    if choice.column or not any(classes):
        records = [_record(samples.text_beside(image, [".json"])) for image in samples.images]
    table = _table(tree.root, samples.images, records)

    if choice.column and table.find(choice.column):
        return replace(labelling_of(table, choice), also_read=samples.files_read)

    is_from_labelme = "shapes" in table.header
    asks_for_folders = bool(choice.level) and any("/" in image for image in samples.images)
    if is_from_labelme or asks_for_folders:
        return None

    if any(classes):
        pairs = zip(samples.images, classes, strict=True)
        rows = [Row(line, image, choices_in(text)) for line, (image, text) in enumerate(pairs, 1)]
        return Labelling(rows, "the .cls files", numbers="named", also_read=samples.files_read)
    if any(records) and (labelling := _unless_in_folders(table, tree, choice)):
        return replace(labelling, also_read=samples.files_read)
    return None


class _Samples:
    """The `images` of a tar in its own order, and the small files beside them."""

    def __init__(self, tree: Tree) -> None:
        self._root = tree.root
        self._archive = open_archive(tree.root)
        sizes = self._archive.sizes

        images = {"/".join(parts) for parts in tree.images}
        self.images = [name for name in sizes if name in images]
        self._stems = {posixpath.splitext(image)[0] for image in self.images}

        others = ("/".join(parts) for parts in tree.others)
        self._by_lower_name = {name.lower(): name for name in others if sizes[name] < _MOST_LABEL_BYTES}
        self.files_read: list[Path] = []

    def text_beside(self, image: str, suffixes: Sequence[str]) -> str:
        """The text of the file in an image's sample that has one of the suffixes, or "" if there is none."""
        stem = posixpath.splitext(image)[0]
        key = re.sub(r"\.[^/]*$", "", image)  # A sample's key ends at the first dot.
        # Beside a.jpg, a.mask.png is no picture of the class.
        starts = [stem] if key in self._stems else [stem, key]
        for start in starts:
            for suffix in suffixes:
                if name := self._by_lower_name.get(f"{start}{suffix}".lower()):
                    self.files_read.append(self._root / name)
                    return self._archive.read(name).decode(errors="replace").strip()
        return ""


def _record(text: str) -> Mapping[str, Any]:
    with suppress(ValueError, RecursionError):
        record = json.loads(text)
        if isinstance(record, dict):
            return record
    return {}


def _table(origin: Path, images: Sequence[str], records: Sequence[Mapping[str, Any]]) -> Table:
    """A row for each image and its record. It has no rows if the records were not read."""
    keys, cells = header_and_cells(records)
    header = ["label" if key == "cls" else key for key in keys]
    rows = {}
    for line, (image, own_cells) in enumerate(zip(images, cells, strict=False), 1):
        rows[line] = [image, *own_cells]
    return Table(origin, ["", *header], rows, image_column=0, holds_json=True)


def _unless_in_folders(table: Table, tree: Tree, choice: LabelChoice) -> Labelling | None:
    """The table's labels, or None if it has none or the images are in class folders.

    JSON files also lie beside the images of class folders, and then need not be about their classes.
    """
    folders = class_folders(tree, choice.without_labels)
    if not _has_several_classes(folders.labels):
        labelling = labelling_of(table, choice)
        return labelling if any(row.labels for row in labelling.rows) else None

    labelling = labelling_of(table, choice.without_labels)
    label_of = {row.path: row.labels[0] for row in labelling.rows if len(row.labels) == 1}
    labels = [label_of.get(path, "") for path in folders.paths]
    if choice.wanted and _has_several_classes(labels) and disagreement(labels, folders.labels) > 0:
        by_folders = Offer(LabelChoice(level=folders.origin.level), folders.labels)
        by_records = Offer(LabelChoice(column=labelling.column), labels, "the .json files")
        raise UnsettledLabels(table.origin, choice, [by_folders, by_records])
    return None


def _has_several_classes(labels: Sequence[str]) -> bool:
    return len(set(labels) - {""}) > 1
