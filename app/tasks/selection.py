"""Which images of the domains take part, in what order, and whether the two have some in common."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from ..domains.class_names import UNKNOWN_NAME, Names, is_group_name
from ..domains.copies import in_two_classes
from ..extract.errors import InputError, counted, log, some
from ..extract.files.tables import name_key
from ..extract.images import ImageSet, Origin
from ..extract.inputs.listed_paths import same_folder
from .splits import Split

_MOST_MISSING = 0.05  # Of a preset's classes. Published lists have gaps: DomainNet has no painting of a t-shirt.
_MANY = 0.05  # Of the smaller domain. Sets that were collected from the web share a stray image or two.


def source_labels(domains: Sequence[tuple[Path, Sequence[str]]], split: Split) -> list[list[str | None]]:
    """Each source image's class, or None if it is left out. The domains after the first are the added sources."""
    (path, labels), *added = domains
    if not any(labels):
        raise InputError(f"{path} has no classes. Put the source's images in one folder per class, or list labels.")
    kept = [[label or None for label in _keep(labels, split.source, path, split, "`source_classes=`")]]
    classes = {label for label in kept[0] if label}
    passed_over = set(labels) - classes - {""}
    for path, labels in added:
        if any(labels):
            labels = _within_the_split(labels, passed_over, path, split)
        else:  # A renamed group: the folder itself is the class.
            labels = [path.resolve().name if path.is_dir() else path.stem.removesuffix(".tar")] * len(labels)
        known = Names(classes, "the source")
        unnamed = {label for label in set(labels) if is_group_name(label)}
        spelt = {label: known.find(label) or label for label in set(labels) - unnamed - {""}}
        if not spelt:
            raise InputError(f"{path} holds only groups that have no name yet. Rename a folder after its class.")
        kept.append([spelt.get(label) for label in labels])
        classes |= set(spelt.values())
    for name in classes:
        if name_key(name) == UNKNOWN_NAME:
            raise InputError(
                f"The source has a class called '{name}', which is the prediction for images of no source class. "
                "Rename it, or leave it out with `source_classes=`."
            )
    if len(classes) < 2:
        raise InputError(f"The source has only the class '{min(classes)}'. Add a folder for at least one more.")
    return kept


def _within_the_split(labels: Sequence[str], passed_over: set[str], path: Path, split: Split) -> Sequence[str]:
    """An added source's labels, with "" for the classes that the source is not to have.

    A named split fixes all of its classes. `source_classes` only rules out those that it `passed_over` in the first
    source, so that an added one can still bring a new class.
    """
    if split.source is None:
        return labels
    if split.name:
        kept = _matched(labels, split.source, path, split)[0]
    else:
        ruled_out = Names(passed_over, "the source")
        kept = {label: label for label in set(labels) - {""} if not ruled_out.find(label)}
    chooser = split.name or "`source_classes=`"
    if not kept:
        raise InputError(f"{path} has only classes that {chooser} leaves out of the source. Leave one of the two out.")
    if left_out := sorted(set(labels) - kept.keys() - {""}):
        log.info("%s: %s leaves out %s.", path, chooser, some(left_out))
    return [kept.get(label, "") for label in labels]


def target_labels(path: Path, labels: Sequence[str], split: Split, unlabelled: bool) -> list[str | None]:
    """Each target image's label for scoring, "" if it has none, or None if it is left out."""
    if unlabelled or not any(labels):
        if split.target is not None and split.name is None:
            raise InputError(f"`target_classes=` needs labels, and {path} is used without any. Leave one option out.")
        return [""] * len(labels)
    return _keep(labels, split.target, path, split, "`target_classes=`")


def select_source(sets: Sequence[ImageSet], split: Split) -> ImageSet:
    """The sets after the first are the added sources."""
    labels = source_labels([(images.origin.path, images.labels) for images in sets], split)
    kept = [images.relabelled(new) for images, new in zip(sets, labels, strict=True)]
    return _without_contradictions(ImageSet.join(kept)).by_content(classes_first=True)


