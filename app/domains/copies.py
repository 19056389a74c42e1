"""Copies of one image that have different classes."""

from collections import defaultdict

import numpy as np

from ..extract.images import ImageSet, starts_of


def in_two_classes(images: ImageSet) -> tuple[np.ndarray, list[str]]:
    """Which images cannot be learnt from, and each such set of copies in words. A later origin corrects an earlier."""
    _, number, counts = np.unique(starts_of(images.digests), return_inverse=True, return_counts=True)
    copies = defaultdict(list)
    for image in np.flatnonzero((counts[number] > 1) & images.digests.any(1)).tolist():
        if images.labels[image]:
            copies[number[image]].append(image)
    left_out = np.zeros(len(images), bool)
    named = []
    for same in copies.values():
        if len({images.labels[image] for image in same}) > 1:
            latest = images.origin_of[same].max()
            said = {images.labels[image] for image in same if images.origin_of[image] == latest}
            left_out[same] = [said != {images.labels[image]} for image in same]
            named.append(" and ".join(f"{images.paths[image]} ({images.labels[image]})" for image in same[:3]))
    return left_out, sorted(named)
