"""Data sets that keep their images and labels together in shards: WebDataset's tars, and Hugging Face's Parquet."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..files.archives import located
from ..images import ImageSet
from .account import Account
from .finding import Pictures
from .folders import warn_of_parts
from .formats.table import format_of
from .label_choice import LabelChoice
from .listing import listing_of
from .rows import LabelFile, Labelling
from .tree import Parts, Tree

_MOST_SHARDS = 100_000


def shards_named(pattern: Path) -> list[Path]:
    """The files that WebDataset's `shard-{000..012}.tar` stands for, or none if that is no such pattern."""
    if not (match := re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", pattern.name)):
        return []
    if len(numbers := range(int(match[2]), int(match[3]) + 1)) > _MOST_SHARDS:
        raise InputError(f"{pattern} names more than {_MOST_SHARDS:,} shards. Check the numbers.")
    return [pattern.with_name(f"{match[1]}{number:0{len(match[2])}}{match[4]}") for number in numbers]


def list_shards(tree: Tree, shards: Sequence[Parts], origin: Path, choice: LabelChoice) -> ImageSet:
    """The `shards` are among the tree's files. A lone Parquet file is the root of its tree, and has no parts."""
    words = (word.lower() for parts in shards for word in re.split(r"[/.\d_-]+", "/".join(parts)))
    warn_of_parts(origin, words, ". Give the files of one to use it alone.")
    whole = replace(tree, images=[], masks=[], others=list(tree.others))
    labellings = dict[Parts, Labelling]()
    for parts in shards:
        shard = tree.root.joinpath(*parts)
        file = LabelFile(shard, Pictures(shard))
        if (format := format_of(file)) is None or format.role != "shard":
            continue
        labellings[parts] = format.read(file, choice)
        whole.images += [(*parts, row.path) for row in labellings[parts].rows]
        if shard.suffix.lower() != ".parquet":
            whole.others += [(*parts, *inside) for inside in file.pictures.tree.others]
            whole.masks += [(*parts, *inside) for inside in file.pictures.tree.masks]
            whole.litter += file.pictures.tree.litter
    if not whole.images:
        raise InputError(f"{origin} holds no images. Give a folder of JPEG, PNG, HEIC or other images.")
    read = {file.relative_to(tree.root).parts for labelling in labellings.values() for file in labelling.also_read}
    images = listing_of(_joined(labellings), located(tree.root), origin, choice)
    return Account(whole, read, shards=list(filter(None, labellings))).told_with(images)


def _joined(shards: dict[Parts, Labelling]) -> Labelling:
    rows = [row._replace(path="/".join([*parts, row.path])) for parts, shard in shards.items() for row in shard.rows]
    fullest = max(shards.values(), key=lambda shard: sum(bool(row.labels) for row in shard.rows))
    # A shard is no class folder, so numbers are never named after it.
    in_folders = all("/" in row.path for shard in shards.values() for row in shard.rows)
    return replace(fullest, rows=rows, numbers=fullest.numbers if in_folders else "kept")
