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
from .archives import bytes_of, member_at, status_of
from .file_kinds import LFS_POINTER, LFS_REASON, split_box

# Limits on one image, which bound the memory that decoding it takes.
MAX_PIXELS = 150_000_000
MAX_BYTES = 1 << 30
DIGEST_BYTES = 16  # The start of a SHA-256, which is enough to tell any two files apart.
_TOO_LARGE = f"more than {MAX_PIXELS:,} pixels; scale it down"
_DECODING_WHOLE = threading.Lock()  # So that the boxes of one image, in several threads, decode it only once.
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF"]
_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)  # Of floats, and of sensors with 8 to 16 bits.
_HIGH_BYTE_LEVELS = (4, 16, 64)  # How many values the high byte has for a sensor with 10, 12 or 14 bits.
_SCALE_SAMPLE = 100_000  # An image's scale is judged from about this many pixels, which bounds the time.
_SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.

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
    file, box = split_box(path)
    if box is None:
        return bytes_of(path)

    with _DECODING_WHOLE:
        image = _whole_image(file, status_of(file).on_disk.st_ctime_ns)
    right = min(image.width, box.left + box.width)
    bottom = min(image.height, box.top + box.height)
    if box.left >= right or box.top >= bottom:
        raise UnreadableImage("the box lies outside its image")
    buffer = io.BytesIO()
    image.crop((box.left, box.top, right, bottom)).save(buffer, "BMP")
    return buffer.getvalue()


@lru_cache(8)
def _whole_image(path: Path, changed_ns: int) -> Image.Image:
    """The time is only part of the cache's key, so that a file which has changed is decoded again."""
    return decode_bytes(bytes_of(path), MAX_PIXELS)


def is_at_hand(path: Path) -> bool:
    """Whether the image's file exists, on disk or in an archive."""
    try:
        file, _ = split_box(path)
        return stat.S_ISREG(status_of(file).on_disk.st_mode)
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
    """An image's width and height as they are stored, and its EXIF orientation."""

    stored: tuple[int, int]
    orientation: int

    @property
    def upright(self) -> tuple[int, int]:
        width, height = self.stored
        return (height, width) if self.orientation in _SIDEWAYS else (width, height)


def shape_of(path: Path) -> Shape | None:
    """None for a file that cannot be read. Only a TIFF is decoded for this, since Pillow may misread its header."""
    try:
        with _bytes_in(path) as file:
            if file.read(4) in tiff.STARTS:
                upright = decode_bytes(bytes_of(path), MAX_PIXELS)
                return Shape(upright.size, tiff.UPRIGHT)
            file.seek(0)
            image = _opened(file)
            # A PNG's own method would decode it, to look for EXIF data after the pixels.
            exif = Image.Image.getexif(image)
            return Shape(image.size, int(exif.get(tiff.ORIENTATION, tiff.UPRIGHT)))
    except Exception:
        return None


