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
    """Its path is its image's, followed by a media fragment such as `#id=7&xywh=10,20,64,48`."""

    annotation: str
    left: int
    top: int
    width: int
    height: int

    def within(self, image: str) -> str:
        return f"{image}#id={self.annotation}&xywh={self.left},{self.top},{self.width},{self.height}"


def box_in(path: str) -> Box | None:
    match = "#id=" in path and re.search(r"#id=([^&/#]*)&xywh=(\d+),(\d+),(\d+),(\d+)$", path)
    return Box(match[1], *map(int, match.groups()[1:])) if match else None


def split_box(path: Path) -> tuple[Path, Box | None]:
    box = box_in(path.name)
    return path.with_name(path.name.rpartition("#id=")[0]) if box else path, box


def refuse_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(f"{path} is {LFS_REASON}.")
