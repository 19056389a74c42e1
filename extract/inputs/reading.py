"""Any form in which a domain's images may come, to the set of them."""

from pathlib import Path

from ..errors import InputError, counted, log, some
from ..files.archives import READ_IN_PLACE, TAR_SUFFIXES, located, open_archive
from ..files.tiff import is_partly_read
from ..images import ImageSet, Origin
from .account import Account
from .finding import Pictures
from .formats.table import FORMATS, LIST, format_of
from .formats.webdataset import from_samples
from .kinds import ARCHIVES, ARRAYS, IMAGE_SUFFIXES, LABELS, OTHERS, kind_of
from .label_choice import LabelChoice
from .label_files import list_tree
from .listing import listing_of, listing_of_a_list, listing_of_an_export
from .rows import LabelFile
from .shards import list_shards, shards_named
from .tree import Tree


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
    if not path.exists():
        named = shards_named(path)
        if missing := [str(file) for file in named or [path] if not file.is_file()]:
            raise InputError(f"{some(missing)} does not exist. Give a folder of images, a list file or a store.")
        shards = [(file.name,) for file in named]
        return list_shards(Tree(path.parent, others=list(shards)), list(shards), path, choice)
    if path.is_dir() or path.name.lower().endswith(READ_IN_PLACE):
        return _from_tree(path, choice)
    if path.name.lower().endswith(IMAGE_SUFFIXES):
        return ImageSet.of(Origin(path, path.parent.resolve(), path.resolve()), [path.name], [""])
    return _from_label_file(path, root, choice)


def _from_label_file(path: Path, root: Path | None, choice: LabelChoice) -> ImageSet:
    file = LabelFile(path, Pictures(located(root or path.parent)))
    format = format_of(file)
    if format is None:
        raise InputError(_why_it_is_not_read(path))
    if format.role == "shard":
        return list_shards(Tree(path), [()], path, choice)
    if format.role == "per image":
        raise InputError(
            f"{path} names no images, or is the {format.name} file of just one. Give a list of images, or the folder "
            "that holds the images and all such files."
        )
    if root is None:
        file = file.among(Pictures(located(format.home(file))))
    listing = listing_of_a_list if format == LIST else listing_of_an_export
    return listing(format.read(file, choice), file.pictures, path, choice)


def _why_it_is_not_read(path: Path) -> str:
    kind = ARRAYS if path.suffix.lower() == ".parquet" else kind_of(path.name)
    if kind == ARCHIVES:
        return f"{path} is an archive, but not a zip or a tar. Unpack it, and give the folder."
    if kind not in (LABELS, OTHERS):
        return f"{path} is a {kind.noun}. {kind.advice}"
    formats = [format.name for format in FORMATS if path.name.lower().endswith(format.suffixes)]
    known = f" Those with its suffix are {some(formats, len(formats))}." if formats else ""
    return (
        f"{path} is in no format that unida reads.{known} Write the labels as a .csv with the columns path and label."
    )


def _from_tree(root: Path, choice: LabelChoice) -> ImageSet:
    """A folder or an archive. Its labels are in its shards, in the label files that it holds, or in its folders."""
    if root.is_file() and (repeated := list(open_archive(root).repeated)):
        log.warning("%s has several files called %s. All are read, and the earlier get a number.", root, some(repeated))
    tree = Tree.of(root)
    if tree.images:
        is_a_tar = root.is_file() and root.name.lower().endswith(TAR_SUFFIXES)
        if is_a_tar and (samples := from_samples(tree, choice)):
            account = Account(tree, {file.relative_to(root).parts for file in samples.also_read})
            return account.told_with(listing_of(samples, located(root), root, choice))
        return list_tree(tree, choice)
    shards = [parts for parts in tree.others if parts[-1].lower().endswith((*TAR_SUFFIXES, ".parquet"))]
    if shards and root.is_dir():
        return list_shards(tree, shards, root, choice)
    raise InputError(_why_it_has_no_images(tree))


def _why_it_has_no_images(tree: Tree) -> str:
    kinds = Account(tree).left_out()
    for kind, files in kinds.items():
        if kind not in (LABELS, OTHERS):
            names = some(["/".join(parts) for parts in files], 3)
            count = counted(len(files), kind.noun, kind.plural)
            return f"{tree.root} holds no images that can be read, but {count}: {names}. {kind.advice}"
    if LABELS in kinds:
        return f"{tree.root} holds no images. If it has their label files, give the folder above, which holds both."
    return f"{tree.root} holds no images. Give a folder of JPEG, PNG, HEIC or other images."
