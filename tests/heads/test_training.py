from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import normalize

from unida.heads.core.training import TrainingSettings, backbone_groups


def directions_after_training(length, optimiser, power, **settings):
    """Of a layer's filters, which start `length` long and are followed by batch norm."""
    torch.manual_seed(0)
    layer, inputs, wanted = torch.nn.Linear(6, 4, bias=False), torch.randn(20, 6), torch.randn(20, 4)
    layer.weight.data = length * normalize(layer.weight.data)
    settings = TrainingSettings(backbone_learning_rate=0.05, **settings)
    steps = optimiser(backbone_groups(SimpleNamespace(backbone=layer, stand_ins=()), settings, 0.1, power))
    for _ in range(5):
        steps.zero_grad()
        (torch.nn.functional.batch_norm(layer(inputs), None, None, training=True) - wanted).square().mean().backward()
        steps.step()
    return normalize(layer.weight.data)


@pytest.mark.parametrize(("optimiser", "power"), [(torch.optim.SGD, 2), (torch.optim.Adam, 1)])
def test_long_filters_turn_as_unit_ones_do(optimiser, power):
    unit = directions_after_training(1, optimiser, power, relative_steps=False)
    torch.testing.assert_close(directions_after_training(8, optimiser, power), unit, atol=1e-3, rtol=0)
    assert (directions_after_training(8, optimiser, power, relative_steps=False) - unit).abs().max() > 0.02
