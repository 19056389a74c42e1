"""Pictures for a page. Thumbnails are kept in a file, so that the page can be redrawn when the images are gone."""

import base64
import io
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image, ImageOps

from ..extract.files.decoding import UnreadableImage, decode, decode_bytes, without_info
from ..extract.images import Picture
from ..system.files import write_json

MOST_THUMBNAILS = 2000  # A page carries them in itself, so more would make it slow to open.
_SIDE = 80  # A thumbnail's, in pixels.
_MOST_BYTES = 2200  # MOST_THUMBNAILS of this size stay under 6 MB as text.
_LOWER_QUALITIES = (50, 25, 10, 3)  # These are tried in turn until a picture is small enough.


def source_key(picture: Picture) -> str:
    """Give the name under which a source image's thumbnail is kept.

    A target image's name is its path, and no path starts with a null character.
    """
    return f"\0{picture.digest.hex() if picture.digest else picture.file}"


def thumbnails(file: Path, kept: dict[str, str], wanted: Mapping[str, Picture]) -> dict[str, str]:
    """Give a square data URI for each picture that can be had, by its name. New ones join those `kept` in `file`."""
    missing = [name for name in wanted if name not in kept]
    made = pictures([wanted[name] for name in missing], _SIDE, square=True)
    new = {name: uri for name, uri in zip(missing, made, strict=True) if uri}
    if new:
        write_json(file, kept | new)
    return kept | new


def pictures(wanted: Sequence[Picture], side: int, square: bool = False) -> list[str | None]:
    """Give a data URI of at most `side` pixels for each picture, or None where it cannot be had."""
    with ThreadPoolExecutor(4) as pool:
        made = pool.map(lambda picture: jpeg(picture, side, square), wanted)
        return [data_uri("jpeg", content) if content else None for content in made]


def jpeg(picture: Picture, side: int, square: bool = False, best_quality: int = 75) -> bytes | None:
    """Read a picture and give it as a small JPEG, or None if its file is gone or has changed."""
    try:
        image = decode(picture.file, side // 2, picture.digest)
    except UnreadableImage:
        return None
    if square:
        image = ImageOps.fit(image, (side, side))
    return as_jpeg(image, side, best_quality)


def as_jpeg(image: Image.Image, side: int, best_quality: int = 75) -> bytes:
    """Shrink the image in place and encode it, at the best quality that takes a thumbnail's bytes for each pixel."""
    image.thumbnail((side, side))
    image = without_info(image)
    most_bytes = _MOST_BYTES * (side / _SIDE) ** 2
    for quality in (best_quality, *_LOWER_QUALITIES):
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality, optimize=True)
        if buffer.tell() <= most_bytes:
            break
    return buffer.getvalue()


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def data_uri_content(uri: str) -> bytes:
    _, _, encoded = uri.partition(",")
    return base64.b64decode(encoded)


def from_data_uri(uri: str) -> Image.Image:
    return decode_bytes(data_uri_content(uri), _SIDE)
