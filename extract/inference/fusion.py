"""Folding batch norm into convolutions, for a frozen network that torch itself runs."""

from torch import nn
from torch.fx.experimental.optimization import fuse


def fold_batch_norm(network: nn.Module) -> nn.Module:
    """The network as a graph without batch norm, or unchanged if it has none or cannot be traced."""
    if not any(type(module) is nn.BatchNorm2d for module in network.modules()):
        return network
    try:
        return fuse(network, inplace=True)
    except Exception:  # Tracing fails in many ways on control flow that depends on the input.
        return network
