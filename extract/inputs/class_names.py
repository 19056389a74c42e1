"""From labels as people type and number them to the names of classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..errors import InputError, log, some
from ..files.tables import name_key
from .boxes import Region
from .label_choice import LabelChoice

NO_LABEL = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
TAXONOMY_STEP = "\x1f"  # Between the levels of a label that is a path in a taxonomy. No typed name has it.
_INTEGER = re.compile(r"-?\d+(\.0*)?")

# What becomes of labels that are all integers.
Numbers = Literal[
    "kept",  # They stay numbers.
    "named",  # They are named after the images' folders, if each number has a folder of its own.
    "published",  # The same, even if several folders share a number, as the unknown classes of a published list do.
]


class Entry(NamedTuple):
    """An image or a box, with its one label or with "" for none."""

    line: int
    path: str
    label: str
    region: Region | None = None

    @property
    def folder(self) -> str:
        """The name of the folder that the image is in."""
        parent = self.path.rpartition("/")[0]
        return parent.rpartition("/")[2]


class Classes(NamedTuple):
    by_path: dict[str, str]  # The class of each distinct path, or "" for none.
    numbers: dict[str, str]  # The number of each class, if the labels were numbers.


def class_names(entries: Sequence[Entry], numbers: Numbers, origin: Path, choice: LabelChoice) -> Classes:
    """Give each path one class, spelt in one way, and name numbered classes after their folders where that is safe."""
    distinct = _first_for_each_path(entries, _spellings(entries, origin), origin, choice)
    by_path = {entry.path: entry.label for entry in distinct}
    labels = set(by_path.values()) - {""}
    if not all(_INTEGER.fullmatch(label) for label in labels):
        return Classes(by_path, {})

    labelled = [entry for entry in distinct if entry.label]
    if numbers != "kept" and (named := _named_after_folders(labelled, numbers, origin)):
        return Classes(by_path | named.by_path, named.numbers)
    return Classes(by_path, {entry.label: entry.label for entry in labelled})


def _first_for_each_path(
    entries: Sequence[Entry], spelling_of: Mapping[str, str], origin: Path, choice: LabelChoice
) -> list[Entry]:
    """Each path's first entry, with its label respelt. If labels are wanted, its later entries must agree."""
    first_of: dict[str, Entry] = {}
    clashes = []
    for entry in entries:
        if spelling_of[entry.label] != entry.label:
            entry = entry._replace(label=spelling_of[entry.label])
        first = first_of.setdefault(entry.path, entry)
        if first.label != entry.label:
            clashes.append(f"{entry.path} as both '{first.label}' and '{entry.label}'")
    if clashes and choice.wanted:
        raise InputError(
            f"{origin} lists {some(clashes, 50)}. Keep one line for each image, "
            "or use this target with `unlabelled=True`."
        )
    return list(first_of.values())


def _spellings(entries: Sequence[Entry], origin: Path) -> dict[str, str]:
    """For each label as typed, the commonest way to type it, or "" if it says that there is none."""
    counts = Counter(entry.label for entry in entries)
    folder_names = {entry.label for entry in entries if entry.label == entry.folder}
    commonest_of = dict[str, str]()
    spelling_of = {}
    respelt = []
    for label, _ in counts.most_common():
        if _INTEGER.fullmatch(label):
            spelling_of[label] = str(int(label.split(".")[0]))
        elif label.lower() in NO_LABEL and label not in folder_names:
            spelling_of[label] = ""
        else:
            commonest = commonest_of.setdefault(name_key(label), label)
            # In a set of characters, A and a are two classes. So are two folders.
            is_own_class = len(label) == 1 or {label, commonest} <= folder_names
            spelling_of[label] = label if is_own_class else commonest
            if spelling_of[label] not in ("", label):
                respelt.append(f"'{label}' as '{commonest}'")

    unlabelled = [f"{entry.line} ({entry.label})" for entry in entries if entry.label and not spelling_of[entry.label]]
    if unlabelled:
        log.warning("%s: these lines are taken as unlabelled: %s.", origin, some(unlabelled, 20))
    if respelt:
        log.info("%s: reading %s.", origin, some(respelt))
    return spelling_of


def _named_after_folders(entries: Sequence[Entry], numbers: Numbers, origin: Path) -> Classes | None:
    """Name numbered classes after their images' folders. None unless the two agree on all lines but a few."""
    number_of = _commonest_label_in_each_folder(entries)
    folders_of = defaultdict(list)
    for folder, number in number_of.items():
        folders_of[number].append(folder)

    # An odd line differs from the rest of its folder. A few are corrections, but many show that folders are no classes.
    odd = [entry for entry in entries if entry.label != number_of[entry.folder]]
    without_a_folder = sum(entry.label not in folders_of for entry in odd)
    are_few = 4 * len(odd) <= len(entries) and without_a_folder <= max(1, len(entries) // 50)
    are_corrections = are_few and len(folders_of) > 1
    is_one_to_one = len(folders_of) == len(number_of) and not without_a_folder
    if "" in number_of:
        return None
    if odd and not are_corrections:
        return None
    if not is_one_to_one and numbers != "published":
        return None

    by_path = {entry.path: entry.folder for entry in entries}
    for entry in odd:
        folders = folders_of.get(entry.label, [])
        if len(folders) == 1:
            by_path[entry.path] = folders[0]
    if odd:
        lines = [f"line {entry.line} ({entry.path}, read as {by_path[entry.path]})" for entry in odd]
        log.warning("%s: a number differs from that of the rest of its folder in %s.", origin, some(lines, 10))
    return Classes(by_path, number_of)


def _commonest_label_in_each_folder(entries: Sequence[Entry]) -> dict[str, str]:
    counts_in = defaultdict[str, Counter[str]](Counter)
    for entry in entries:
        counts_in[entry.folder][entry.label] += 1
    return {folder: max(counts, key=counts.__getitem__) for folder, counts in counts_in.items()}


def as_name(value: object) -> str:
    """A value from an array or from JSON as a label or a path: 3.0 is "3", and a missing one is ""."""
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        if float(value).is_integer():
            return str(int(value))
    return str(value).strip()


def leaf_of(label: str) -> str:
    """The last level of a path in a taxonomy. Any other label is its own leaf."""
    return label.rpartition(TAXONOMY_STEP)[2]


def taxonomy_names(labels: set[str]) -> dict[str, str]:
    """The name of each label: its leaf, or its whole path if another ends in the same word, as in Bird / Other."""
    leaf_counts = Counter(leaf_of(label) for label in labels)
    name_of = {}
    for label in labels:
        leaf = leaf_of(label)
        name_of[label] = leaf if leaf_counts[leaf] == 1 else label.replace(TAXONOMY_STEP, " / ")
    return name_of
