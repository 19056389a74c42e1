from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import batch_norm, normalize

from unida.heads.core.training import TrainingSettings
from unida.heads.gradient.optimisers import backbone_groups


def directions_after_training(length, optimiser_class, power, **settings):
    """Train a layer whose filters start `length` long and are followed by batch norm, and give their directions."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(6, 4, bias=False)
    inputs = torch.randn(20, 6)
    wanted = torch.randn(20, 4)
    layer.weight.data = length * normalize(layer.weight.data)

    features = SimpleNamespace(backbone=layer, stand_ins=())
    settings = TrainingSettings(backbone_learning_rate=0.05, **settings)
    optimiser = optimiser_class(backbone_groups(features, settings, decay=0.1, power=power))
    for _ in range(5):
        optimiser.zero_grad()
        outputs = batch_norm(layer(inputs), None, None, training=True)
        (outputs - wanted).square().mean().backward()
        optimiser.step()
    return normalize(layer.weight.data)


@pytest.mark.parametrize(("optimiser", "power"), [(torch.optim.SGD, 2), (torch.optim.Adam, 1)])
def test_long_filters_turn_as_unit_ones_do(optimiser, power):
    unit = directions_after_training(1, optimiser, power, relative_steps=False)
    long_with_relative_steps = directions_after_training(8, optimiser, power)
    long_with_plain_steps = directions_after_training(8, optimiser, power, relative_steps=False)
    torch.testing.assert_close(long_with_relative_steps, unit, atol=1e-3, rtol=0)
    assert (long_with_plain_steps - unit).abs().max() > 0.02
