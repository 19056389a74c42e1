import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from unida.heads.linkage import linked_sets


@pytest.mark.parametrize("seed", range(12))
def test_the_sets_are_scipys(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(2 + 20 * seed, 3 + seed)).repeat(1 + seed % 3, axis=0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    least = random.uniform(0, 0.8)
    ours, theirs = (
        linked_sets(rows @ rows.T, least),
        fcluster(linkage(rows, "average", "cosine"), 1 - least, "distance"),
    )
    assert ((ours[:, None] == ours) == (theirs[:, None] == theirs)).all() and ours.max() == theirs.max() - 1


def test_equal_rows_are_one_set_and_unlike_rows_stay_alone():
    assert not linked_sets(np.ones((300, 300)), 0.5).any()
    assert linked_sets(np.eye(4), 0.5).tolist() == [0, 1, 2, 3]
