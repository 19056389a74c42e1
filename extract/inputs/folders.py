"""Which images a domain has, and their class names: from a folder."""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from ..errors import InputError, log, some
from ..files.archives import open_archive
from ..files.decoding import looks_like_image
from ..files.file_kinds import ARCHIVE_SUFFIXES, RAW_SUFFIXES
from ..images import ImageSet, Origin

# Includes formats that cannot be decoded, so that such files are named as skipped rather than overlooked.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".jp2"}
    | {".avif", ".heic", ".heif", ".hif", *RAW_SUFFIXES}
)
_PART_OF_A_SET = re.compile(
    r"(seg_)?(train|val|valid|validation|test|dev|eval|trainval)(ing)?[ _-]?(set|data|images|\d*)", re.IGNORECASE
)
_OTHER_SUFFIXES = (*ARCHIVE_SUFFIXES, ".csv", ".json", ".jsonl", ".xml", ".parquet")
_UNTAGGED = ("no_label", "_unlabeled")  # The folders in which CVAT and FiftyOne put images that have no class.
_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"})


def files_under(root: Path) -> list[tuple[str, ...]]:
    """The images, archives and files of labels in a folder or an archive, each as the parts of its path."""
    if root.is_dir():
        return sorted(_walk(root, (), frozenset()))
    names = (tuple(name.split("/")) for name in open_archive(root).sizes)
    wanted = (parts for parts in names if parts[-1].lower().endswith((*IMAGE_SUFFIXES, *_OTHER_SUFFIXES)))
    return sorted(parts for parts in wanted if not any(map(_is_litter, parts)))


def is_image(parts: tuple[str, ...]) -> bool:
    """Of the `files_under` a folder."""
    return not parts[-1].lower().endswith(_OTHER_SUFFIXES)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def list_folder(root: Path, files: list[tuple[str, ...]] | None = None) -> ImageSet:
    """Every image under `root`. The classes are the first level of folders at which the images part ways."""
    files = files_under(root) if files is None else files
    images = [parts for parts in files if is_image(parts)]
    archives = some(["/".join(parts) for parts in files if parts[-1].lower().endswith(ARCHIVE_SUFFIXES)])
    if not images:
        fix = f"Unpack its archives: {archives}" if archives else "Give a folder of JPEG, PNG, HEIC or other images"
        raise InputError(f"{root} holds no images. {fix}.")
    if archives:
        log.warning("%s: archives are not opened. Unpack them if they hold images to use: %s.", root, archives)
    labels = ["" if label in _UNTAGGED else label for label in _labels(root, images, 0)]
    return ImageSet.of(Origin(root, root.resolve()), ["/".join(parts) for parts in images], labels)


def _labels(root: Path, images: list[tuple[str, ...]], depth: int) -> list[str]:
    """Of sorted files that have their first `depth` folders in common."""
    while len({parts[depth] for parts in images}) == 1 and any(len(parts) > depth + 2 for parts in images):
        depth += 1
    labels = [parts[depth] if len(parts) > depth + 1 else "" for parts in images]
    folders = set(labels) - {""}
    parts_of_set = sorted(name for name in folders if _PART_OF_A_SET.fullmatch(name))
    if len(parts_of_set) < 2:  # VisDA has a class called train.
        return labels
    where = root.joinpath(*images[0][:depth])
    if len(parts_of_set) < len(folders) and not any(len(parts) > depth + 2 for parts in images):
        log.warning("%s: %s are taken for classes, like the folders beside them.", where, some(parts_of_set))
        return labels
    log.warning(
        "%s: %s are read as parts of one set, not as classes. Give one of them to use it alone.",
        where,
        some(parts_of_set),
    )
    labels = []
    for name, group in groupby(images, lambda parts: parts[depth]):
        inside = list(group)
        labels += _labels(root, inside, depth + 1) if name in parts_of_set else [""] * len(inside)
    return labels


def _walk(folder: Path, parts: tuple[str, ...], ancestors: frozenset[Path]) -> Iterator[tuple[str, ...]]:
    real = folder.resolve()
    if real in ancestors:  # A link back to a folder above.
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not _is_litter(entry.name)]
    if any(entry.name == "zarr.json" for entry in entries):
        return
    for entry in entries:
        if os.path.isdir(entry):
            yield from _walk(Path(entry), (*parts, entry.name), ancestors | {real})
        elif (
            (suffix := os.path.splitext(entry.name)[1].lower()) in IMAGE_SUFFIXES
            or suffix in _OTHER_SUFFIXES
            or (os.path.isfile(entry) and looks_like_image(Path(entry)))
        ):
            yield (*parts, entry.name)
