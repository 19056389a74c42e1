"""The classes that a folder's subfolders give its images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from ..errors import log, silenced, some
from ..files.archives import located
from ..images import ImageSet, Origin
from .label_choice import LabelChoice, Offer, UnsettledLabels
from .tree import Parts, Tree

_SPLIT = re.compile(
    r"(seg_|obj_)?(train|val|valid|validation|test|dev|eval|trainval)(ing)?[ _-]?(set|data|images|\d*)", re.IGNORECASE
)
_NO_CLASS = re.compile(
    r"(19|20)\d\d([-_.]?\d\d){0,2}|\d\d?[-_.]\d\d?[-_.]\d{2,4}|"  # A date.
    r"dcim|\d{3}[a-z_]\w{4}|"  # A camera's own folders, such as DCIM/100CANON.
    r"(cam|camera|clip|day|run|seq|sequence|session|site|station|video|visit|week)[ _-]?\d+|"
    r"(.*[ _-])?(batch|chunk|dir|fold|folder|images|part|shard|split|subset|trunk|vol)[ _-]?\d+",
    re.IGNORECASE,
)
# A folder that only holds the images, such as `train-jpg`.
_CONTAINER = re.compile(
    r"((images?|imgs?|jpe?g(images)?|png|data|photos|pictures|default|train|test|val|valid)[ _\d-]*)+",
    re.IGNORECASE,
)
_UNLABELLED = ("no_label", "_unlabeled")  # The folders in which CVAT and FiftyOne put images that have no class.


def class_folders(tree: Tree, choice: LabelChoice) -> ImageSet:
    """Label each image with its folder at the level that the user named, or else at the first that divides them.

    Level 1 is an image's first folder, -1 its last, and 0 none.
    """
    root = tree.root
    images = tree.images
    if choice.level is not None and _most_have_level(images, choice.level):
        is_chosen = True
        levels = [choice.level] * len(images)
    else:
        is_chosen = False
        levels = _class_levels(root, images, 0)
    level = _commonest_level(levels)

    labels = _folders_at(images, levels)
    if not is_chosen and _is_one_container(labels):
        labels = [""] * len(images)

    if choice.wanted and not is_chosen and (deeper := _deeper_offers(images, levels, level)):
        offers = [Offer(LabelChoice(level=level), labels), *deeper]
        raise UnsettledLabels(root, LabelChoice(choice.use), offers)

    origin = Origin(root, located(root), labels_from=f"the folders at level {level}", chosen=is_chosen, level=level)
    paths = ["/".join(parts) for parts in images]
    return ImageSet.of(origin, paths, labels)


@dataclass(frozen=True)
class Subfolders:
    """What `class_folders` gives in a silent trial, to be weighed against the label files of the same tree."""

    tree: Tree
    images: ImageSet

    @classmethod
    def of(cls, tree: Tree, choice: LabelChoice) -> "Subfolders":
        with silenced():
            return cls(tree, class_folders(tree, choice.without_labels))

    @property
    def are_chosen(self) -> bool:
        """Whether the user named their level."""
        return self.images.origin.chosen

    @cached_property
    def class_of(self) -> dict[str, str]:
        """The class or "" for each image's path. Beside a label file, dates and numbered batches are no classes."""
        classes = {name: name if _may_be_a_class(name) else "" for name in set(self.images.labels)}
        return {path: classes[name] for path, name in zip(self.images.paths, self.images.labels, strict=True)}

    @cached_property
    def have_classes(self) -> bool:
        return len(set(self.class_of.values()) - {""}) > 1

    def offer(self) -> Offer:
        return Offer(LabelChoice(level=self.images.origin.level), self.images.labels)


def warn_of_splits(origin: Path, names: Iterable[str], advice: str) -> None:
    """Warn if several of these folders, files or keys are splits such as train and test."""
    splits = sorted(name for name in set(names) if _SPLIT.fullmatch(name))
    if len(splits) > 1:
        log.warning("%s: %s are read as parts of one set%s", origin, some(splits), advice)


def _may_be_a_class(folder: str) -> bool:
    return bool(folder) and not _NO_CLASS.fullmatch(folder) and not _SPLIT.fullmatch(folder)


def _most_have_level(images: Sequence[Parts], level: int) -> bool:
    deep_enough = sum(len(parts) > abs(level) for parts in images)
    return 2 * deep_enough >= len(images)


def _commonest_level(levels: Sequence[int]) -> int:
    counts = Counter(level for level in levels if level)
    return max(counts, key=counts.__getitem__, default=1)


def _is_one_container(labels: Sequence[str]) -> bool:
    names = set(labels) - {""}
    return len(names) == 1 and bool(_CONTAINER.fullmatch(names.pop()))


def _folders_at(images: Sequence[Parts], levels: Sequence[int]) -> list[str]:
    """Each image's folder at its own level, or "" if it has none there."""
    names = []
    for parts, level in zip(images, levels, strict=True):
        name = parts[level - 1] if 0 < abs(level) < len(parts) else ""
        names.append("" if name in _UNLABELLED else name)
    return names


def _deeper_offers(images: Sequence[Parts], levels: Sequence[int], commonest_level: int) -> list[Offer]:
    """Offer each level whose names recur under several of the classes, as species do under the stations of a survey."""
    classes = _folders_at(images, levels)
    most_folders = max(map(len, images)) - 1
    offers = []
    for step in range(1, most_folders):
        deeper_levels = [level + step if level else 0 for level in levels]
        names = _folders_at(images, deeper_levels)
        classes_above = defaultdict(set)
        for name, label in zip(names, classes, strict=True):
            classes_above[name].add(label)

        likely = {name for name in classes_above if _may_be_a_class(name)}
        recurring = {name for name in likely if len(classes_above[name]) > 1}
        # A name that recurs by chance, with a few images, is not worth a question.
        has_a_fifth_of_the_images = 5 * sum(name in recurring for name in names) >= len(images)
        if len(likely) > 1 and has_a_fifth_of_the_images:
            offers.append(Offer(LabelChoice(level=commonest_level + step), names))
    return offers


def _class_levels(root: Path, images: list[Parts], depth: int) -> list[int]:
    """The level of each image's class. The images are sorted, and have their first `depth` folders in common."""
    while len({parts[depth] for parts in images}) == 1 and _have_folders_below(images, depth):
        depth += 1
    levels = [depth + 1 if len(parts) > depth + 1 else 0 for parts in images]

    folders = {parts[depth] for parts in images if len(parts) > depth + 1}
    splits = sorted(name for name in folders if _SPLIT.fullmatch(name))
    if len(splits) < 2:  # VisDA has a class called train.
        return levels
    parent = root.joinpath(*images[0][:depth])
    if len(splits) < len(folders) and not _have_folders_below(images, depth):
        log.warning("%s: %s are taken for classes, like the folders beside them.", parent, some(splits))
        return levels

    warn_of_splits(parent, splits, ", not as classes. Give one of them to use it alone.")
    levels = []
    for name, group in groupby(images, lambda parts: parts[depth]):
        inside = list(group)
        if name in splits:
            levels += _class_levels(root, inside, depth + 1)
        else:
            levels += [0] * len(inside)
    return levels


def _have_folders_below(images: Sequence[Parts], depth: int) -> bool:
    """Whether any image has another folder after `parts[depth]`."""
    return any(len(parts) > depth + 2 for parts in images)
