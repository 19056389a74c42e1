"""Noticing when the source and the target are, in part, the same images."""

import os
from functools import cache

import numpy as np

from ..extract.errors import InputError
from ..extract.images import ImageSet, Origin
from ..extract.inputs.list_files import same_folder

_MANY = 0.05  # Of the smaller domain. Sets that were collected from the web share a stray image or two.


def refuse_same_files(source: ImageSet, target: ImageSet) -> None:
    """Stop if paths that differ as they are written lead to the same files. Naming the same files twice is allowed."""
    first, second = source.origin, target.origin
    if first.parts or second.parts:
        return
    if first.list_file and second.list_file:
        differ = first.list_file != second.list_file
    else:
        differ = any(map(_root_has_another_name, (first, second)))
    if not differ:
        return
    ours, theirs = _as_written(source), _as_written(target)
    same = [file for file in ours if theirs.get(file, ours[file]) != ours[file]]
    if len(same) > _MANY * min(len(ours), len(theirs)):
        raise InputError(
            f"{first.path} and {second.path} lead to the same files: {ours[same[0]]} and {theirs[same[0]]} are both "
            f"{same[0]}. With `root=`, give the folder that holds both domains' folders."
        )


def _root_has_another_name(origin: Origin) -> bool:
    return bool(origin.dropped and origin.root and not same_folder(origin.dropped.split("/")[-1], origin.root.name))


def _as_written(images: ImageSet) -> dict[str, str]:
    real = cache(lambda folder: os.path.realpath(os.path.join(images.origin.root or "", folder)))
    return {
        os.path.join(real(os.path.dirname(path)), os.path.basename(path)): os.path.join(images.origin.dropped, path)
        for path in images.paths
    }


def shared_images_warning(source: ImageSet, target: ImageSet, answered: np.ndarray) -> list[str]:
    """The target's `answered` images do not count, since no score does."""
    both = int((target.among(source.digests) & ~answered).sum())
    if both <= max(1, _MANY * min(len(source), len(target))):
        return []
    return [
        f"{both} of the target's {len(target)} images are also in the source, so the results look better than they "
        "will on new images. Check that the two domains are the ones you meant."
    ]
