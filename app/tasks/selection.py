"""Which images of the domains take part, under which labels, and in what order."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..domains.class_names import UNKNOWN_NAME, Names, is_group_name
from ..domains.copies import in_two_classes
from ..extract.errors import InputError, counted, log, some
from ..extract.files.tables import name_key
from ..extract.images import ImageSet
from .splits import Split

# The share of a preset's classes that a domain may lack. Published lists have gaps: DomainNet has no painted t-shirt.
_MOST_MISSING = 0.05


def source_labels(domains: Sequence[tuple[Path, Sequence[str]]], split: Split) -> list[list[str | None]]:
    """For each source's path and labels: each image's class, or None if the image is left out.

    The domains after the first are the added sources.
    """
    (first_path, first_labels), *added = domains
    if not any(first_labels):
        raise InputError(
            f"{first_path} has no classes. Put the source's images in one folder per class, or list labels."
        )
    of_first = _kept_labels(first_labels, split.source, first_path, split, "`source_classes=`")
    classes = {label for label in of_first if label}
    ruled_out = set(first_labels) - classes - {""}

    kept = [[label or None for label in of_first]]
    for path, labels in added:
        if any(labels):
            labels = _within_the_split(labels, ruled_out, path, split)
        else:  # A renamed group: the folder itself is the class.
            labels = [_class_named_by(path)] * len(labels)
        class_of = _classes_of_added(labels, classes, path)
        kept.append([class_of.get(label) for label in labels])
        classes.update(class_of.values())
    _require_usable(classes)
    return kept


def _class_named_by(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.stem.removesuffix(".tar")


def _within_the_split(labels: Sequence[str], ruled_out: set[str], path: Path, split: Split) -> Sequence[str]:
    """An added source's labels, with "" for the classes that the source is not to have.

    A named split fixes all of its classes. `source_classes` only excludes those that it `ruled_out` of the first
    source, so that an added one can still bring a new class.
    """
    if split.source is None:
        return labels
    present = set(labels) - {""}
    if split.name:
        class_of = _match_classes(labels, split.source, path, split).class_of
    else:
        excluded = Names(ruled_out, "the source")
        class_of = {label: label for label in present if not excluded.find(label)}

    chooser = split.name or "`source_classes=`"
    if not class_of:
        raise InputError(f"{path} has only classes that {chooser} leaves out of the source. Leave one of the two out.")
    if left_out := sorted(present - class_of.keys()):
        log.info("%s: %s leaves out %s.", path, chooser, some(left_out))
    return [class_of.get(label, "") for label in labels]


def _classes_of_added(labels: Sequence[str], classes: Collection[str], path: Path) -> dict[str, str]:
    """The class of each label of an added source: one of the `classes` if it is spelt alike, and else a new one."""
    named = {label for label in set(labels) if label and not is_group_name(label)}
    if not named:
        raise InputError(f"{path} holds only groups that have no name yet. Rename a folder after its class.")
    known = Names(classes, "the source")
    return {label: known.find(label) or label for label in named}


def _require_usable(classes: Collection[str]) -> None:
    for name in classes:
        if name_key(name) == UNKNOWN_NAME:
            raise InputError(
                f"The source has a class called '{name}', which is the prediction for images of no source class. "
                "Rename it, or leave it out with `source_classes=`."
            )
    if len(classes) < 2:
        raise InputError(f"The source has only the class '{min(classes)}'. Add a folder for at least one more.")


def target_labels(path: Path, labels: Sequence[str], split: Split, unlabelled: bool) -> list[str | None]:
    """Each target image's label for scoring, "" if it has none, or None if it is left out."""
    if unlabelled or not any(labels):
        if split.target is not None and split.name is None:
            raise InputError(f"`target_classes=` needs labels, and {path} is used without any. Leave one option out.")
        return [""] * len(labels)
    return _kept_labels(labels, split.target, path, split, "`target_classes=`")