def _without_contradictions(source: ImageSet) -> ImageSet:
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
    return images.relabelled(target_labels(images.origin.path, images.labels, split, unlabelled)).by_content()


def warn_of_left_out(source: ImageSet, target: ImageSet, split: Split, unlabelled: bool) -> None:
    if loose := [path for path, label in zip(source.paths, source.labels, strict=True) if not label]:
        log.warning("%s: left out %s with no class: %s.", source.origin.path, counted(len(loose), "image"), some(loose))
    _warn_of_missing(source, split.source, split)
    if split.target is not None and (unlabelled or not any(target.labels)):
        log.warning("%s is used without labels, so %s selects source classes only.", target.origin.path, split.name)
    else:
        _warn_of_missing(target, split.target, split)


def _keep(
    labels: Sequence[str], wanted: Sequence[str] | None, path: Path, split: Split, option: str
) -> list[str | None]:
    if wanted is None:
        return list(labels)
    kept, missing = _matched(labels, wanted, path, split)
    if len(missing) > (_MOST_MISSING * len(wanted) if split.name else 0):
        raise InputError(
            f"{path} has no class {some(missing)}, which {split.name or option} asks for."
            f"{Names(labels, '').hint(missing[0])} Check the domain and {'`split=`' if split.name else option}."
        )
    return [kept.get(label) for label in labels]


def _matched(
    labels: Sequence[str], wanted: Sequence[str], path: Path, split: Split
) -> tuple[dict[str, str], list[str]]:
    """What each label that is wanted is called from now on, and the wanted classes that are not there."""
    names = Names(labels, str(path))
    label_of = {name: names.find(name) for name in wanted}
    kept = {label: label for label in label_of.values() if label}
    for alias, name in split.aliases:
        if name in label_of and not label_of[name] and (label := names.find(alias)):
            kept[label], label_of[name] = name, label
    return kept, [name for name, label in label_of.items() if label is None]


def _warn_of_missing(images: ImageSet, wanted: Sequence[str] | None, split: Split) -> None:
    path = images.origin.path
    if wanted and (missing := _matched(images.labels, wanted, path, split)[1]):
        log.warning("%s has no %s, which %s includes. The run goes on without.", path, some(missing), split.name)


def refuse_same_files(source: ImageSet, target: ImageSet) -> None:
    """Stop if paths that differ as they are written lead to the same files. Naming the same files twice is allowed."""
    first = source.origin
    second = target.origin
    if first.parts or second.parts:
        return
    if first.list_file and second.list_file:
        differ = first.list_file != second.list_file
    else:
        differ = any(map(_root_has_another_name, (first, second)))
    if not differ:
        return
    ours = _as_written(source)
    theirs = _as_written(target)
    same = [file for file in ours if theirs.get(file, ours[file]) != ours[file]]
    if len(same) > _MANY * min(len(ours), len(theirs)):
        raise InputError(
            f"{first.path} and {second.path} lead to the same files: {ours[same[0]]} and {theirs[same[0]]} are both "
            f"{same[0]}. With `root=`, give the folder that holds both domains' folders."
        )


def _root_has_another_name(origin: Origin) -> bool:
    return bool(origin.dropped and origin.root and not same_folder(origin.dropped.split("/")[-1], origin.root.name))


def _as_written(images: ImageSet) -> dict[str, str]:
    real = cache(lambda folder: os.path.realpath(os.path.join(images.origin.root or "", folder)))
    return {
        os.path.join(real(os.path.dirname(path)), os.path.basename(path)): os.path.join(images.origin.dropped, path)
        for path in images.paths
    }


def shared_images_warning(source: ImageSet, target: ImageSet, answered: np.ndarray) -> list[str]:
    """The target's `answered` images do not count, since no score does."""
    both = int((target.among(source.digests) & ~answered).sum())
    if both <= max(1, _MANY * min(len(source), len(target))):
        return []
    return [
        f"{both} of the target's {len(target)} images are also in the source, so the results look better than they "
        "will on new images. Check that the two domains are the ones you meant."
    ]
