"""A review as tasks for Label Studio, with the run's predictions filled in and a labelling config beside them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from ..answers.reading import NEW
from ..domains.class_names import UNKNOWN_NAME
from ..extract.files.writing import write_whole
from ..extract.images import Picture
from ..pages.thumbnails import pictures
from ..system.files import write_json

_SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp")
_EMBEDDED_SIDE = 640  # This trades what a person can see against the size of the file.
_HANDED_BACK = ("path", "prediction", "sample", "fingerprint", "asked", "covers")  # An export repeats a task's data.


def config_of(tasks: Path) -> Path:
    return tasks.with_suffix(".xml")


def is_blank(file: Path) -> bool:
    """Whether the file holds only tasks that a review wrote, and not an export of them."""
    try:
        tasks = json.loads(file.read_bytes())
        return all("asked" in task["data"] and "annotations" not in task for task in tasks)
    except (ValueError, KeyError, TypeError):
        return False


def write_tasks(
    out: Path, rows: Sequence[Mapping[str, Any]], images: Sequence[Picture], root: Path, classes: Sequence[str]
) -> None:
    """Write a task for each row and its image, and the labelling config. `root` is the target's folder."""
    group_label = (rows[0]["label"] or "").removeprefix(NEW).strip()  # Only a group's rows come with a label.
    tasks = []
    for row, address in zip(rows, _addresses(images, root), strict=True):
        data = {"image": address} | {key: row[key] for key in _HANDED_BACK if key in row}
        tasks.append({"data": data, "predictions": [_prediction(group_label or row["prediction"])]})
    write_json(out, tasks)

    choices = [*classes, group_label, UNKNOWN_NAME] if group_label else [*classes, UNKNOWN_NAME]
    write_whole(config_of(out), _config(list(dict.fromkeys(choices))))


def _addresses(images: Sequence[Picture], root: Path) -> list[str]:
    """Give each image's address as a local file, or a data URI if no browser could load it from there."""
    to_embed = [image for image in images if not _can_be_linked(image, root)]
    embedded = dict(zip(to_embed, pictures(to_embed, _EMBEDDED_SIDE), strict=True))
    return [embedded.get(image) or _local_address(image, root) for image in images]


def _can_be_linked(image: Picture, root: Path) -> bool:
    file = image.file
    return file.is_file() and file.suffix.lower() in _SHOWN_BY_BROWSERS and file.is_relative_to(root)


def _local_address(image: Picture, root: Path) -> str:
    """Label Studio is taken to serve its local files from the folder above `root`."""
    file = image.file
    served = root.parent if file.is_relative_to(root) else Path(file.anchor)
    path = file.relative_to(served).as_posix()
    return f"/data/local-files/?d={quote(path)}"


def _prediction(label: str) -> dict[str, Any]:
    choice = {"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": [label]}}
    return {"model_version": "unida", "result": [choice]}


def _config(choices: Sequence[str]) -> bytes:
    view = ElementTree.Element("View")
    view.append(ElementTree.Comment(" Written by unida review. "))
    ElementTree.SubElement(view, "Image", name="image", value="$image", maxHeight="60vh")
    listed = ElementTree.SubElement(view, "Choices", name="label", toName="image", choice="single", showInline="true")
    for name in choices:
        ElementTree.SubElement(listed, "Choice", value=name)
    hint = "Or type the name of a new class"
    ElementTree.SubElement(view, "TextArea", name="new_class", toName="image", maxSubmissions="1", placeholder=hint)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "utf-8") + b"\n"
