"""Noticing that a source and a target have images in common."""

import os
from functools import cache

import numpy as np

from ..extract.errors import InputError
from ..extract.images import ImageSet, Origin
from ..extract.inputs.listed_paths import same_folder

# The share of the smaller domain that may be in both. Sets that were collected from the web share a stray image or two.
_HARMLESS_SHARE = 0.05


def refuse_same_files(source: ImageSet, target: ImageSet) -> None:
    """Stop if paths that differ as they are written lead to the same files. Naming the same files twice is allowed."""
    if not _may_be_confused(source.origin, target.origin):
        return
    in_source = _written_paths(source)
    in_target = _written_paths(target)
    same = [file for file in in_source if file in in_target and in_target[file] != in_source[file]]
    if len(same) > _HARMLESS_SHARE * min(len(in_source), len(in_target)):
        file = same[0]
        raise InputError(
            f"{source.origin.path} and {target.origin.path} lead to the same files: {in_source[file]} and "
            f"{in_target[file]} are both {file}. With `root=`, give the folder that holds both domains' folders."
        )


def _may_be_confused(source: Origin, target: Origin) -> bool:
    """Whether a wrong root could have led both domains to the same files."""
    if source.parts or target.parts:  # Features that are already there need no root.
        return False
    if source.list_file and target.list_file:
        return source.list_file != target.list_file
    return _root_has_another_name(source) or _root_has_another_name(target)


def _root_has_another_name(origin: Origin) -> bool:
    """Whether the root is not named as the last folder that was dropped from the listed paths to find their files."""
    if not origin.dropped or not origin.root:
        return False
    last_dropped = origin.dropped.split("/")[-1]
    return not same_folder(last_dropped, origin.root.name)


def _written_paths(images: ImageSet) -> dict[str, str]:
    """Each image's path as it was written, by the real path of its file."""
    origin = images.origin

    @cache
    def real_folder(folder: str) -> str:
        return os.path.realpath(os.path.join(origin.root or "", folder))

    written = {}
    for path in images.paths:
        folder, name = os.path.split(path)
        written[os.path.join(real_folder(folder), name)] = os.path.join(origin.dropped, path)
    return written


def shared_images_warning(source: ImageSet, target: ImageSet, answered: np.ndarray) -> str | None:
    """A warning if many target images are also in the source. The `answered` ones are in no score, and do not count."""
    in_both = int((target.among(source.digests) & ~answered).sum())
    harmless = max(1, _HARMLESS_SHARE * min(len(source), len(target)))
    if in_both <= harmless:
        return None
    return (
        f"{in_both} of the target's {len(target)} images are also in the source, so the results look better than they "
        "will on new images. Check that the two domains are the ones you meant."
    )
