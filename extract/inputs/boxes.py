"""From a box as an export gives it to the pixels of the file at hand, which may have been resized or turned since."""

import cmath
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..files.decoding import Shape, shape_of
from ..files.file_kinds import Box

_ASPECT_TOLERANCE = 0.03  # Resizing rounds each side, which changes their ratio a little.
_DECIMALS = 6  # Rounding to these keeps an edge such as 54.000000001 from taking in one more pixel.


class Size(NamedTuple):
    width: float
    height: float


class Edges(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


class Region(NamedTuple):
    """A box as an export gives it.

    Its edges are pixels of an image of the `size`, or without a size of the file when that is upright. If it is
    `relative`, they are shares of the upright image's sides.
    """

    annotation: str  # Its id among the boxes of its image.
    edges: Edges
    size: Size | None = None
    relative: bool = False

    @property
    def is_empty(self) -> bool:
        return self.edges.right <= self.edges.left or self.edges.bottom <= self.edges.top


def size_of(width: Any, height: Any) -> Size | None:
    """The size that an export gives an image, or None where it leaves that empty or writes zeros."""
    size = Size(float(width or 0), float(height or 0))
    return size if min(size) > 0 else None


def from_corner(left: float, top: float, width: float, height: float) -> Edges:
    return Edges(left, top, left + width, top + height)


def from_centre(x: float, y: float, width: float, height: float) -> Edges:
    return from_corner(x - width / 2, y - height / 2, width, height)


def from_points(*coordinates: float) -> Edges:
    """The upright box around some points, each of which is an x and then a y."""
    xs = coordinates[::2]
    ys = coordinates[1::2]
    return Edges(min(xs), min(ys), max(xs), max(ys))


def rotated(edges: Edges, degrees: float, pivot: tuple[float, float] | None = None) -> Edges:
    """The upright box around one that is turned clockwise about a `pivot`, which is its centre by default."""
    if not degrees:
        return edges
    left, top, right, bottom = edges

    # A point is a complex number, so that a product turns it.
    centre = complex(*pivot) if pivot else complex(left + right, top + bottom) / 2
    rotation = cmath.rect(1, math.radians(degrees))
    coordinates = []
    for x, y in ((left, top), (left, bottom), (right, top), (right, bottom)):
        corner = centre + (complex(x, y) - centre) * rotation
        coordinates += [corner.real, corner.imag]
    return from_points(*coordinates)


class BoxFitter:
    """Fits regions to the files under a `root`, and notes which files have changed since the boxes were drawn."""

    def __init__(self, root: Path) -> None:
        self.root = root
        # These two are sets of paths that keep their order.
        self.scaled: dict[str, None] = {}
        self.turned: dict[str, None] = {}
        self._shapes: dict[str, Shape | None] = {}

    def fit(self, region: Region, path: str) -> Box | None:
        """The region's pixels in the upright file. None if the file was turned, and nothing says which way."""
        name = region.annotation
        numbers = (*region.edges, *(region.size or ()))
        if not all(map(math.isfinite, numbers)):
            return _whole_pixels(name, Edges(0, 0, 0, 0))  # It is named later, as a box outside its image.
        if region.size is None and not region.relative:
            return _whole_pixels(name, region.edges)

        shape = self._shape_of(path)
        if shape is None or region.size == shape.upright:  # A file that cannot be read is named later.
            return _whole_pixels(name, region.edges)

        shares = _as_shares(region)
        if region.size and _has_sides_swapped(region.size, Size(*shape.upright)):
            if shape.upright == shape.stored:
                self.turned[path] = None
                return None
            shares = _turned_upright(shares, shape.orientation)
        if region.size and sorted(region.size) != sorted(shape.stored):
            self.scaled[path] = None
        return _whole_pixels(name, _as_pixels(shares, Size(*shape.upright)))

    def _shape_of(self, path: str) -> Shape | None:
        if path not in self._shapes:
            self._shapes[path] = shape_of(self.root / path)
        return self._shapes[path]


def _as_shares(region: Region) -> Edges:
    width, height = region.size or (1, 1)
    left, top, right, bottom = region.edges
    return Edges(left / width, top / height, right / width, bottom / height)


def _as_pixels(shares: Edges, size: Size) -> Edges:
    """The nearest edges between pixels, and at least one pixel apart."""
    left = round(shares.left * size.width)
    top = round(shares.top * size.height)
    right = round(shares.right * size.width)
    bottom = round(shares.bottom * size.height)
    return Edges(left, top, max(right, left + 1), max(bottom, top + 1))


def _whole_pixels(annotation: str, edges: Edges) -> Box:
    """The smallest box of whole pixels that covers the edges."""
    left, top, right, bottom = (round(edge, _DECIMALS) for edge in edges)
    x = max(0, math.floor(left))
    y = max(0, math.floor(top))
    width = max(0, math.ceil(right) - x)
    height = max(0, math.ceil(bottom) - y)
    name = re.sub(r"[&/#\\]", "_", annotation)  # It becomes part of a path, in which these have a meaning.
    return Box(name, x, y, width, height)


def _has_sides_swapped(size: Size, other: Size) -> bool:
    aspect = size.width / size.height
    other_aspect = other.width / other.height
    fits_as_it_is = math.isclose(aspect, other_aspect, rel_tol=_ASPECT_TOLERANCE)
    fits_if_swapped = math.isclose(aspect, 1 / other_aspect, rel_tol=_ASPECT_TOLERANCE)
    return fits_if_swapped and not fits_as_it_is


def _turned_upright(shares: Edges, orientation: int) -> Edges:
    """From the stored image to the upright one. EXIF's orientations 5 to 8 swap the axes, and then mirror some."""
    edges = Edges(left=shares.top, top=shares.left, right=shares.bottom, bottom=shares.right)
    if orientation in (6, 7):
        edges = edges._replace(left=1 - edges.right, right=1 - edges.left)
    if orientation in (7, 8):
        edges = edges._replace(top=1 - edges.bottom, bottom=1 - edges.top)
    return edges
