"""Which columns of a table hold the labels, and what becomes of an image that has none or several."""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..errors import InputError, counted, some
from ..files.spelling import name_key
from ..files.tables import column_key
from .list_labels import NO_LABEL, Entry

log = logging.getLogger("unida")

LABEL_COLUMNS = ("classname", "labelname", "class", "label", "category", "labels", "target", "classid", "labelid")
# What Label Studio adds to every row, and the columns of unida's own that it hands back.
_BOOKKEEPING = {"id", "annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
_BOOKKEEPING |= {"path", "sample", "fingerprint", "asked", "prediction", "newclass"}
_NO_CLASS = {"unlabeled", "unlabelled", "nolabel"}  # Roboflow gives the images without a label a column.

Marked = tuple[int, str, Sequence[str]]  # A row's number, its image, and all the labels that it gives it.


def label_column(header: Sequence[str]) -> int | None:
    keys = list(map(column_key, header))
    return next((keys.index(name) for name in LABEL_COLUMNS if name in keys), None)


def labels_in(
    header: Sequence[str], rows: Sequence[Sequence[str]], images: int, origin: Path, exported: bool
) -> list[list[str]] | None:
    """Each row's labels, from one-hot columns or an `exported` table. None for a plain column of labels, or none."""
    named = label_column(header)
    others = [at for at, name in enumerate(header) if name and at != images]
    binary = [at for at in others if sum(_bit(row[at]) is None for row in rows) <= (len(rows) + 4) // 10]
    if len(binary) > 1 and (named is None or named in binary):
        marked = [[header[at] for at in binary if _bit(row[at])] for row in rows]
        # A class may be called target, but a column of 0 and 1 beside another is more often the label itself.
        like_a_class = named is not None and (len(binary) > 2 or column_key(header[named]) == "target")
        if named is None or (like_a_class and sum(len(own) == 1 for own in marked) >= 0.75 * len(rows)):
            for row, at in ((row, at) for row in rows for at in binary if _bit(row[at]) is None):
                raise InputError(f"{origin} has '{row[at]}' for {row[images]}, {header[at]}. Write 0 or 1 there.")
            return [[name for name in own if name_key(name) not in _NO_CLASS] for own in marked]
    if not exported:
        return None
    left = [at for at in others if column_key(header[at]) not in _BOOKKEEPING]
    left = [named] if named is not None else [at for at in left if column_key(header[at]) == "choice"] or left
    if len(left) > 1:
        raise InputError(
            f"{origin} has {some([header[at] for at in left])}. Rename the one with the classes to `label`."
        )
    return [choices_in(row[left[0]]) if left else [] for row in rows]


@lru_cache(1024)
def _bit(cell: str) -> bool | None:
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return {"true": True, "false": False, "": False}.get(cell.lower())


def choices_in(cell: str) -> list[str]:
    """Label Studio writes one choice as it is, and several as JSON."""
    with suppress(ValueError, KeyError, TypeError):
        if cell.startswith(("{", "[")):
            value = json.loads(cell)
            return list(map(str, value["choices"] if isinstance(value, dict) else value))
    return [cell] if cell and cell.lower() not in NO_LABEL else []


def one_label_each(marked: Iterable[Marked], origin: Path, labelled: bool) -> list[Entry]:
    """An image may have several rows, one for each annotator. Unless all that they say is one label, it gets none."""
    images: dict[str, tuple[int, dict[str, None]]] = {}
    for line, image, labels in marked:
        images.setdefault(image, (line, {}))[1].update(dict.fromkeys(label.strip() for label in labels))
    none = [image for image, (_, labels) in images.items() if not labels]
    several = [f"{image} ({', '.join(labels)})" for image, (_, labels) in images.items() if len(labels) > 1]
    if labelled and 0 < len(none) < len(images):
        log.warning("%s gives %s no label: %s.", origin, counted(len(none), "image"), some(none, 20))
    if labelled and several:
        count = counted(len(several), "image")
        log.warning("%s gives %s several labels, of which none is used: %s.", origin, count, some(several, 20))
    return [Entry(line, image, min(labels) if len(labels) == 1 else "") for image, (line, labels) in images.items()]
