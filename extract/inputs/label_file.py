"""What a format works with: it is given a `LabelFile`, and returns a `Labelling`, which is made of `Row`s."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import yaml

from ..errors import InputError
from ..files.tables import MEGABYTE, read_text
from .boxes import Region
from .class_names import Numbers
from .image_finder import ImageFinder
from .tree import Parts

MAX_LIST_BYTES = 1024 * MEGABYTE  # A label file is parsed whole, in memory.
_MAX_YAML_BYTES = 4 * MEGABYTE  # YAML is slow to parse, and only holds a set's classes and folders.
OTHER_SHAPE = "of another shape than a rectangle or a polygon"


class Row(NamedTuple):
    """What one place in a label file says of an image, or of a region in it."""

    line: int  # Or the number of the record, for messages. It is 0 if there is neither.
    path: str  # The image, as the file names it.
    labels: Sequence[str] = ()
    region: Region | None = None
    left_out: str = ""  # Why a shape cannot be used, in words that follow "left out 3 boxes", such as `OTHER_SHAPE`.

    def under(self, folder: Parts) -> "Row":
        return self._replace(path="/".join([*folder, self.path]))


@dataclass(frozen=True)
class Labelling:
    """All that a label file says of its images."""

    rows: Sequence[Row]
    source: str  # Where the labels are, in words that follow "3 classes from", such as "the column species".
    chosen: bool = False  # Whether the user named that place, with `label_column=` or `label_level=`.
    numbers: Numbers = "kept"  # What becomes of the labels if they are all integers.
    column: str | None = None  # The `label_column=` that gives these labels, if the file is a table.
    one_row_each: bool = False  # Otherwise an image's rows are merged, as there may be one for each annotator.
    also_read: Sequence[Path] = ()  # The other files that went into it, which then count as used.

    @cached_property
    def has_boxes(self) -> bool:
        return any(row.region for row in self.rows)


@dataclass(eq=False)
class LabelFile:
    """A file that may hold labels, with a `finder` of the images that it may be about.

    Its content is parsed when it is first asked for, and only once however many formats look at it.
    """

    path: Path
    finder: ImageFinder

    def __str__(self) -> str:
        return str(self.path)

    def with_finder(self, finder: ImageFinder) -> "LabelFile":
        file = copy.copy(self)  # Unlike `replace`, this keeps what has been parsed.
        file.finder = finder
        return file

    def own_image(self, stated_path: str = "") -> str:
        """The path of the one image that this file is about.

        That is the image with the file's own name. The path that the file states is often stale, and comes second.
        """
        parts = self.path.relative_to(self.finder.root).parts
        stated_name = stated_path.replace("\\", "/").rpartition("/")[2]
        stated = (*parts[:-1], stated_name or self.path.stem)
        image = self.finder.image_named_like(parts) or self.finder.image_named_like(stated)
        return "/".join(image or stated)

    def json_has(self, key: str, kind: type) -> bool:
        """Whether the file is a JSON object with a value of this `kind` under `key`."""
        return isinstance(self.json, dict) and isinstance(self.json.get(key), kind)

    @cached_property
    def text(self) -> str:
        return read_text(self.path, MAX_LIST_BYTES)

    @cached_property
    def json(self) -> Any:
        return read_json(self.path)

    @cached_property
    def xml(self) -> ElementTree.Element:
        if "<!ENTITY" in self.text:  # Entities can expand a small file without bound.
            raise InputError(f"{self} defines entities, which are not read. Export it again.")
        try:
            return ElementTree.fromstring(self.text.lstrip())
        except ElementTree.ParseError as error:
            raise InputError(f"{self} is cut off, or is not XML ({error}). Export it again.") from None

    @cached_property
    def yaml(self) -> Any:
        """Every value is text, so that a class may be called `no` or `007`."""
        text = read_text(self.path, _MAX_YAML_BYTES)
        try:
            return yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            fault = " ".join(str(error).split())
            raise InputError(f"{self} is not YAML ({fault}). Mend it.") from None


def read_json(file: Path) -> Any:
    """The value in a JSON file, or the list of those in a .jsonl file."""
    text = read_text(file, MAX_LIST_BYTES)
    try:
        if file.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is cut off, or is not JSON ({error}). Export it again.") from None
