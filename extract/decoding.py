"""An image file to upright RGB pixels."""

import math
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 150_000_000
MAX_BYTES = 1 << 30
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF"]

# MAX_PIXELS is enforced below; Pillow's own warning starts at a size that real cameras produce.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(Exception):
    """Why one file cannot be used. The file is named and skipped."""


def looks_like_image(path: Path) -> bool:
    """Whether a file starts like an image, whatever its suffix."""
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Exception:
        return False


def decode(path: Path, side: int) -> Image.Image:
    """Decode an image that will be scaled to about `side` pixels.

    A large JPEG is decoded at a fraction of its size, but never below twice `side`, which leaves the
    anti-aliasing to the proper filter. The fraction divides both sides, or the picture would shift.
    """
    too_large = UnreadableImage(f"more than {MAX_PIXELS:,} pixels; scale it down")
    try:
        if path.stat().st_size == 0:
            raise UnreadableImage("empty file")
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            even = math.gcd(8, *image.size)
            image.draft(None, (max(2 * side, image.width // even), max(2 * side, image.height // even)))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage("not in a format that can be read; convert it to JPEG or PNG") from None
    except Exception as error:  # Pillow's decoders raise many types on broken files.
        raise UnreadableImage(f"cut off or damaged ({getattr(error, 'strerror', None) or error})") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns 16-bit pictures white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        full = (
            65535
            if image.mode.startswith("I;16")
            else next((top for top in (1, 255, 65535) if values.max() <= top), values.max())
        )
        image = Image.fromarray((values * (255 / full)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
