"""Pascal VOC's XML files, of which each image has one."""

from xml.etree.ElementTree import Element

from ..boxes import Edges, Region, from_points, rotated, size_of
from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling, Row


def recognises(file: LabelFile) -> bool:
    return file.xml.tag == "annotation"


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    path = file.own_image(_text(file.xml, "filename"))
    size = size_of(_text(file.xml, "size/width"), _text(file.xml, "size/height"))
    rows = [Row(0, path)]
    for place, element in enumerate(file.xml.findall("object"), 1):
        if element.find("bndbox") is None:
            rows.append(Row(place, path, left_out="that is no bndbox"))
            continue
        label = _text(element, "name")
        region = Region(str(place), _edges_of(element), size)
        rows.append(Row(place, path, [label] if label else [], region))
        for _ in element.findall("part"):
            rows.append(Row(place, path, left_out="of a part of an object"))
    return Labelling(rows, "Pascal VOC's files")


def _edges_of(element: Element) -> Edges:
    corners = [float(_text(element, f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")]
    degrees = float(_text(element, "attributes/attribute[name='rotation']/value") or 0)  # CVAT adds it.
    return rotated(from_points(*corners), degrees)


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
