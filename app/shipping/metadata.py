"""Taking the metadata out of an image's file, since it may say where the picture was taken."""

import io

from PIL import Image

from ..extract.files.decoding import MAX_PIXELS, decode_bytes, without_info
from ..extract.files.tiff import ORIENTATION

# A JPEG is a series of segments: 0xFF, a marker, a length of two bytes that counts itself, and the data (ITU-T T.81).
_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_EXIF_SEGMENT = b"\xff\xe1"
_SCAN_MARKER = 0xDA  # The compressed pixels follow it.
_METADATA_MARKERS = {*range(0xE0, 0xF0), 0xFE}  # APP0 to APP15, and a comment.
_COLOUR_SEGMENTS = (b"JFIF\0", b"Adobe", b"ICC_PROFILE\0")  # How those start that the colours depend on.
_NOT_UPRIGHT = range(2, 9)  # The values of Exif's orientation that turn or mirror the picture.

# A PNG is its signature and then chunks: a length, a type, the data and a checksum. All but the data have four bytes.
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PICTURE_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"sBIT", b"iCCP", b"pHYs", b"IDAT", b"IEND"}


def is_jpeg(content: bytes) -> bool:
    return content.startswith(_JPEG_START)


def without_metadata(content: bytes) -> bytes:
    """The picture alone, as a JPEG or a PNG. Its pixels stay the same, unless it is a phone's HEIC or an AVIF."""
    if is_jpeg(content) and (stripped := _stripped_jpeg(content)):
        return stripped
    if _is_bare_png(content):
        return content

    image = without_info(decode_bytes(content, MAX_PIXELS))
    buffer = io.BytesIO()
    is_heic_or_avif = content[4:8] == b"ftyp"
    if is_heic_or_avif:  # As a PNG, a photograph would grow tenfold.
        image.save(buffer, "JPEG", quality=95, subsampling=0)
    else:
        image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _stripped_jpeg(content: bytes) -> bytes | None:
    """The JPEG with no metadata but its orientation, or None if its segments cannot be followed."""
    kept = [_JPEG_START, _orientation_segment(content)]
    start = len(_JPEG_START)
    while start + 4 < len(content) and content[start] == 0xFF:
        marker = content[start + 1]
        if marker == _SCAN_MARKER:
            pixels, ending, _ = content[start:].partition(_JPEG_END)  # Phones put previews and videos after the end.
            return b"".join([*kept, pixels, ending])
        length = int.from_bytes(content[start + 2 : start + 4])
        end = start + 2 + length
        if marker not in _METADATA_MARKERS or content.startswith(_COLOUR_SEGMENTS, start + 4):
            kept.append(content[start:end])
        start = end
    return None


def _orientation_segment(content: bytes) -> bytes:
    """An Exif segment with the JPEG's orientation alone, or nothing if it is upright."""
    orientation = Image.open(io.BytesIO(content)).getexif().get(ORIENTATION)
    if orientation not in _NOT_UPRIGHT:
        return b""
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    data = exif.tobytes()
    return _EXIF_SEGMENT + (2 + len(data)).to_bytes(2) + data


def _is_bare_png(content: bytes) -> bool:
    """Whether this is a PNG whose chunks all belong to the picture, with nothing after them."""
    if not content.startswith(_PNG_SIGNATURE):
        return False
    start = len(_PNG_SIGNATURE)
    while content[start + 4 : start + 8] in _PICTURE_CHUNKS:
        length = int.from_bytes(content[start : start + 4])
        start += 12 + length
    return start == len(content)
