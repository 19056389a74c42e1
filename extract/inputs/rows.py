"""A label file, and what every format makes of one: rows of a path, labels and a box."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

import yaml

from ..errors import InputError
from ..files.tables import MEGABYTE, read_text
from .boxes import Region
from .finding import Pictures

MAX_LIST_BYTES = 1024 * MEGABYTE
_MAX_YAML_BYTES = 4 * MEGABYTE
OTHER_SHAPE = "of another shape than a rectangle or a polygon"


class Row(NamedTuple):
    """All the labels that one row gives an image, or a region of it. A shape that is `left_out` says why."""

    line: int
    path: str
    labels: Sequence[str] = ()
    region: Region | None = None
    left_out: str = ""


@dataclass(frozen=True)
class Labelling:
    """The `source` says where the labels are, in words, and `chosen` whether the user's option put them there.

    Labels that are `numbers` are kept, or named after the folders if each has one of its own. A published list may also
    give several folders one number, for all its unknown classes.
    """

    rows: Sequence[Row]
    source: str
    chosen: bool = False
    numbers: Literal["kept", "named", "published"] = "kept"
    column: str | None = None  # Of a table.
    one_row_each: bool = False  # Otherwise an image may have several rows, such as one for each annotator.
    also_read: Sequence[Path] = ()

    @cached_property
    def has_boxes(self) -> bool:
        return any(row.region for row in self.rows)


@dataclass(eq=False)
class LabelFile:
    """Its content is parsed once, when it is asked for. The paths in it are of the `pictures`."""

    path: Path
    pictures: Pictures

    def __str__(self) -> str:
        return str(self.path)

    def among(self, pictures: Pictures) -> "LabelFile":
        moved = copy.copy(self)
        moved.pictures = pictures
        return moved

    def picture(self, named: str = "") -> str:
        """The path of the one image that it is about, which it may have `named`."""
        parts = self.path.relative_to(self.pictures.root).parts
        by_name = *parts[:-1], named.replace("\\", "/").rpartition("/")[2] or self.path.stem
        return "/".join(self.pictures.belonging_to(parts) or self.pictures.belonging_to(by_name) or by_name)

    @cached_property
    def text(self) -> str:
        return read_text(self.path, MAX_LIST_BYTES)

    @cached_property
    def json(self) -> Any:
        return read_json(self.path)

    @cached_property
    def xml(self) -> ElementTree.Element:
        if "<!ENTITY" in self.text:
            raise InputError(f"{self} defines entities, which are not read. Export it again.")
        try:
            return ElementTree.fromstring(self.text.lstrip())
        except ElementTree.ParseError as error:
            raise InputError(f"{self} is cut off, or is not XML ({error}). Export it again.") from None

    @cached_property
    def yaml(self) -> Any:
        """Every value is text, so that a class may be called `no` or `007`."""
        try:
            return yaml.load(read_text(self.path, _MAX_YAML_BYTES), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{self} is not YAML ({' '.join(str(error).split())}). Mend it.") from None


def read_json(file: Path) -> Any:
    text = read_text(file, MAX_LIST_BYTES)
    try:
        if file.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is cut off, or is not JSON ({error}). Export it again.") from None
