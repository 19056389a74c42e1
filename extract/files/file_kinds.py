"""Files that people give in place of what is wanted, named for what they are."""

from pathlib import Path

from ..errors import InputError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw")
RAW_REASON = "a raw camera file; export it as JPEG or TIFF"
LFS_POINTER = b"version https://git-lfs"
LFS_REASON = "a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"


def refuse_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(f"{path} is {LFS_REASON}.")
