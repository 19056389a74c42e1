"""Any form in which a domain's images may come, to the set of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, counted, log, some
from ..files.archives import READ_IN_PLACE, TAR_SUFFIXES, open_archive, parquet_file
from ..files.file_kinds import ARCHIVE_SUFFIXES, box_in, split_box
from ..files.tiff import is_partly_read
from ..images import ImageSet, Origin
from . import annotations, shards
from .array_files import FEATURE_SUFFIXES
from .finding import find_files
from .folders import IMAGE_SUFFIXES, files_under, is_image, list_folder
from .list_files import list_entries, list_file, listing_of
from .list_labels import Entry, Marked, class_names, one_label_each

# The files in which tools leave the labels of the images around them.
_LABEL_FILES = {"metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "annotations.xml", "labels.json"}
_LABEL_FILES |= {"_annotations.coco.json"}

Files = list[tuple[str, ...]]


def list_images(path: Path, root: Path | None, labelled: bool) -> ImageSet:
    """Unless the images are to be used as `labelled`, nothing is said of their labels."""
    listing = _listing(path, root, labelled)
    tiffs = [image for image, name in enumerate(listing.paths) if name.lower().endswith((".tif", ".tiff"))]
    if partly := [listing.paths[image] for image in tiffs if is_partly_read(listing.file(image))]:
        log.warning(
            "%s: only the first page, and its first three bands, is read of %s with more: %s. Save what tells the "
            "classes apart as three bands, or as three grey pages.",
            *(path, counted(len(partly), "TIFF"), some(partly)),
        )
    return listing


def _listing(path: Path, root: Path | None, labelled: bool) -> ImageSet:
    name = path.name.lower()
    if not path.exists():
        named = shards.shards_named(path)
        if missing := [str(file) for file in named or [path] if not file.is_file()]:
            raise InputError(f"{some(missing)} does not exist. Give a folder of images, a list file or a store.")
        return _from_shards(path.parent, [file.name for file in named], path, labelled)
    if path.is_dir() or name.endswith(READ_IN_PLACE):
        return _from_tree(path, labelled)
    if name.endswith(".parquet") and open_archive(path).sizes:
        return _from_shards(path, [""], path, labelled)
    if name.endswith(annotations.SUFFIXES) or name == "metadata.parquet":
        above = path.resolve().parent
        if above.name.lower() == "annotations":
            above = above.parent
        base = root.resolve() if root else above
        entries = _entries(path, base, labelled)
        return listing_of(entries, _found(entries, base, path), base, path, labelled)
    if name.endswith(FEATURE_SUFFIXES):
        raise InputError(f"{path} holds features. Make a store of it with `unida import`, and give that.")
    if name.endswith(ARCHIVE_SUFFIXES):
        raise InputError(f"{path} is an archive, but not a zip or a tar. Unpack it, and give the folder.")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSet.of(Origin(path, path.parent.resolve(), path.resolve()), [path.name], [""])
    return list_file(path, root, labelled)


def _entries(file: Path, root: Path, labelled: bool) -> list[Entry]:
    if file.suffix.lower() == ".csv":
        return list_entries(file, root, labelled)
    if file.suffix.lower() == ".parquet":
        return one_label_each(annotations.from_records(parquet_file(file).read().to_pylist(), file), file, labelled)
    return one_label_each(annotations.read_annotations(file), file, labelled)


def _found(entries: Sequence[Entry], root: Path, origin: Path, files: Files | None = None) -> list[str]:
    """A box is found with its image."""
    boxes = [box_in(entry.path) for entry in entries]
    names = [entry.path.rpartition("#id=")[0] if box else entry.path for entry, box in zip(entries, boxes, strict=True)]
    paths = find_files(names, root, origin, files)
    return [box.within(path) if box else path for path, box in zip(paths, boxes, strict=True)]


def _from_shards(root: Path, names: Sequence[str], origin: Path, labelled: bool) -> ImageSet:
    marked: list[Marked] = []
    for shard in names:
        in_shard = shards.marked_in(root / shard)
        if not any(labels for _, _, labels in in_shard) and in_shard and not (root / shard).name.endswith(".parquet"):
            folders = list_folder(root / shard)
            pairs = zip(folders.paths, folders.labels, strict=True)
            in_shard = [(0, path, [label] if label else []) for path, label in pairs]
        marked += [(line, f"{shard}/{name}".lstrip("/"), labels) for line, name, labels in in_shard]
    if not marked:
        raise InputError(f"{origin} holds no images. Give a folder of JPEG, PNG, HEIC or other images.")
    entries = one_label_each(marked, origin, labelled)
    labels, numbers = class_names(entries, origin, labelled) if any(e.label.isdecimal() for e in entries) else ({}, {})
    # A shard is no class folder, so numbers are never named after it.
    if not labels or set(labels.values()) & {Path(name).name for name in names}:
        labels, numbers = {entry.path: entry.label for entry in entries}, {}
    shards_origin = Origin(origin, root.resolve(), origin.resolve(), numbers=numbers)
    return ImageSet.of(shards_origin, list(labels), list(labels.values()))


def _from_tree(root: Path, labelled: bool) -> ImageSet:
    """A folder or an archive. Its labels are in its shards, in a file that a tool left in it, or in its folders."""
    files, is_tar = files_under(root), root.is_file() and root.name.lower().endswith(TAR_SUFFIXES)
    if is_tar and any(labels for _, _, labels in shards.marked_in(root)):
        return _from_shards(root, [""], root, labelled)
    packed = ["/".join(parts) for parts in files if parts[-1].lower().endswith((*TAR_SUFFIXES, ".parquet"))]
    if packed and root.is_dir() and not any(map(is_image, files)):
        return _from_shards(root, packed, root, labelled)
    listing, entries = list_folder(root, files), list[Entry]()
    if labelled or root.is_file():
        for parts in files:
            coco = parts[-2:-1] == ("annotations",) and parts[-1].endswith(".json")
            if coco or parts[-1].lower() in _LABEL_FILES:
                entries += _left_beside(root, parts, parts[: -2 if coco else -1], files, labelled)
    if not entries:
        return listing
    if not any(box_in(entry.path) for entry in entries):
        named, there = {entry.path for entry in entries}, set(listing.paths)
        if labelled and (others := [path for path in listing.paths if path not in named]):
            log.warning(
                "%s: its files of labels do not name %s: %s.", root, counted(len(others), "image"), some(others)
            )
        by_path = {entry.path: entry for entry in entries}
        missing = [entry for entry in entries if entry.path not in there]
        entries = [by_path.get(path, Entry(0, path, "")) for path in listing.paths] + missing
    images = listing_of(entries, [entry.path for entry in entries], root.resolve(), root, labelled)
    return replace(images, origins=[replace(images.origin, list_file=None)])


def _left_beside(
    root: Path, parts: tuple[str, ...], above: tuple[str, ...], files: Files, labelled: bool
) -> list[Entry]:
    """What one file says of the images under the folder `above`. If it cannot be used, the folders give the classes."""
    file, folder = root.joinpath(*parts), root.joinpath(*above)
    try:
        entries = _entries(file, folder, labelled)
        if root.is_dir() and any(split_box(Path(entry.path))[1] for entry in entries):
            raise InputError("It has boxes. To classify those, give that file in place of the folder.")
        if not any(entry.label for entry in entries):
            return []
        paths = _found(
            entries,
            folder,
            file,
            [file_parts[len(above) :] for file_parts in files if file_parts[: len(above)] == above],
        )
    except InputError as error:
        log.warning("%s is not used. %s", file, error)
        return []
    log.info("%s gives the labels.", file)
    return [entry._replace(path="/".join([*above, path])) for entry, path in zip(entries, paths, strict=True)]
