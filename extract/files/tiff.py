"""The TIFF files of microscopes and satellites, which Pillow misreads: deep, banded, paged, or with gaps."""

import io
import logging
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .archives import archive_of, bytes_of

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ORIENTATION = 274
_NO_DATA = 42113  # GDAL's tag.
_USUAL_NO_DATA = (-9999, -32768, -32767)
_WHITE_IS_ZERO = 0
_BLACK_IS_ZERO = 1
_RGB = 2
_ALPHAS = (1, 2)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # A file's fault is reported once, by its name.


class ScientificTiff:
    """Three grey pages of one size are the three colours. Of any other file, only the first page is read."""

    def __init__(self, file: io.BytesIO | Path) -> None:
        import tifffile

        self.file: Any = tifffile.TiffFile(file)
        every: list[Any] = list(islice(self.file.pages, 16))
        pages = [page for page in every if not (page.is_reduced or page.is_mask)]
        self.first = pages[0]
        self.pixels = pages[0].imagewidth * pages[0].imagelength
        alike = all((page.shape, page.dtype) == (self.first.shape, self.first.dtype) for page in pages)
        grey = self.first.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO) and self.first.ndim == 2
        self.pages = pages if len(pages) == 3 and alike and grey else pages[:1]
        self.has_alpha = self.first.samplesperpixel in (2, 4) and any(k in _ALPHAS for k in self.first.extrasamples)
        self.bands = self.first.samplesperpixel - self.has_alpha
        self.partly_read = len(self.pages) < len(pages) or self.bands not in (1, 3)
        self.partly_read &= self.first.photometric <= _RGB or len(pages) > 1

    @property
    def is_ordinary(self) -> bool:
        """Whether Pillow reads it rightly."""
        page = self.first
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return True
        plain = page.samplesperpixel == 1 or (page.photometric == _RGB and page.planarconfig == 1 and self.bands == 3)
        return page.bitspersample <= 8 and page.sampleformat == 1 and plain and len(self.pages) == 1

    @property
    def orientation(self) -> int:
        return int(self.first.tags.valueof(ORIENTATION, 1))

    def values(self) -> tuple[np.ndarray, np.ndarray | None]:
        """(height, width, 1 or 3) values with NaN where there are none, and how opaque each pixel is, from 0 to 1."""
        # The five axes are the separate bands, depth, height, width, and the interleaved bands.
        planes = [np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1) for page in self.pages]
        bands = np.concatenate([plane.reshape(*plane.shape[:2], -1) for plane in planes], axis=2)
        colours = bands[..., : 3 if bands.shape[2] - self.has_alpha >= 3 else 1]
        with np.errstate(over="ignore"):
            values = colours.astype(np.float32)
        gaps = [*_USUAL_NO_DATA, *([self.first.nodata] if _NO_DATA in self.first.tags else [])]
        values[np.isin(colours, gaps) | (np.abs(values) > 1e37)] = np.nan
        full = np.iinfo(bands.dtype).max if bands.dtype.kind in "iu" else 1
        if self.first.photometric == _WHITE_IS_ZERO:
            values = full - values
        return values, (bands[..., -1] / full).clip(0, 1) if self.has_alpha else None


def is_partly_read(path: Path) -> bool:
    """Whether a TIFF has pages or bands that are left out. One that cannot be read is named when it is decoded."""
    try:
        tiff = ScientificTiff(io.BytesIO(bytes_of(path)) if archive_of(path) else path)
    except Exception:
        return False
    tiff.file.close()
    return tiff.partly_read
