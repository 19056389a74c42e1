import pytest
import torch

from unida.retrieval.sums import sums_by

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_sums_by_hand(device):
    values = torch.tensor([[1.0, 2], [3, 4], [5, 6]], device=device)
    assert sums_by(torch.tensor([2, 0, 2], device=device), values, 4).tolist() == [[3, 4], [0, 0], [6, 8], [0, 0]]


@pytest.mark.parametrize("device", DEVICES)
def test_sums_repeat_to_the_last_bit(device):
    values = torch.randn(50_000, 8, generator=torch.Generator().manual_seed(0)).to(device)
    groups = torch.arange(len(values), device=device) % 3
    assert torch.equal(sums_by(groups, values, 3), sums_by(groups, values, 3))
