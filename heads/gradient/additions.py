"""The modules and parameters that a method keeps as attributes beside its network. They train with it."""

import torch
from torch import nn

from ..core.head import Head


def additions_of(head: Head) -> nn.Module:
    """All of them as one module, on the head's device."""
    additions = nn.Module()
    for name, value in vars(head).items():
        if isinstance(value, nn.Module | nn.Parameter) and name != "network":
            setattr(additions, f"its_{name}", value)  # A bare name might be one of a module's own.
    return additions.to(head.device)


def optimise_too(optimiser: torch.optim.Optimizer, additions: nn.Module, learning_rate: float) -> None:
    """An attribute may be only another name for a part of the network, which is trained already."""
    trained = {parameter for group in optimiser.param_groups for parameter in group["params"]}
    if parameters := [parameter for parameter in additions.parameters() if parameter not in trained]:
        optimiser.add_param_group({"params": parameters, "lr": learning_rate})
