"""The TIFF files of microscopes and satellites, which Pillow misreads: deep, banded, paged, or with gaps."""

import io
import logging
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .archives import bytes_of, member_at

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # Of TIFF and of BigTIFF, in both byte orders.

# Tags and their values, from the TIFF 6.0 specification. EXIF has the same orientations.
ORIENTATION = 274
UPRIGHT = 1
_WHITE_IS_ZERO = 0  # PhotometricInterpretation
_BLACK_IS_ZERO = 1
_RGB = 2
_GREYS = (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
_INTERLEAVED = 1  # PlanarConfiguration
_UNSIGNED = 1  # SampleFormat
_ALPHAS = (1, 2)  # ExtraSamples

_NO_DATA = 42113  # GDAL's tag for the value that stands for a gap.
_USUAL_NO_DATA = (-9999, -32768, -32767)
_LARGEST_VALUE = 1e37  # Gaps are also written as the ends of float32's range.
_PAGES_SEEN = 16  # Enough to find three pages among their masks and previews, without walking a long stack.

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # A file's fault is reported once, by its name.


class ScientificTiff:
    """Three grey pages of one size are the three colours. Of any other file, only the first page is read."""

    def __init__(self, file: io.BytesIO | Path) -> None:
        import tifffile

        self.file: Any = tifffile.TiffFile(file)
        seen: list[Any] = list(islice(self.file.pages, _PAGES_SEEN))
        pages = [page for page in seen if not (page.is_reduced or page.is_mask)]
        first = pages[0]
        self.first = first
        self.pixels = first.imagewidth * first.imagelength
        self.pages = pages if _are_three_colours(pages) else [first]
        self.has_alpha = first.samplesperpixel in (2, 4) and any(kind in _ALPHAS for kind in first.extrasamples)
        self.bands = first.samplesperpixel - int(self.has_alpha)

        leaves_some_out = len(self.pages) < len(pages) or self.bands not in (1, 3)
        is_left_to_pillow = first.photometric > _RGB and len(pages) == 1  # It reads all four bands of CMYK.
        self.partly_read = leaves_some_out and not is_left_to_pillow

    @property
    def is_ordinary(self) -> bool:
        """Whether Pillow reads it rightly."""
        page = self.first
        if page.photometric not in (*_GREYS, _RGB):
            return True
        has_plain_bytes = page.bitspersample <= 8 and page.sampleformat == _UNSIGNED
        has_one_band = page.samplesperpixel == 1
        is_interleaved_rgb = page.photometric == _RGB and page.planarconfig == _INTERLEAVED and self.bands == 3
        return has_plain_bytes and (has_one_band or is_interleaved_rgb) and len(self.pages) == 1

    @property
    def orientation(self) -> int:
        return int(self.first.tags.valueof(ORIENTATION, UPRIGHT))

    def values(self) -> tuple[np.ndarray, np.ndarray | None]:
        """(height, width, 1 or 3) values with NaN where there are none, and how opaque each pixel is, from 0 to 1."""
        bands = np.concatenate([_bands_of(page) for page in self.pages], axis=2)
        has_three_colours = bands.shape[2] - int(self.has_alpha) >= 3
        colours = bands[..., :3] if has_three_colours else bands[..., :1]
        with np.errstate(over="ignore"):
            values = colours.astype(np.float32)

        gaps = list(_USUAL_NO_DATA)
        if _NO_DATA in self.first.tags:
            gaps.append(self.first.nodata)
        is_gap = np.isin(colours, gaps) | (np.abs(values) > _LARGEST_VALUE)
        values[is_gap] = np.nan

        full_scale = np.iinfo(bands.dtype).max if bands.dtype.kind in "iu" else 1
        if self.first.photometric == _WHITE_IS_ZERO:
            values = full_scale - values
        opacity = (bands[..., -1] / full_scale).clip(0, 1) if self.has_alpha else None
        return values, opacity


def _are_three_colours(pages: list[Any]) -> bool:
    first = pages[0]
    are_alike = all(page.shape == first.shape and page.dtype == first.dtype for page in pages)
    is_grey = first.photometric in _GREYS and first.ndim == 2
    return len(pages) == 3 and are_alike and is_grey


def _bands_of(page: Any) -> np.ndarray:
    """A page's values as (height, width, bands), whether its bands are stored apart or interleaved."""
    values = page.asarray(squeeze=False)  # (separate bands, depth, height, width, interleaved bands)
    bands_last = np.moveaxis(values[:, 0], 0, -1)
    return bands_last.reshape(*bands_last.shape[:2], -1)


def is_partly_read(path: Path) -> bool:
    """Whether a TIFF has pages or bands that are left out. One that cannot be read is named when it is decoded."""
    try:
        file = io.BytesIO(bytes_of(path)) if member_at(path) else path
        tiff = ScientificTiff(file)
    except Exception:
        return False
    tiff.file.close()
    return tiff.partly_read
