"""Copies of one image that have different classes."""

from collections import defaultdict

import numpy as np

from ..extract.images import ImageSet, starts_of


def in_two_classes(images: ImageSet) -> tuple[np.ndarray, list[str]]:
    """Which images cannot be learnt from, and each such set of copies in words. A later origin corrects an earlier."""
    left_out = np.zeros(len(images), bool)
    in_words = []
    for copies in _labelled_copies(images):
        if len({images.labels[image] for image in copies}) == 1:
            continue
        latest = images.origin_of[copies].max()
        latest_labels = {images.labels[image] for image in copies if images.origin_of[image] == latest}
        left_out[copies] = [latest_labels != {images.labels[image]} for image in copies]
        in_words.append(" and ".join(f"{images.paths[image]} ({images.labels[image]})" for image in copies[:3]))
    return left_out, sorted(in_words)


def _labelled_copies(images: ImageSet) -> list[list[int]]:
    """For each content that occurs more than once, its labelled images."""
    _, content, counts = np.unique(starts_of(images.digests), return_inverse=True, return_counts=True)
    has_copies = (counts[content] > 1) & images.digests.any(1)
    copies = defaultdict(list)
    for image in np.flatnonzero(has_copies).tolist():
        if images.labels[image]:
            copies[content[image]].append(image)
    return list(copies.values())
