"""CVAT's XML file, in which an image may have tags and shapes."""

import re
from xml.etree.ElementTree import Element

from ..boxes import Edges, Region, from_points, rotated, size_of
from ..label_choice import LabelChoice
from ..label_file import OTHER_SHAPE, LabelFile, Labelling, Row


def recognises(file: LabelFile) -> bool:
    return file.xml.tag == "annotations"


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    """Where the images have tags, their shapes are only used if the user asks for them."""
    images = file.xml.findall("image")
    uses_tags = any(image.findall("tag") for image in images) and not choice.asks_for_boxes
    rows = []
    for line, image in enumerate(images, 1):
        path = image.attrib["name"]
        tags = [tag.attrib["label"] for tag in image.findall("tag")]
        whole = Row(line, path, tags)
        rows.append(whole)

        size = size_of(image.get("width"), image.get("height"))
        shapes = [element for element in image if element.tag != "tag"]
        for place, shape in enumerate(shapes, 1):
            if uses_tags:
                rows.append(whole._replace(left_out="beside the tags, which `label_column='boxes'` would take"))
            elif shape.tag in ("box", "polygon"):
                region = Region(str(place), _edges_of(shape), size)
                rows.append(Row(line, path, [shape.attrib["label"]], region))
            else:
                rows.append(whole._replace(left_out=OTHER_SHAPE))
    return Labelling(rows, "the tags" if uses_tags else "the shapes")


def _edges_of(shape: Element) -> Edges:
    if shape.tag == "polygon":
        coordinates = re.split("[,;]", shape.attrib["points"])
        return from_points(*map(float, coordinates))
    corners = [float(shape.attrib[edge]) for edge in ("xtl", "ytl", "xbr", "ybr")]
    degrees = float(shape.get("rotation", 0))
    return rotated(from_points(*corners), degrees)
