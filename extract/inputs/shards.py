"""Data sets that keep their images and labels together in shards: WebDataset's tars, and Hugging Face's Parquet."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, log, some
from ..files.archives import Parquet, located, open_archive
from ..images import ImageSet
from .annotations import as_cell
from .folders import IMAGE_SUFFIXES, PART_OF_A_SET, list_folder
from .label_choice import LabelChoice, Offer, UnsettledLabels, disagreement
from .label_columns import Table, choices_in, labelling_of
from .list_files import listing_of
from .list_labels import Entry, Labelling, Mark, one_label_each

_MOST_SHARDS = 100_000
_LONGEST_NOTE = 1 << 20


def shards_named(pattern: Path) -> list[Path]:
    """The files that WebDataset's `shard-{000..012}.tar` stands for, or none if that is no such pattern."""
    if not (match := re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", pattern.name)):
        return []
    if len(numbers := range(int(match[2]), int(match[3]) + 1)) > _MOST_SHARDS:
        raise InputError(f"{pattern} names more than {_MOST_SHARDS:,} shards. Check the numbers.")
    return [pattern.with_name(f"{match[1]}{number:0{len(match[2])}}{match[4]}") for number in numbers]


def list_shards(root: Path, names: Sequence[str], origin: Path, choice: LabelChoice) -> ImageSet:
    """`names` are those of the shards under `root`. A lone shard is its own root, and has the name ""."""
    words = {word.lower() for name in names for word in re.split(r"[/.\d_-]+", name)}
    if len(parts := sorted(filter(PART_OF_A_SET.fullmatch, words))) > 1:
        log.warning("%s: %s are read as parts of one set. Give the files of one to use it alone.", origin, some(parts))
    shards = {name: _labelling(root / name, choice) for name in names}
    entries = [e._replace(path=f"{name}/{e.path}".lstrip("/")) for name in names for e in shards[name].entries]
    if not entries:
        raise InputError(f"{origin} holds no images. Give a folder of JPEG, PNG, HEIC or other images.")
    fullest = max(shards.values(), key=lambda shard: sum(bool(entry.label) for entry in shard.entries))
    # A shard is no class folder, so numbers are never named after it.
    in_folders = all("/" in entry.path for shard in shards.values() for entry in shard.entries)
    labelling = replace(fullest, entries=entries, numbers=fullest.numbers if in_folders else "kept")
    return listing_of(labelling, located(root), origin, choice)


def _labelling(shard: Path, choice: LabelChoice) -> Labelling:
    archive = open_archive(shard)
    if isinstance(archive, Parquet):
        return _from_parquet(archive, shard, choice)
    if samples := from_webdataset(shard, choice):
        return samples
    folders = list_folder(shard, None, choice)
    entries = [Entry(0, path, label) for path, label in zip(folders.paths, folders.labels, strict=True)]
    return Labelling(entries, folders.origin.labels_from, folders.origin.chosen)


def from_webdataset(shard: Path, choice: LabelChoice) -> Labelling | None:
    """The label is in a sample's .cls file, or in its .json. None for a tar whose labels are in neither."""
    archive = open_archive(shard)
    names = [name for name in archive.sizes if not any(p.startswith((".", "__MACOSX")) for p in name.split("/"))]
    images = [name for name in names if posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES]
    notes = {name.lower(): name for name in names if archive.sizes[name] < _LONGEST_NOTE}
    stems = {posixpath.splitext(image)[0] for image in images}

    def note(image: str, *kinds: str) -> str:
        """A sample's key ends at the first dot. Beside a.jpg, a.mask.png is no picture of the class."""
        stem, key = posixpath.splitext(image)[0], re.sub(r"\.[^/]*$", "", image)
        wanted = (f"{start}{kind}".lower() for start in [stem, *[key] * (key not in stems)] for kind in kinds)
        return next(
            (archive.read(notes[name]).decode(errors="replace").strip() for name in wanted if name in notes), ""
        )

    classes = [note(image, ".cls", ".class", ".label") for image in images]
    records = [_record(note(image, ".json")) for image in images] if choice.column or not any(classes) else []
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [
        [image, *(as_cell(record.get(key)) for key in header)] for image, record in zip(images, records, strict=False)
    ]
    table = Table(
        shard, ["", *("label" if key == "cls" else key for key in header)], dict(enumerate(rows, 1)), 0, lists=True
    )
    if choice.column and table.find(choice.column):
        return labelling_of(table, choice)
    if not (any(classes) or header) or (choice.level and any("/" in image for image in images)):
        return None
    if any(classes):
        marks = [
            Mark(line, image, choices_in(cell))
            for line, (image, cell) in enumerate(zip(images, classes, strict=True), 1)
        ]
        return Labelling(one_label_each(marks, shard, choice), "the .cls files", numbers="named")
    return _unless_in_folders(table, choice)


def _record(text: str) -> Mapping[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(text), dict):
            return record
    return {}


def _unless_in_folders(table: Table, choice: LabelChoice) -> Labelling | None:
    """JSON files also lie beside the images of class folders, and then need not be about their classes."""
    folders = list_folder(table.origin, None, choice.quietly)
    if len(set(folders.labels) - {""}) < 2:
        labelling = labelling_of(table, choice)
        return labelling if any(entry.label for entry in labelling.entries) else None
    labelling = labelling_of(table, choice.quietly)
    label_of = {entry.path: entry.label for entry in labelling.entries}
    labels = [label_of.get(path, "") for path in folders.paths]
    if choice.wanted and len(set(labels) - {""}) > 1 and disagreement(labels, folders.labels):
        offers = [Offer(LabelChoice(level=folders.origin.level), folders.labels)]
        offers.append(Offer(LabelChoice(column=labelling.column), labels, "the .json files"))
        raise UnsettledLabels(table.origin, choice, offers)
    return None


def _from_parquet(file: Parquet, origin: Path, choice: LabelChoice) -> Labelling:
    """A ClassLabel column holds numbers, with -1 for none. Their names are in the file's metadata."""
    if not file.sizes:
        return Labelling([], "")
    schema, features = file.file.schema_arrow, dict[str, Any]()
    with suppress(ValueError, KeyError, TypeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    plain = re.compile(r"(list<\w+: )?(u?int\d+|bool|(large_)?string)>?|double|float|dictionary<.*")
    columns = {}
    for name in (field.name for field in schema if plain.fullmatch(str(field.type))):
        names = _class_names(features.get(name))
        columns[name] = [as_cell(_named(cell, names)) for cell in file.file.read([name]).column(0).to_pylist()]
    rows = dict(enumerate(map(list, zip(file.sizes, *columns.values(), strict=True)), 1))
    table = Table(origin, ["", *columns], rows, 0, lists=True)
    declared = [name for name in columns if _class_names(features.get(name))]
    if len(declared) == 1 and not table.find(choice.column or "label") and not table.find("labels"):
        return replace(labelling_of(table, replace(choice, column=declared[0])), chosen=False)
    return replace(labelling_of(table, choice), numbers="kept")


def _class_names(feature: Any) -> Sequence[str]:
    with suppress(KeyError, TypeError, AttributeError):
        return feature.get("feature", feature)["names"]
    return ()


def _named(cell: Any, names: Sequence[str]) -> Any:
    if isinstance(cell, list):
        return [_named(one, names) for one in cell]
    if type(cell) is not int:
        return cell
    return None if cell == -1 else names[cell] if 0 <= cell < len(names) else cell
