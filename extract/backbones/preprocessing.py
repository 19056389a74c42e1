"""From decoded pixels to the square views that a backbone sees."""

import math
import random
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
SMALLEST_CROP = 0.4  # The least share of the image's area that an augmented view covers.


@dataclass(frozen=True)
class Preprocessing:
    """Scale the shorter side to `resize` (both sides with `squash`), then cut a square of `size`.

    A `negative` view is grey, with light and dark swapped.
    """

    size: int = 224
    resize: int = 256
    squash: bool = False
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    negative: bool = False

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "negative" or value}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Preprocessing":
        return cls(**{**saved, "mean": tuple(saved["mean"]), "std": tuple(saved["std"])})

    def __str__(self) -> str:
        scaled = f"resize to {self.resize}×{self.resize}" if self.squash else f"shorter side {self.resize}"
        return f"{scaled} ({self.interpolation}), crop {self.size}{', in negative' if self.negative else ''}"

    @property
    def margin(self) -> int:
        return (self.resize - self.size) // 2

    def as_in_paper(self) -> "Preprocessing":
        return replace(self, size=224, resize=256, squash=True, interpolation="bilinear")

    def at_size(self, size: int) -> "Preprocessing":
        return replace(self, size=size, resize=round(self.resize * size / self.size))

    def canvas(self, image: Image.Image) -> np.ndarray:
        """The plain view with `margin` spare pixels on every side: (side, side, 3) bytes.

        Sizes and offsets are rounded as torchvision's Resize and CenterCrop round them. Half a pixel is enough to
        move some ResNet features to a cosine of 0.92.
        """
        side = self.size + 2 * self.margin

        def span(length: int) -> tuple[float, float]:
            scaled = self.resize if self.squash else self.resize * length // min(image.size)
            return (round((scaled - self.size) / 2) - self.margin) * length / scaled, side * length / scaled

        (left, width), (top, height) = map(span, image.size)
        return self._cut(image, left, top, width, height, side)

    def view(self, image: Image.Image, number: int, digest: bytes) -> np.ndarray:
        """View `number` as (size, size, 3) bytes. View 0 is plain; odd views are mirrored.

        The crop is drawn from the file's digest, so that a view does not depend on the file's name, class or row.
        """
        draw = random.Random(digest + number.to_bytes(2)).random
        if number == 0 or self.squash:
            top, left = (int(draw() * (2 * self.margin + 1)) if number else self.margin for _ in range(2))
            pixels = self.canvas(image)[top : top + self.size, left : left + self.size]
        else:
            area = image.width * image.height * (SMALLEST_CROP + (1 - SMALLEST_CROP) * draw())
            aspect = (4 / 3) ** (2 * draw() - 1)
            width = min(image.width, math.sqrt(area * aspect))
            height = min(image.height, math.sqrt(area / aspect))
            corner = draw() * (image.width - width), draw() * (image.height - height)
            pixels = self._cut(image, *corner, width, height, self.size)
        return pixels[:, ::-1] if number % 2 else pixels

    def _cut(self, image: Image.Image, left: float, top: float, width: float, height: float, side: int) -> np.ndarray:
        # Resizing only the box keeps the cost bounded for very long, thin images.
        box = (left, top, min(left + width, image.width), min(top + height, image.height))
        square = image.resize((side, side), Image.Resampling[self.interpolation.upper()], box=box)
        return np.asarray(ImageOps.invert(square.convert("L")).convert("RGB") if self.negative else square)


class Normalise(torch.nn.Module):
    """(batch, height, width, 3) values in 0-255 to a standardised, channels-last (batch, 3, height, width)."""

    gain: Tensor
    shift: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        mean, std = torch.tensor(preprocessing.mean), torch.tensor(preprocessing.std)
        # One value for every number in a row of pixels, so that the loop over them vectorises.
        self.register_buffer("gain", (1 / (255 * std)).repeat(preprocessing.size, 1), persistent=False)
        self.register_buffer("shift", (-mean / std).repeat(preprocessing.size, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.addcmul(self.shift, pixels.float(), self.gain).permute(0, 3, 1, 2)
