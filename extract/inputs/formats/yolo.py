"""YOLO's sets: a text file for each image, whose lines are a class's number and a box in shares of the image."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ...errors import InputError, log
from ...files.decoding import is_at_hand
from ...files.tables import number_in
from ..boxes import Region, around, from_centre
from ..finding import NamesNoImages, Pictures
from ..folders import warn_of_parts
from ..label_choice import LabelChoice
from ..rows import OTHER_SHAPE, LabelFile, Labelling, Row
from ..tree import Parts

YAML_SUFFIXES = (".yaml", ".yml")
_SPLITS = ("train", "val", "test")
_NAME_FILES = ("data.yaml", *YAML_SUFFIXES, "classes.txt", ".names", "_darknet.labels")  # The likeliest first.


@dataclass(frozen=True)
class _Classes:
    """Their `names` by their numbers, from a `file`. In a set of poses, each box is followed by key points."""

    file: Path | None = None
    names: Mapping[int, str] = field(default_factory=dict)
    of_poses: bool = False

    @classmethod
    def in_file(cls, file: LabelFile) -> "_Classes":
        if file.path.suffix.lower() not in YAML_SUFFIXES:
            return cls(file.path, dict(enumerate(filter(None, map(str.strip, file.text.split("\n"))))))
        names = file.yaml["names"]
        if isinstance(names, str):
            raise InputError(f"{file} has no list of the classes under `names`. Write one, such as [fox, seal].")
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return cls(file.path, {int(number): name.strip() for number, name in numbered}, "kpt_shape" in file.yaml)


def is_yolos(file: LabelFile) -> bool:
    """An image with nothing in it has an empty file."""
    return any(_numbers_in(text) for _, text in islice(_lines(file), 3)) or not file.text.strip()


def from_yolo(file: LabelFile, choice: LabelChoice) -> Labelling:
    classes = _classes_near(file.path.parent, file.pictures)
    return Labelling(_rows(file, classes), "YOLO's files", also_read=[classes.file] if classes.file else [])


def is_a_yolo_set(file: LabelFile) -> bool:
    return isinstance(file.yaml, dict) and "names" in file.yaml


def from_yolo_set(file: LabelFile, choice: LabelChoice) -> Labelling:
    """The images of the splits that its YAML file names, each once."""
    pictures = file.pictures
    classes = _Classes.in_file(file)
    by_split = {
        split: [image for place in _places(file, split) for image in _images_in(place, file)] for split in _SPLITS
    }
    distinct = {tuple(images): split for split, images in by_split.items() if images}
    warn_of_parts(file.path, distinct.values(), ". To use one alone, give a copy of the file without the others.")
    wanted = dict.fromkeys(image for images in distinct for image in images) or pictures.tree.images
    texts = (parts for parts in pictures.tree.others if parts[-1].lower().endswith(".txt"))
    label_file = {pictures.belonging_to(parts): parts for parts in texts}
    if label_file.keys().isdisjoint(wanted) and choice.wanted:
        log.warning("%s: none of its images has a label file, beside it or in a folder called labels.", file)
    rows = []
    for image in wanted:
        if image in label_file:
            rows += _rows(LabelFile(pictures.root.joinpath(*label_file[image]), pictures), classes)
        else:
            rows.append(Row(0, "/".join(image)))
    return Labelling(rows, "YOLO's files")


def folder_of_a_set(file: LabelFile) -> Path:
    """That which holds its images and their labels. Paths that lead nowhere are of another machine."""
    start = file.path.parent / str(file.yaml.get("path") or "")
    places = [(start / place).resolve() for split in _SPLITS for place in _places(file, split)]
    above = [re.sub(r"(.*)/images(/.*)?$", r"\1", place.as_posix()) for place in places if place.is_dir()]
    above += [place.parent.as_posix() for place in places if place.is_file()]
    own = file.path.parent.resolve()
    return own if all(Path(folder).is_relative_to(own) for folder in above) else Path(os.path.commonpath(above))


def _places(file: LabelFile, split: str) -> list[str]:
    given = file.yaml.get(split) or []
    places = given if isinstance(given, list) else [given]
    return [place.replace("\\", "/") for place in places if place not in ("null", "~")]


def _images_in(place: str, file: LabelFile) -> list[Parts]:
    """A place is a folder, or a list of images. Its first folders may be those above the root, or another machine's."""
    pictures = file.pictures
    parts = tuple(posixpath.normpath(place).split("/"))
    for ending in (parts[start:] for start in range(len(parts))):
        if ending in pictures.tree.others:
            names = [line for _, line in _lines(LabelFile(pictures.root.joinpath(*ending), pictures))]
            return [tuple(path.split("/")) for path in pictures.find(names, file.path)]
        if images := [image for image in pictures.tree.images if image[: len(ending)] == ending]:
            return images
    if parts == (".",) or parts[-1] == pictures.root.name:
        return pictures.tree.images
    if place not in _places(file, "train"):  # Roboflow names all three splits, whichever it has.
        return []
    raise NamesNoImages(
        f"{file} names {place}, which is not under {pictures.root}. Give the set's folder with `root=`."
    )


