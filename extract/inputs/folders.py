"""Which images a domain has, and their class names: from a folder."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from ..errors import InputError, log, some
from ..files.archives import located, open_archive
from ..files.decoding import looks_like_image
from ..files.file_kinds import ARCHIVE_SUFFIXES, RAW_SUFFIXES
from ..images import ImageSet, Origin
from .label_choice import LabelChoice, Offer, UnsettledLabels

# Includes formats that cannot be decoded, so that such files are named as skipped rather than overlooked.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".jp2"}
    | {".avif", ".heic", ".heif", ".hif", *RAW_SUFFIXES}
)
PART_OF_A_SET = re.compile(
    r"(seg_)?(train|val|valid|validation|test|dev|eval|trainval)(ing)?[ _-]?(set|data|images|\d*)", re.IGNORECASE
)
# Dates, a camera's own folders, and numbered cameras, visits and batches.
_NO_CLASS = re.compile(
    r"(19|20)\d\d([-_.]?\d\d){0,2}|\d\d?[-_.]\d\d?[-_.]\d{2,4}|dcim|\d{3}[a-z_]\w{4}|"
    r"(batch|cam|camera|clip|day|part|run|seq|sequence|session|site|station|video|visit|week)[ _-]?\d+",
    re.IGNORECASE,
)
_LARGEST_UNNAMED = 64 << 20  # In an archive, a file is read whole to see whether it is an image.
_OTHER_SUFFIXES = (*ARCHIVE_SUFFIXES, ".csv", ".tsv", ".json", ".jsonl", ".xml", ".parquet")
_UNTAGGED = ("no_label", "_unlabeled")  # The folders in which CVAT and FiftyOne put images that have no class.
_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"})


def files_under(root: Path) -> list[tuple[str, ...]]:
    """The images, archives and files of labels in a folder or an archive, each as the parts of its path."""
    if root.is_dir():
        return sorted(_walk(root, (), frozenset()))
    archive = open_archive(root)

    def is_wanted(name: str) -> bool:
        if name.lower().endswith((*IMAGE_SUFFIXES, *_OTHER_SUFFIXES)):
            return True
        may_be_one = archive.sizes[name] <= _LARGEST_UNNAMED and not name.lower().endswith((".txt", ".cls"))
        return may_be_one and looks_like_image(root / name)

    names = (name for name in archive.sizes if not any(map(_is_litter, name.split("/"))))
    return sorted(tuple(name.split("/")) for name in names if is_wanted(name))


def is_image(parts: tuple[str, ...]) -> bool:
    """Of the `files_under` a folder."""
    return not parts[-1].lower().endswith(_OTHER_SUFFIXES)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def list_folder(
    root: Path,
    files: list[tuple[str, ...]] | None = None,
    choice: LabelChoice = LabelChoice(),  # noqa: B008
) -> ImageSet:
    """Every image under `root`. The classes are the first level of folders at which the images part ways."""
    files = files_under(root) if files is None else files
    images = [parts for parts in files if is_image(parts)]
    archives = some(["/".join(parts) for parts in files if parts[-1].lower().endswith(ARCHIVE_SUFFIXES)])
    if not images:
        fix = f"Unpack its archives: {archives}" if archives else "Give a folder of JPEG, PNG, HEIC or other images"
        raise InputError(f"{root} holds no images. {fix}.")
    if archives:
        log.warning("%s: archives are not opened. Unpack them if they hold images to use: %s.", root, archives)
    level = choice.level
    chosen = level is not None and 2 * sum(len(parts) > abs(level) for parts in images) >= len(images)
    levels = [level or 0] * len(images) if chosen else _class_levels(root, images, 0)
    labels = _names_at(images, levels)
    usual = Counter(filter(None, levels)).most_common(1)[0][0] if any(levels) else 1
    if choice.wanted and not chosen and (rivals := _deeper_classes(images, levels, usual)):
        raise UnsettledLabels(root, LabelChoice(choice.use), [Offer(LabelChoice(level=usual), labels), *rivals])
    origin = Origin(root, located(root), labels_from=f"the folders at level {usual}", chosen=chosen, level=usual)
    return ImageSet.of(origin, ["/".join(parts) for parts in images], labels)


def _names_at(images: Sequence[tuple[str, ...]], levels: Sequence[int]) -> list[str]:
    """Level 1 is an image's first folder, -1 its last, and 0 none."""
    pairs = zip(images, levels, strict=True)
    names = (parts[level - 1] if 0 < abs(level) < len(parts) else "" for parts, level in pairs)
    return ["" if name in _UNTAGGED else name for name in names]


def _deeper_classes(images: Sequence[tuple[str, ...]], levels: Sequence[int], usual: int) -> list[Offer]:
    """The levels whose names recur under several of the classes, as species do under the stations of a survey."""
    classes, offers = _names_at(images, levels), []
    for deeper in range(1, max(map(len, images)) - 1):
        names = _names_at(images, [level and level + deeper for level in levels])
        under = defaultdict(set)
        for name, label in zip(names, classes, strict=True):
            under[name].add(label)
        likely = {name for name in under if name and not (_NO_CLASS.fullmatch(name) or PART_OF_A_SET.fullmatch(name))}
        recurring = sum(name in likely and len(under[name]) > 1 for name in names)
        if len(likely) > 1 and 5 * recurring >= len(images):
            offers.append(Offer(LabelChoice(level=usual + deeper), names))
    return offers


def _class_levels(root: Path, images: list[tuple[str, ...]], depth: int) -> list[int]:
    """Of sorted files that have their first `depth` folders in common."""
    while len({parts[depth] for parts in images}) == 1 and any(len(parts) > depth + 2 for parts in images):
        depth += 1
    levels = [depth + 1 if len(parts) > depth + 1 else 0 for parts in images]
    folders = {parts[depth] for parts in images if len(parts) > depth + 1}
    parts_of_set = sorted(name for name in folders if PART_OF_A_SET.fullmatch(name))
    if len(parts_of_set) < 2:  # VisDA has a class called train.
        return levels
    where = root.joinpath(*images[0][:depth])
    if len(parts_of_set) < len(folders) and not any(len(parts) > depth + 2 for parts in images):
        log.warning("%s: %s are taken for classes, like the folders beside them.", where, some(parts_of_set))
        return levels
    log.warning(
        "%s: %s are read as parts of one set, not as classes. Give one of them to use it alone.",
        where,
        some(parts_of_set),
    )
    levels = []
    for name, group in groupby(images, lambda parts: parts[depth]):
        inside = list(group)
        levels += _class_levels(root, inside, depth + 1) if name in parts_of_set else [0] * len(inside)
    return levels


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
