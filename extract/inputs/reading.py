"""Any form in which a domain's images may come, to the set of them."""

from pathlib import Path

from ..errors import InputError, counted, log, some
from ..files.archives import READ_IN_PLACE, TAR_SUFFIXES, located, open_archive
from ..files.file_kinds import ARCHIVE_SUFFIXES
from ..files.tiff import is_partly_read
from ..images import ImageSet, Origin
from . import annotations, camera_traps, shards
from .array_files import FEATURE_SUFFIXES
from .folders import IMAGE_SUFFIXES, files_under, is_image
from .label_choice import LabelChoice
from .label_files import list_tree, read_labelling
from .list_files import list_file, listing_of, with_files


def list_images(path: Path, root: Path | None, choice: LabelChoice) -> ImageSet:
    listing = _listing(path, root, choice)
    tiffs = [image for image, name in enumerate(listing.paths) if name.lower().endswith((".tif", ".tiff"))]
    if partly := [listing.paths[image] for image in tiffs if is_partly_read(listing.file(image))]:
        log.warning(
            "%s: only the first page, and its first three bands, is read of %s with more: %s. Save what tells the "
            "classes apart as three bands, or as three grey pages.",
            *(path, counted(len(partly), "TIFF"), some(partly)),
        )
    return listing


def _listing(path: Path, root: Path | None, choice: LabelChoice) -> ImageSet:
    name = path.name.lower()
    if not path.exists():
        named = shards.shards_named(path)
        if missing := [str(file) for file in named or [path] if not file.is_file()]:
            raise InputError(f"{some(missing)} does not exist. Give a folder of images, a list file or a store.")
        return shards.list_shards(path.parent, [file.name for file in named], path, choice)
    if path.is_dir() or name.endswith(READ_IN_PLACE):
        return _from_tree(path, choice)
    if name.endswith(".parquet") and open_archive(path).sizes:
        return shards.list_shards(path, [""], path, choice)
    if name.endswith(annotations.SUFFIXES) or name == "metadata.parquet" or camera_traps.is_in_a_package(path):
        above = located(path).parent
        if above.name.lower() == "annotations":
            above = above.parent
        base = located(root) if root else above
        labelling = read_labelling(path, base, choice)
        if not labelling.entries:
            raise InputError(f"{path} names no images. Export it again.")
        return listing_of(with_files(labelling, base, path), base, path, choice)
    if name.endswith(FEATURE_SUFFIXES):
        raise InputError(f"{path} holds features. Make a store of it with `unida import`, and give that.")
    if name.endswith(ARCHIVE_SUFFIXES):
        raise InputError(f"{path} is an archive, but not a zip or a tar. Unpack it, and give the folder.")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSet.of(Origin(path, path.parent.resolve(), path.resolve()), [path.name], [""])
    return list_file(path, root, choice)


def _from_tree(root: Path, choice: LabelChoice) -> ImageSet:
    """A folder or an archive. Its labels are in its shards, in a file that a tool left in it, or in its folders."""
    if root.is_file() and (repeated := list(open_archive(root).repeated)):
        log.warning("%s has several files called %s. All are read, and the earlier get a number.", root, some(repeated))
    if (
        root.is_file()
        and root.name.lower().endswith(TAR_SUFFIXES)
        and (samples := shards.from_webdataset(root, choice))
    ):
        return listing_of(samples, located(root), root, choice)
    files = files_under(root)
    packed = ["/".join(parts) for parts in files if parts[-1].lower().endswith((*TAR_SUFFIXES, ".parquet"))]
    if packed and root.is_dir() and not any(map(is_image, files)):
        return shards.list_shards(root, packed, root, choice)
    return list_tree(root, files, choice)
