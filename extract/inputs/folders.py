"""The classes that a folder's subfolders give its images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from ..errors import log, some
from ..files.archives import located
from ..images import ImageSet, Origin
from .label_choice import LabelChoice, Offer, UnsettledLabels
from .tree import Parts, Tree

PART_OF_A_SET = re.compile(
    r"(seg_|obj_)?(train|val|valid|validation|test|dev|eval|trainval)(ing)?[ _-]?(set|data|images|\d*)", re.IGNORECASE
)
# Dates, a camera's own folders, numbered cameras and visits, and numbered folders that only divide the files.
_NO_CLASS = re.compile(
    r"(19|20)\d\d([-_.]?\d\d){0,2}|\d\d?[-_.]\d\d?[-_.]\d{2,4}|dcim|\d{3}[a-z_]\w{4}|"
    r"(cam|camera|clip|day|run|seq|sequence|session|site|station|video|visit|week)[ _-]?\d+|"
    r"(.*[ _-])?(batch|chunk|dir|fold|folder|images|part|shard|split|subset|trunk|vol)[ _-]?\d+",
    re.IGNORECASE,
)
_CONTAINER = re.compile(
    r"((images?|imgs?|jpe?g(images)?|png|data|photos|pictures|default|train|test|val|valid)[ _\d-]*)+",
    re.IGNORECASE,
)
_UNTAGGED = ("no_label", "_unlabeled")  # The folders in which CVAT and FiftyOne put images that have no class.


def class_folders(tree: Tree, choice: LabelChoice) -> ImageSet:
    """The classes are the first level of folders at which the images part ways."""
    root = tree.root
    images = tree.images
    level = choice.level
    chosen = level is not None and 2 * sum(len(parts) > abs(level) for parts in images) >= len(images)
    levels = [level or 0] * len(images) if chosen else _class_levels(root, images, 0)
    labels = _names_at(images, levels)
    if not chosen and len(names := set(labels) - {""}) == 1 and _CONTAINER.fullmatch(min(names)):
        labels = [""] * len(images)
    usual = Counter(filter(None, levels)).most_common(1)[0][0] if any(levels) else 1
    if choice.wanted and not chosen and (rivals := _deeper_classes(images, levels, usual)):
        raise UnsettledLabels(root, LabelChoice(choice.use), [Offer(LabelChoice(level=usual), labels), *rivals])
    origin = Origin(root, located(root), labels_from=f"the folders at level {usual}", chosen=chosen, level=usual)
    return ImageSet.of(origin, ["/".join(parts) for parts in images], labels)


def may_be_a_class(folder: str) -> bool:
    return bool(folder) and not (_NO_CLASS.fullmatch(folder) or PART_OF_A_SET.fullmatch(folder))


def warn_of_parts(origin: Path, names: Iterable[str], advice: str) -> None:
    """If several of these folders, files or keys are such as train and test."""
    if len(parts := sorted(filter(PART_OF_A_SET.fullmatch, set(names)))) > 1:
        log.warning("%s: %s are read as parts of one set%s", origin, some(parts), advice)


def _names_at(images: Sequence[Parts], levels: Sequence[int]) -> list[str]:
    """Level 1 is an image's first folder, -1 its last, and 0 none."""
    pairs = zip(images, levels, strict=True)
    names = (parts[level - 1] if 0 < abs(level) < len(parts) else "" for parts, level in pairs)
    return ["" if name in _UNTAGGED else name for name in names]


def _deeper_classes(images: Sequence[Parts], levels: Sequence[int], usual: int) -> list[Offer]:
    """The levels whose names recur under several of the classes, as species do under the stations of a survey."""
    classes = _names_at(images, levels)
    offers = []
    for deeper in range(1, max(map(len, images)) - 1):
        names = _names_at(images, [level and level + deeper for level in levels])
        under = defaultdict(set)
        for name, label in zip(names, classes, strict=True):
            under[name].add(label)
        likely = set(filter(may_be_a_class, under))
        recurring = sum(name in likely and len(under[name]) > 1 for name in names)
        if len(likely) > 1 and 5 * recurring >= len(images):
            offers.append(Offer(LabelChoice(level=usual + deeper), names))
    return offers


def _class_levels(root: Path, images: list[Parts], depth: int) -> list[int]:
    """Of sorted files that have their first `depth` folders in common."""
    while len({parts[depth] for parts in images}) == 1 and any(len(parts) > depth + 2 for parts in images):
        depth += 1
    levels = [depth + 1 if len(parts) > depth + 1 else 0 for parts in images]
    folders = {parts[depth] for parts in images if len(parts) > depth + 1}
    parts_of_set = sorted(name for name in folders if PART_OF_A_SET.fullmatch(name))
    if len(parts_of_set) < 2:  # VisDA has a class called train.
        return levels
    where = root.joinpath(*images[0][:depth])
    if len(parts_of_set) < len(folders) and not any(len(parts) > depth + 2 for parts in images):
        log.warning("%s: %s are taken for classes, like the folders beside them.", where, some(parts_of_set))
        return levels
    warn_of_parts(where, parts_of_set, ", not as classes. Give one of them to use it alone.")
    levels = []
    for name, group in groupby(images, lambda parts: parts[depth]):
        inside = list(group)
        levels += _class_levels(root, inside, depth + 1) if name in parts_of_set else [0] * len(inside)
    return levels
