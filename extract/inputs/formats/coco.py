"""COCO's JSON file, whose annotations may be boxes or labels of whole images."""

from collections.abc import Mapping
from typing import Any

from ..boxes import Region, from_corner, size_of
from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling, Row


def recognises(file: LabelFile) -> bool:
    return file.json_has("images", list)


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    """Each image has a row of its own, and then one for each of its annotations."""
    categories = file.json.get("categories", [])
    name_of = {category["id"]: str(category["name"]) for category in categories if category["name"]}
    images = {image["id"]: image for image in file.json["images"]}
    rows_of = {}
    for number, (image_id, image) in enumerate(images.items(), 1):
        rows_of[image_id] = [Row(number, str(image["file_name"]))]

    unlisted = []
    for number, annotation in enumerate(file.json.get("annotations", []), 1):
        image_id = annotation["image_id"]
        if image_id not in images:
            unlisted.append(Row(number, f"image {image_id}", left_out="of an image that is not listed"))
            continue
        whole = rows_of[image_id][0]
        category = annotation.get("category_id")
        row = whole._replace(labels=[name_of[category]] if category in name_of else [])
        if annotation.get("iscrowd"):
            row = row._replace(left_out="of a crowd")
        elif any(annotation.get("bbox") or ()):
            row = row._replace(region=_region(annotation, number, images[image_id]))
        rows_of[image_id].append(row)

    rows = [row for image_rows in rows_of.values() for row in image_rows]
    return Labelling(rows + unlisted, "the categories")


def _region(annotation: Mapping[str, Any], number: int, image: Mapping[str, Any]) -> Region:
    """A box is in the pixels of the `width` and `height` that the export gives its image."""
    size = size_of(image.get("width"), image.get("height"))
    edges = from_corner(*map(float, annotation["bbox"]))
    return Region(str(annotation.get("id", number)), edges, size)
