"""The labels in a list or a table: which columns hold them, and the classes that they name."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, counted, log, some
from ..files.tables import column_key, name_key, number_in

NO_LABEL = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
_INTEGER = re.compile(r"-?\d+(\.0*)?")
LABEL_COLUMNS = ("classname", "labelname", "class", "label", "category", "labels", "target", "classid", "labelid")
# What Label Studio adds to every row, and the columns of unida's own that it hands back.
_BOOKKEEPING = {"id", "annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
_BOOKKEEPING |= {"path", "sample", "fingerprint", "asked", "prediction", "newclass"}
_NO_CLASS = {"unlabeled", "unlabelled", "nolabel"}  # Roboflow gives the images without a label a column.

Marked = tuple[int, str, Sequence[str]]  # A row's number, its image, and all the labels that it gives it.


class Entry(NamedTuple):
    line: int
    path: str
    label: str

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0].rpartition("/")[2]


def class_names(entries: Sequence[Entry], origin: Path, labelled: bool) -> tuple[dict[str, str], dict[str, str]]:
    """Each distinct path's class or "", and each class's number if the list is numbered.

    Unless the list is used as `labelled`, its labels need not agree with each other.
    """
    spelt = _spellings(entries, origin)
    first: dict[str, Entry] = {}
    clashes = []
    for entry in entries:
        entry = entry._replace(label=spelt[entry.label])
        if (before := first.setdefault(entry.path, entry)).label != entry.label:
            clashes.append(f"{entry.path} as both '{before.label}' and '{entry.label}'")
    if clashes and labelled:
        raise InputError(
            f"{origin} lists {some(clashes, 50)}. Keep one line for each image, "
            "or use this target with `unlabelled=True`."
        )
    numbered = [entry for entry in first.values() if entry.label]
    labels = {path: entry.label for path, entry in first.items()}
    if not all(_INTEGER.fullmatch(label) for label in set(labels.values()) - {""}):
        return labels, {}
    names, numbers = _by_folder(numbered, origin)
    return labels | names, numbers


def _spellings(entries: Sequence[Entry], origin: Path) -> dict[str, str]:
    """For each label as typed, the commonest way to type it, or "" if it says that there is none."""
    counts = Counter(entry.label for entry in entries)
    own_folder = {e.label for e in entries if e.label == e.folder}
    spelt, usual = {}, dict[str, str]()
    for label, _ in counts.most_common():
        if _INTEGER.fullmatch(label):
            spelt[label] = str(int(label.split(".")[0]))
        elif label.lower() in NO_LABEL and label not in own_folder:
            spelt[label] = ""
        else:  # In a set of characters, A and a are two classes. So are two folders.
            spelt[label] = usual.setdefault(name_key(label), label)
            if len(label) == 1 or {label, spelt[label]} <= own_folder:
                spelt[label] = label
    if none := [f"{entry.line} ({entry.label})" for entry in entries if entry.label and not spelt[entry.label]]:
        log.warning("%s: these lines are taken as unlabelled: %s.", origin, some(none, 20))
    if merged := [f"'{a}' as '{b}'" for a, b in spelt.items() if b not in ("", a) and not _INTEGER.fullmatch(a)]:
        log.info("%s: reading %s.", origin, some(merged))
    return spelt


def _by_folder(entries: Sequence[Entry], origin: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Numbers are not names: use the images' folders where those tell the numbers apart, but for a few lines."""
    in_folder = defaultdict[str, Counter[str]](Counter)
    for entry in entries:
        in_folder[entry.folder][entry.label] += 1
    number = {folder: counts.most_common(1)[0][0] for folder, counts in in_folder.items()}
    folders = defaultdict(list)
    for folder, label in number.items():
        folders[label].append(folder)
    odd = [entry for entry in entries if entry.label != number[entry.folder]]
    folderless = sum(entry.label not in folders for entry in odd)
    few = len(folders) > 1 and 4 * len(odd) <= len(entries) and folderless <= max(1, len(entries) // 50)
    if "" in number or (odd and not few):
        return {}, {entry.label: entry.label for entry in entries}
    names = {entry.path: entry.folder for entry in entries}
    names |= {entry.path: folders[entry.label][0] for entry in odd if len(folders.get(entry.label, ())) == 1}
    if odd:
        lines = [f"line {entry.line} ({entry.path}, read as {names[entry.path]})" for entry in odd]
        log.warning("%s: a number differs from that of the rest of its folder in %s.", origin, some(lines, 10))
    return names, number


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
        if named is None or (like_a_class and sum(len(marks) == 1 for marks in marked) >= 0.75 * len(rows)):
            for row, at in ((row, at) for row in rows for at in binary if _bit(row[at]) is None):
                raise InputError(f"{origin} has '{row[at]}' for {row[images]}, {header[at]}. Write 0 or 1 there.")
            return [[name for name in marks if name_key(name) not in _NO_CLASS] for marks in marked]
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
    if (number := number_in(cell)) is not None:
        return {0.0: False, 1.0: True}.get(number)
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
