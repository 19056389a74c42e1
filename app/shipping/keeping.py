"""The served images that are worth a look, saved as a folder to adapt to later, without what they say of a place."""

import io
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from ..extract.errors import log
from ..extract.files.decoding import MAX_PIXELS, decode_bytes, digest_of
from ..extract.files.tiff import ORIENTATION
from ..extract.files.writing import write_whole
from ..runs.predictions import CHECKED, UNSURE

_LIKELY = 0.5
_JPEG = b"\xff\xd8"
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_PICTURE = {b"IHDR", b"PLTE", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"sBIT", b"iCCP", b"pHYs", b"IDAT", b"IEND"}
_JPEG_COLOURS = (b"JFIF\0", b"Adobe", b"ICC_PROFILE\0")
_SCAN = 0xDA
_APPLICATIONS = range(0xE0, 0xF0)
_COMMENT = 0xFE


class Keeper:
    """A file is named by its content, so that an image is kept once and no client chooses a path."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._lock = threading.Lock()
        self._failing = False

    @staticmethod
    def wants(row: Mapping[str, Any]) -> bool:
        """Without an audit, an image is unsure if its prediction is more likely wrong than right."""
        unsure = row["status"] == UNSURE if row["status"] else row["confidence"] < _LIKELY
        return row["status"] != CHECKED and (unsure or row["group"] is not None)

    def save(self, upload: bytes) -> None:
        """A full disk does not fail the request."""
        content = bare(upload)
        file = self.folder / (digest_of(content).hex() + (".jpg" if content.startswith(_JPEG) else ".png"))
        with self._lock:
            try:
                write_whole(file, content)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    log.warning(
                        "Images cannot be kept in %s (%s). They are still answered.", self.folder, error.strerror
                    )
                self._failing = True


def bare(content: bytes) -> bytes:
    """The picture alone, as a JPEG or a PNG. Its pixels stay the same, unless it is a phone's HEIC or an AVIF."""
    if content.startswith(_JPEG) and (stripped := _bare_jpeg(content)):
        return stripped
    if content.startswith(_PNG) and _is_bare_png(content):
        return content
    image = decode_bytes(content, MAX_PIXELS)
    buffer = io.BytesIO()
    image.info.clear()
    if content[4:8] == b"ftyp":  # As a PNG, a photograph would grow tenfold.
        image.save(buffer, "JPEG", quality=95, subsampling=0)
    else:
        image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _bare_jpeg(content: bytes) -> bytes | None:
    """Without its notes but for the orientation, and without the previews and videos that phones put after its end."""
    kept = [_JPEG]
    at = len(_JPEG)
    if (orientation := Image.open(io.BytesIO(content)).getexif().get(ORIENTATION)) in range(2, 9):
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        kept.append(b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes())
    while at + 4 < len(content) and content[at] == 0xFF:
        marker = content[at + 1]
        end = at + 2 + int.from_bytes(content[at + 2 : at + 4])
        if marker == _SCAN:
            return b"".join([*kept, *content[at:].partition(b"\xff\xd9")[:2]])
        if (marker not in _APPLICATIONS and marker != _COMMENT) or content.startswith(_JPEG_COLOURS, at + 4):
            kept.append(content[at:end])
        at = end
    return None


def _is_bare_png(content: bytes) -> bool:
    at = len(_PNG)
    while content[at + 4 : at + 8] in _PNG_PICTURE:
        at += 12 + int.from_bytes(content[at : at + 4])
    return at == len(content)
