"""Which columns of a table give each row a box."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ...files.tables import column_key, number_in
from ..boxes import Edges, Region, Size, from_centre, from_corner, from_points, size_of

_Rows = Mapping[int, Sequence[str]]  # The cells of each row, by its line.
_Pairs = Sequence[tuple[str, str]]  # The names that a column for x and its column for y may have.
_ToEdges = Callable[..., Edges]


class _Layout(NamedTuple):
    """A box in two pairs of columns."""

    first: _Pairs
    second: _Pairs
    to_edges: _ToEdges


def _for_x_and_y(*names: str) -> _Pairs:
    return [(name.replace("?", "x"), name.replace("?", "y")) for name in names]


_PREFIXES = ("bbox", "boundingbox", "bndbox", "box", "roi", "")  # One of these starts the names of all four columns.
_TOP_LEFT = [*_for_x_and_y("?min", "min?", "?tl", "tl?", "upperleftcorner?", "b?", "?0", "?1", "?"), ("left", "top")]
_BOTTOM_RIGHT = [*_for_x_and_y("?max", "max?", "?br", "br?", "lowerrightcorner?", "?2", "?1"), ("right", "bottom")]
_CENTRE = _for_x_and_y("c?", "?c", "?center", "?centre", "center?", "centre?")
_BOX_SIZE = [("w", "h"), ("width", "height")]
_IMAGE_SIZE = [("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height")]
_LAYOUTS = (
    _Layout(_TOP_LEFT, _BOTTOM_RIGHT, from_points),
    _Layout(_CENTRE, _BOX_SIZE, from_centre),
    _Layout(_TOP_LEFT, _BOX_SIZE, from_corner),
)
_WHOLE_BOX_COLUMN = re.compile(r"(bbox|boundingbox|box)?(xyxy|xywh)|bbox|boundingbox|box")
_SHAPE_COLUMN = re.compile(r"bbox|box|objects|annotations|detections|shape|polygon|regions|predictionstring")
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e-?\d+)?")
_LARGEST_SHARE = 1.5  # Numbers up to this are shares of the image and not pixels. A box may reach past its edge.


@dataclass(frozen=True)
class BoxColumns:
    columns: Sequence[int]  # Their numbers, in this order, are the arguments of `to_edges`.
    to_edges: _ToEdges
    image_size: Sequence[int]  # The columns of the image's width and height, if there are such.

    def regions(self, rows: _Rows, image_column: int, origin: Path) -> dict[int, Region]:
        """The region of each row that has one, by its line. A box's id is its place among those of its image."""
        numbers_of = {line: self._numbers(row, line, origin) for line, row in rows.items()}
        are_shares = all(number <= _LARGEST_SHARE for numbers in numbers_of.values() for number in numbers)

        regions = {}
        boxes_of = Counter[str]()
        for line, row in rows.items():
            if not any(numbers_of[line]):
                continue
            image = row[image_column]
            boxes_of[image] += 1
            size = None if are_shares else self._image_size(row)
            edges = self.to_edges(*numbers_of[line])
            regions[line] = Region(str(boxes_of[image]), edges, size, relative=are_shares)
        return regions

    def _numbers(self, row: Sequence[str], line: int, origin: Path) -> list[float]:
        cells = [row[column] for column in self.columns]
        if len(cells) == 1:
            return _numbers_in(cells[0])
        numbers = [number for number in map(number_in, cells) if number is not None and not math.isnan(number)]
        if 0 < len(numbers) < len(cells):
            raise InputError(
                f"{origin}, line {line}: the box '{' '.join(cells)}' lacks a number. Mend it, or empty all its cells."
            )
        return numbers

    def _image_size(self, row: Sequence[str]) -> Size | None:
        if not self.image_size:
            return None
        width, height = (number_in(row[column]) for column in self.image_size)
        return size_of(width, height)


def box_columns(header: Sequence[str], rows: _Rows) -> BoxColumns | None:
    """The columns of the boxes, if they are in a layout that is read."""
    keys = [column_key(name) for name in header]
    found = _in_several_columns(keys) or _in_one_column(keys, rows)
    if found is None:
        return None
    columns, to_edges = found
    return BoxColumns(columns, to_edges, image_size=_pair(keys, _IMAGE_SIZE, taken=columns))


def shape_columns(header: Sequence[str], rows: _Rows) -> list[int]:
    """The columns that seem to hold boxes in any layout: as four numbers under names that say so, or in one cell."""
    named = [column for column, name in enumerate(header) if _SHAPE_COLUMN.search(column_key(name))]
    with_numbers = [column for column in named if any(number_in(row[column]) for row in rows.values())]
    if len(with_numbers) >= 4:
        return with_numbers
    return [column for column in named if any(_holds_a_shape(row[column]) for row in rows.values())]


def _in_several_columns(keys: Sequence[str]) -> tuple[list[int], _ToEdges] | None:
    for prefix in _PREFIXES:
        four_corners = [prefix + name for name in ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")]
        if all(name in keys for name in four_corners):
            return [keys.index(name) for name in four_corners], from_points
        for layout in _LAYOUTS:
            first = _pair(keys, layout.first, prefix)
            second = _pair(keys, layout.second, prefix, taken=first)
            if first and second:
                return first + second, layout.to_edges
    return None


def _pair(keys: Sequence[str], pairs: _Pairs, prefix: str = "", taken: Sequence[int] = ()) -> list[int]:
    """The two columns of the first of the `pairs` that is there and is not `taken`, or none."""
    column_of = {key: column for column, key in enumerate(keys) if column not in taken}
    for x, y in pairs:
        if prefix + x in column_of and prefix + y in column_of:
            return [column_of[prefix + x], column_of[prefix + y]]
    return []


def _in_one_column(keys: Sequence[str], rows: _Rows) -> tuple[list[int], _ToEdges] | None:
    for column, key in enumerate(keys):
        if not _WHOLE_BOX_COLUMN.fullmatch(key):
            continue
        cells = (row[column] for row in rows.values())
        boxes = [_numbers_in(cell) for cell in cells if _holds_a_shape(cell) and "{" not in cell]
        has_one_box_in_each = bool(boxes) and all(len(numbers) == 4 for numbers in boxes)
        if has_one_box_in_each and (to_edges := _meaning_of_four_numbers(key, boxes)):
            return [column], to_edges
    return None


def _meaning_of_four_numbers(key: str, boxes: Sequence[Sequence[float]]) -> _ToEdges | None:
    """Whether they are two corners, or a corner and a size. It is None if neither the name nor the numbers tell."""
    if key.endswith("xyxy"):
        return from_points
    cannot_be_corners = any(third < x or fourth < y for x, y, third, fourth in boxes)
    if key.endswith("xywh") or cannot_be_corners:
        return from_corner
    return None


def _holds_a_shape(cell: str) -> bool:
    return len(_numbers_in(cell)) >= 4


def _numbers_in(cell: str) -> list[float]:
    return [float(number) for number in _NUMBER.findall(cell)]
