"""What a list or an export says of each image, and the classes that this names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import InputError, counted, log, some
from ..files.tables import MEGABYTE, column_key, name_key
from .boxes import Region
from .label_choice import LabelChoice

MAX_LIST_BYTES = 1024 * MEGABYTE
NO_LABEL = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
_INTEGER = re.compile(r"-?\d+(\.0*)?")
LABEL_COLUMNS = ("classname", "labelname", "class", "label", "category", "labels", "target", "classid", "labelid")


class Mark(NamedTuple):
    """All the labels that one row gives an image, or a region of it."""

    line: int
    path: str
    labels: Sequence[str]
    region: Region | None = None


class Entry(NamedTuple):
    line: int
    path: str
    label: str
    region: Region | None = None

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0].rpartition("/")[2]


@dataclass(frozen=True)
class Labelling:
    """The `source` says where the labels are, in words, and `chosen` whether the user's option put them there.

    Labels that are `numbers` are kept, or named after the folders if each has one of its own. A published list may also
    give several folders one number, for all its unknown classes.
    """

    entries: Sequence[Entry]
    source: str
    chosen: bool = False
    numbers: Literal["kept", "named", "published"] = "kept"
    column: str | None = None  # Of a table.


def class_names(labelling: Labelling, origin: Path, choice: LabelChoice) -> tuple[dict[str, str], dict[str, str]]:
    """Each distinct path's class or "", and each class's number if the list is numbered.

    Labels that are not wanted need not agree with each other.
    """
    spelt = _spellings(labelling.entries, origin)
    first: dict[str, Entry] = {}
    clashes = []
    for entry in labelling.entries:
        entry = entry._replace(label=spelt[entry.label])
        if (before := first.setdefault(entry.path, entry)).label != entry.label:
            clashes.append(f"{entry.path} as both '{before.label}' and '{entry.label}'")
    if clashes and choice.wanted:
        raise InputError(
            f"{origin} lists {some(clashes, 50)}. Keep one line for each image, "
            "or use this target with `unlabelled=True`."
        )
    numbered = [entry for entry in first.values() if entry.label]
    labels = {path: entry.label for path, entry in first.items()}
    if not all(_INTEGER.fullmatch(label) for label in set(labels.values()) - {""}):
        return labels, {}
    if labelling.numbers != "kept" and (named := _by_folder(numbered, origin, labelling.numbers == "published")):
        return labels | named[0], named[1]
    return labels, {entry.label: entry.label for entry in numbered}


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


def _by_folder(entries: Sequence[Entry], origin: Path, published: bool) -> tuple[dict[str, str], dict[str, str]] | None:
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
    one_to_one = len(folders) == len(number) and not folderless
    if "" in number or (odd and not few) or not (one_to_one or published):
        return None
    names = {entry.path: entry.folder for entry in entries}
    names |= {entry.path: folders[entry.label][0] for entry in odd if len(folders.get(entry.label, ())) == 1}
    if odd:
        lines = [f"line {entry.line} ({entry.path}, read as {names[entry.path]})" for entry in odd]
        log.warning("%s: a number differs from that of the rest of its folder in %s.", origin, some(lines, 10))
    return names, number


def label_column(header: Sequence[str]) -> int | None:
    keys = list(map(column_key, header))
    return next((keys.index(name) for name in LABEL_COLUMNS if name in keys), None)


def one_label_each(marks: Iterable[Mark], origin: Path, choice: LabelChoice) -> list[Entry]:
    """An image may have several rows, one for each annotator. Unless all that they say is one label, it gets none.

    Where there are boxes, each of them is an image, and the whole pictures are none.
    """
    images: dict[tuple[str, Region | None], tuple[int, dict[str, None]]] = {}
    for line, path, labels, region in marks:
        images.setdefault((path, region), (line, {}))[1].update(dict.fromkeys(label.strip() for label in labels))
    if boxed := {path for path, region in images if region}:
        if empty := [path for path, _ in images if path not in boxed]:
            log.warning("%s: left out %s without a box: %s.", origin, counted(len(empty), "image"), some(empty, 20))
        images = {(path, region): said for (path, region), said in images.items() if region}
    noun = ("box", "boxes") if boxed else ("image", "images")
    none = [path for (path, _), (_, labels) in images.items() if not labels]
    several = [f"{path} ({', '.join(labels)})" for (path, _), (_, labels) in images.items() if len(labels) > 1]
    if choice.wanted and 0 < len(none) < len(images):
        log.warning("%s gives %s no label: %s.", origin, counted(len(none), *noun), some(none, 20))
    if choice.wanted and several:
        count = counted(len(several), *noun)
        log.warning("%s gives %s several labels, of which none is used: %s.", origin, count, some(several, 20))
    return [
        Entry(line, path, min(labels) if len(labels) == 1 else "", region)
        for (path, region), (line, labels) in images.items()
    ]
