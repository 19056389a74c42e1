"""An image file to upright RGB pixels."""

import hashlib
import io
import stat
import threading
import warnings
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps

from ..errors import InputError
from . import tiff
from .archives import archive_of, bytes_of, status_of
from .file_kinds import LFS_POINTER, LFS_REASON, split_box

MAX_PIXELS = 150_000_000
MAX_BYTES = 1 << 30
DIGEST_BYTES = 16
_TOO_LARGE = f"more than {MAX_PIXELS:,} pixels; scale it down"
_CUTTING = threading.Lock()
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF"]
_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)  # Of floats, and of sensors with 8 to 16 bits.

# MAX_PIXELS is enforced below; Pillow's own warning starts at a size that real cameras produce.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(Exception):
    """Why one file cannot be used. The file is named and skipped."""


class UnavailableImage(UnreadableImage):
    """The file's content is not at fault: it could not be had, or is no longer what it was."""


def digest_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def key_of(text: str) -> int:
    """A number that stands for a text in an array, and is as good as unique."""
    return int.from_bytes(digest_of(text.encode())[:7])


def content_of(path: Path) -> bytes:
    """The bytes of a file on disk or in an archive. Those of a box in an image are a BMP file of its pixels."""
    whole, box = split_box(path)
    if box is None:
        return bytes_of(path)
    with _CUTTING:
        image = _whole_image(whole, status_of(whole)[0].st_ctime_ns)
    edges = box.left, box.top, min(image.width, box.left + box.width), min(image.height, box.top + box.height)
    if edges[0] >= edges[2] or edges[1] >= edges[3]:
        raise UnreadableImage("the box lies outside its image")
    image.crop(edges).save(buffer := io.BytesIO(), "BMP")
    return buffer.getvalue()


@lru_cache(8)
def _whole_image(path: Path, stamp: int) -> Image.Image:
    return decode_bytes(bytes_of(path), MAX_PIXELS)


def is_at_hand(path: Path) -> bool:
    try:
        return stat.S_ISREG(status_of(split_box(path)[0])[0].st_mode)
    except (OSError, InputError):
        return False


def looks_like_image(path: Path) -> bool:
    """Whether a file starts like an image, whatever its suffix."""
    try:
        with _bytes_in(path) as file, _opened(file):
            return True
    except Exception:
        return False


class Shape(NamedTuple):
    stored: tuple[int, int]
    orientation: int

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation in (5, 6, 7, 8) else self.stored


def shape_of(path: Path) -> Shape | None:
    """From the file's header where Pillow reads that as it is stored. None for a file that cannot be read."""
    try:
        with _bytes_in(path) as file:
            if file.read(4) in tiff.STARTS:
                return Shape(decode_bytes(bytes_of(path), MAX_PIXELS).size, 1)
            file.seek(0)
            image = _opened(file)
            # A PNG's own method would decode it, to look for EXIF data after the pixels.
            return Shape(image.size, int(Image.Image.getexif(image).get(tiff.ORIENTATION, 1)))
    except Exception:
        return None


def _bytes_in(path: Path) -> BinaryIO:
    return io.BytesIO(bytes_of(path)) if not path.exists() and archive_of(path) else path.open("rb")


def decode(path: Path, side: int, digest: bytes | None = None) -> Image.Image:
    """Decode a file, as `decode_bytes` does. The very bytes that are decoded must have the `digest`, if given."""
    try:
        content = content_of(path)
    except OSError as error:
        raise UnavailableImage(f"cannot be opened ({error.strerror})") from None
    if digest is not None and digest_of(content) != digest:
        raise UnavailableImage("changed while it was in use")
    return decode_bytes(content, side)


