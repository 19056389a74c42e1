"""K-means on every point: FAISS, on the GPU when there is one, or the same iterations in torch."""

import torch
from torch import Tensor

from .search import Search
from .sums import sums_by

_SEEDING_POINTS = 8192


def kmeans(
    points: Tensor, k: int, search: Search, seed: int = 0, restarts: int = 3, iterations: int = 25
) -> tuple[Tensor, Tensor]:
    """The (clusters, dimension) centres of the best of `restarts` runs, and each point's cluster.

    Clusters that end up empty are dropped, so there may be fewer than `k`.
    """
    points = points.detach().float().contiguous()
    generator = torch.Generator().manual_seed(seed)
    starts = (_spread_out(points, min(k, len(points)), generator) for _ in range(restarts))
    runs = [lloyd(points, centres, search, iterations) for centres in starts]
    return min(runs, key=lambda run: float(assign(points, run[0])[0].double().sum()))


def lloyd(points: Tensor, centres: Tensor, search: Search, iterations: int = 25) -> tuple[Tensor, Tensor]:
    """As `kmeans`, from the given centres."""
    lloyd = _lloyd_by_torch if search.faiss is None else _lloyd_by_faiss
    centres = lloyd(points.contiguous(), centres.contiguous(), iterations, search)
    kept, cluster = assign(points, centres)[1].unique(return_inverse=True)
    return centres[kept], cluster


def assign(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's squared distance to its nearest centre, and that centre's number."""
    norms = centres.square().sum(1)
    best = [torch.addmm(norms, part, centres.T, alpha=-2).min(1) for part in points.split(8192)]
    distances = torch.cat([part.values for part in best]) + torch.linalg.vector_norm(points, dim=1).square()
    return distances.clamp_min(0), torch.cat([part.indices for part in best])


def _spread_out(points: Tensor, k: int, generator: torch.Generator) -> Tensor:
    """Greedy k-means++ starting centres. FAISS's random ones often put two in one cluster."""
    from sklearn.cluster import kmeans_plusplus

    pool = points[torch.randperm(len(points), generator=generator)[: max(_SEEDING_POINTS, 8 * k)].to(points.device)]
    seed = int(torch.randint(2**31, (), generator=generator))
    centres = torch.from_numpy(kmeans_plusplus(pool.cpu().numpy(), k, random_state=seed)[0])
    return centres.unique(dim=0).to(points.device)  # It repeats a point where too few are distinct.


def _lloyd_by_faiss(points: Tensor, centres: Tensor, iterations: int, search: Search) -> Tensor:
    faiss = search.faiss
    (count, dimension) = centres.shape
    clustering = faiss.Clustering(dimension, count)
    clustering.niter = iterations
    clustering.min_points_per_centroid = 1
    clustering.max_points_per_centroid = len(points) // count + 1  # FAISS would silently sample 256 a centre.
    faiss.copy_array_to_vector(centres.cpu().numpy().ravel(), clustering.centroids)
    if search.faiss_on_gpu:  # faiss.Kmeans would take every card, and over a gigabyte of each.
        with search.on_card() as (resources, card):
            config = faiss.GpuIndexFlatConfig()
            config.device = card
            clustering.train(points.cpu().numpy(), faiss.GpuIndexFlatL2(resources, dimension, config))
    else:
        search.used.add("faiss-cpu")
        clustering.train(points.cpu().numpy(), faiss.IndexFlatL2(dimension))
    return torch.from_numpy(faiss.vector_to_array(clustering.centroids)).view(count, dimension).to(points.device)


def _lloyd_by_torch(points: Tensor, centres: Tensor, iterations: int, search: Search) -> Tensor:
    search.used.add("torch")
    for _ in range(iterations):
        cluster = assign(points, centres)[1]
        counts = torch.bincount(cluster, minlength=len(centres))[:, None]
        moved = torch.where(counts > 0, sums_by(cluster, points, len(centres)) / counts, centres)
        if torch.equal(moved, centres):
            break
        centres = moved
    return centres
