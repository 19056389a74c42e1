"""Drawing the images of an audit."""

import numpy as np

from ..extract.images import starts_of


def draw_audit(digests: np.ndarray, free: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Draw at most `count` images where the mask `free` is true, and give their rows in the order in which to ask.

    A seed puts the whole target in one random order, so a further audit goes on where the last one stopped. Only the
    first copy of a picture is drawn, since one answer does for them all, but each copy makes it likelier to be drawn.
    """
    shuffled = np.random.default_rng(seed).permutation(len(digests))
    shuffled = shuffled[free[shuffled]]
    if not digests.any():  # A run of format 1 has no digests to tell copies by.
        return shuffled[:count]
    _, first_copies = np.unique(starts_of(digests[shuffled]), return_index=True)
    return shuffled[np.sort(first_copies)[:count]]