def select_source(sets: Sequence[ImageSet], split: Split) -> ImageSet:
    """Join the source and any added ones into one set, in the order of the classes and then of the content."""
    labels = source_labels([(images.origin.path, images.labels) for images in sets], split)
    kept = [images.relabelled(new) for images, new in zip(sets, labels, strict=True)]
    source = _without_contradictions(ImageSet.join(kept))
    return source.by_content(classes_first=True)


def _without_contradictions(source: ImageSet) -> ImageSet:
    """Leave out the images that have a copy in another class."""
    left_out, copies = in_two_classes(source)
    if not copies:
        return source
    kept = source.only(np.flatnonzero(~left_out))
    if lost := sorted(set(source.labels) - set(kept.labels)):
        raise InputError(
            f"Every source image of {some(lost)} is also in another class, as are {some(copies, 3)}. Keep each image "
            "in one class."
        )
    count = counted(int(left_out.sum()), "source image")
    log.warning("Left out %s with a copy in another class: %s.", count, some(copies, 20))
    return kept


def select_target(images: ImageSet, split: Split, unlabelled: bool) -> ImageSet:
    """The target's images that the split keeps, in the order of their content."""
    labels = target_labels(images.origin.path, images.labels, split, unlabelled)
    return images.relabelled(labels).by_content()


def warn_of_left_out(source: ImageSet, target: ImageSet, split: Split, unlabelled: bool) -> None:
    """Warn of source images that have no class, and of the split's classes that a domain lacks."""
    without_class = [path for path, label in zip(source.paths, source.labels, strict=True) if not label]
    if without_class:
        count = counted(len(without_class), "image")
        log.warning("%s: left out %s with no class: %s.", source.origin.path, count, some(without_class))
    _warn_of_missing(source, split.source, split)
    if split.target is not None and (unlabelled or not any(target.labels)):
        log.warning("%s is used without labels, so %s selects source classes only.", target.origin.path, split.name)
    else:
        _warn_of_missing(target, split.target, split)


def _warn_of_missing(images: ImageSet, wanted: Sequence[str] | None, split: Split) -> None:
    if not wanted:
        return
    path = images.origin.path
    if missing := _match_classes(images.labels, wanted, path, split).missing:
        log.warning("%s has no %s, which %s includes. The run goes on without.", path, some(missing), split.name)


def _kept_labels(
    labels: Sequence[str], wanted: Sequence[str] | None, path: Path, split: Split, option: str
) -> list[str | None]:
    """Each image's class if that is `wanted`, and otherwise None. `option` chose the classes if no preset did."""
    if wanted is None:
        return list(labels)
    class_of, missing = _match_classes(labels, wanted, path, split)
    tolerated = _MOST_MISSING * len(wanted) if split.name else 0
    if len(missing) > tolerated:
        hint = Names(labels, "").hint(missing[0])
        to_check = "`split=`" if split.name else option
        raise InputError(
            f"{path} has no class {some(missing)}, which {split.name or option} asks for.{hint} "
            f"Check the domain and {to_check}."
        )
    return [class_of.get(label) for label in labels]


class _ClassMatch(NamedTuple):
    class_of: dict[str, str]  # For each label that is wanted, what it is called from now on.
    missing: list[str]  # The wanted classes that no label stands for.


def _match_classes(labels: Sequence[str], wanted: Sequence[str], path: Path, split: Split) -> _ClassMatch:
    """A label keeps the domain's own spelling, unless it is one of the split's aliases."""
    names = Names(labels, str(path))
    label_of = {name: names.find(name) for name in wanted}
    class_of = {label: label for label in label_of.values() if label}
    for alias, name in split.aliases:
        is_missing = name in label_of and not label_of[name]
        if is_missing and (label := names.find(alias)):
            class_of[label] = name
            label_of[name] = label
    missing = [name for name, label in label_of.items() if label is None]
    return _ClassMatch(class_of, missing)
