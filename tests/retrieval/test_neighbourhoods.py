import pytest
import torch
from torch.nn.functional import normalize

from unida.retrieval import neighbourhoods
from unida.retrieval.bank import MemoryBank
from unida.retrieval.diffusion import ONE_WAY, Graph
from unida.retrieval.neighbourhoods import Neighbourhoods, PackedSets, adaptive_members
from unida.retrieval.search import Search


def unit_rows(count, seed=0):
    return normalize(torch.randn(count, 6, generator=torch.Generator().manual_seed(seed)), dim=1)


def cosines_with_others(rows):
    return (rows @ rows.T).fill_diagonal_(-1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("backend", ["faiss", "torch"])
def test_jaccard_weights_equal_those_of_python_sets(seed, backend):
    rows = unit_rows(80, seed)
    sets = [{k for k, s in enumerate(row) if s > 0.8 * max(row)} for row in cosines_with_others(rows).tolist()]
    wanted = torch.tensor([[len(a & b) / len(a | b) for b in sets] for a in sets])
    assert torch.allclose(Neighbourhoods.find(rows, Search(backend), 0.8, 128).jaccard(torch.arange(80)), wanted)


def test_a_row_with_no_positive_cosine_has_no_neighbours_and_no_weight():
    snapshot = Neighbourhoods.find(torch.tensor([[1.0, 0], [-1, 0]]), Search(), 0.875, 128)
    assert not len(snapshot.members)
    assert snapshot.jaccard(torch.arange(2)).tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("count", [1, 63, 64, 65, 200])
def test_packed_sets_give_the_same_weights_where_they_are_wanted(count):
    rows = unit_rows(count)
    every = torch.arange(count)
    wanted = (torch.rand(count, count, generator=torch.Generator().manual_seed(0)) < 0.5).float()
    listed = Neighbourhoods.find(rows, Search(), 0.3, 256).jaccard(every)
    assert torch.allclose(PackedSets.find(rows, 0.3).jaccard(every, wanted), listed * wanted)


@pytest.mark.parametrize("sample", [False, True])
def test_near_duplicates_keep_only_the_capped_number_of_neighbours(sample):
    rows = normalize(1 + 1e-2 * unit_rows(1500), dim=1)
    assert len(Neighbourhoods.find(rows, Search(), 0.875, 16, sample=sample).members) == 1500 * 16


def test_a_cap_that_binds_does_not_shrink_the_weights():
    rows = normalize(1 + 0.3 * torch.randn(3000, 32, generator=torch.Generator().manual_seed(0)), dim=1)
    members = adaptive_members(cosines_with_others(rows)[:50], 0.96)

    def mean_weight(sets):
        return float((sets.jaccard(torch.arange(50), members) * members).sum() / members.sum())

    sampled, nearest = (Neighbourhoods.find(rows, Search(), 0.96, 64, sample=sample) for sample in (True, False))
    exact = mean_weight(PackedSets.find(rows, 0.96))
    assert members.sum(1).median() > 500
    assert sampled.sampled_share > 0.9
    assert mean_weight(sampled) == pytest.approx(exact, rel=0.15)
    assert mean_weight(nearest) < exact / 3


def test_the_bank_is_overwritten_and_hides_an_images_own_row():
    bank = MemoryBank(torch.tensor([[[2.0, 0], [0, 2], [0, -2]]]))
    image = torch.tensor([[1]])
    feature = torch.tensor([[[3.0, 4]]])
    bank.write(image, feature)
    assert bank.rows[0, 1].tolist() == pytest.approx([0.6, 0.8])
    assert bank.cosines(0, image[0], feature[0])[0].tolist() == pytest.approx([0.6, -1, -0.8])


def test_smoothing_equals_the_dense_iteration():
    rows = unit_rows(60)
    cosines = cosines_with_others(rows)
    chosen = torch.zeros(60, 60).scatter_(1, cosines.topk(4).indices, 1).bool()
    links = cosines * torch.where(chosen & chosen.T, 1, ONE_WAY) * (chosen | chosen.T)
    wanted = rows
    for _ in range(10):
        wanted = 0.8 * (links / links.sum(1, keepdim=True)) @ wanted + 0.2 * rows
    assert torch.allclose(Graph(*Search().graph(rows, 4)).smooth(rows, 0.8), wanted, atol=1e-5)


@pytest.mark.parametrize("count", [neighbourhoods._count_bits, neighbourhoods._count_bits_by_fields])
def test_bits_are_counted_as_python_counts_them(count):
    words = torch.randint(-(2**63), 2**63 - 1, (5, 7), generator=torch.Generator().manual_seed(0))
    wanted = [sum((word % 2**64).bit_count() for word in row) for row in words.tolist()]
    assert count(words).tolist() == wanted


def test_bits_and_lists_agree_on_a_fixed_number_of_neighbours():
    rows = normalize(torch.randn(70, 5, generator=torch.Generator().manual_seed(0)))
    some = torch.arange(9)
    as_bits = PackedSets.find(rows, 0.875, 5).jaccard(some, torch.ones(9, 70))
    as_lists = Neighbourhoods.find(rows, Search(), 0.875, 0, 5).jaccard(some)
    torch.testing.assert_close(as_bits, as_lists)
