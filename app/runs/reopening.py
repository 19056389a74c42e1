"""Finding a finished run's images again, for whatever needs more of them than the run remembers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..backbones.options import ImageOptions
from ..domains.opening import find_domain, with_features
from ..extract.errors import InputError, silenced
from ..extract.images import ImageSet, Origin
from ..extract.inputs.label_choice import LabelChoice, UnsettledLabels
from .record import DomainRecord


def reopen(
    places: Sequence[str], root: str | Path | None, like: Origin, options: ImageOptions, choice: LabelChoice
) -> ImageSet:
    """A domain from the first of its `places` that is at hand. `like` stands for the run, and for its features."""
    place = next((place for place in places if Path(place).exists()), None)
    if place is None:
        raise InputError(
            f"{like.path} does not remember all that this needs of {places[-1]}, which is not at hand. Put it back, "
            "and run this from the folder where the run was made."
        )
    (images,) = with_features([as_it_was_read(place, root, choice)], options, like=like)
    return images


def reopened_domain(
    domain: DomainRecord, number: int, like: Origin, options: ImageOptions, choice: LabelChoice
) -> ImageSet:
    """One of the folders or lists that made up a run's source or target. Only the first has a recorded root."""
    places = [domain.absolute[number], domain.domains[number]]
    root = (options.root or domain.root) if number == 0 else None
    return reopen(places, root, like, options, choice)


def as_it_was_read(domain: str, root: str | Path | None, choice: LabelChoice) -> ImageSet:
    """Only a run without a memory reads its labels again, and such a run took the first of two readings."""
    with silenced():
        try:
            return find_domain(domain, root, choice)
        except UnsettledLabels as stop:
            return find_domain(domain, root, replace(stop.offers[0].choice, boxes=choice.boxes))


def same_images(at_hand: ImageSet, wanted: ImageSet) -> ImageSet | None:
    """The `wanted` images with the features of those `at_hand`, or None if any is missing or has changed."""
    if not set(wanted.paths) <= set(at_hand.paths):
        return None
    images = at_hand.named(wanted.paths)
    if wanted.digests.any() and not np.array_equal(images.digests, wanted.digests):
        return None
    return images.relabelled(wanted.labels)
