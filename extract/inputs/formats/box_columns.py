"""The columns of a table that give each row a box."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError
from ...files.tables import column_key, number_in
from ..boxes import Edges, Region, around, from_centre, from_corner, size_of

Pairs = Sequence[tuple[str, str]]  # The names of a column across and of one down.


def _for_both_axes(names: str) -> Pairs:
    return [(name.replace("?", "x"), name.replace("?", "y")) for name in names.split()]


_PREFIXES = ("bbox", "boundingbox", "bndbox", "box", "roi", "")
_STARTS = [*_for_both_axes("?min min? ?tl tl? upperleftcorner? b? ?0 ?1 ?"), ("left", "top")]
_ENDS = [*_for_both_axes("?max max? ?br br? lowerrightcorner? ?2 ?1"), ("right", "bottom")]
_CENTRES = _for_both_axes("c? ?c ?center ?centre center? centre?")
_SIDES = [("w", "h"), ("width", "height")]
_IMAGE_SIDES = [("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height")]
_LAYOUTS: list[tuple[Pairs, Pairs, Callable[..., Edges]]] = [
    (_STARTS, _ENDS, around),
    (_CENTRES, _SIDES, from_centre),
    (_STARTS, _SIDES, from_corner),
]
_ONE_CELL = re.compile(r"(bbox|boundingbox|box)?(xyxy|xywh)|bbox|boundingbox|box")
_OF_SHAPES = re.compile(r"bbox|box|objects|annotations|detections|shape|polygon|regions|predictionstring")
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e-?\d+)?")
_LARGEST_SHARE = 1.5  # A box may reach past its image's edge.


@dataclass(frozen=True)
class BoxColumns:
    """The `columns` hold the numbers of which `edges` makes a box, in an image whose size is under `sides`."""

    columns: Sequence[int]
    edges: Callable[..., Edges]
    sides: Sequence[int]

    def regions(self, rows: Mapping[int, Sequence[str]], images: int, origin: Path) -> dict[int, Region]:
        """By their lines. A box's id is its place among those of its image."""
        numbers = {line: self._numbers(row, f"{origin}, line {line}") for line, row in rows.items()}
        relative = all(number <= _LARGEST_SHARE for box in numbers.values() for number in box)
        regions = {}
        places = Counter[str]()
        for line, row in rows.items():
            if any(numbers[line]):
                places[row[images]] += 1
                size = size_of(*(number_in(row[at]) for at in self.sides)) if self.sides and not relative else None
                regions[line] = Region(str(places[row[images]]), self.edges(*numbers[line]), size, relative)
        return regions

    def _numbers(self, row: Sequence[str], where: str) -> list[float]:
        cells = [row[at] for at in self.columns]
        if len(cells) == 1:
            return _numbers_in(cells[0])
        numbers = [number for number in map(number_in, cells) if number is not None and number == number]
        if 0 < len(numbers) < len(cells):
            raise InputError(f"{where}: the box '{' '.join(cells)}' lacks a number. Mend it, or empty all its cells.")
        return numbers


def box_columns(header: Sequence[str], rows: Mapping[int, Sequence[str]]) -> BoxColumns | None:
    keys = list(map(column_key, header))

    def with_sides(columns: Sequence[int], edges: Callable[..., Edges]) -> BoxColumns:
        return BoxColumns(columns, edges, _pair(keys, _IMAGE_SIDES, "", columns))

    for prefix in _PREFIXES:
        corners = [f"{prefix}{axis}{number}" for number in range(1, 5) for axis in "xy"]
        if set(corners) <= set(keys):
            return with_sides(list(map(keys.index, corners)), around)
        for firsts, seconds, edges in _LAYOUTS:
            if (first := _pair(keys, firsts, prefix)) and (second := _pair(keys, seconds, prefix, first)):
                return with_sides([*first, *second], edges)
    for at, key in enumerate(keys):
        if _ONE_CELL.fullmatch(key):
            boxes = [_numbers_in(row[at]) for row in rows.values() if _holds_shapes(row[at]) and "{" not in row[at]]
            if boxes and all(len(numbers) == 4 for numbers in boxes) and (layout := _layout_of(key, boxes)):
                return with_sides([at], layout)
    return None


def shape_columns(header: Sequence[str], rows: Mapping[int, Sequence[str]]) -> list[int]:
    """Those that seem to hold boxes in any layout: in one cell, or as four numbers under names that say so."""
    named = [at for at, name in enumerate(header) if _OF_SHAPES.search(column_key(name))]
    numbers = [at for at in named if any(number_in(row[at]) for row in rows.values())]
    return (
        numbers if len(numbers) >= 4 else [at for at in named if any(_holds_shapes(row[at]) for row in rows.values())]
    )


def _pair(keys: Sequence[str], pairs: Pairs, prefix: str, taken: Sequence[int] = ()) -> list[int]:
    free = {key: at for at, key in enumerate(keys) if at not in taken}
    for across, down in pairs:
        if prefix + across in free and prefix + down in free:
            return [free[prefix + across], free[prefix + down]]
    return []


def _layout_of(key: str, boxes: Sequence[Sequence[float]]) -> Callable[..., Edges] | None:
    """None if they may be two corners, or a corner and a size."""
    if key.endswith("xyxy"):
        return around
    if key.endswith("xywh") or any(third < x or fourth < y for x, y, third, fourth in boxes):
        return from_corner
    return None


def _holds_shapes(cell: str) -> bool:
    return len(_numbers_in(cell)) >= 4


def _numbers_in(cell: str) -> list[float]:
    return list(map(float, _NUMBER.findall(cell)))