@lru_cache(1)
def _classes_near(folder: Path, pictures: Pictures) -> _Classes:
    """From the nearest file of names. One split of a set has that in the folder above."""
    root = pictures.root
    files = [*_name_files(pictures), *filter(is_at_hand, [root.resolve().parent / "data.yaml"])]
    for file in sorted(files, key=lambda file: -len(file.parts) if folder.is_relative_to(file.parent) else 0):
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            return _Classes.in_file(LabelFile(file, pictures))
    return _Classes()


@lru_cache(1)
def _name_files(pictures: Pictures) -> list[Path]:
    named = [parts for parts in pictures.tree.others if parts[-1].lower().endswith(_NAME_FILES)]
    return [pictures.root.joinpath(*parts) for end in _NAME_FILES for parts in named if parts[-1].lower().endswith(end)]


def _rows(file: LabelFile, classes: _Classes) -> list[Row]:
    path = file.picture()
    rows = [Row(0, path)]
    for place, (line, text) in enumerate(_lines(file), 1):
        if not (numbers := _numbers_in(text)):
            raise InputError(
                f"{file}, line {line}: '{text[:80]}' is not a class's number and a box in shares. Mend it."
            )
        number = int(numbers[0])
        values = numbers[1:]
        if classes.names and number not in classes.names:
            raise InputError(f"{file}, line {line}: {classes.file} has no class {number}. Add its name there.")
        row = Row(line, path, [classes.names.get(number, str(number))])
        is_tracked = len(values) == 6 and values[5] >= 1  # A fifth is a confidence, and a sixth a track's number.
        if len(values) <= 5 or is_tracked or classes.of_poses:
            rows.append(row._replace(region=Region(str(place), from_centre(*values[:4]), relative=True)))
        elif len(values) % 2 == 0:
            rows.append(row._replace(region=Region(str(place), around(*values), relative=True)))
        else:
            rows.append(row._replace(left_out=OTHER_SHAPE))
    return rows


def _lines(file: LabelFile) -> Iterator[tuple[int, str]]:
    for line, text in enumerate(map(str.strip, file.text.split("\n")), 1):
        if text and not text.startswith(("#", "```")):
            yield line, text


def _numbers_in(line: str) -> list[float]:
    """Empty unless they are a class's number, and then at least four shares."""
    cells = re.split(r"[\s;]+|,\s" if re.search(r"[\s;]", line) else ",", line)
    numbers = [number for number in map(number_in, cells) if number is not None]
    if len(numbers) < max(5, len(cells)) or not numbers[0].is_integer():
        return []
    return numbers if all(-0.5 <= share <= 1.5 for share in numbers[1:5]) else []
