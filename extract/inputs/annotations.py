"""What a JSON or XML export says of each image: Label Studio's, CVAT's, FiftyOne's, COCO's, or plain records."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..errors import InputError, counted, log, some
from ..files.file_kinds import Box
from ..files.tables import column_key, read_text
from . import label_studio
from .array_files import as_name
from .finding import is_address
from .list_files import MAX_LIST_BYTES, PATH_COLUMNS
from .list_labels import Marked, choices_in, label_column, labels_in

SUFFIXES = (".json", ".jsonl", ".xml")
_KINDS = "an export of Label Studio, CVAT for images, FiftyOne's classification or COCO, or a list of records"


def read_json(file: Path) -> Any:
    text = read_text(file, MAX_LIST_BYTES)
    try:
        if file.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is cut off, or is not JSON ({error}). Export it again.") from None


def read_annotations(file: Path) -> list[Marked]:
    """A box is an image of its own, and is named as `Box.within` names it."""
    try:
        marked = _from_cvat(file) if file.suffix.lower() == ".xml" else _from_json(read_json(file), file)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"{file} is not laid out as {_KINDS} ({error!r}). Export it again as one.") from None
    if not marked:
        raise InputError(f"{file} names no images. Give {_KINDS}.")
    return marked


def _from_json(saved: Any, file: Path) -> list[Marked]:
    if isinstance(saved, list) and saved:
        return label_studio.marked_in(saved, file) if label_studio.are_tasks(saved) else from_records(saved, file)
    if isinstance(saved, dict) and "images" in saved:
        return _from_coco(saved, file)
    return _from_fiftyone(saved) if isinstance(saved, dict) and "labels" in saved else []


def as_cell(value: Any) -> str:
    return json.dumps(value) if isinstance(value, list | dict) else as_name(value)


def from_records(records: Sequence[Mapping[str, Any]], file: Path) -> list[Marked]:
    """Hugging Face's metadata, or Label Studio's JSON-MIN, whose records lack the keys that have no value."""
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [[as_cell(record.get(key)) for key in header] for record in records]
    keys = list(map(column_key, header))
    addresses = [at for at, cell in enumerate(rows[0]) if is_address(cell)]
    images = next(iter(addresses + [keys.index(name) for name in PATH_COLUMNS if name in keys]), None)
    if images is None:
        raise InputError(f"{file} has the keys {some(header, 12)}. Rename the one with the images to `file_name`.")
    named, exported = label_column(header), bool(addresses) or "annotationid" in keys
    labels = labels_in(header, rows, images, file, exported)
    labels = labels or [[] if named is None else choices_in(row[named]) for row in rows]
    return [(line, row[images], marks) for line, (row, marks) in enumerate(zip(rows, labels, strict=True), 1)]


def _from_cvat(file: Path) -> list[Marked]:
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
        (number, image.attrib["name"], [tag.attrib["label"] for tag in image.findall("tag")])
        for number, image in enumerate(images, 1)
    ]


def _from_fiftyone(saved: Mapping[str, Any]) -> list[Marked]:
    def names(value: Any) -> list[str]:
        if isinstance(value, list):
            return [name for one in value for name in names(one)]
        if isinstance(value, dict):
            return names(value["label"])
        return [] if value is None else [str(saved["classes"][value] if numbered and type(value) is int else value)]

    numbered = bool(saved.get("classes"))
    return [(number, image, names(value)) for number, (image, value) in enumerate(saved["labels"].items(), 1)]


def _from_coco(saved: Mapping[str, Any], file: Path) -> list[Marked]:
    names = {category["id"]: str(of_one) for category in saved.get("categories", []) if (of_one := category["name"])}
    images = {image["id"]: str(image["file_name"]) for image in saved["images"]}
    labels, boxes, left_out = defaultdict[Any, list[str]](list), defaultdict(list), []
    for number, note in enumerate(saved.get("annotations", []), 1):
        label = [names[note["category_id"]]] if note.get("category_id") in names else []
        left, top, width, height = map(float, note.get("bbox") or (0, 0, 0, 0))
        if (
            note["image_id"] not in images
            or note.get("iscrowd")
            or (any((left, top, width, height)) and min(width, height) <= 0)
        ):
            left_out.append(str(note.get("id", number)))
        elif width:
            x, y = max(0, math.floor(left)), max(0, math.floor(top))
            size = max(0, math.ceil(left + width) - x), max(0, math.ceil(top + height) - y)
            box = Box(re.sub(r"[&/#\\]", "_", str(note.get("id", number))), x, y, *size)
            boxes[note["image_id"]].append((number, box.within(images[note["image_id"]]), label))
        else:
            labels[note["image_id"]] += label
    if left_out:
        count = counted(len(left_out), "annotation")
        log.warning("%s: left out %s of a crowd, of no size or of no image: %s.", file, count, some(left_out, 20))
    if not boxes:
        return [(number, name, labels[image]) for number, (image, name) in enumerate(images.items(), 1)]
    if empty := [name for image, name in images.items() if image not in boxes]:
        log.warning("%s: left out %s without a box: %s.", file, counted(len(empty), "image"), some(empty, 20))
    return [box for of_one in boxes.values() for box in of_one]
