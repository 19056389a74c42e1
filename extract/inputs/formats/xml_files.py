"""The XML files of Pascal VOC and CVAT."""

import re
from xml.etree.ElementTree import Element

from ..boxes import Edges, Region, around, size_of, turned
from ..label_choice import LabelChoice
from ..rows import OTHER_SHAPE, LabelFile, Labelling, Row


def is_vocs(file: LabelFile) -> bool:
    return file.xml.tag == "annotation"


def from_voc(file: LabelFile, choice: LabelChoice) -> Labelling:
    """The name in the file is often stale, so it only counts if no image has the file's own."""
    path = file.picture(_text(file.xml, "filename"))
    size = size_of(_text(file.xml, "size/width"), _text(file.xml, "size/height"))
    rows = [Row(0, path)]
    for place, thing in enumerate(file.xml.findall("object"), 1):
        if thing.find("bndbox") is None:
            rows.append(Row(place, path, left_out="that is no bndbox"))
            continue
        edges = around(*(float(_text(thing, f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")))
        degrees = float(_text(thing, "attributes/attribute[name='rotation']/value") or 0)  # CVAT adds it.
        label = _text(thing, "name")
        rows.append(Row(place, path, [label] if label else [], Region(str(place), turned(edges, degrees), size)))
        rows += [Row(place, path, left_out="of a part of an object") for _ in thing.findall("part")]
    return Labelling(rows, "Pascal VOC's files")


def is_cvats(file: LabelFile) -> bool:
    return file.xml.tag == "annotations"


def from_cvat(file: LabelFile, choice: LabelChoice) -> Labelling:
    """Where the images have tags, their shapes are only used if the user asks for them."""
    images = file.xml.findall("image")
    by_tags = any(image.findall("tag") for image in images) and not choice.asks_for_boxes
    rows = []
    for line, image in enumerate(images, 1):
        whole = Row(line, image.attrib["name"], [tag.attrib["label"] for tag in image.findall("tag")])
        size = size_of(image.get("width"), image.get("height"))
        rows.append(whole)
        for place, shape in enumerate((shape for shape in image if shape.tag != "tag"), 1):
            if by_tags:
                rows.append(whole._replace(left_out="beside the tags, which `label_column='boxes'` would take"))
            elif shape.tag in ("box", "polygon"):
                region = Region(str(place), _edges_of(shape), size)
                rows.append(whole._replace(labels=[shape.attrib["label"]], region=region))
            else:
                rows.append(whole._replace(left_out=OTHER_SHAPE))
    return Labelling(rows, "the tags" if by_tags else "the shapes")


def _edges_of(shape: Element) -> Edges:
    if shape.tag == "polygon":
        return around(*map(float, re.split("[,;]", shape.attrib["points"])))
    edges = around(*(float(shape.attrib[edge]) for edge in ("xtl", "ytl", "xbr", "ybr")))
    return turned(edges, float(shape.get("rotation", 0)))


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
