"""The optimiser of a method with gradient steps: its groups of parameters, and the decay of their learning rates."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from ..core.features import Features
from ..core.training import TrainingSettings
from .settings import GradientSettings

_SECOND_MOMENT = 0.999  # AdamW's β2, at torch's default.


def make_optimiser(groups: list[dict], features: Features, settings: GradientSettings) -> torch.optim.Optimizer:
    """Nesterov SGD or AdamW, for these groups of parameters and for whatever trains beneath the `features`."""
    decay = settings.weight_decay
    if settings.optimiser == "adamw":
        groups = groups + backbone_groups(features, settings, decay, power=1)
        betas = (settings.momentum, _SECOND_MOMENT)
        return torch.optim.AdamW(_without_decay_of_vectors(groups), betas=betas, weight_decay=decay)

    return torch.optim.SGD(
        groups + backbone_groups(features, settings, decay, power=2),
        momentum=settings.momentum,
        weight_decay=decay,
        nesterov=settings.momentum > 0,
        fused=True if features.stand_ins else None,  # One pass over their weights, and not five.
    )


def inverse_decay(progress: float) -> float:
    """The factor on the learning rates that the field has used since DANN (Ganin and Lempitsky, 2015)."""
    return (1 + 10 * progress) ** -0.75


def backbone_groups(features: Features, settings: TrainingSettings, decay: float, power: int) -> list[dict]:
    """The optimiser's groups for what lies under the features: the backbone, its stand-ins, or nothing.

    `power` is 2 for SGD, and 1 for Adam, whose steps do not shrink with the gradient.

    Batch norm makes a filter's length irrelevant, except that a long filter turns more slowly. Those of timm's a1
    ResNets are up to 14 long, and would hardly train. So each layer steps as if its filters had unit length.
    """
    if features.stand_ins:
        parameters = list(nn.ModuleList(features.stand_ins).parameters())
        return [{"params": parameters, "lr": settings.learning_rate * settings.stand_in_rate}]
    if features.backbone is None:
        return []

    by_length = defaultdict(list)
    for parameter in features.backbone.parameters():
        if parameter.requires_grad:
            length = _filter_length(parameter) if settings.relative_steps else 1.0
            by_length[length].append(parameter)
    return [
        {"params": parameters, "lr": settings.backbone_learning_rate * length**power, "weight_decay": decay / length**2}
        for length, parameters in by_length.items()
    ]


def _filter_length(parameter: Tensor) -> float:
    """The usual length of a layer's filters, and at least 1. It is rounded to a power of √2, for few groups."""
    has_filters = parameter.ndim > 1 and len(parameter) > 1
    if not has_filters:
        return 1.0
    mean_square = float(parameter.detach().square().sum()) / len(parameter)
    exponent = round(math.log2(max(1.0, mean_square)))
    return 2 ** (exponent / 2)


def _without_decay_of_vectors(groups: list[dict]) -> list[dict]:
    """Split each group in two, because AdamW is not to shrink biases and the scales of norms."""
    halves = []
    for group in groups:
        parameters = list(group["params"])
        matrices = [parameter for parameter in parameters if parameter.ndim > 1]
        vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
        halves.append(group | {"params": matrices})
        halves.append(group | {"params": vectors, "weight_decay": 0.0})
    return halves
