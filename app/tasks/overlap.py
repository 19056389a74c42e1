"""Noticing when the source and the target are, in part, the same images."""

import os
from functools import cache

import numpy as np

from ..domains.opening import ListedDomain
from ..extract.errors import InputError
from ..extract.inputs.folders import Listing
from ..extract.inputs.list_files import same_folder
from ..extract.stores.store import starts_of
from .selection import SelectedImages

_MANY = 0.05  # Of the smaller domain. Sets that were collected from the web share a stray image or two.


def refuse_same_files(source: ListedDomain, target: ListedDomain) -> None:
    """Stop if paths that differ as they are written lead to the same files. Naming the same files twice is allowed."""
    if not (source.listing and target.listing):
        return
    first, second = source.listing, target.listing
    if first.file and second.file:
        differ = first.file != second.file
    else:
        differ = any(
            one.dropped and not same_folder(one.dropped.split("/")[-1], one.root.name) for one in (first, second)
        )
    if not differ:
        return
    ours, theirs = _as_written(first), _as_written(second)
    same = [file for file in ours if theirs.get(file, ours[file]) != ours[file]]
    if len(same) > _MANY * min(len(ours), len(theirs)):
        raise InputError(
            f"{source.path} and {target.path} lead to the same files: {ours[same[0]]} and {theirs[same[0]]} are both "
            f"{same[0]}. With `root=`, give the folder that holds both domains' folders."
        )


def _as_written(listing: Listing) -> dict[str, str]:
    real = cache(lambda folder: os.path.realpath(listing.root / folder))
    return {
        os.path.join(real(os.path.dirname(path)), os.path.basename(path)): os.path.join(listing.dropped, path)
        for path in listing.paths
    }


def shared_images_warning(source: SelectedImages, target: SelectedImages) -> list[str]:
    """Added sources are left out: they are meant to come from the target."""
    own = source.digests[source.parts == 0]
    both = int(np.isin(starts_of(target.digests), starts_of(own)).sum())
    if both <= max(1, _MANY * min(len(own), len(target))):
        return []
    return [
        f"{both} of the target's {len(target)} images are also in the source, so the results look better than they "
        "will on new images. Check that the two domains are the ones you meant."
    ]
