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


def open_image(image: OneImage, side: int) -> tuple[Image.Image, bytes]:
    """Upright RGB pixels, and the digest of the file if there is one."""
    if isinstance(image, str | Path):
        file = Path(image).expanduser()
        if not is_at_hand(file) or (file.is_file() and file.stat().st_size > MAX_BYTES):
            raise UnreadableImage(f"it is not a file of at most {MAX_BYTES >> 20} MB; check the path")
        try:
            image = content_of(file)
        except OSError as error:
            raise UnreadableImage(f"cannot be opened ({error.strerror})") from None
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_bytes(bytes(image), side), digest_of(bytes(image))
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


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    shaped = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4)))
    top = _full_scale(array) if shaped and array.dtype.kind in "buif" else None
    if top is None:
        values = f", from {array.min():g} to {array.max():g}" if shaped and array.dtype.kind in "uif" else ""
        raise UnreadableImage(
            f"it is {array.dtype} of shape {array.shape}{values}; give height × width × RGB, from 0 to 255 or as "
            "floats from 0 to 1"
        )
    array = (array * np.float32(255 / top)).clip(0, 255).round().astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _full_scale(array: np.ndarray) -> int | None:
    """The value of white. Fractions that stay far under 255 are more likely standardised or scaled than black."""
    low = float(array.min())
    high = float(array.max())
    if array.dtype.kind in "ui":
        return 255 if 0 <= low <= high <= 255 else None
    top = 1 if high <= 1 + _OVERSHOOT else 255
    unclear = top == 255 and high < 16 and bool((array != array.round()).any())
    in_range = -_OVERSHOOT * top <= low <= high <= (1 + _OVERSHOOT) * top
    standardised = top == 255 and low < 0 and high <= 128
    return top if in_range and not (unclear or standardised) else None
