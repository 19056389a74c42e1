"""The modules and parameters that a method keeps as attributes beside its network. They train with it."""

import torch
from torch import Tensor, nn

from ..core.head import Head


def additions_of(head: Head) -> nn.Module:
    """Gather a head's additions into one module, on the head's device."""
    additions = nn.Module()
    for name, value in vars(head).items():
        if isinstance(value, nn.Module | nn.Parameter) and name != "network":
            setattr(additions, f"its_{name}", value)  # A bare name might be one of a module's own.
    return additions.to(head.device)


def optimise_too(optimiser: torch.optim.Optimizer, additions: nn.Module, learning_rate: float) -> None:
    """Give the optimiser the additions' parameters, except those that are only other names for the network's."""
    trained: set[Tensor] = set()
    for group in optimiser.param_groups:
        trained.update(group["params"])
    parameters = [parameter for parameter in additions.parameters() if parameter not in trained]
    if parameters:
        optimiser.add_param_group({"params": parameters, "lr": learning_rate})
