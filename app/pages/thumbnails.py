"""Pictures for a page. Thumbnails are kept in a file, so that the page can be redrawn when the images are gone."""

import base64
import io
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image, ImageOps

from ..extract.files.decoding import UnreadableImage, decode, decode_bytes
from ..extract.images import Picture
from ..system.files import write_json

MOST_THUMBNAILS = 2000
_SIDE = 80
_MOST_BYTES = 2200  # Of a thumbnail. With MOST_THUMBNAILS, this keeps them under 6 MB as text.


def source_key(picture: Picture) -> str:
    """The name under which a source image's thumbnail is kept. A target image's is its path."""
    return f"\0{picture[1].hex() if picture[1] else picture[0]}"


def thumbnails(file: Path, kept: dict[str, str], wanted: Mapping[str, Picture]) -> dict[str, str]:
    """A square data URI for each picture that can be had, by its name. New ones join those `kept` in `file`."""
    missing = [name for name in wanted if name not in kept]
    made = zip(missing, pictures([wanted[name] for name in missing], _SIDE, square=True), strict=True)
    if new := {name: picture for name, picture in made if picture}:
        write_json(file, kept | new)
    return kept | new


def pictures(wanted: Sequence[Picture], side: int, square: bool = False) -> list[str | None]:
    """A data URI of at most `side` pixels for each picture, or None where it cannot be had."""
    with ThreadPoolExecutor(4) as pool:
        made = pool.map(lambda picture: jpeg(picture, side, square), wanted)
        return [data_uri("jpeg", content) if content else None for content in made]


def jpeg(picture: Picture, side: int, square: bool = False, best: int = 75) -> bytes | None:
    try:
        image = decode(picture[0], side // 2, picture[1])
    except UnreadableImage:
        return None
    return as_jpeg(ImageOps.fit(image, (side, side)) if square else image, side, best)


def as_jpeg(image: Image.Image, side: int, best: int = 75) -> bytes:
    """Of the `best` quality, or as much less as keeps it small."""
    image.thumbnail((side, side))
    image.info.clear()
    for quality in (best, 50, 25, 10, 3):
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality, optimize=True)
        if buffer.tell() <= _MOST_BYTES * (side / _SIDE) ** 2:
            break
    return buffer.getvalue()


def content_of(picture: str) -> bytes:
    """Of a data URI."""
    return base64.b64decode(picture.partition(",")[2])


def from_data_uri(picture: str) -> Image.Image:
    return decode_bytes(content_of(picture), _SIDE)


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
