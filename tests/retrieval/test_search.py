import sys
import types
from contextlib import contextmanager

import pytest
import torch
from torch.nn.functional import normalize

from unida.retrieval import search as searching
from unida.retrieval.bank import MemoryBank
from unida.retrieval.kmeans import kmeans
from unida.retrieval.neighbourhoods import Neighbourhoods
from unida.retrieval.search import Search


def unit_rows(count, width=16, seed=0):
    return normalize(torch.randn(count, width, generator=torch.Generator().manual_seed(seed)), dim=1)


@pytest.mark.parametrize("backend", ["faiss", "torch"])
@pytest.mark.parametrize(("rows", "k"), [(300, 7), (5, 9), (1, 1), (700, 130)])
def test_nearest_equals_brute_force(backend, rows, k):
    queries = unit_rows(40, seed=1)
    bank = unit_rows(rows)
    values, found = Search(backend).nearest(queries, bank, k)
    wanted = (queries.double() @ bank.double().T).sort(descending=True)
    assert torch.equal(found, wanted.indices[:, :k])
    assert torch.allclose(values, wanted.values[:, :k].float(), atol=1e-6)


@pytest.mark.parametrize("backend", ["faiss", "torch"])
@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_no_row_is_its_own_neighbour_even_among_copies(backend, mode):
    rows = unit_rows(4).repeat(60, 1)
    values, found = Search(backend, mode).graph(rows, 5)
    assert (found != torch.arange(240)[:, None]).all()
    assert (found >= 0).all()
    assert torch.allclose(values, torch.ones(240, 5), atol=1e-5)


def test_large_graphs_are_approximate_unless_exact_is_set(monkeypatch):
    monkeypatch.setattr(searching, "APPROXIMATE_ABOVE", 1000)
    rows = normalize(unit_rows(30).repeat(100, 1) + 0.6 * unit_rows(3000, seed=2), dim=1)
    automatic = Search()
    exact = Search(mode="exact")
    rough = automatic.graph(rows, 10)[1]
    right = exact.graph(rows, 10)[1]
    assert "faiss-ivf" in automatic.used
    assert exact.used == {"faiss-cpu"}
    assert (rough[:, :, None] == right[:, None]).any(1).float().mean() > 0.97


@pytest.fixture
def gpu(monkeypatch):
    """A FAISS that claims a GPU, holds callers to the limits of the real one, and records their calls."""
    import faiss  # A host with a GPU may lack it, and must still run this file's real test.

    calls = []
    current = [0]

    def knn_gpu(resources, queries, rows, k, metric, device):
        assert isinstance(queries, torch.Tensor)
        assert queries.is_contiguous()
        assert rows.dtype == torch.float32
        assert k <= min(2048, len(rows))
        assert metric == faiss.METRIC_INNER_PRODUCT
        calls.append(f"search on {device} from {current[-1]}")
        return tuple((queries @ rows.T).topk(k))

    def flat_index(resources, dimension, config):
        calls.append(f"index on {config.device} from {current[-1]}")
        return faiss.IndexFlatL2(dimension)

    @contextmanager
    def on_card(card):
        current.append(card)
        yield
        current.pop()

    stand_in = types.ModuleType("faiss")
    vars(stand_in).update(vars(faiss), knn_gpu=knn_gpu, Kmeans=None, knn=None, get_num_gpus=lambda: 2)
    stand_in.GpuIndexFlatL2 = flat_index
    stand_in.GpuIndexFlatConfig = types.SimpleNamespace
    monkeypatch.setattr(torch.cuda, "device", on_card)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    stand_in.StandardGpuResources = lambda: types.SimpleNamespace(setTempMemory=lambda size: None)
    monkeypatch.setitem(sys.modules, "faiss", stand_in)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    monkeypatch.setitem(sys.modules, "faiss.contrib.torch_utils", types.ModuleType("torch_utils"))
    return calls


