"""From decoded pixels to the square views that a backbone sees. It does without torch, as decoding processes do."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# The least share of the image's area that an augmented view covers. Smaller crops vary more, but may miss the subject.
SMALLEST_CROP = 0.4
_MOST_STRETCH = 4 / 3  # Of a crop's aspect ratio, either way, as in torchvision's RandomResizedCrop.
TILES = 3  # One at each end of a long image, and one between them.
TILED_ABOVE = 2  # An aspect ratio. Up to here, a network takes a squashed subject as well as it takes a cut one.
_MARGIN_SHARE = 14  # A full view is shifted by up to 16 of its 224 pixels in training, as the papers' crop is.


class Region(NamedTuple):
    """A part of an image, in pixels that need not be whole."""

    left: float
    top: float
    width: float
    height: float

    @classmethod
    def all_of(cls, image: Image.Image) -> "Region":
        return cls(0, 0, image.width, image.height)

    @property
    def elongation(self) -> float:
        return max(self.width, self.height) / min(self.width, self.height)


@dataclass(frozen=True)
class Squares:
    """One view as the backbone sees it: (squares, size, size, 3) `pixels`, and how much each square counts.

    The first square shows all of the view. Any others are tiles along a long one.
    """

    pixels: np.ndarray
    shares: np.ndarray

    def negative(self) -> "Squares":
        """The same view in grey, with light and dark swapped."""
        count, height, width, channels = self.pixels.shape
        stacked = Image.fromarray(self.pixels.reshape(count * height, width, channels))
        grey = 255 - np.asarray(stacked.convert("L"))
        return Squares(grey.reshape(count, height, width, 1).repeat(3, axis=3), self.shares)


@dataclass(frozen=True)
class Preprocessing:
    """Scale the shorter side to `resize` (both sides with `squash`), then cut a square of `size`.

    A `full` view leaves nothing out. It is the squashed image, and its middle features follow the subject. With
    `tiles`, a long image is also seen piece by piece. A `negative` view is grey, with light and dark swapped.
    """

    size: int = 224
    resize: int = 256
    squash: bool = False
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    negative: bool = False
    full: bool = False
    tiles: bool = False

    def to_json(self) -> dict[str, Any]:
        """Flags that are off are left out, except `squash`. Cache keys are made of this, so its form is fixed."""
        return {name: value for name, value in asdict(self).items() if value or name == "squash"}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Preprocessing":
        return cls(**{**saved, "mean": tuple(saved["mean"]), "std": tuple(saved["std"])})

    def __str__(self) -> str:
        scaled = f"resize to {self.resize}×{self.resize}" if self.squash else f"shorter side {self.resize}"
        seen = "full view" if self.full else f"crop {self.size}"
        words = [f"{scaled} ({self.interpolation})", seen]
        if self.tiles:
            words.append("with tiles")
        if self.negative:
            words.append("in negative")
        return ", ".join(words)

    @property
    def margin(self) -> int:
        """How many pixels a random crop may lie to either side of the plain view."""
        if self.full:
            return self.size // _MARGIN_SHARE
        return (self.resize - self.size) // 2

    @property
    def size_with_margin(self) -> int:
        return self.size + 2 * self.margin

    def in_full(self, tiles: bool) -> "Preprocessing":
        return replace(self, resize=self.size, squash=True, full=True, tiles=tiles)

    def as_in_paper(self) -> "Preprocessing":
        """MLNet's resizing and crop."""
        return replace(self, size=224, resize=256, squash=True, interpolation="bilinear", full=False, tiles=False)

    def at_size(self, size: int) -> "Preprocessing":
        return replace(self, size=size, resize=round(self.resize * size / self.size))

    def with_margin(self, image: Image.Image) -> np.ndarray:
        """The plain view with `margin` spare pixels on every side, as (side, side, 3) bytes.

        Sizes and offsets are rounded as torchvision's Resize and CenterCrop round them. Half a pixel is enough to
        move some ResNet features to a cosine of 0.92.
        """
        if self.full:
            both_ends = (self.margin, self.margin)
            return np.pad(self.view(image, 0, b""), [both_ends, both_ends, (0, 0)], "reflect")
        side = self.size_with_margin

        def start_and_length(whole: int) -> tuple[float, float]:
            """Where the crop lies along a side of the image, in the pixels of the image before it is scaled."""
            scaled = self.resize if self.squash else self.resize * whole // min(image.size)
            start = round((scaled - self.size) / 2) - self.margin
            return start * whole / scaled, side * whole / scaled

        left, width = start_and_length(image.width)
        top, height = start_and_length(image.height)
        return self._cut(image, Region(left, top, width, height), side)

    def view(self, image: Image.Image, number: int, digest: bytes) -> np.ndarray:
        """View `number` as one square of (size, size, 3) bytes."""
        return replace(self, tiles=False).squares(image, number, digest).pixels[0]

    def squares(self, image: Image.Image, number: int, digest: bytes) -> Squares:
        """View `number` of the image. View 0 is plain, the others are random crops, and the odd ones are mirrored.

        The crop is drawn from the file's digest, so that a view does not depend on the file's name, class or row.
        """
        draw = random.Random(digest + number.to_bytes(2)).random
        is_plain = number == 0
        if self.full:
            region = Region.all_of(image) if is_plain else self._random_region(image, draw)
            view = self._region_and_tiles(image, region)
        elif is_plain:
            view = self._within_margin(image, top=self.margin, left=self.margin)
        elif self.squash:
            offsets = 2 * self.margin + 1
            view = self._within_margin(image, top=int(draw() * offsets), left=int(draw() * offsets))
        else:
            view = self._region_and_tiles(image, self._random_region(image, draw))

        pixels = view.pixels[:, :, ::-1] if number % 2 else view.pixels
        view = Squares(np.ascontiguousarray(pixels), view.shares)
        return view.negative() if self.negative else view

    def _within_margin(self, image: Image.Image, top: int, left: int) -> Squares:
        crop = self.with_margin(image)[top : top + self.size, left : left + self.size]
        return Squares(crop[None], np.ones(1, np.float32))

    def _region_and_tiles(self, image: Image.Image, region: Region) -> Squares:
        squares = [self._cut(image, region, self.size)]
        shares = [1.0]
        tile_share = min(1, region.elongation - TILED_ABOVE)  # Tiles fade in, so that no one pixel of length decides.
        if self.tiles and tile_share > 0:
            for tile in _tiles(image, region):
                squares.append(self._cut(tile, Region.all_of(tile), self.size))
                shares.append(tile_share)
        return Squares(np.stack(squares), np.array(shares, np.float32))

    def _random_region(self, image: Image.Image, draw: Callable[[], float]) -> Region:
        """For a full view it has about the shape of the image, and otherwise it is about square."""
        share = SMALLEST_CROP + (1 - SMALLEST_CROP) * draw()
        area = image.width * image.height * share
        aspect = _MOST_STRETCH ** (2 * draw() - 1)
        if self.full:
            aspect *= image.width / image.height
        width = min(image.width, math.sqrt(area * aspect))
        height = min(image.height, math.sqrt(area / aspect))
        left = draw() * (image.width - width)
        top = draw() * (image.height - height)
        return Region(left, top, width, height)

    def _cut(self, image: Image.Image, region: Region, side: int) -> np.ndarray:
        """The region as (side, side, 3) bytes. Resizing only that bounds the cost for very long, thin images."""
        right = min(region.left + region.width, image.width)
        bottom = min(region.top + region.height, image.height)
        resampling = Image.Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((side, side), resampling, box=(region.left, region.top, right, bottom)))


def _tiles(image: Image.Image, region: Region) -> Iterator[Image.Image]:
    """Tiles from one end of the region to the other. They are square, or as much longer as it takes to cover it."""
    width = max(1, int(region.width))
    height = max(1, int(region.height))
    shorter_side = min(width, height)
    tile_width = max(shorter_side, math.ceil(width / TILES))
    tile_height = max(shorter_side, math.ceil(height / TILES))
    for tile in range(TILES):
        left = int(region.left) + (width - tile_width) * tile // (TILES - 1)
        top = int(region.top) + (height - tile_height) * tile // (TILES - 1)
        yield image.crop((left, top, left + tile_width, top + tile_height))
