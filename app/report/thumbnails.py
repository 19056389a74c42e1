"""Small pictures for a page. They are kept in a file, so that it can be redrawn when the images are gone."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import ImageOps

from ..extract.decoding import UnreadableImage, decode
from ..storage.files import read_json, write_json
from .pages import data_uri

MOST_THUMBNAILS = 1000
_SIDE = 80
_MOST_BYTES = 3600  # With MOST_THUMBNAILS, this keeps them under 5 MB as text.


def thumbnails(file: Path, root: str | None, paths: Mapping[str, bytes | None]) -> dict[str, str]:
    """A data URI for each image that can be had with its digest. Those made before are kept in `file`."""
    kept = read_json(file) if file.exists() else {}
    missing = [path for path in paths if path not in kept] if root else []
    with ThreadPoolExecutor(4) as pool:
        made = dict(
            zip(missing, pool.map(lambda path: _thumbnail(Path(root or "", path), paths[path]), missing), strict=True)
        )
    if any(made.values()):
        kept |= {path: picture for path, picture in made.items() if picture}
        write_json(file, kept)
    return kept


def _thumbnail(file: Path, digest: bytes | None) -> str | None:
    try:
        image = ImageOps.fit(decode(file, _SIDE, digest), (_SIDE, _SIDE))
    except UnreadableImage:
        return None
    image.info.clear()
    for quality in (75, 40, 10):
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality, optimize=True)
        if buffer.tell() <= _MOST_BYTES:
            break
    return data_uri("jpeg", buffer.getvalue())
