"""Tells which form a domain has (a folder, an archive, a label file, shards or one image), and lists its images."""

from pathlib import Path

from ..errors import InputError, counted, log, some
from ..files.archives import READ_IN_PLACE, TAR_SUFFIXES, located, open_archive
from ..files.tiff import is_partly_read
from ..images import ImageSet, Origin
from .account import Account
from .assembly import assemble, assemble_export, assemble_list
from .folder import list_folder
from .formats.registry import FORMATS, LIST, format_of
from .formats.webdataset import read_samples
from .image_finder import ImageFinder
from .kinds import ARCHIVES, ARRAYS, IMAGE_SUFFIXES, LABELS, OTHERS, kind_of
from .label_choice import LabelChoice
from .label_file import LabelFile
from .shards import SHARD_SUFFIXES, expand_pattern, list_shards
from .tree import Tree


def list_images(path: Path, root: Path | None, choice: LabelChoice) -> ImageSet:
    """The images at `path`, with their labels. If it is a label file, `root` may say where its images are."""
    name = path.name.lower()
    if not path.exists():
        images = _from_shard_pattern(path, choice)
    elif path.is_dir() or name.endswith(READ_IN_PLACE):
        images = _from_folder_or_archive(path, choice)
    elif name.endswith(IMAGE_SUFFIXES):
        images = _from_one_image(path)
    else:
        images = _from_label_file(path, root, choice)

    _warn_of_partly_read_tiffs(images, path)
    return images


def _from_shard_pattern(pattern: Path, choice: LabelChoice) -> ImageSet:
    files = expand_pattern(pattern)
    if missing := [str(file) for file in files if not file.is_file()]:
        raise InputError(f"{some(missing)} does not exist. Give a folder of images, a list file or a store.")
    shards = [(file.name,) for file in files]
    tree = Tree(pattern.parent, others=list(shards))
    return list_shards(tree, shards, pattern, choice)


def _from_folder_or_archive(root: Path, choice: LabelChoice) -> ImageSet:
    is_archive = root.is_file()
    if is_archive and (repeated := list(open_archive(root).repeated)):
        log.warning("%s has several files called %s. All are read, and the earlier get a number.", root, some(repeated))
    tree = Tree.of(root)

    if not tree.images:
        shards = [parts for parts in tree.others if parts[-1].lower().endswith(SHARD_SUFFIXES)]
        if shards and root.is_dir():
            return list_shards(tree, shards, root, choice)
        raise InputError(_why_it_has_no_images(tree))

    may_be_webdataset = is_archive and root.name.lower().endswith(TAR_SUFFIXES)
    if may_be_webdataset and (samples := read_samples(tree, choice)):
        label_files = {file.relative_to(root).parts for file in samples.also_read}
        images = assemble(samples, located(root), root, choice)
        return Account(tree, label_files).report(images)

    return list_folder(tree, choice)


def _from_one_image(path: Path) -> ImageSet:
    origin = Origin(path, root=path.parent.resolve(), list_file=path.resolve())
    return ImageSet.of(origin, [path.name], [""])


def _from_label_file(path: Path, root: Path | None, choice: LabelChoice) -> ImageSet:
    file = LabelFile(path, ImageFinder(located(root or path.parent)))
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
        root = located(format.default_root(file))
        file = file.with_finder(ImageFinder(root))
    labelling = format.read(file, choice)
    if format == LIST:
        return assemble_list(labelling, file.finder, path, choice)
    return assemble_export(labelling, file.finder, path, choice)


def _warn_of_partly_read_tiffs(images: ImageSet, path: Path) -> None:
    tiffs = [image for image, name in enumerate(images.paths) if name.lower().endswith((".tif", ".tiff"))]
    partly_read = [images.paths[image] for image in tiffs if is_partly_read(images.file(image))]
    if partly_read:
        log.warning(
            "%s: only the first page, and its first three bands, is read of %s with more: %s. Save what tells the "
            "classes apart as three bands, or as three grey pages.",
            path,
            counted(len(partly_read), "TIFF"),
            some(partly_read),
        )


def _why_it_is_not_read(path: Path) -> str:
    # A Parquet file that has neither images nor their labels most likely has features.
    kind = ARRAYS if path.suffix.lower() == ".parquet" else kind_of(path.name)
    if kind == ARCHIVES:
        return f"{path} is an archive, but not a zip or a tar. Unpack it, and give the folder."
    if kind not in (LABELS, OTHERS):
        return f"{path} is a {kind.noun}. {kind.advice}"

    formats = [format.name for format in FORMATS if path.name.lower().endswith(format.suffixes)]
    known = f" Those with its suffix are {', '.join(formats)}." if formats else ""
    fix = "Write the labels as a .csv with the columns path and label."
    return f"{path} is in no format that unida reads.{known} {fix}"


def _why_it_has_no_images(tree: Tree) -> str:
    files_by_kind = Account(tree).left_out()
    for kind, files in files_by_kind.items():
        if kind not in (LABELS, OTHERS):
            names = some(["/".join(parts) for parts in files], 3)
            count = counted(len(files), kind.noun, kind.plural)
            return f"{tree.root} holds no images that can be read, but {count}: {names}. {kind.advice}"
    if LABELS in files_by_kind:
        return f"{tree.root} holds no images. If it has their label files, give the folder above, which holds both."
    return f"{tree.root} holds no images. Give a folder of JPEG, PNG, HEIC or other images."
