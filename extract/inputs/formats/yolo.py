"""YOLO's text files, of which each image has one. A line is a class's number, and a box in shares of the image."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ...errors import InputError
from ...files.decoding import is_at_hand
from ...files.tables import number_in
from ..boxes import Edges, Region, from_centre, from_points
from ..image_finder import ImageFinder
from ..label_choice import LabelChoice
from ..label_file import OTHER_SHAPE, LabelFile, Labelling, Row

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_FILE_ENDINGS = ("data.yaml", *YAML_SUFFIXES, "classes.txt", ".names", "_darknet.labels")  # The likeliest first.
_OVERHANG = 0.5  # A box may reach past its image's edge by this share. Numbers beyond that are no shares.


@dataclass(frozen=True)
class ClassList:
    """The `names` of the classes by their numbers, and the `file` that gives them."""

    file: Path | None = None
    names: Mapping[int, str] = field(default_factory=dict)
    has_key_points: bool = False  # In a set of poses, they follow each box.

    @classmethod
    def in_file(cls, file: LabelFile) -> "ClassList":
        """A YAML file has them under `names`, and any other has one on each line."""
        if file.path.suffix.lower() not in YAML_SUFFIXES:
            lines = [line.strip() for line in file.text.split("\n") if line.strip()]
            return cls(file.path, dict(enumerate(lines)))

        listed = file.yaml["names"]
        if isinstance(listed, str):
            raise InputError(f"{file} has no list of the classes under `names`. Write one, such as [fox, seal].")
        numbered = listed.items() if isinstance(listed, dict) else enumerate(listed)
        names = {int(number): name.strip() for number, name in numbered}
        return cls(file.path, names, has_key_points="kpt_shape" in file.yaml)


def recognises(file: LabelFile) -> bool:
    has_a_box = any(_numbers_in(text) for _, text in islice(lines_of(file), 3))
    return has_a_box or not file.text.strip()  # An image with nothing in it has an empty file.


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    classes = _classes_near(file.path.parent, file.finder)
    also_read = [classes.file] if classes.file else []
    return Labelling(rows_of(file, classes), "YOLO's files", also_read=also_read)


def rows_of(file: LabelFile, classes: ClassList) -> list[Row]:
    path = file.own_image()
    rows = [Row(0, path)]
    for place, (line, text) in enumerate(lines_of(file), 1):
        numbers = _numbers_in(text)
        if not numbers:
            raise InputError(
                f"{file}, line {line}: '{text[:80]}' is not a class's number and a box in shares. Mend it."
            )
        class_number = int(numbers[0])
        if classes.names and class_number not in classes.names:
            raise InputError(f"{file}, line {line}: {classes.file} has no class {class_number}. Add its name there.")

        labels = [classes.names.get(class_number, str(class_number))]
        if edges := _edges_of(numbers[1:], classes.has_key_points):
            rows.append(Row(line, path, labels, Region(str(place), edges, relative=True)))
        else:
            rows.append(Row(line, path, labels, left_out=OTHER_SHAPE))
    return rows


def lines_of(file: LabelFile) -> Iterator[tuple[int, str]]:
    """The number and the text of each line that is not empty, a comment or a Markdown fence."""
    for line, text in enumerate(file.text.split("\n"), 1):
        text = text.strip()
        if text and not text.startswith(("#", "```")):
            yield line, text


def _numbers_in(line: str) -> list[float]:
    """The numbers of a line that is a class's number and then at least four shares. Any other line gives none."""
    # Where spaces or semicolons separate the numbers, a comma within one is its decimal mark.
    separator = r"[\s;]+|,\s" if re.search(r"[\s;]", line) else ","
    cells = re.split(separator, line)
    numbers = [number for number in map(number_in, cells) if number is not None]
    if len(numbers) < len(cells) or len(numbers) < 5:
        return []
    starts_with_a_class = numbers[0].is_integer()
    goes_on_with_shares = all(-_OVERHANG <= share <= 1 + _OVERHANG for share in numbers[1:5])
    return numbers if starts_with_a_class and goes_on_with_shares else []


def _edges_of(values: Sequence[float], has_key_points: bool) -> Edges | None:
    """The values are a box's centre and size, with more after them or not, or else the points of a polygon."""
    is_tracked = len(values) == 6 and values[5] >= 1  # A fifth is a confidence, and a sixth a track's number.
    if len(values) <= 5 or is_tracked or has_key_points:
        return from_centre(*values[:4])
    if len(values) % 2 == 0:
        return from_points(*values)
    return None


@lru_cache(1)  # The files of one folder are read one after another.
def _classes_near(folder: Path, finder: ImageFinder) -> ClassList:
    """The classes in the nearest file of names that can be read."""
    files = list(_name_files(finder))
    above_a_split = finder.root.resolve().parent / "data.yaml"
    if is_at_hand(above_a_split):
        files.append(above_a_split)

    def nearness(file: Path) -> int:
        return len(file.parts) if folder.is_relative_to(file.parent) else 0

    for file in sorted(files, key=nearness, reverse=True):
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            return ClassList.in_file(LabelFile(file, finder))
    return ClassList()


@lru_cache(1)
def _name_files(finder: ImageFinder) -> list[Path]:
    named = [parts for parts in finder.tree.others if parts[-1].lower().endswith(_NAME_FILE_ENDINGS)]
    files = []
    for ending in _NAME_FILE_ENDINGS:
        files += [finder.root.joinpath(*parts) for parts in named if parts[-1].lower().endswith(ending)]
    return files
