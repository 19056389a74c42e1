"""From decoded pixels to the square views that a backbone sees. It does without torch, as decoding processes do."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
SMALLEST_CROP = 0.4  # The least share of the image's area that an augmented view covers.
TILES = 3
TILED_ABOVE = 2  # An aspect ratio. Up to here, a network takes a squashed subject as well as it takes a cut one.
_MARGIN_SHARE = 14  # A full view is shifted by up to 16 of its 224 pixels in training, as the papers' crop is.
Box = tuple[float, float, float, float]  # Left, top, width and height.


@dataclass(frozen=True)
class Squares:
    """One view as the backbone sees it: (squares, size, size, 3) `pixels`, and how much each square counts.

    The first square shows all of the view. Any others are tiles along a long one.
    """

    pixels: np.ndarray
    shares: np.ndarray

    def negative(self) -> "Squares":
        """Grey, with light and dark swapped."""
        grey = Image.fromarray(self.pixels.reshape(-1, *self.pixels.shape[2:])).convert("L")
        return Squares((255 - np.asarray(grey)).reshape(*self.pixels.shape[:3], 1).repeat(3, 3), self.shares)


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
        return {name: value for name, value in asdict(self).items() if value or name == "squash"}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Preprocessing":
        return cls(**{**saved, "mean": tuple(saved["mean"]), "std": tuple(saved["std"])})

    def __str__(self) -> str:
        scaled = f"resize to {self.resize}×{self.resize}" if self.squash else f"shorter side {self.resize}"
        seen = "full view" if self.full else f"crop {self.size}"
        extras = (", with tiles" if self.tiles else "") + (", in negative" if self.negative else "")
        return f"{scaled} ({self.interpolation}), {seen}{extras}"

    @property
    def margin(self) -> int:
        return self.size // _MARGIN_SHARE if self.full else (self.resize - self.size) // 2

    def in_full(self, tiles: bool) -> "Preprocessing":
        return replace(self, resize=self.size, squash=True, full=True, tiles=tiles)

    def as_in_paper(self) -> "Preprocessing":
        return replace(self, size=224, resize=256, squash=True, interpolation="bilinear", full=False, tiles=False)

    def at_size(self, size: int) -> "Preprocessing":
        return replace(self, size=size, resize=round(self.resize * size / self.size))

    def canvas(self, image: Image.Image) -> np.ndarray:
        """The plain view with `margin` spare pixels on every side: (side, side, 3) bytes.

        Sizes and offsets are rounded as torchvision's Resize and CenterCrop round them. Half a pixel is enough to
        move some ResNet features to a cosine of 0.92.
        """
        if self.full:
            return np.pad(self.view(image, 0, b""), [(self.margin,) * 2, (self.margin,) * 2, (0, 0)], "reflect")
        side = self.size + 2 * self.margin

        def span(length: int) -> tuple[float, float]:
            scaled = self.resize if self.squash else self.resize * length // min(image.size)
            return (round((scaled - self.size) / 2) - self.margin) * length / scaled, side * length / scaled

        (left, width), (top, height) = map(span, image.size)
        return self._cut(image, (left, top, width, height), side)

    def view(self, image: Image.Image, number: int, digest: bytes) -> np.ndarray:
        """View `number` as one square of (size, size, 3) bytes."""
        return replace(self, tiles=False).squares(image, number, digest).pixels[0]

    def squares(self, image: Image.Image, number: int, digest: bytes) -> Squares:
        """View 0 is plain, and odd views are mirrored.

        The crop is drawn from the file's digest, so that a view does not depend on the file's name, class or row.
        """
        draw = random.Random(digest + number.to_bytes(2)).random
        shares = [1.0]
        if not self.full and (number == 0 or self.squash):
            top, left = (int(draw() * (2 * self.margin + 1)) if number else self.margin for _ in range(2))
            pixels = self.canvas(image)[None, top : top + self.size, left : left + self.size]
        else:
            box = self._random_box(image, draw) if number else (0, 0, image.width, image.height)
            squares = [self._cut(image, box, self.size)]
            share = min(1, max(box[2:]) / min(box[2:]) - TILED_ABOVE)  # Tiles fade in, so that no pixel decides.
            if self.tiles and share > 0:
                squares += [self._cut(tile, (0, 0, *tile.size), self.size) for tile in _tiles(image, box)]
                shares += [share] * TILES
            pixels = np.stack(squares)
        if number % 2:
            pixels = pixels[:, :, ::-1]
        view = Squares(np.ascontiguousarray(pixels), np.array(shares, np.float32))
        return view.negative() if self.negative else view

    def _random_box(self, image: Image.Image, draw: Callable[[], float]) -> Box:
        """About as long as the image for a full view, and otherwise about square."""
        area = image.width * image.height * (SMALLEST_CROP + (1 - SMALLEST_CROP) * draw())
        aspect = (4 / 3) ** (2 * draw() - 1) * (image.width / image.height if self.full else 1)
        width = min(image.width, math.sqrt(area * aspect))
        height = min(image.height, math.sqrt(area / aspect))
        return draw() * (image.width - width), draw() * (image.height - height), width, height

    def _cut(self, image: Image.Image, part: Box, side: int) -> np.ndarray:
        # Resizing only the box keeps the cost bounded for very long, thin images.
        left, top, width, height = part
        box = (left, top, min(left + width, image.width), min(top + height, image.height))
        return np.asarray(image.resize((side, side), Image.Resampling[self.interpolation.upper()], box=box))


def _tiles(image: Image.Image, box: Box) -> Iterator[Image.Image]:
    """At both ends of the box and between them. They are square, or as much longer as it takes to cover it."""
    left, top = map(int, box[:2])
    sides = np.maximum(1, np.array(box[2:], int))
    width, height = tile = np.maximum(sides.min(), -(-sides // TILES))
    for place in range(TILES):
        across, down = (sides - tile) * place // (TILES - 1)
        yield image.crop((left + across, top + down, left + across + width, top + down + height))
