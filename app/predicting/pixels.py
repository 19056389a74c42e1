"""One image as a program hands it over: a path, bytes, a PIL image, an array or a tensor."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ..extract.files.decoding import (
    DIGEST_BYTES,
    MAX_BYTES,
    MAX_PIXELS,
    UnreadableImage,
    content_of,
    decode_bytes,
    digest_of,
    is_at_hand,
    upright_rgb,
)
from ..extract.files.tensor_files import as_array

OneImage = Image.Image | np.ndarray | torch.Tensor | bytes | bytearray | memoryview | str | Path
_OVERSHOOT = 0.1  # Of the range. Resampling and sharpening leave values a little outside it.
_CHANNELS = (1, 3, 4)  # Grey, RGB and RGBA.


def open_image(image: OneImage, side: int) -> tuple[Image.Image, bytes]:
    """Upright RGB pixels, and the digest of their file or else zeros. A file may be decoded reduced, down to `side`."""
    if isinstance(image, str | Path):
        image = _read(Path(image).expanduser())
    if isinstance(image, bytes | bytearray | memoryview):
        content = bytes(image)
        return decode_bytes(content, side), digest_of(content)

    if isinstance(image, np.ndarray | torch.Tensor):
        image = _from_array(as_array(image))
    if not isinstance(image, Image.Image):
        raise UnreadableImage(f"it is a {type(image).__name__}; give a PIL image, an array, bytes or a path")
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise UnreadableImage(f"it must have from 1 to {MAX_PIXELS:,} pixels")
    try:
        return upright_rgb(image.copy()), bytes(DIGEST_BYTES)
    except MemoryError:
        raise
    except Exception as error:  # Pillow raises many types on a closed or broken image.
        raise UnreadableImage(f"closed, cut off or damaged ({error})") from None


def _read(file: Path) -> bytes:
    if not is_at_hand(file) or (file.is_file() and file.stat().st_size > MAX_BYTES):
        raise UnreadableImage(f"it is not a file of at most {MAX_BYTES >> 20} MB; check the path")
    try:
        return content_of(file)
    except OSError as error:
        raise UnreadableImage(f"cannot be opened ({error.strerror})") from None


def _from_array(array: np.ndarray) -> Image.Image:
    """The array is (height, width), (height, width, channels) or (channels, height, width)."""
    has_channels_first = array.ndim == 3 and array.shape[0] in _CHANNELS and array.shape[2] > max(_CHANNELS)
    if has_channels_first:
        array = array.transpose(1, 2, 0)

    has_channels = array.ndim == 3 and array.shape[2] in _CHANNELS
    is_a_picture = array.size > 0 and (array.ndim == 2 or has_channels)
    is_numeric = array.dtype.kind in "uif"
    white = _value_of_white(array) if is_a_picture and (is_numeric or array.dtype == bool) else None
    if white is None:
        values = f", from {array.min():g} to {array.max():g}" if is_a_picture and is_numeric else ""
        raise UnreadableImage(
            f"it is {array.dtype} of shape {array.shape}{values}; give height × width × RGB, from 0 to 255 or as "
            "floats from 0 to 1"
        )

    scaled = array * np.float32(255 / white)
    pixels = scaled.clip(0, 255).round().astype(np.uint8)
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    return Image.fromarray(pixels)


def _value_of_white(array: np.ndarray) -> int | None:
    """1 or 255, or None if the values fit neither range."""
    low = float(array.min())
    high = float(array.max())
    if array.dtype.kind in "ui":
        return 255 if 0 <= low <= high <= 255 else None

    white = 1 if high <= 1 + _OVERSHOOT else 255
    if not -_OVERSHOOT * white <= low <= high <= (1 + _OVERSHOOT) * white:
        return None
    if white == 1:
        return white
    # Fractions or negative values that stay far under 255 are more likely scaled or standardised than a dark picture.
    looks_scaled = high < 16 and bool((array != array.round()).any())
    looks_standardised = low < 0 and high <= 128
    return None if looks_scaled or looks_standardised else white
