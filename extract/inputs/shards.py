"""Lists the images of a set that keeps them with their labels in shards: WebDataset's tars, or Parquet files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..files.archives import TAR_SUFFIXES, located
from ..images import ImageSet
from .account import Account
from .assembly import assemble
from .formats.registry import format_of
from .image_finder import ImageFinder
from .label_choice import LabelChoice
from .label_file import LabelFile, Labelling
from .subfolders import warn_of_splits
from .tree import Parts, Tree

SHARD_SUFFIXES = (*TAR_SUFFIXES, ".parquet")
_PATTERN = re.compile(r"(.*)\{(\d+)\.\.(\d+)\}(.*)")
_MOST_SHARDS = 100_000  # A slip in a pattern's numbers could otherwise name billions of files to look for.


def expand_pattern(pattern: Path) -> list[Path]:
    """The files that WebDataset's `shard-{000..012}.tar` stands for. Any other path stands for itself."""
    match = _PATTERN.fullmatch(pattern.name)
    if not match:
        return [pattern]
    prefix, first, last, suffix = match.groups()
    numbers = range(int(first), int(last) + 1)
    if len(numbers) > _MOST_SHARDS:
        raise InputError(f"{pattern} names more than {_MOST_SHARDS:,} shards. Check the numbers.")
    files = [pattern.with_name(f"{prefix}{number:0{len(first)}}{suffix}") for number in numbers]
    return files or [pattern]


def list_shards(tree: Tree, shards: Sequence[Parts], origin: Path, choice: LabelChoice) -> ImageSet:
    """The images in `shards`, which are files of the tree. A lone Parquet file is its tree's root, and is `()`."""
    words = []
    for parts in shards:
        words += re.split(r"[/.\d_-]+", "/".join(parts).lower())
    warn_of_splits(origin, words, ". Give the files of one to use it alone.")

    # The account is of the files in the shards, as well as those beside them.
    all_files = replace(tree, images=[], masks=[], others=list(tree.others))
    labelling_of = dict[Parts, Labelling]()
    for parts in shards:
        path = tree.root.joinpath(*parts)
        file = LabelFile(path, ImageFinder(path))
        format = format_of(file)
        if format is not None and format.role == "shard":
            labelling_of[parts] = format.read(file, choice)
            _add_contents(all_files, parts, file, labelling_of[parts])
    if not all_files.images:
        raise InputError(f"{origin} holds no images. Give a folder of JPEG, PNG, HEIC or other images.")

    label_files = set[Parts]()
    for labelling in labelling_of.values():
        label_files.update(path.relative_to(tree.root).parts for path in labelling.also_read)
    account = Account(all_files, label_files, shards=[parts for parts in labelling_of if parts])
    images = assemble(_joined(labelling_of), located(tree.root), origin, choice)
    return account.report(images)


def _add_contents(all_files: Tree, shard: Parts, file: LabelFile, labelling: Labelling) -> None:
    all_files.images += [(*shard, row.path) for row in labelling.rows]
    if file.path.suffix.lower() != ".parquet":
        contents = file.finder.tree
        all_files.others += [(*shard, *parts) for parts in contents.others]
        all_files.masks += [(*shard, *parts) for parts in contents.masks]
        all_files.hidden += contents.hidden


def _joined(labelling_of: Mapping[Parts, Labelling]) -> Labelling:
    """The rows of all shards. The one with the most labels says where those are from."""
    rows = []
    for shard, labelling in labelling_of.items():
        rows += [row.under(shard) for row in labelling.rows]
    labellings = labelling_of.values()
    fullest = max(labellings, key=lambda labelling: sum(bool(row.labels) for row in labelling.rows))

    # A shard is no class folder, so numbers are never named after it.
    are_in_folders = all("/" in row.path for labelling in labellings for row in labelling.rows)
    numbers = fullest.numbers if are_in_folders else "kept"
    return replace(fullest, rows=rows, numbers=numbers)
