"""From a box as an export gives it to the pixels of the file at hand, which may have been resized or turned since."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from ..files.decoding import Shape, shape_of
from ..files.file_kinds import Box

Size = tuple[float, float]
_ALIKE = 0.03  # Resizing rounds each side.


class Region(NamedTuple):
    """Its edges are in the pixels of an image of the `size`, or without one in those of the file, when upright.

    A `relative` region's edges are shares of the upright image's sides.
    """

    annotation: str
    edges: tuple[float, float, float, float]  # Left, top, right and bottom.
    size: Size | None = None
    relative: bool = False


def upright_around(left: float, top: float, width: float, height: float, degrees: float) -> tuple[float, ...]:
    """The edges around a rectangle that is turned clockwise about its top left corner."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(x * cosine - y * sine, x * sine + y * cosine) for x in (0, width) for y in (0, height)]
    across, down = zip(*corners, strict=True)
    return left + min(across), top + min(down), left + max(across), top + max(down)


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
            shares = _turned(shares, shape.orientation)
        if region.size and sorted(region.size) != sorted(shape.stored):
            self.scaled[path] = None
        left, top, right, bottom = (round(share * side) for share, side in zip(shares, 2 * shape.upright, strict=True))
        return _covering(region._replace(edges=(left, top, max(right, left + 1), max(bottom, top + 1))))


def _covering(region: Region) -> Box:
    left, top, right, bottom = (round(edge, 6) for edge in region.edges)
    x, y = max(0, math.floor(left)), max(0, math.floor(top))
    name = re.sub(r"[&/#\\]", "_", region.annotation)
    return Box(name, x, y, max(0, math.ceil(right) - x), max(0, math.ceil(bottom) - y))


def _lies_crosswise(size: Size, other: Size) -> bool:
    ratio, other_ratio = size[0] / size[1], other[0] / other[1]
    return math.isclose(ratio, 1 / other_ratio, rel_tol=_ALIKE) and not math.isclose(ratio, other_ratio, rel_tol=_ALIKE)


def _turned(shares: tuple[float, ...], orientation: int) -> tuple[float, float, float, float]:
    """From the stored pixels to the upright ones. EXIF's orientations 5 to 8 swap the axes, and then mirror some."""
    top, left, bottom, right = shares
    if orientation in (6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (7, 8):
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom
