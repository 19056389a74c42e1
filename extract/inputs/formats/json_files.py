"""The JSON files of COCO, FiftyOne, CoOp and LabelMe."""

from collections.abc import Iterator
from typing import Any

from ..array_files import as_name
from ..boxes import Region, around, from_corner, size_of
from ..folders import warn_of_parts
from ..label_choice import LabelChoice
from ..rows import OTHER_SHAPE, LabelFile, Labelling, Row


def _has(file: LabelFile, key: str, kind: type) -> bool:
    return isinstance(file.json, dict) and isinstance(file.json.get(key), kind)


def is_cocos(file: LabelFile) -> bool:
    return _has(file, "images", list)


def from_coco(file: LabelFile, choice: LabelChoice) -> Labelling:
    """A box is in the pixels of the `width` and `height` that the export gives its image."""
    names = {category["id"]: str(category["name"]) for category in file.json.get("categories", []) if category["name"]}
    images = {image["id"]: image for image in file.json["images"]}
    rows = {key: [Row(number, str(image["file_name"]))] for number, (key, image) in enumerate(images.items(), 1)}
    strays = []
    for number, note in enumerate(file.json.get("annotations", []), 1):
        if note["image_id"] not in images:
            strays.append(Row(number, f"image {note['image_id']}", left_out="of an image that is not listed"))
            continue
        image = images[note["image_id"]]
        own = rows[note["image_id"]]
        row = own[0]._replace(labels=[names[note["category_id"]]] if note.get("category_id") in names else [])
        if note.get("iscrowd"):
            row = row._replace(left_out="of a crowd")
        elif any(note.get("bbox") or ()):
            size = size_of(image.get("width"), image.get("height"))
            row = row._replace(region=Region(str(note.get("id", number)), from_corner(*map(float, note["bbox"])), size))
        own.append(row)
    return Labelling([*(row for own in rows.values() for row in own), *strays], "the categories")


def is_fiftyones(file: LabelFile) -> bool:
    return _has(file, "labels", dict)


def from_fiftyone(file: LabelFile, choice: LabelChoice) -> Labelling:
    """A detection's box is in shares of its image's sides."""
    classes = list(map(as_name, file.json.get("classes") or ()))
    names = {str(number): name for number, name in enumerate(classes)}

    def rows_of(line: int, image: str, value: Any) -> Iterator[Row]:
        yield Row(line, image)
        for place, note in enumerate(value if isinstance(value, list) else [value], 1):
            note = note if isinstance(note, dict) else {"label": note}
            label = as_name(note.get("label"))
            if not (isinstance(note.get("label"), str) and label in classes):
                label = names.get(label, label)
            box = note.get("bounding_box")
            region = Region(str(place), from_corner(*map(float, box)), relative=True) if box else None
            yield Row(line, image, [label] if label else [], region)

    images = enumerate(file.json["labels"].items(), 1)
    return Labelling([row for line, (image, value) in images for row in rows_of(line, image, value)], "its labels")


def is_coops(file: LabelFile) -> bool:
    parts = [file.json[part] for part in ("train", "val", "test") if _has(file, part, list)]
    return any(isinstance(entry, list) for entries in parts for entry in entries[:1])


def from_coop(file: LabelFile, choice: LabelChoice) -> Labelling:
    """An entry is a path, a class's number and its name."""
    parts = {part: entries for part, entries in file.json.items() if entries and isinstance(entries, list)}
    warn_of_parts(file.path, parts, ". To use one alone, give a copy of the file without the others.")
    entries = (entry for entries in parts.values() for entry in entries)
    return Labelling([Row(line, str(entry[0]), [str(entry[-1])]) for line, entry in enumerate(entries, 1)], "its names")


def is_labelmes(file: LabelFile) -> bool:
    return _has(file, "shapes", list)


def from_labelme(file: LabelFile, choice: LabelChoice) -> Labelling:
    """Without shapes, the flags that are set label the whole image."""
    saved = file.json
    path = file.picture(saved.get("imagePath") or "")
    size = size_of(saved.get("imageWidth"), saved.get("imageHeight"))
    rows = [Row(0, path, [flag for flag, is_set in (saved.get("flags") or {}).items() if is_set])]
    for place, shape in enumerate(saved["shapes"], 1):
        if shape.get("shape_type") in (None, "rectangle", "polygon"):
            edges = around(*(float(value) for point in shape["points"] for value in point))
            rows.append(Row(place, path, [str(shape["label"])], Region(str(place), edges, size)))
        else:
            rows.append(Row(place, path, left_out=OTHER_SHAPE))
    return Labelling(rows, "LabelMe's files")
