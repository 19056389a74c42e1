"""Average linkage, cut at one height. SciPy has it too, but importing that costs a small run a third of its time."""

import numpy as np


def linked_sets(similarities: np.ndarray, least: float) -> np.ndarray:
    """Each row's set, counting from 0. Sets join while the mean of their (rows, rows) similarities is `least` or more.

    A chain of nearest neighbours ends in a mutual pair, which joins whatever happens elsewhere.
    """
    table = np.minimum(similarities, similarities.T).astype(np.float64)
    np.fill_diagonal(table, -np.inf)
    owner, sizes, chain = np.arange(len(table)), np.ones(len(table)), list[int]()
    for start in range(len(table)):
        while chain or table[start].max() >= least:
            chain = chain or [start]
            last, nearest = chain[-1], int(table[chain[-1]].argmax())
            if table[last, nearest] < least:
                chain.pop()
            elif len(chain) == 1 or table[last, nearest] > table[last, chain[-2]]:
                chain.append(nearest)
            else:
                kept, gone = sorted((chain.pop(), chain.pop()))
                mixed = (sizes[kept] * table[kept] + sizes[gone] * table[gone]) / (sizes[kept] + sizes[gone])
                table[kept] = table[:, kept] = mixed
                table[gone] = table[:, gone] = -np.inf
                sizes[kept] += sizes[gone]
                owner[owner == gone] = kept
    return np.unique(owner, return_inverse=True)[1]
