"""K-means on every point: FAISS, on the GPU when there is one, or the same iterations in torch."""

import torch
from torch import Tensor

from .search import Search
from .sums import sums_by

# k-means++ makes a pass over its points for each centre, so it sees a sample: this many, or this many for each centre.
_SEEDING_POINTS = 8192
_SEEDING_POINTS_PER_CENTRE = 8
_BLOCK = 8192  # Points whose distances to all centres are held at once.


def kmeans(
    points: Tensor, k: int, search: Search, seed: int = 0, restarts: int = 3, iterations: int = 25
) -> tuple[Tensor, Tensor]:
    """The (clusters, dimension) centres of the best of `restarts` runs, and each point's cluster.

    Clusters that end up empty are dropped, so there may be fewer than `k`.
    """
    points = points.detach().float().contiguous()
    generator = torch.Generator().manual_seed(seed)
    runs = []
    for _ in range(restarts):
        start = _starting_centres(points, min(k, len(points)), generator)
        runs.append(lloyd(points, start, search, iterations))
    inertias = [_inertia(points, centres) for centres, _ in runs]
    return runs[inertias.index(min(inertias))]


def lloyd(points: Tensor, centres: Tensor, search: Search, iterations: int = 25) -> tuple[Tensor, Tensor]:
    """One run of Lloyd's algorithm from the given centres. It returns what `kmeans` does."""
    iterate = _lloyd_by_torch if search.faiss is None else _lloyd_by_faiss
    centres = iterate(points.contiguous(), centres.contiguous(), iterations, search)
    _, nearest = assign(points, centres)
    in_use, cluster = nearest.unique(return_inverse=True)
    return centres[in_use], cluster


def assign(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's squared distance to its nearest centre, and that centre's number."""
    # |p - c|² = |c|² - 2 p·c + |p|², and the last term is the same for every centre.
    norms = centres.square().sum(1)
    best = [torch.addmm(norms, block, centres.T, alpha=-2).min(1) for block in points.split(_BLOCK)]
    distances = torch.cat([block.values for block in best]) + torch.linalg.vector_norm(points, dim=1).square()
    return distances.clamp_min(0), torch.cat([block.indices for block in best])


def _inertia(points: Tensor, centres: Tensor) -> float:
    distances, _ = assign(points, centres)
    return float(distances.double().sum())


def _starting_centres(points: Tensor, k: int, generator: torch.Generator) -> Tensor:
    """At most k centres by greedy k-means++. FAISS's random ones often put two in one cluster."""
    from sklearn.cluster import kmeans_plusplus

    size = max(_SEEDING_POINTS, _SEEDING_POINTS_PER_CENTRE * k)
    rows = torch.randperm(len(points), generator=generator)[:size]
    sample = points[rows.to(points.device)]
    seed = int(torch.randint(2**31, (), generator=generator))
    centres, _ = kmeans_plusplus(sample.cpu().numpy(), k, random_state=seed)
    return torch.from_numpy(centres).unique(dim=0).to(points.device)  # It repeats a point where too few are distinct.


def _lloyd_by_faiss(points: Tensor, centres: Tensor, iterations: int, search: Search) -> Tensor:
    faiss = search.faiss
    count, dimension = centres.shape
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

    moved = torch.from_numpy(faiss.vector_to_array(clustering.centroids))
    return moved.view(count, dimension).to(points.device)


def _lloyd_by_torch(points: Tensor, centres: Tensor, iterations: int, search: Search) -> Tensor:
    search.used.add("torch")
    for _ in range(iterations):
        _, cluster = assign(points, centres)
        counts = torch.bincount(cluster, minlength=len(centres))[:, None]
        means = sums_by(cluster, points, len(centres)) / counts
        moved = torch.where(counts > 0, means, centres)
        if torch.equal(moved, centres):
            break
        centres = moved
    return centres
