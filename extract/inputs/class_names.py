"""The classes that labels name, as people type and number them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, log, some
from ..files.tables import column_key, name_key
from .boxes import Region
from .label_choice import LabelChoice

NO_LABEL = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
TAXONOMY_STEP = "\x1f"  # Between the levels of a label that is a path in a taxonomy.
_INTEGER = re.compile(r"-?\d+(\.0*)?")
PATH_COLUMNS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "image", "img")
LABEL_COLUMNS = ("classname", "labelname", "class", "label", "category", "labels", "target", "classid", "labelid")


class Entry(NamedTuple):
    """An image or a box, with its one label or with "" for none."""

    line: int
    path: str
    label: str
    region: Region | None = None

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0].rpartition("/")[2]


def class_names(
    entries: Sequence[Entry], numbers: str, origin: Path, choice: LabelChoice
) -> tuple[dict[str, str], dict[str, str]]:
    """Each distinct path's class or "", and each class's number if it has one. `numbers` is as in a `Labelling`.

    Labels that are not wanted need not agree with each other.
    """
    spelt = _spellings(entries, origin)
    first: dict[str, Entry] = {}
    clashes = []
    for entry in entries:
        if spelt[entry.label] != entry.label:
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
    if numbers != "kept" and (named := _by_folder(numbered, origin, numbers == "published")):
        return labels | named[0], named[1]
    return labels, {entry.label: entry.label for entry in numbered}


def _spellings(entries: Sequence[Entry], origin: Path) -> dict[str, str]:
    """For each label as typed, the commonest way to type it, or "" if it says that there is none."""
    counts = Counter(entry.label for entry in entries)
    own_folder = {e.label for e in entries if e.label == e.folder}
    spelt = {}
    usual = dict[str, str]()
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


def leaf_of(label: str) -> str:
    return label.rpartition(TAXONOMY_STEP)[2]


def leaves(labels: set[str]) -> dict[str, str]:
    """A path in a taxonomy goes by its leaf, unless another ends in the same word, as in Bird / Other."""
    names = {label: leaf_of(label) for label in labels}
    uses = Counter(names.values())
    return {label: leaf if uses[leaf] == 1 else label.replace(TAXONOMY_STEP, " / ") for label, leaf in names.items()}