def decode_bytes(content: bytes, side: int) -> Image.Image:
    """Decode an image that will be scaled to about `side` pixels.

    A large JPEG is decoded at a fraction of its size, but never below twice `side`, which leaves the
    anti-aliasing to the proper filter. Where the fraction does not divide a side, the picture is put back in its place.
    """
    too_large = UnreadableImage(_TOO_LARGE)
    if not content:
        raise UnreadableImage("empty file")
    try:
        if content.startswith(tiff.STARTS) and (scientific := _from_scientific_tiff(content)):
            return scientific
        image: Any = _opened(io.BytesIO(content))
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        extent = _reduce(image, side)
        deep_colour = image.mode.startswith("RGB") and any(";16" in str(tile.args) for tile in image.tile)
        image.load()
        if extent and extent != (0, 0, *image.size):
            image = image.resize(image.size, Image.Resampling.BICUBIC, extent)
        image = upright_rgb(image)
        if deep_colour:  # Pillow keeps only the high byte, which is nearly empty for a 12-bit sensor.
            top = int(np.max(image.getextrema()))
            gain = next((256 // levels for levels in (4, 16, 64) if top < levels), 1)
            image = image.point(lambda value: min(255, value * gain))
        return image
    except UnreadableImage:
        raise
    except MemoryError:
        raise UnreadableImage("too large for the memory that is free; scale it down") from None
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        unknown = "not in a format that can be read; convert it to JPEG or PNG"
        raise UnreadableImage(LFS_REASON if content.startswith(LFS_POINTER) else unknown) from None
    except Exception as error:  # Pillow's decoders raise many types on broken files.
        raise UnreadableImage(f"cut off or damaged ({error})") from None


def _reduce(image: Image.Image, side: int) -> tuple[float, ...] | None:
    """Returns the box that a JPEG's picture will fill. It may end within the last row and column."""
    reduced = image.draft(None, (2 * side, 2 * side)) if image.format in ("JPEG", "MPO") else None
    return reduced[1] if reduced else None


def pixels_to_decode(content: bytes, side: int) -> int:
    """What `decode_bytes` would hold in memory, told from the header, in pixels of an ordinary image."""
    try:
        if content.startswith(tiff.STARTS) and not (file := tiff.ScientificTiff(io.BytesIO(content))).is_ordinary:
            return 2 * len(file.pages) * file.first.size  # Each value becomes a float, and is copied.
        image = _opened(io.BytesIO(content))
        if not image.info.get("progressive"):  # Such a JPEG is held whole, at whatever size it is decoded.
            _reduce(image, side)
        return image.width * image.height * (4 if image.format == "JPEG2000" else 1)
    except Image.DecompressionBombError:
        return MAX_PIXELS
    except Exception:  # What is wrong with it is said when it is decoded.
        return 0


def upright_rgb(image: Image.Image) -> Image.Image:
    """May change `image`, and return it."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _to_bytes(np.array(image, dtype=np.float32))
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_scientific_tiff(content: bytes) -> Image.Image | None:
    """None for a file that Pillow is to read, or to find fault with."""
    try:
        file = tiff.ScientificTiff(io.BytesIO(content))
    except Exception:
        return None
    if file.is_ordinary:
        return None
    if file.pixels > MAX_PIXELS or file.first.size > 4 * MAX_PIXELS:
        raise UnreadableImage(_TOO_LARGE)
    values, opacity = file.values()
    values = values[..., 0] if values.shape[2] == 1 else values
    as_they_are = file.first.dtype == np.uint8
    image = Image.fromarray(np.nan_to_num(values).astype(np.uint8)) if as_they_are else _to_bytes(values)
    if opacity is not None:
        image.putalpha(Image.fromarray((255 * opacity).round().astype(np.uint8)))
    image.getexif()[tiff.ORIENTATION] = file.orientation
    return upright_rgb(image)


def _opened(file: BinaryIO) -> ImageFile.ImageFile:
    if file.read(8).endswith(b"ftyp"):
        _register_heif()
    file.seek(0)
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _to_bytes(values: np.ndarray) -> Image.Image:
    """Files do not say how many of their bits are used. Values that fill no usual scale are stretched."""
    sample = values.reshape(values.shape[0] * values.shape[1], -1)
    sample = sample[:: max(1, len(sample) // 100_000)]
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, [0.1, 99.9]).tolist() if len(sample) else (0, 0)  # Less hot pixels.
    fitting = [full for full in _FULL_SCALES if low >= 0 and full / 4 <= high <= full]
    if fitting or high == low:
        low = 0
        high = fitting[0] if fitting else max(high, 1)
    values -= low
    values *= 255 / (high - low)
    np.nan_to_num(values, copy=False).clip(0, 255, out=values).round(out=values)
    return Image.fromarray(values.astype(np.uint8))
