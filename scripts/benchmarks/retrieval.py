"""Bank queries, the neighbour graph with its Jaccard weights, and K-means."""

import torch
from torch import Tensor

from unida.retrieval.bank import MemoryBank
from unida.retrieval.kmeans import lloyd
from unida.retrieval.neighbourhoods import Neighbourhoods, PackedSets, adaptive_members
from unida.retrieval.search import Search

from .measuring import Table, Work, measure
from .synthetic import unit_rows

EPSILON = 0.875  # The MLNet paper's, as is the batch.
BATCH = 36
DIMENSION = 128  # Of reduced features.
_MOST_NEIGHBOURS = 128
_CLUSTERS = 50
_ITERATIONS = 25


def dense_jaccard(rows: Tensor) -> Tensor:
    """MLNet's eq. 7 and 8 as they are written."""
    cosines = (rows @ rows.T).fill_diagonal_(-1)
    members = (cosines > EPSILON * cosines.amax(1, keepdim=True)).float()
    del cosines
    return jaccard_of(members)


def jaccard_of(members: Tensor) -> Tensor:
    """The Jaccard index of each pair of sets, which are rows of 0 and 1."""
    shared = members @ members.T
    sizes = members.sum(1)
    union = (sizes[:, None] + sizes).sub_(shared)
    return shared.div_(union.clamp_min_(1))


def plain_graph(count: int) -> Work:
    rows = unit_rows(count)
    return lambda: dense_jaccard(rows)


def our_graph(count: int) -> Work:
    """The snapshot, and then every row's weights, a batch at a time as in training."""
    rows = unit_rows(count)
    search = Search()

    def work() -> None:
        snapshot = Neighbourhoods.find(rows, search, EPSILON, _MOST_NEIGHBOURS)
        for batch in torch.arange(count).split(BATCH):
            snapshot.jaccard(batch)

    return work


def plain_query(count: int) -> Work:
    """As the authors do it, against a bank as wide as the backbone's features."""
    bank = unit_rows(count, dimension=2048)

    def work() -> Tensor:
        cosines = (bank[:BATCH] @ bank.T).fill_diagonal_(-1)
        return cosines > EPSILON * cosines.amax(1, keepdim=True)

    return work


def our_query(count: int) -> Work:
    bank = MemoryBank(unit_rows(count)[None])
    images = torch.arange(BATCH)
    return lambda: adaptive_members(bank.cosines(0, images, bank.rows[0, :BATCH]), EPSILON)


def plain_kmeans(count: int) -> Work:
    from sklearn.cluster import KMeans

    rows = unit_rows(count).numpy()
    return lambda: KMeans(_CLUSTERS, init=rows[:_CLUSTERS], max_iter=_ITERATIONS, tol=0).fit(rows)


def our_kmeans(count: int) -> Work:
    rows = unit_rows(count)
    search = Search()
    return lambda: lloyd(rows, rows[:_CLUSTERS], search, _ITERATIONS)


def neighbour_search(count: int, mode: str) -> Work:
    rows = unit_rows(count)
    search = Search(mode=mode)
    return lambda: search.graph(rows, 10)


def recall(count: int) -> float:
    """The share of the first 1000 rows' ten nearest neighbours that the approximate search finds."""
    rows = unit_rows(count)
    _, found = Search(mode="approximate").graph(rows, 10)
    _, nearest = Search().nearest(rows[:1000], rows, 11)
    wanted = nearest[:, 1:]  # The nearest of all is the row itself.
    is_found = (wanted[:, :, None] == found[:1000, None]).any(2)
    return float(is_found.float().mean())


def retrieval_rows(table: Table, count: int) -> None:
    baseline = "dense, 2048 wide", measure(plain_query, count)
    table.row(f"bank query, {count} rows", measure(our_query, count), baseline, BATCH * count * DIMENSION)

    baseline = "dense", measure(plain_graph, count)
    table.row(f"graph with Jaccard weights, {count} rows", measure(our_graph, count), baseline)

    baseline = "scikit-learn", measure(plain_kmeans, count)
    multiply_adds = _ITERATIONS * _CLUSTERS * count * DIMENSION
    table.row(f"K-means, {count} rows, {_CLUSTERS} clusters", measure(our_kmeans, count), baseline, multiply_adds)


def search_rows(table: Table, counts: list[int]) -> None:
    for count in counts:
        exact = measure(neighbour_search, count, "exact")
        table.row(f"10 neighbours, {count} rows, exact", exact, None, count * count * DIMENSION)
        ours = measure(neighbour_search, count, "approximate")
        table.row(f"  approximate, recall {recall(count):.2f}", ours, ("exact", exact))


def exact_neighbourhoods(count: int) -> Work:
    """The paper recipe's snapshot and one step's weights, where each neighbourhood is most of one of twelve classes."""
    class_directions = torch.eye(DIMENSION)[-12:]  # `unit_rows` leaves the last dimensions at zero.
    classes = torch.arange(count) % 12
    rows = torch.nn.functional.normalize(unit_rows(count) + 3 * class_directions[classes])
    images = torch.arange(BATCH)
    cosines = MemoryBank(rows[None]).cosines(0, images, rows[:BATCH])
    members = adaptive_members(cosines, EPSILON)
    print(f"    the median neighbourhood has {members.sum(1).median():.0f} members", flush=True)
    return lambda: PackedSets.find(rows, EPSILON).jaccard(images, members)


def exact_rows(table: Table, count: int) -> None:
    table.row(f"exact neighbourhoods, {count} rows", measure(exact_neighbourhoods, count))