@pytest.mark.parametrize(("device", "card"), [("cuda", 0), ("cuda:1", 1)])
def test_the_bank_and_kmeans_use_faiss_on_the_chosen_card_and_its_stream(gpu, device, card):
    search = Search(device=device)
    rows = unit_rows(200)
    images = torch.arange(9)
    snapshot = Neighbourhoods.find(rows, search, 0.875, 128)
    bank = MemoryBank(rows[None])
    cosines = bank.cosines(0, images, rows[:9])
    assert torch.equal(bank.nearest(0, images, cosines, 5, search), cosines.topk(5).indices)
    kmeans(rows, 3, search, restarts=1)
    assert gpu == [f"{call} on {card} from {card}" for call in ("search", "search", "index")]
    assert search.used == {"faiss-gpu"}
    assert torch.equal(snapshot.members, Neighbourhoods.find(rows, Search("torch"), 0.875, 128).members)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_off_linux_faiss_is_only_used_on_request(monkeypatch, platform):
    import faiss

    monkeypatch.setattr(searching.sys, "platform", platform)
    assert Search().faiss is None
    assert Search("faiss").faiss is faiss


@pytest.mark.parametrize("backend", ["auto", "faiss"])
@pytest.mark.parametrize("capability", [(6, 1), (7, 0), (8, 9), (9, 0), (10, 0), (12, 0)])
def test_a_card_that_faiss_has_no_kernels_for_uses_torch(gpu, monkeypatch, capability, backend):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert Search(backend, device="cuda").faiss_on_gpu == (capability in [(7, 0), (8, 9), (9, 0)])


def test_searches_share_one_set_of_resources_for_each_card(gpu):
    def resources(device):
        with Search(device=device).on_card() as (found, _):
            return found

    assert resources("cuda:0") is resources("cuda:0")
    assert resources("cuda:0") is not resources("cuda:1")


def test_faiss_running_out_of_memory_is_told_as_torchs_is(gpu, monkeypatch):
    def full(*arguments, **options):
        raise RuntimeError("StandardGpuResources: alloc fail type Other dev 0 (cudaMalloc error out of memory [2])")

    monkeypatch.setattr(sys.modules["faiss"], "knn_gpu", full)
    with pytest.raises(torch.OutOfMemoryError):
        Search(device="cuda").nearest(unit_rows(3), unit_rows(9), 2)


def test_more_neighbours_than_the_gpu_allows_go_to_torch(gpu):
    search = Search(device="cuda")
    assert search.nearest(unit_rows(3), unit_rows(2100), 2049)[1].shape == (3, 2049)
    assert not gpu
    assert search.used == {"torch"}


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_real_gpu_finds_the_same_neighbours(backend):
    rows = unit_rows(2000)
    found = Search(backend, device="cuda").graph(rows.cuda(), 10)[1].cpu()
    assert (found == Search("torch").graph(rows, 10)[1]).float().mean() > 0.999


@pytest.mark.parametrize(("rows", "k"), [(20, 10), (400, 1), (1200, 10)])
def test_searching_every_cell_equals_brute_force(monkeypatch, rows, k):
    monkeypatch.setattr(searching, "INDEXED_ABOVE", 10)
    monkeypatch.setattr(searching, "_MANY_PROBES", 1000)
    queries = unit_rows(70, seed=1)
    bank = unit_rows(rows)
    assert torch.equal(Search().among(queries, bank, k)[1], (queries.double() @ bank.double().T).topk(k).indices)


def test_a_search_of_some_cells_finds_most_neighbours_whatever_the_company(monkeypatch):
    monkeypatch.setattr(searching, "INDEXED_ABOVE", 10)
    rows = normalize(unit_rows(30).repeat(110, 1) + 0.6 * unit_rows(3300, seed=2), dim=1)
    search = Search()
    queries = rows[:300]
    bank = rows[300:]
    found = search.among(queries, bank, 10)[1]
    right = (queries @ bank.T).topk(10).indices
    assert (found[:, :, None] == right[:, None]).any(1).float().mean() > 0.97
    assert torch.equal(search.among(queries[7:8], bank, 10)[1], found[7:8])
