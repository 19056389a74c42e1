"""What a JSON or XML export says of each image: Label Studio's, CVAT's, FiftyOne's, COCO's, or plain records."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..errors import InputError, counted, log, some
from ..files.tables import column_key, read_text
from . import camera_traps, label_studio
from .array_files import as_name
from .boxes import Region
from .finding import is_address
from .label_choice import LabelChoice
from .label_columns import Table, labelling_of
from .list_files import PATH_COLUMNS
from .list_labels import MAX_LIST_BYTES, Labelling, Mark, one_label_each

SUFFIXES = (".json", ".jsonl", ".xml")
_KINDS = "an export of Label Studio, CVAT for images, FiftyOne's classification, COCO or MegaDetector, or records"


def read_json(file: Path) -> Any:
    text = read_text(file, MAX_LIST_BYTES)
    try:
        if file.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is cut off, or is not JSON ({error}). Export it again.") from None


def read_annotations(file: Path, choice: LabelChoice) -> Labelling:
    try:
        if file.suffix.lower() == ".xml":
            labelling = Labelling(one_label_each(_from_cvat(file), file, choice), "the tags")
        else:
            labelling = _from_json(read_json(file), file, choice)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        lacking = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{file} is not laid out as {_KINDS} ({lacking}). Export it again as one.") from None
    if not labelling.entries:
        raise InputError(f"{file} names no images. Give {_KINDS}.")
    return labelling


def _from_json(saved: Any, file: Path, choice: LabelChoice) -> Labelling:
    if isinstance(saved, list) and saved:
        return (label_studio.labelling_of if label_studio.are_tasks(saved) else from_records)(saved, file, choice)
    if isinstance(saved, dict) and "images" in saved:
        if camera_traps.are_detections(saved):
            return camera_traps.from_megadetector(saved, file, choice)
        return Labelling(one_label_each(_from_coco(saved, file), file, choice), "the categories")
    marks = _from_fiftyone(saved) if isinstance(saved, dict) and "labels" in saved else []
    return Labelling(one_label_each(marks, file, choice), "its labels")


def as_cell(value: Any) -> str:
    return json.dumps(value) if isinstance(value, list | dict) else as_name(value)


def from_records(records: Sequence[Mapping[str, Any]], file: Path, choice: LabelChoice) -> Labelling:
    """Hugging Face's metadata, or Label Studio's JSON-MIN, whose records lack the keys that have no value."""
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [[as_cell(record.get(key)) for key in header] for record in records]
    keys = list(map(column_key, header))
    addresses = [at for at, cell in enumerate(rows[0]) if is_address(cell)]
    images = next(iter(addresses + [keys.index(name) for name in PATH_COLUMNS if name in keys]), None)
    if images is None:
        raise InputError(f"{file} has the keys {some(header, 12)}. Rename the one with the images to `file_name`.")
    table = Table(file, header, dict(enumerate(rows, 1)), images, exported=bool(addresses), lists=True)
    return labelling_of(table, choice)


def _from_cvat(file: Path) -> list[Mark]:
    text = read_text(file, MAX_LIST_BYTES)
    if "<!ENTITY" in text:
        raise InputError(f"{file} defines entities, which are not read. Export it again as 'CVAT for images'.")
    try:
        images = ElementTree.fromstring(text.lstrip()).findall("image")
    except ElementTree.ParseError as error:
        raise InputError(f"{file} is cut off, or is not XML ({error}). Export it as 'CVAT for images'.") from None
    if not any(image.findall("tag") for image in images) and any(len(image) for image in images):
        raise InputError(f"{file} has shapes, and no image tags. To classify its boxes, export it as COCO.")
    return [
        Mark(number, image.attrib["name"], [tag.attrib["label"] for tag in image.findall("tag")])
        for number, image in enumerate(images, 1)
    ]


def _from_fiftyone(saved: Mapping[str, Any]) -> list[Mark]:
    def names(value: Any) -> list[str]:
        if isinstance(value, list):
            return [name for one in value for name in names(one)]
        if isinstance(value, dict):
            return names(value["label"])
        return [] if value is None else [str(saved["classes"][value] if numbered and type(value) is int else value)]

    numbered = bool(saved.get("classes"))
    return [Mark(number, image, names(value)) for number, (image, value) in enumerate(saved["labels"].items(), 1)]


def _from_coco(saved: Mapping[str, Any], file: Path) -> list[Mark]:
    """A box is in the pixels of the `width` and `height` that the export gives its image."""
    names = {category["id"]: str(of_one) for category in saved.get("categories", []) if (of_one := category["name"])}
    images = {image["id"]: image for image in saved["images"]}
    whole = {key: Mark(number, str(image["file_name"]), []) for number, (key, image) in enumerate(images.items(), 1)}
    marks, left_out = {key: [mark] for key, mark in whole.items()}, []
    for number, note in enumerate(saved.get("annotations", []), 1):
        labels = [names[note["category_id"]]] if note.get("category_id") in names else []
        left, top, width, height = map(float, note.get("bbox") or (0, 0, 0, 0))
        has_no_size = any((left, top, width, height)) and min(width, height) <= 0
        if note["image_id"] not in images or note.get("iscrowd") or has_no_size:
            left_out.append(str(note.get("id", number)))
            continue
        image = images[note["image_id"]]
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        edges = left, top, left + width, top + height
        region = Region(str(note.get("id", number)), edges, size if min(size) > 0 else None) if width else None
        marks[note["image_id"]].append(whole[note["image_id"]]._replace(labels=labels, region=region))
    if left_out:
        count = counted(len(left_out), "annotation")
        log.warning("%s: left out %s of a crowd, of no size or of no image: %s.", file, count, some(left_out, 20))
    return [mark for of_one in marks.values() for mark in of_one]
