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
_SIDE = 640
_HANDED_BACK = ("path", "prediction", "sample", "fingerprint", "asked", "covers")


def config_of(tasks: Path) -> Path:
    return tasks.with_suffix(".xml")


def is_blank(tasks: Path) -> bool:
    """Whether the file holds only tasks that a review wrote, and not an export of them."""
    try:
        return all("asked" in task["data"] and "annotations" not in task for task in json.loads(tasks.read_bytes()))
    except (ValueError, KeyError, TypeError):
        return False


def write_tasks(
    out: Path, rows: Sequence[Mapping[str, Any]], images: Sequence[Picture], root: Path, classes: Sequence[str]
) -> None:
    """An image is a local file from the folder above `root`. One that no browser could load so is embedded."""
    plain = [
        file.is_file() and file.suffix.lower() in _SHOWN_BY_BROWSERS and file.is_relative_to(root) for file, _ in images
    ]
    embedded = iter(pictures([image for image, linked in zip(images, plain, strict=True) if not linked], _SIDE))
    tasks = []
    named = (rows[0]["label"] or "").removeprefix(NEW).strip()
    for row, (file, _), linked in zip(rows, images, plain, strict=True):
        address = None if linked else next(embedded)
        above = root.parent if file.is_relative_to(root) else Path(file.anchor)
        address = address or f"/data/local-files/?d={quote(file.relative_to(above).as_posix())}"
        choice = {"from_name": "label", "to_name": "image", "type": "choices"}
        choice |= {"value": {"choices": [named or row["prediction"]]}}  # type: ignore[dict-item]
        prediction = {"model_version": "unida", "result": [choice]}
        data = {"image": address} | {key: row[key] for key in _HANDED_BACK if key in row}
        tasks.append({"data": data, "predictions": [prediction]})
    write_json(out, tasks)
    write_whole(config_of(out), _config([*dict.fromkeys([*classes, *filter(None, [named]), UNKNOWN_NAME])]))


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
