"""What a file is, where that is not a plain image: one that people give in its place, or a box within one."""

import re
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw")
RAW_REASON = "a raw camera file; export it as JPEG or TIFF"
LFS_POINTER = b"version https://git-lfs"
LFS_REASON = "a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"


class Box(NamedTuple):
    """An annotated part of an image. Its path is the image's, with a media fragment as in `#id=7&xywh=10,20,64,48`."""

    annotation: str
    left: int
    top: int
    width: int
    height: int

    def within(self, image: str) -> str:
        """The path of this box in the image with that path."""
        return f"{image}#id={self.annotation}&xywh={self.left},{self.top},{self.width},{self.height}"


def box_in(path: str) -> Box | None:
    """The box that a path names, or None if it names a whole image."""
    if "#id=" not in path:  # Quicker than the search, and most paths end here.
        return None
    match = re.search(r"#id=([^&/#]*)&xywh=(\d+),(\d+),(\d+),(\d+)$", path)
    if not match:
        return None
    annotation, *numbers = match.groups()
    return Box(annotation, *map(int, numbers))


def split_box(path: Path) -> tuple[Path, Box | None]:
    """The image's file, and any box in it that the path names."""
    box = box_in(path.name)
    if box is None:
        return path, None
    return path.with_name(path.name.rpartition("#id=")[0]), box


def refuse_pointer(path: Path) -> None:
    """Raise an InputError for a Git LFS pointer, which a clone without LFS has in the place of a large file."""
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(f"{path} is {LFS_REASON}.")