def _bytes_in(path: Path) -> BinaryIO:
    if not path.exists() and member_at(path):
        return io.BytesIO(bytes_of(path))
    return path.open("rb")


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
    """Decode an image that will be scaled to about `side` pixels. Any fault is raised as an UnreadableImage."""
    if not content:
        raise UnreadableImage("empty file")
    try:
        return _from_scientific_tiff(content) or _from_pillow(content, side)
    except UnreadableImage:
        raise
    except MemoryError:
        raise UnreadableImage("too large for the memory that is free; scale it down") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(_TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        if content.startswith(LFS_POINTER):
            raise UnreadableImage(LFS_REASON) from None
        raise UnreadableImage("not in a format that can be read; convert it to JPEG or PNG") from None
    except Exception as error:  # Pillow's decoders raise many types on broken files.
        raise UnreadableImage(f"cut off or damaged ({error})") from None


def _from_pillow(content: bytes, side: int) -> Image.Image:
    image: Any = _opened(io.BytesIO(content))
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImage(_TOO_LARGE)
    extent = _reduce(image, side)
    # Pillow forgets how the pixels were stored once it has loaded them.
    has_16_bit_colour = image.mode.startswith("RGB") and any(";16" in str(tile.args) for tile in image.tile)

    image.load()
    if extent and extent != (0, 0, *image.size):  # The picture would otherwise shift by a part of a pixel.
        image = image.resize(image.size, Image.Resampling.BICUBIC, extent)
    image = upright_rgb(image)
    return _with_high_byte_filled(image) if has_16_bit_colour else image


def _with_high_byte_filled(image: Image.Image) -> Image.Image:
    """Of 16-bit colour, Pillow keeps only the high byte, which is nearly empty for a 12-bit sensor."""
    brightest = int(np.max(image.getextrema()))
    levels = next((levels for levels in _HIGH_BYTE_LEVELS if brightest < levels), 256)
    gain = 256 // levels
    return image.point(lambda value: min(255, value * gain))


def _reduce(image: Image.Image, side: int) -> tuple[float, ...] | None:
    """Have a large JPEG decoded at a fraction of its size, and return the box that its picture will then fill.

    It never goes below twice `side`, which leaves the anti-aliasing to the proper filter. Where the fraction does not
    divide a side, the box ends within the last row or column.
    """
    if image.format not in ("JPEG", "MPO"):
        return None
    draft = image.draft(None, (2 * side, 2 * side))
    if draft is None:
        return None
    _, extent = draft
    return extent


def pixels_to_decode(content: bytes, side: int) -> int:
    """What `decode_bytes` would hold in memory, told from the header, in pixels of an ordinary image."""
    try:
        if content.startswith(tiff.STARTS):
            file = tiff.ScientificTiff(io.BytesIO(content))
            if not file.is_ordinary:
                return 2 * len(file.pages) * file.first.size  # Each value becomes a float, and is copied.
        image = _opened(io.BytesIO(content))
        if not image.info.get("progressive"):  # Such a JPEG is held whole, at whatever size it is decoded.
            _reduce(image, side)
        pixels = image.width * image.height
        return 4 * pixels if image.format == "JPEG2000" else pixels
    except Image.DecompressionBombError:
        return MAX_PIXELS
    except Exception:  # What is wrong with it is said when it is decoded.
        return 0


def upright_rgb(image: Image.Image) -> Image.Image:
    """The image as it is shown, in 8-bit RGB and with any transparency over white. `image` itself may be changed."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _to_bytes(np.array(image, dtype=np.float32))
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def without_info(image: Image.Image) -> Image.Image:
    """A copy with only the pixels. The `info` of the image itself must stay, as its format's reader may need it."""
    bare = image.copy()
    bare.info.clear()
    return bare


def _from_scientific_tiff(content: bytes) -> Image.Image | None:
    """None for a file that Pillow is to read, or to find fault with."""
    if not content.startswith(tiff.STARTS):
        return None
    try:
        file = tiff.ScientificTiff(io.BytesIO(content))
    except Exception:
        return None
    if file.is_ordinary:
        return None
    if file.pixels > MAX_PIXELS or file.first.size > 4 * MAX_PIXELS:
        raise UnreadableImage(_TOO_LARGE)

    values, opacity = file.values()
    if values.shape[2] == 1:
        values = values[..., 0]
    if file.first.dtype == np.uint8:
        image = Image.fromarray(np.nan_to_num(values).astype(np.uint8))
    else:
        image = _to_bytes(values)
    if opacity is not None:
        alpha = (255 * opacity).round().astype(np.uint8)
        image.putalpha(Image.fromarray(alpha))
    image.getexif()[tiff.ORIENTATION] = file.orientation
    return upright_rgb(image)


def _opened(file: BinaryIO) -> ImageFile.ImageFile:
    if file.read(8).endswith(b"ftyp"):  # How HEIF's container starts.
        _register_heif()
    file.seek(0)
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _to_bytes(values: np.ndarray) -> Image.Image:
    """An 8-bit image of (height, width) or (height, width, 3) floats, which are overwritten."""
    black, white = _black_and_white(values)
    values -= black
    values *= 255 / (white - black)
    np.nan_to_num(values, copy=False)
    values.clip(0, 255, out=values)
    values.round(out=values)
    return Image.fromarray(values.astype(np.uint8))


def _black_and_white(values: np.ndarray) -> tuple[float, float]:
    """The two ends of the scale.

    Files do not say how many of their bits are used. Values that reach a quarter of a usual scale are taken to be on
    it, and any others are stretched.
    """
    pixels = values.reshape(values.shape[0] * values.shape[1], -1)
    sample = pixels[:: max(1, len(pixels) // _SCALE_SAMPLE)]
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        return 0, 1
    low, high = np.percentile(sample, [0.1, 99.9]).tolist()  # Not the extremes, which may be dead or hot pixels.
    for full in _FULL_SCALES:
        if low >= 0 and full / 4 <= high <= full:
            return 0, full
    if high == low:
        return 0, max(high, 1)
    return low, high
