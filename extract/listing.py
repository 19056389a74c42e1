"""Which images a domain has, and their class names: from a folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .decoding import looks_like_image
from .errors import InputError

# Includes formats that cannot be decoded, so that such files are named as skipped rather than overlooked.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".jp2"}
    | {".avif", ".heic", ".heif"}
)
_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"})


@dataclass(frozen=True)
class Listing:
    """Images by their `/`-separated paths from `root`. An image without a class has the label ""."""

    root: Path
    paths: list[str]
    labels: list[str]


def list_folder(root: Path) -> Listing:
    """Every image under `root`. The classes are the first level of folders at which the images part ways."""
    found = sorted(_walk(root, (), frozenset()))
    if not found:
        raise InputError(f"{root} holds no images. Give a folder of JPEG, PNG, WebP, TIFF, BMP or GIF files.")
    depth = 0
    while len({parts[depth] for parts in found}) == 1 and any(len(parts) > depth + 2 for parts in found):
        depth += 1
    labels = [parts[depth] if len(parts) > depth + 1 else "" for parts in found]
    return Listing(root.resolve(), ["/".join(parts) for parts in found], labels)


def _walk(folder: Path, parts: tuple[str, ...], ancestors: frozenset[Path]) -> Iterator[tuple[str, ...]]:
    real = folder.resolve()
    if real in ancestors:  # A link back to a folder above.
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(".") and entry.name.lower() not in _LITTER]
    if any(entry.name == "zarr.json" for entry in entries):
        return
    for entry in entries:
        if os.path.isdir(entry):
            yield from _walk(Path(entry), (*parts, entry.name), ancestors | {real})
        elif os.path.splitext(entry.name)[1].lower() in IMAGE_SUFFIXES or (
            os.path.isfile(entry) and looks_like_image(Path(entry))
        ):
            yield (*parts, entry.name)
