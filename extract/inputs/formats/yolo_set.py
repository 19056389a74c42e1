"""The YAML file of a YOLO set. It names the classes, and for each split its places: folders or lists of images."""

import os
import posixpath
import re
from itertools import chain
from pathlib import Path

from ...errors import log
from ..image_finder import NamesNoImages
from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling, Row
from ..subfolders import warn_of_splits
from ..tree import Parts
from .yolo import ClassList, lines_of, rows_of

_SPLITS = ("train", "val", "test")


def recognises(file: LabelFile) -> bool:
    return isinstance(file.yaml, dict) and "names" in file.yaml


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    finder = file.finder
    classes = ClassList.in_file(file)
    images = _images_of_splits(file) or finder.tree.images

    text_files = (parts for parts in finder.tree.others if parts[-1].lower().endswith(".txt"))
    label_file_of = {finder.image_named_like(parts): parts for parts in text_files}
    if choice.wanted and label_file_of.keys().isdisjoint(images):
        log.warning("%s: none of its images has a label file, beside it or in a folder called labels.", file)

    rows = []
    for image in images:
        if image in label_file_of:
            path = finder.root.joinpath(*label_file_of[image])
            rows += rows_of(LabelFile(path, finder), classes)
        else:
            rows.append(Row(0, "/".join(image)))
    return Labelling(rows, "YOLO's files")


def default_root(file: LabelFile) -> Path:
    """The folder that holds the set's images and their labels."""
    start = file.path.parent / str(file.yaml.get("path") or "")
    places = [(start / place).resolve() for split in _SPLITS for place in _places(file, split)]
    folders = []
    for place in places:  # One that leads nowhere is of another machine.
        if place.is_dir():
            folders.append(re.sub(r"(.*)/images(/.*)?$", r"\1", place.as_posix()))  # `labels` is beside `images`.
        elif place.is_file():
            folders.append(place.parent.as_posix())

    own_folder = file.path.parent.resolve()
    if all(Path(folder).is_relative_to(own_folder) for folder in folders):
        return own_folder
    return Path(os.path.commonpath(folders))


def _images_of_splits(file: LabelFile) -> list[Parts]:
    """The images of all the splits, each once. Splits with the very same images count as one."""
    split_with = {}
    for split in _SPLITS:
        images = []
        for place in _places(file, split):
            images += _images_in(place, file)
        if images:
            split_with[tuple(images)] = split
    warn_of_splits(file.path, split_with.values(), ". To use one alone, give a copy of the file without the others.")
    return list(dict.fromkeys(chain.from_iterable(split_with)))


def _places(file: LabelFile, split: str) -> list[str]:
    given = file.yaml.get(split) or []
    places = given if isinstance(given, list) else [given]
    return [place.replace("\\", "/") for place in places if place not in ("null", "~")]


def _images_in(place: str, file: LabelFile) -> list[Parts]:
    """A place's first folders may be those above the root, or another machine's, so each of its endings is tried."""
    finder = file.finder
    parts = tuple(posixpath.normpath(place).split("/"))
    for start in range(len(parts)):
        ending = parts[start:]
        if ending in finder.tree.others:
            image_list = LabelFile(finder.root.joinpath(*ending), finder)
            names = [text for _, text in lines_of(image_list)]
            return [tuple(path.split("/")) for path in finder.find(names, file.path)]
        if images := [image for image in finder.tree.images if image[: len(ending)] == ending]:
            return images

    is_the_root = parts == (".",) or parts[-1] == finder.root.name
    if is_the_root:
        return finder.tree.images
    if place not in _places(file, "train"):  # Roboflow names all three splits, whichever it has.
        return []
    raise NamesNoImages(f"{file} names {place}, which is not under {finder.root}. Give the set's folder with `root=`.")
