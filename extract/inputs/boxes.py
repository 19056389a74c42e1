"""From a box as an export gives it to the pixels of the file at hand, which may have been resized or turned since."""

import cmath
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..files.decoding import Shape, shape_of
from ..files.file_kinds import Box

Size = tuple[float, float]
Edges = tuple[float, float, float, float]  # Left, top, right and bottom.
_ALIKE = 0.03  # Resizing rounds each side.


class Region(NamedTuple):
    """Its edges are in the pixels of an image of the `size`, or without one in those of the file, when upright.

    A `relative` region's edges are shares of the upright image's sides.
    """

    annotation: str
    edges: Edges
    size: Size | None = None
    relative: bool = False

    @property
    def is_empty(self) -> bool:
        left, top, right, bottom = self.edges
        return right <= left or bottom <= top


def size_of(width: Any, height: Any) -> Size | None:
    """That which an export gives an image. Some leave it empty, or write zeros."""
    size = float(width or 0), float(height or 0)
    return size if min(size) > 0 else None


def from_corner(left: float, top: float, width: float, height: float) -> Edges:
    return left, top, left + width, top + height


def from_centre(x: float, y: float, width: float, height: float) -> Edges:
    return from_corner(x - width / 2, y - height / 2, width, height)


def around(*coordinates: float) -> Edges:
    """The upright box around some points, each of which is an x and then a y."""
    across = coordinates[::2]
    down = coordinates[1::2]
    return min(across), min(down), max(across), max(down)


def turned(edges: Edges, degrees: float, pivot: tuple[float, float] | None = None) -> Edges:
    """The upright box around one that is turned clockwise about a `pivot`, which is its centre by default."""
    if not degrees:
        return edges
    left, top, right, bottom = edges
    centre = complex(*pivot) if pivot else complex(left + right, top + bottom) / 2
    turn = cmath.rect(1, math.radians(degrees))
    corners = [centre + (complex(x, y) - centre) * turn for x in (left, right) for y in (top, bottom)]
    return around(*(value for corner in corners for value in (corner.real, corner.imag)))


class Fitting:
    """Fits regions to their files, and keeps the names of the files that it had to scale for, or could not serve."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.scaled: dict[str, None] = {}
        self.crosswise: dict[str, None] = {}
        self._shapes: dict[str, Shape | None] = {}

    def box(self, region: Region, path: str) -> Box | None:
        if not all(map(math.isfinite, (*region.edges, *(region.size or ())))):
            return _covering(region._replace(edges=(0, 0, 0, 0)))  # It is named later, as one outside its image.
        if region.size is None and not region.relative:
            return _covering(region)
        if path not in self._shapes:
            self._shapes[path] = shape_of(self.root / path)
        shape = self._shapes[path]
        if shape is None or region.size == shape.upright:  # A file that cannot be read is named later.
            return _covering(region)
        width, height = region.size or (1, 1)
        left, top, right, bottom = region.edges
        shares = left / width, top / height, right / width, bottom / height
        if region.size and _lies_crosswise(region.size, shape.upright):
            if shape.upright == shape.stored:  # It was turned, and nothing says which way.
                self.crosswise[path] = None
                return None
            shares = _upright(shares, shape.orientation)
        if region.size and sorted(region.size) != sorted(shape.stored):
            self.scaled[path] = None
        left, top, right, bottom = (round(share * side) for share, side in zip(shares, 2 * shape.upright, strict=True))
        return _covering(region._replace(edges=(left, top, max(right, left + 1), max(bottom, top + 1))))


def _covering(region: Region) -> Box:
    left, top, right, bottom = (round(edge, 6) for edge in region.edges)
    x = max(0, math.floor(left))
    y = max(0, math.floor(top))
    name = re.sub(r"[&/#\\]", "_", region.annotation)
    return Box(name, x, y, max(0, math.ceil(right) - x), max(0, math.ceil(bottom) - y))


def _lies_crosswise(size: Size, other: Size) -> bool:
    ratio = size[0] / size[1]
    other_ratio = other[0] / other[1]
    return math.isclose(ratio, 1 / other_ratio, rel_tol=_ALIKE) and not math.isclose(ratio, other_ratio, rel_tol=_ALIKE)


def _upright(shares: Edges, orientation: int) -> Edges:
    """From the stored pixels to the upright ones. EXIF's orientations 5 to 8 swap the axes, and then mirror some."""
    top, left, bottom, right = shares
    if orientation in (6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (7, 8):
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom
