import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from unida.retrieval.kmeans import kmeans
from unida.retrieval.search import Search

pytestmark = pytest.mark.parametrize("backend", ["faiss", "torch"])


@pytest.mark.parametrize("seed", range(3))
def test_separated_clusters_are_those_of_scikit_learn(backend, seed):
    points = make_blobs(500, 8, centers=7, cluster_std=0.4, random_state=seed)[0].astype(np.float32)
    theirs = KMeans(7, n_init=5, random_state=0).fit(points)
    centres, cluster = kmeans(torch.from_numpy(points), 7, Search(backend), seed)
    assert adjusted_rand_score(theirs.labels_, cluster) == 1
    np.testing.assert_allclose(centres[cluster], theirs.cluster_centers_[theirs.labels_], atol=1e-4)


def test_centres_are_the_means_of_every_point_and_not_of_a_sample(backend):
    points = torch.randn(6000, 4, generator=torch.Generator().manual_seed(0))
    points[:3000] += 20
    centres, cluster = kmeans(points, 2, Search(backend))
    assert torch.allclose(centres[cluster[0]], points[:3000].mean(0), atol=1e-3)


@pytest.mark.parametrize("copies", [1, 10])
def test_more_centres_than_distinct_points(backend, copies):
    centres, cluster = kmeans(torch.eye(3).repeat(copies, 1), 5, Search(backend))
    assert len(centres) == 3
    assert torch.allclose(centres[cluster], torch.eye(3).repeat(copies, 1), atol=1e-2)
