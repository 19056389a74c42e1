"""Drawing the images of an audit."""

import numpy as np

from ..extract.images import starts_of


def draw_audit(digests: np.ndarray, free: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """The numbers of at most `count` of the `free` images, in the order in which to ask about them.

    A seed puts the whole target in one random order, so a further audit goes on where the last one stopped. A picture
    with copies is so much likelier to be drawn, and one answer does for them all.
    """
    shuffled = np.random.default_rng(seed).permutation(len(digests))
    shuffled = shuffled[free[shuffled]]
    if not digests.any():  # A run of format 1 has none.
        return shuffled[:count]
    firsts = np.unique(starts_of(digests[shuffled]), return_index=True)[1]
    return shuffled[np.sort(firsts)[:count]]
